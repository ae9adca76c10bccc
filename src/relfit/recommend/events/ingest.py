"""Reading a source from a model's saved position, with periodic checkpoints."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from time import monotonic

from relfit import progress
from relfit.arguments import number
from relfit.errors import DataError
from relfit.io import Data
from relfit.recommend.events.batch import Batch, BatchStream, EventFields, Positions
from relfit.recommend.events.streams import is_live, open_stream
from relfit.recommend.events.tables import open_table
from relfit.store import FilePath


@dataclass(frozen=True)
class IngestOptions:
    """The options of `learn` for checkpoints and live streams."""

    checkpoint: FilePath | None
    seconds: float
    follow: bool
    rejects: FilePath | None

    def __post_init__(self) -> None:
        number("checkpoint_seconds", self.seconds, (0, math.inf))
        for name in ("checkpoint", "rejects"):
            if not isinstance(path := getattr(self, name), str | os.PathLike | None):
                raise DataError(f"{name} must be a path, not {path!r:.80}")

    def open(self, data: Data, fields: EventFields, positions: Positions) -> BatchStream:
        if isinstance(data, str) and is_live(data):
            return open_stream(data, fields, positions, self.follow, self.rejects)
        if self.rejects is not None:
            raise DataError("rejects is for live streams: in a table, a bad row is an error")
        return open_table(data, fields, positions, resumes=self.checkpoint is not None)

    def is_endless(self, data: Data) -> bool:
        return is_live(data) and (self.follow or data == "-")

    def run(
        self, stream: BatchStream, step: Callable[[Batch], None], save: Callable[[FilePath], None]
    ) -> None:
        """Take a `step` for each batch. Save when it is due, at the end, and at Ctrl-C."""

        def checkpoint() -> None:
            if self.checkpoint is not None:
                save(self.checkpoint)

        saved, changed = monotonic(), False
        try:
            # On a thread of its own, so that Ctrl-C cannot fall in the middle of a batch.
            with (
                closing(stream.batches) as batches,
                progress.task("Learning", stream.events) as advance,
                ThreadPoolExecutor(1) as thread,
            ):
                for batch in batches:
                    if len(batch.users) or batch.rejected or batch.positions:
                        thread.submit(step, batch).result()
                        advance(len(batch.users))
                        changed = True
                    if changed and monotonic() - saved >= self.seconds:
                        checkpoint()
                        saved, changed = monotonic(), False
        except KeyboardInterrupt:
            checkpoint()
            raise
        checkpoint()
