"""The one reader: files, tables and databases in, Arrow batches out."""

from relfit import system
from relfit.data.opening import Data, read
from relfit.data.source import Part, Source

__all__ = ["Data", "Part", "Source", "read"]

system.bound_thread_pools()
