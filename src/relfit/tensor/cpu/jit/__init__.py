"""Compiles loops over arrays to machine code, with LLVM.

A plan's loops are known only as it runs, and Numba takes a second for each. This takes a few
hundredths, so nothing is kept on disk, and its loops say where the vector units are used.

`lowering` gives the subset of Python, and `intrinsics` its functions. No index is checked. The
arrays that a kernel writes must be contiguous, and must not overlap its other arguments.
"""

import ctypes
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import binding

from relfit.kernels.processor import chosen_target
from relfit.tensor.cpu.jit.lowering import Definition, Kind, lowered

Function = TypeVar("Function", bound=Callable[..., object])

_compiling, _numbers = threading.Lock(), count()
_NUMBER_KINDS: dict[type, Kind] = {
    int: ("q", None, False),
    bool: ("q", None, False),
    float: ("d", None, False),
}


class CompiledFunction:
    """It is compiled for each set of types and of sizes after the first, and releases the GIL.

    It gives a whole number. With `contracts`, a product and a sum may be rounded once.
    """

    def __init__(self, definition: Definition, contracts: bool = False):
        self._definition, self._contracts = definition, contracts
        self._known: dict[Hashable, tuple[Callable[..., int], set[int]]] = {}

    def __call__(self, *arguments: Any) -> int:
        kinds = tuple([_NUMBER_KINDS.get(type(x)) or _kind(x) for x in arguments])
        function, written = self._known.get(kinds) or self._compile(kinds)
        given, copies = [], []
        for k, (value, (_, sizes, is_repeated)) in enumerate(zip(arguments, kinds, strict=True)):
            if sizes is None:
                given.append(value.item() if isinstance(value, np.generic | np.ndarray) else value)
                continue
            if not value.flags.c_contiguous:
                assert k not in written
                copies.append(value := value if is_repeated else np.ascontiguousarray(value))
            assert value.flags.writeable or k not in written
            given += value.ctypes.data, len(value)
        return function(*given)

    def _compile(self, kinds: tuple[Kind, ...]) -> tuple[Callable[..., int], set[int]]:
        with _compiling:
            if kinds not in self._known:
                name = f"relfit_loop_{next(_numbers)}"
                code, written = lowered(self._definition, name, kinds, self._contracts)
                self._known[kinds] = _prototype(kinds)(_address(code, name)), written
            return self._known[kinds]


def compiled_kernel(function: Function) -> Function:
    """The plain functions that it calls are inlined."""
    return cast(Function, _kernel(function))


@cache
def _kernel(function: Any) -> CompiledFunction:
    return CompiledFunction(Definition.of(function))


def compiled_source(source: str, names: Mapping[str, Any], contracts: bool) -> CompiledFunction:
    """A function's text, which may use `names`."""
    return CompiledFunction(Definition(source, names), contracts)


def _kind(value: Any) -> Kind:
    if value.ndim:
        return value.dtype.char, value.shape[1:], value.strides == (0,) and len(value) > 1
    return "d" if value.dtype.kind == "f" else "q", None, False


def _prototype(kinds: Sequence[Kind]) -> Any:
    parameters: list[Any] = []
    for code, sizes, _ in kinds:
        number = ctypes.c_double if code == "d" else ctypes.c_int64
        parameters += [number] if sizes is None else [ctypes.c_void_p, ctypes.c_int64]
    return ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)


def _address(code: str, name: str) -> int:
    context, machine, engine = _llvm()
    module = binding.parse_assembly(code, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    engine.add_module(module)
    engine.finalize_object()
    address: int = engine.get_function_address(name)
    return address


@cache
def _llvm() -> tuple[Any, Any, Any]:
    """The context is not Numba's, which may be compiling on another thread."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features = chosen_target()
    with suppress(RuntimeError):  # LLVM cannot list them on every system.
        features = binding.get_host_cpu_features().flatten() if features is None else features
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(
        name or binding.get_host_cpu_name(),
        features or "",
        reloc="static" if target.name.startswith("x86") else "default",
        jit=True,
    )
    context = binding.create_context()
    engine = binding.create_mcjit_compiler(binding.parse_assembly("", context), machine)
    return context, machine, engine
