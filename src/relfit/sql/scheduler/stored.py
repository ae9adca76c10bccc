"""The stored tables that a statement's programs read, and which tables are too large for them."""

from collections.abc import Sequence

from relfit.sql.compiler import Variant
from relfit.sql.duck.table import Table
from relfit.sql.engine import Engine
from relfit.sql.execute import foreign
from relfit.sql.execute.program import Program, StoredColumns
from relfit.sql.scheduler.scans import Scans
from relfit.tensor.types import UnsupportedError


class StoredTables:
    """Some columns of each of DuckDB's tables, read once for the statement.

    A program works on whole columns. So where large tables spill, it may look rows up in one of any
    size, but a scan of plain numbers is left to DuckDB, which streams.
    """

    def __init__(self, engine: Engine):
        self._engine = engine
        self._tables: dict[StoredColumns, Table] = {}
        self._too_large: set[tuple[StoredColumns, int | None]] = set()
        self._scans: dict[Program, Scans] = {}

    def read(self, variant: Variant, versions: Sequence[Table]) -> list[Table]:
        """The tables for a variant's program, unless it is unsupported with these `versions`."""
        program, spiller = variant.program, self._engine.duck.spiller
        assert program is not None
        if spiller is None:
            return [self._table(stored, foreign.MAX_BYTES) for stored in program.stored]
        if program not in self._scans:
            self._scans[program] = Scans.of(program.plan)
        scans = self._scans[program]
        # DuckDB would be given all a version's columns, and so fetch its tensors from the workers.
        has_tensors = scans.has_tensors or any(table.stores() for table in versions)
        can_stream = variant.bound is not None and not has_tensors
        most = spiller.threshold if can_stream else foreign.MAX_BYTES
        tables, scanned = [], [versions[number] for number in scans.versions]
        for stored in program.stored:
            tables.append(self._table(stored, most if stored.path in scans.stored else None))
            scanned += tables[-1:] if stored.path in scans.stored else ()
        if can_stream and any(map(spiller.is_large, scanned)):
            raise UnsupportedError("a table too large to hold in memory")
        return tables

    def clear(self) -> None:
        self._tables.clear()
        self._too_large.clear()

    def _table(self, stored: StoredColumns, most_bytes: int | None) -> Table:
        if stored in self._tables:
            return self._tables[stored]
        if (stored, most_bytes) in self._too_large:
            raise UnsupportedError(f"{stored.path[-1]} cannot be held in memory")
        is_plain = len(stored.path) == 1
        whole = self._engine.registered.get(stored.path[0].lower()) if is_plain else None
        self._too_large.add((stored, most_bytes))
        if whole is None:
            self._tables[stored] = self._engine.duck.query(stored.query, most_bytes)
        else:
            self._tables[stored] = whole.picked(stored.columns)
        if self._engine.on_device:
            self._engine.on_device.adopt(self._tables[stored].columns)
        return self._tables[stored]
