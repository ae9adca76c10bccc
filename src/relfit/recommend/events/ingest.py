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
from relfit.recommend.events.batch import Batch, EventFields, Positions
from relfit.recommend.events.streams import is_live, open_stream
from relfit.recommend.events.tables import open_table
from relfit.store import FilePath

Save = Callable[[FilePath], None]


@dataclass(frozen=True)
class IngestOptions:
    """The options that `learn` and `evaluate` share."""

    fields: EventFields
    checkpoint: FilePath | None
    seconds: float
    follow: bool
    rejects: FilePath | None

    def __post_init__(self) -> None:
        number("checkpoint_seconds", self.seconds, (0, math.inf))
        for name in ("checkpoint", "rejects"):
            if not isinstance(path := getattr(self, name), str | os.PathLike | None):
                raise DataError(f"{name} must be a path, not {path!r:.80}")

    def is_endless(self, data: Data) -> bool:
        return is_live(data) and (self.follow or data == "-")

    def run(
        self, data: Data, positions: Positions, step: Callable[[Batch], None], save: Save
    ) -> None:
        """Take a `step` for each batch after `positions`. Save when due, at the end, at Ctrl-C."""
        total: int | None = None
        if isinstance(data, str) and is_live(data):
            batches = open_stream(data, self.fields, positions, self.follow, self.rejects)
        elif self.rejects is not None:
            raise DataError("rejects is for live streams: in a table, a bad row is an error")
        else:
            batches, total = open_table(data, self.fields, positions, self.checkpoint is not None)

        def checkpoint() -> None:
            if self.checkpoint is not None:
                save(self.checkpoint)

        saved, changed = monotonic(), False
        try:
            # On a thread of its own, so that Ctrl-C cannot fall in the middle of a batch.
            with (
                closing(batches),
                progress.task("Learning", total) as advance,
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
