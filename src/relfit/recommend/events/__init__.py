"""Events from tables and from live streams, as batches that know their place in the source."""

from relfit.recommend.events.batch import (
    Batch,
    Fields,
    Positions,
    batch_of_pairs,
    checked_time,
    event_of,
)
from relfit.recommend.events.intake import Intake
from relfit.recommend.events.streams import is_live

__all__ = [
    "Batch",
    "Fields",
    "Intake",
    "Positions",
    "batch_of_pairs",
    "checked_time",
    "event_of",
    "is_live",
]
