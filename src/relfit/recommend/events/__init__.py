"""Events from tables and from live streams, as batches that know their place in the source."""

from relfit.recommend.events.batch import (
    Batch,
    Feed,
    Fields,
    Positions,
    batch_of_pairs,
    checked_time,
)
from relfit.recommend.events.streams import is_live, live_feed
from relfit.recommend.events.tables import table_feed

__all__ = [
    "Batch",
    "Feed",
    "Fields",
    "Positions",
    "batch_of_pairs",
    "checked_time",
    "is_live",
    "live_feed",
    "table_feed",
]
