"""The one reader: files, tables and databases in, Arrow batches out."""

from relfit import system
from relfit.io.opening import Data, read
from relfit.io.source import Part, Source

__all__ = ["Data", "Part", "Source", "read"]

system.bound_thread_pools()
