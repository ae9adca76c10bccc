"""The format of saved models, with atomic writes, locks and the server's journal."""

from relfit.store.atomic import refuse_journaled, replacing
from relfit.store.locks import FilePath, journal_of, refuse_served, serving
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
]
