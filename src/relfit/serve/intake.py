"""Batches that arrive while one write is under way share the next."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from relfit.errors import StoreError
from relfit.serve.durable import Durable, Outcome, Submission
from relfit.serve.messages import MAX_ROWS, Refusal

MAX_WAITING = 5 * MAX_ROWS
_BRIEF_EVENTS = 1_000

_Result = TypeVar("_Result")


class Intake:
    def __init__(self, durable: Durable):
        self._durable = durable
        self._waiting: list[tuple[Submission, asyncio.Future[Outcome]]] = []
        self._events = 0
        self._woken = asyncio.Event()
        self._stopping = False
        self.model_is_free = asyncio.Event()
        """Clear during long work. Waiting for the model's own lock would stop every route."""
        self.model_is_free.set()

    async def submit(self, submission: Submission) -> Outcome:
        """Returns once the batch is on disk, and learned."""
        if self._events + len(submission.pairs) > MAX_WAITING:
            reason = "events are coming faster than they are learned. Send these again later."
            raise Refusal(429, reason, headers={"Retry-After": "1"})
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((submission, outcome))
        self._events += len(submission.pairs)
        self._woken.set()
        try:
            return await asyncio.shield(outcome)
        except StoreError as error:
            raise Refusal(507, f"{error}. Nothing was learned: send the batch again.") from error

    @asynccontextmanager
    async def running(self, app: object) -> AsyncIterator[None]:
        writer = asyncio.create_task(self._write())
        yield
        self._stopping = True
        self._woken.set()
        await writer
        self._durable.checkpoint()

    async def _write(self) -> None:
        while not self._stopping:
            await self._woken.wait()
            self._woken.clear()
            run = self._at_length if self._events > _BRIEF_EVENTS else asyncio.to_thread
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
                await self._at_length(self._durable.checkpoint)

    async def _at_length(self, work: Callable[[], _Result]) -> _Result:
        self.model_is_free.clear()
        try:
            return await asyncio.to_thread(work)
        finally:
            self.model_is_free.set()
            # Those who waited go before the next write.
            await asyncio.sleep(0)
