"""A device, the transfers to and from it, and all that differs between a GPU and the processor."""

import gc
import re
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch

from relfit.errors import SqlError
from relfit.tensor.types import Array

Tensor: TypeAlias = Any
Work: TypeAlias = Callable[[], list[Tensor]]

DTYPES = {np.float32: torch.float32, np.float64: torch.float64, np.int64: torch.int64}
# PyTorch has a class for the first. CUDA itself, cuBLAS and the processor's allocator have none.
_NO_MEMORY = re.compile("out of memory|ALLOC_FAILED|DefaultCPUAllocator")
_MAX_CONSTANTS, _MAX_CONSTANT_BYTES, _SAMPLE = 1024, 1 << 26, 64
# Pinned memory is never given back, and a longer copy hides the wait anyway.
_MAX_PINNED_BYTES = 1 << 24
_CAPTURING = threading.Lock()


class Device:
    """The processor, made to act as a GPU does: it shares no memory with NumPy.

    `events` counts its transfers and its graphs.
    """

    def __init__(self, name: str = "cpu"):
        self.handle = torch.device(name)
        self.events = Counter[str]()
        self._constants: dict[Hashable, tuple[Array, Tensor]] = {}
        self._constant_bytes = 0

    def upload(self, array: Array) -> Tensor:
        self.events.update({"uploads": 1, "bytes uploaded": array.nbytes})
        array = np.ascontiguousarray(array)
        return self._copied(array.view(np.int64) if array.dtype == np.uint64 else array)

    def _copied(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self.handle)

    def constant(self, array: Array) -> Tensor:
        """A vector that nothing will overwrite. A step may work out the last one's rows anew."""
        key = len(array), array.dtype, array[:: len(array) // _SAMPLE + 1].tobytes()
        known = self._constants.get(key)
        if known is not None and known[0].tobytes() == array.tobytes():
            return known[1]
        self._constant_bytes += array.nbytes
        if len(self._constants) >= _MAX_CONSTANTS or self._constant_bytes > _MAX_CONSTANT_BYTES:
            self._constants, self._constant_bytes = {}, array.nbytes
        self._constants[key] = array, self.upload(array)
        return self._constants[key][1]

    def download(self, tensor: Tensor) -> Array:
        self.events.update({"downloads": 1, "bytes downloaded": tensor.nbytes})
        array: Array = tensor.to("cpu", copy=True).numpy()
        return array

    def scalar(self, value: Any, dtype: Any) -> Tensor:
        """A number as a tensor. It is an argument of a kernel, and so needs no transfer."""
        if isinstance(value, torch.Tensor):
            return value.to(dtype)
        if isinstance(value, np.uint64):
            value = int(value.view(np.int64))
        if dtype is torch.float32 and not abs(value) < 1e38:  # `full` refuses to overflow.
            return self.scalar(value, torch.float64).to(dtype)
        return torch.full((), value, dtype=dtype, device=self.handle)

    def capture(self, work: Work) -> Work:
        """What does the same work again, into the same tensors. None of it is done yet."""
        outputs: list[Tensor] = []

        def replay() -> list[Tensor]:
            results = work()
            outputs.extend(results[len(outputs) :])
            for output, result in zip(outputs, results, strict=True):
                if output is not result:
                    output.copy_(result)
            return outputs

        return replay

    def release(self) -> None:
        """At the end of a statement."""
        self._constants, self._constant_bytes = {}, 0

    @contextmanager
    def in_use(self, threads: int) -> Iterator[None]:
        """A statement runs inside this block."""
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and not _NO_MEMORY.search(str(error)):
                raise
            # Whoever keeps the error would keep the tensors of every frame in it.
            traceback.clear_frames(error.__traceback__)
            raise SqlError(
                f"{self.handle} has not enough memory for this statement: take smaller batches, "
                "use 32-bit tensors, or connect with device='cpu'"
            ) from None
        finally:
            self.release()
            torch.set_num_threads(before)


class Gpu(Device):
    """`name` is "cuda" or "cuda:N"."""

    def __init__(self, name: str):
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if not count:
            built = torch.backends.cuda.is_built()
            reason = "finds none" if built else f"{torch.__version__} was built without CUDA"
            raise SqlError(f"device={name!r} needs an NVIDIA GPU, and PyTorch {reason}")
        index = int(name.partition(":")[2] or torch.cuda.current_device())
        if index >= count:
            raise SqlError(f"there is no {name}: the last GPU here is cuda:{count - 1}")
        super().__init__(f"cuda:{index}")
        self._stream: Any = None
        self._first: Any = None

    def _copied(self, array: Array) -> Tensor:
        """A copy from ordinary memory waits for all the GPU's work. One from pinned does not."""
        if not 0 < array.nbytes <= _MAX_PINNED_BYTES:
            return super()._copied(array)
        with torch.cuda.device(self.handle):
            pinned = torch.tensor(array, device="cpu").pin_memory()
            return pinned.to(self.handle, non_blocking=True)

    def capture(self, work: Work) -> Work:
        """A statement's graphs share a pool, so the outputs last only until any is replayed."""
        graph, pool = torch.cuda.CUDAGraph(), self._first and self._first.pool()
        self._stream = self._stream or torch.cuda.Stream(self.handle)
        # If a capture fails, `graph` leaves its stream current, and this block does not.
        with _undisturbed(), torch.cuda.device(self.handle), torch.cuda.stream(self._stream):
            # cuBLAS takes a workspace for each stream, which must not come from the pool.
            square = torch.ones((2, 2), dtype=torch.float32, device=self.handle)
            torch.mm(square, square)
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                outputs = work()
        self._first = self._first or graph  # A pool ends with its last graph.

        def replay() -> list[Tensor]:
            graph.replay()
            return outputs

        return replay

    def release(self) -> None:
        super().release()
        self._first = None


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A process may capture one graph at a time, and a capture fails if it frees another graph."""
    with _CAPTURING:
        collects = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collects:
                gc.enable()
