"""Learns a Kafka topic while serving.

Each batch goes into the journal in one entry with the offsets after it, and the model keeps those
offsets. So whenever the server is killed, it resumes just after the last event that it has.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, NamedTuple

from relfit.errors import Error, warn
from relfit.io.live import Topic
from relfit.recommend import Recommender
from relfit.recommend.events.batch import Batch
from relfit.recommend.events.streams import open_stream
from relfit.serve.group_commit import GroupCommitter
from relfit.serve.journaled import WriteRequest
from relfit.serve.messages import RequestError

_RETRY_SECONDS = 1.0


class TopicOptions(NamedTuple):
    address: str
    fields: dict[str, Any]  # the names of a message's keys, as `learn` takes them
    rejects: Path | None


class TopicFollower:
    def __init__(self, options: TopicOptions, model: Recommender):
        """Connects, so that a topic that cannot be read keeps the server from starting."""
        self.name = self._trouble = self._failure = ""
        self._stopping = False
        fields, positions = model._fields(**options.fields), dict(model._grid.positions)
        self._batches = open_stream(
            options.address, fields, positions, True, options.rejects, self._note
        )
        self._first = next(self._batches)

    @property
    def error(self) -> str | None:
        """Why no events are being learned, if that is so."""
        return self._failure or self._trouble or None

    @asynccontextmanager
    async def running(self, committer: GroupCommitter) -> AsyncIterator[None]:
        following = asyncio.create_task(self._follow(committer))
        yield
        self._stopping = True
        await following

    def _note(self, topic: Topic) -> None:
        self.name = topic.name
        self._trouble = topic.trouble and f"waiting for a broker: {topic.trouble}"

    async def _follow(self, committer: GroupCommitter) -> None:
        batch = self._first
        try:
            with closing(self._batches):
                while not self._stopping:
                    if batch.positions and not await self._commit(batch, committer):
                        await asyncio.sleep(_RETRY_SECONDS)
                    else:
                        batch = await asyncio.to_thread(next, self._batches)
        except Exception as error:
            # Stale lists serve a shop better than none, so the server goes on.
            self._failure = str(error) if isinstance(error, Error) else repr(error)
            warn(f"topic {self.name!r} is no longer followed: {self.error}")

    async def _commit(self, batch: Batch, committer: GroupCommitter) -> bool:
        columns: tuple[Any, ...] = batch.users, batch.items, batch.times, batch.kinds
        rows = list(zip(*columns, strict=True))
        source = {"positions": batch.positions, "rejected": batch.rejected}
        try:
            await committer.submit(WriteRequest({"op": "events", "rows": rows, **source}))
        except RequestError as refusal:
            self._failure = str(refusal.__cause__ or "the server is behind with its writes")
            return False
        self._failure = ""
        return True
