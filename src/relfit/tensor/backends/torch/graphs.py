"""Replays on a device. Those of a frame are joined into one trace, and that becomes a graph.

A graph holds the address of each tensor and the value of each number. An input that has always been
the same is built in, as weights are that are updated in place. Any other is copied to a buffer.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any
from weakref import ref

import torch

from relfit.tensor.backends.backlog import Backlog, SlotStore
from relfit.tensor.backends.torch.blocks import TorchKernels
from relfit.tensor.backends.torch.device import Device, Tensor, Work
from relfit.tensor.backends.torch.functions import waits
from relfit.tensor.backends.torch.stores import DeviceMemory, DeviceNumbers, OnDevice
from relfit.tensor.backends.tracing import Symbol, Trace, Tracer, UntraceableError
from relfit.tensor.columns.column import Block, Numbers, Operand, Store
from relfit.tensor.columns.rows import Groups
from relfit.tensor.ops.call import CallTree
from relfit.tensor.ops.function import Kernel
from relfit.tensor.types import Shape

_MAX_RECORDINGS, _MAX_GRAPHS = 256, 64
# A graph's inputs and outputs take a call each, so one of fewer calls saves nothing.
_FEWEST_CALLS = 4
_RUNS_BEFORE_CAPTURE = 2

Wire = int | tuple[int, int] | None
"""Where a block comes from: the inputs, a slot of an earlier trace, or nowhere if it is NULL."""


class DeviceTracer(Tracer):
    """It refuses what would go to NumPy: a user's function, and an empty tensor."""

    def __init__(self, kernels: TorchKernels):
        super().__init__(compiles=False)
        self.kernels = kernels

    def launch(
        self, kernel: Kernel, rows: Sequence[Sequence[Any]], shapes: Sequence[Shape], dtype: Any
    ) -> list[Block]:
        read = [x.shape for row in rows for x in row if isinstance(x, Symbol)]
        if any(0 in shape for shape in [*shapes, *read]):
            raise UntraceableError
        return super().launch(kernel, rows, shapes, dtype)

    def _evaluate(
        self, term: CallTree, columns: Sequence[Operand], count: int, groups: Groups | None
    ) -> Operand:
        functions = [part.call.function for part in term.terms()]
        if not all(function.is_built_in for function in functions):
            raise UntraceableError
        self._trace.may_fail |= any(map(waits, functions))
        return super()._evaluate(term, columns, count, groups)


class Recording:
    """Traces joined by their wires, less the calls that lead to none of `outputs`."""

    def __init__(
        self,
        inputs: int,
        traces: Sequence[tuple[Trace, Sequence[Wire]]],
        outputs: Sequence[tuple[int, int]],
    ):
        tracer, filled = Tracer(), list[list[Any]]()
        symbols = [tracer.symbol((), None) for _ in range(inputs)]

        def symbol(wire: Wire) -> Any:
            if isinstance(wire, tuple):
                return filled[wire[0]][wire[1]]
            return None if wire is None else symbols[wire]

        for trace, wires in traces:
            filled.append(slots := [*map(symbol, wires), *trace.slots])
            for kernel, arguments, slot, _ in trace.calls:
                (slots[slot],) = tracer.launch(kernel, [arguments(slots)], [()], None)
        self._slots = [symbol(wire).slot for wire in outputs]
        self._trace = tracer.finish(set(self._slots))
        self.suits_a_graph = len(self._trace.calls) >= _FEWEST_CALLS and not any(
            trace.may_fail for trace, _ in traces
        )
        self._runs = 0
        self._first: list[Hashable] = []
        self._changing: set[int] = set()
        self._buffers: list[Block] = []
        self._graph: Work | None = None

    def run(self, inputs: list[Block]) -> list[Block]:
        slots = self._trace.run(inputs)
        return [slots[k] for k in self._slots]

    def needs_capture(self, marks: list[Hashable]) -> bool:
        """Take note of a run on inputs with these identities."""
        self._runs, self._first = self._runs + 1, self._first or marks
        changing = {k for k, mark in enumerate(marks) if mark != self._first[k]}
        if not changing <= self._changing:
            self._changing |= changing
            self._graph, self._buffers = None, []
        return self._graph is None and self._runs > _RUNS_BEFORE_CAPTURE

    def capture(self, device: Device, inputs: list[Block]) -> None:
        buffers = list(inputs)
        for k in self._changing:
            is_tensor = isinstance(inputs[k], torch.Tensor)
            buffers[k] = inputs[k].clone() if is_tensor else device.scalar(0, torch.float64)
        trace, slots = self._trace, self._slots

        def work() -> list[Block]:
            filled = trace.run(buffers)
            return [filled[k] for k in slots]

        self._graph, self._buffers = device.capture(work), buffers
        device.events["graphs captured"] += 1

    def replay(self, device: Device, inputs: list[Block]) -> list[Block]:
        """As `run`, by the graph if there is one."""
        if self._graph is None:
            return self.run(inputs)
        device.events["graphs replayed"] += 1
        for k in self._changing:
            fill = "copy_" if isinstance(inputs[k], torch.Tensor) else "fill_"
            getattr(self._buffers[k], fill)(inputs[k])
        places = {id(buffer): k for k, buffer in enumerate(self._buffers)}
        outputs = []
        for output in self._graph():
            if (place := places.get(id(output))) is None:
                outputs.append(output.clone())
                continue
            if place in self._changing and isinstance(inputs[place], torch.Tensor):
                inputs[place].copy_(output)  # It was updated in place, and keeps its address.
            outputs.append(inputs[place])
        return outputs


