"""The kernel calls of a frame, put off so that they run back to back.

A GEMM empties the processor's caches, after which Python runs about three times slower. So a
frame's bookkeeping is done in one stretch, on promises of tensors, and its kernels in another.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

from relfit.sql.arrays.tape import Tape
from relfit.tensor.columns.column import Tensors
from relfit.tensor.deferred import Deferred
from relfit.tensor.types import Array


class Backlog:
    def __init__(self) -> None:
        self._calls: deque[tuple[Tape, Sequence[Any], Sequence[int], list[_Promised]]] = deque()

    def add(self, tape: Tape, given: Sequence[Any], overwrite: Sequence[int]) -> list[Any]:
        """The tape's outputs. Reading one of their tensors runs the backlog."""
        assert tape.known is not None
        outputs, promises = tape.known(given), []
        for k, layout, count in tape.tensors:
            promises.append(_Promised(count, self))
            outputs[k] = Tensors(promises[-1], None, layout)
        self._calls.append((tape, given, overwrite, promises))
        return outputs

    def run(self) -> None:
        while self._calls:
            tape, given, overwrite, promises = self._calls.popleft()
            outputs = tape.run(given, overwrite)
            for promise, (k, _, _) in zip(promises, tape.tensors, strict=True):
                promise._data = outputs[k]

    def clear(self) -> None:
        self._calls.clear()


class _Promised(Deferred):
    def __init__(self, count: int, backlog: Backlog):
        super().__init__(count)
        self._backlog = backlog

    def _computed(self) -> Array | list[Array]:
        self._backlog.run()
        data: list[Array] = vars(self)["_data"]
        return data
