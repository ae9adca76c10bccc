"""Group commit: the requests that arrive during one write to the journal share the next."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from relfit.errors import StoreError
from relfit.serve.journaled import JournaledRecommender, Outcome, WriteRequest
from relfit.serve.messages import MAX_ROWS, RequestError

MAX_WAITING = 5 * MAX_ROWS
_MAX_BRIEF_EVENTS = 1_000

_Result = TypeVar("_Result")


class GroupCommitter:
    def __init__(self, journaled: JournaledRecommender):
        self._durable = journaled
        self._waiting: list[tuple[WriteRequest, asyncio.Future[Outcome]]] = []
        self._events = 0
        self._has_work = asyncio.Event()
        self._stopping = False
        self.model_is_free = asyncio.Event()
        """Unset during long writes. Reads await it, as the model's lock would block the loop."""
        self.model_is_free.set()

    async def submit(self, write: WriteRequest) -> Outcome:
        """Returns once the batch is on disk, and learned."""
        if self._events + len(write.pairs) > MAX_WAITING:
            reason = "events are coming faster than they are learned. Send these again later."
            raise RequestError(429, reason, headers={"Retry-After": "1"})
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((write, outcome))
        self._events += len(write.pairs)
        self._has_work.set()
        try:
            return await asyncio.shield(outcome)
        except StoreError as error:
            raise RequestError(
                507, f"{error}. Nothing was learned: send the batch again."
            ) from error

    @asynccontextmanager
    async def running(self, app: object) -> AsyncIterator[None]:
        writer = asyncio.create_task(self._write_loop())
        yield
        self._stopping = True
        self._has_work.set()
        await writer
        self._durable.checkpoint()

    async def _write_loop(self) -> None:
        while not self._stopping:
            await self._has_work.wait()
            self._has_work.clear()
            run = self._run_long if self._events > _MAX_BRIEF_EVENTS else asyncio.to_thread
            group, self._waiting, self._events = self._waiting, [], 0
            try:
                outcomes = await run(partial(self._durable.commit, [s for s, _ in group]))
            except Exception as error:
                for _, future in group:
                    future.set_exception(error)
                continue
            for (_, future), outcome in zip(group, outcomes, strict=True):
                future.set_result(outcome)
            if self._durable.checkpoint_is_due:
                await self._run_long(self._durable.checkpoint)

    async def _run_long(self, work: Callable[[], _Result]) -> _Result:
        self.model_is_free.clear()
        try:
            return await asyncio.to_thread(work)
        finally:
            self.model_is_free.set()
            # Reads that were waiting run before the next write.
            await asyncio.sleep(0)
