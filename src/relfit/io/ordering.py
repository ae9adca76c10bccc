"""A stable external sort of batches by one column, on DuckDB."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from relfit import system
from relfit.errors import DataError
from relfit.io.arrow import MAX_ROWS

MEMORY_LIMIT = "512MB"


def in_order(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, column: int
) -> Iterator[pa.RecordBatch]:
    """Sort by the column at this position. Ties keep their order, and the excess goes to disk."""
    import duckdb

    numbered = schema.append(pa.field("row number", pa.int64()))

    def with_numbers() -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in batches:
            numbers = pa.array(np.arange(first, first := first + batch.num_rows))
            yield pa.record_batch([*batch.columns, numbers], schema=numbered)

    with tempfile.TemporaryDirectory(prefix="relfit-", ignore_cleanup_errors=True) as folder:
        threads = str(min(system.usable_cores(), 2))
        settings = {"memory_limit": MEMORY_LIMIT, "temp_directory": folder, "threads": threads}
        with duckdb.connect(config={**settings, "autoinstall_known_extensions": "false"}) as db:
            db.register("rows", pa.RecordBatchReader.from_batches(numbered, with_numbers()))
            try:
                result = db.sql(f"FROM rows ORDER BY {column + 1}, {len(numbered)}")
                for batch in result.to_arrow_reader(MAX_ROWS):
                    yield batch.remove_column(len(schema))
            except duckdb.Error as error:
                raise DataError(
                    f"cannot sort the rows in {tempfile.gettempdir()}: {error}"
                ) from error
