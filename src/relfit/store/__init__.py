"""Saved files: their one format, and how they are written safely."""

from relfit.store.atomic import refuse_journaled, replacing
from relfit.store.locks import FilePath, journal_of, refuse_served, serving, writing
from relfit.store.records import FORMAT, Record, damage_reported, kind, load, save

__all__ = [
    "FORMAT",
    "FilePath",
    "Record",
    "damage_reported",
    "journal_of",
    "kind",
    "load",
    "refuse_journaled",
    "refuse_served",
    "replacing",
    "save",
    "serving",
    "writing",
]