class _Awaited(OnDevice):
    place: int
    slots: list[int]

    @cached_property
    def blocks(self) -> Any:
        self._make()
        return vars(self)["blocks"]


class DeviceBacklog(Backlog):
    """It holds its outputs weakly: those that are gone when it runs need not leave the graph."""

    def __init__(self, memory: DeviceMemory, kernels: TorchKernels):
        self._memory, self._kernels = memory, kernels
        self._recordings: dict[Hashable, Recording] = {}
        self._captures = 0
        self._start()

    def _start(self) -> None:
        self._traces: list[tuple[Trace, tuple[Wire, ...]]] = []
        self._inputs: list[Block] = []
        self._marks: list[Hashable] = []
        self._places: dict[Hashable, int] = {}
        self._outputs: list[ref[_Awaited]] = []

    def takes(self, store: Store) -> bool:
        return True

    def tracer(self) -> Tracer:
        return DeviceTracer(self._kernels)

    def numbers(self, store: Store, dtype: Any) -> Numbers:
        assert isinstance(store, OnDevice)
        return DeviceNumbers(store, dtype)

    def add(
        self, trace: Trace, inputs: Sequence[Operand], outputs: Sequence[SlotStore]
    ) -> list[Store]:
        if trace.may_fail:  # It cannot be in a graph, and those before it can.
            self.run()
        wires = tuple([wire for column in inputs for wire in self._wires(column)])
        stores: list[Store] = []
        for slots, shapes, _, owned in outputs:
            store = _Awaited(self._memory, self.run, len(slots), list(shapes), owned)
            store.place, store.slots = len(self._traces), slots
            self._outputs.append(ref(store))
            stores.append(store)
        self._traces.append((trace, wires))
        return stores

    def _wires(self, column: Operand) -> list[Wire]:
        store = getattr(column.source, "store", None)
        if not isinstance(store, _Awaited) or "blocks" in vars(store):
            return list(map(self._input, self._memory.blocks(column)))
        rows = range(len(store)) if column.rows is None else column.rows.listed
        return [(store.place, store.slots[row]) if row >= 0 else None for row in rows]

    def _input(self, block: Block) -> Wire:
        if block is None:
            return None
        place = len(self._inputs)
        if isinstance(block, torch.Tensor):
            mark: Hashable = block.data_ptr(), block.shape, block.dtype
            if (known := self._places.setdefault(mark, place)) != place:
                return known
        else:
            mark = float(block).hex()
        self._inputs.append(block)
        self._marks.append(mark)
        return place

    def clear(self) -> None:
        self._start()
        self._recordings.clear()

    def run(self) -> None:
        if not self._traces:
            return
        device, traces, inputs, marks = self._memory.device, self._traces, self._inputs, self._marks
        stores = [store for each in self._outputs if (store := each()) is not None]
        self._start()
        wanted = tuple(dict.fromkeys((x.place, slot) for x in stores for slot in x.slots))
        recording = self._recordings.get(key := (*traces, wanted))
        if recording is None:
            recording = Recording(len(inputs), traces, wanted)
            if len(self._recordings) < _MAX_RECORDINGS:
                self._recordings[key] = recording
        is_due = recording.suits_a_graph and recording.needs_capture(marks)
        if is_due and self._captures < _MAX_GRAPHS:
            self._captures += 1
            recording.capture(device, inputs)
        results = dict(
            zip(wanted, map(self._tensor, recording.replay(device, inputs)), strict=True)
        )
        for store in stores:
            store.blocks = [results[store.place, slot] for slot in store.slots]

    def _tensor(self, block: Block) -> Tensor:
        """A number may pass through a trace as it came."""
        if isinstance(block, torch.Tensor):
            return block
        return self._memory.device.scalar(block, torch.float64)
