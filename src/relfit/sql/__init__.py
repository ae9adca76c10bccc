"""Recursive SQL with tensors: parse, resolve rules, unroll, cut into frames, execute."""

from relfit.errors import SqlError
from relfit.sql.connection import Connection, connect
from relfit.tensor.columns.arrow import blocks

__all__ = ["Connection", "SqlError", "blocks", "connect"]
