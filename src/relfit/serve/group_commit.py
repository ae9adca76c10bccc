"""The one writer of a served recommender.

The requests that arrive during one write to the journal share the next (group commit). Threads do
the waiting for the disk. The model changes on the event loop, in short steps between the reads.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from time import perf_counter

from relfit.errors import StoreError
from relfit.serve.journaled import JournaledRecommender, Outcome, PendingCheckpoint, WriteRequest
from relfit.serve.messages import MAX_ROWS, RequestError

MAX_WAITING = 5 * MAX_ROWS
STEP_ROWS = 32
_MIN_TURN_SECONDS, _MAX_TURN_SECONDS = 0.0003, 0.01


class GroupCommitter:
    def __init__(self, journaled: JournaledRecommender, on_change: Callable[[], None]):
        self._journaled, self._on_change = journaled, on_change
        self._waiting: list[tuple[WriteRequest, asyncio.Future[Outcome]]] = []
        self._rows = 0
        self._has_work = asyncio.Event()
        self._saving: asyncio.Task[None] | None = None
        self._stopping = False

    async def submit(self, write: WriteRequest) -> Outcome:
        """Returns once the change is on disk, and in the model."""
        if self._rows + write.rows > MAX_WAITING:
            reason = "changes are coming faster than they are learned. Send this again later."
            raise RequestError(429, reason, headers={"Retry-After": "1"})
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((write, outcome))
        self._rows += write.rows
        self._has_work.set()
        try:
            return await asyncio.shield(outcome)
        except StoreError as error:
            raise RequestError(507, f"{error}. Nothing has changed: send this again.") from error

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        writer = asyncio.create_task(self._write_loop())
        yield
        self._stopping = True
        self._has_work.set()
        await writer
        if self._saving:
            await self._saving
        self._journaled.checkpoint()

    async def _write_loop(self) -> None:
        while self._waiting or not self._stopping:
            if not self._waiting:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._seconds_to_checkpoint()):
                        await self._has_work.wait()
            self._has_work.clear()
            if self._waiting:
                await self._commit_waiting()
            if self._seconds_to_checkpoint() == 0 and not self._stopping:
                await self._begin_checkpoint()

    def _seconds_to_checkpoint(self) -> float | None:
        return None if self._saving else self._journaled.seconds_to_checkpoint()

    async def _begin_checkpoint(self) -> None:
        """Changes wait while the model is copied, but not while the copy is written."""

        async def finish(pending: PendingCheckpoint) -> None:
            await asyncio.to_thread(self._journaled.finish_checkpoint, pending)
            self._saving = None
            self._has_work.set()

        try:
            pending = await asyncio.to_thread(self._journaled.begin_checkpoint)
        except MemoryError:
            self._journaled.postpone_checkpoint("there is no memory to copy the model and save it")
        else:
            self._saving = asyncio.create_task(finish(pending))

    async def _commit_waiting(self) -> None:
        group, self._waiting, self._rows = self._waiting, [], 0
        try:
            writes = [write for write, _ in group]
            outcomes, entry = await asyncio.to_thread(self._journaled.append, writes)
            if entry is not None:
                await in_turns(self._journaled.apply(entry, STEP_ROWS))
                self._on_change()
        except Exception as error:
            for _, future in group:
                future.set_exception(error)
        else:
            for (_, future), outcome in zip(group, outcomes, strict=True):
                future.set_result(outcome)


async def in_turns(steps: Iterator[None]) -> None:
    """Take the steps, in turns with other requests. A turn is about as long as their last one."""
    end = perf_counter() + _MIN_TURN_SECONDS
    for _ in steps:
        if (paused := perf_counter()) >= end:
            for _ in range(2):  # The loop reads a request in one pass, and answers it in the next.
                await asyncio.sleep(0)
            resumed = perf_counter()
            end = resumed + min(max(resumed - paused, _MIN_TURN_SECONDS), _MAX_TURN_SECONDS)
