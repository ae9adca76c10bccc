"""Any regression's predictions as Arrow columns, for the command line and SQL."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relfit.errors import FitError
from relfit.io import Source
from relfit.regression.base import Regression
from relfit.regression.prediction.batches import ScoringData


def prediction_columns(schema: pa.Schema, values: NDArray[Any]) -> list[pa.Array]:
    """Predictions, (rows,) or (rows, columns), with null where they are missing."""
    columns = zip(np.atleast_2d(values.T), schema.types, strict=True)
    return [pa.array(column, kind, from_pandas=True) for column, kind in columns]


def labelled_predictions(
    model: Regression[Any], source: Source, type: str, keep: Sequence[str]
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The columns `keep`, then the predictions. Those that the model ignores stay as written."""
    design, outputs = model._result.design, model._prediction_schema(type)
    if len({*keep, *outputs.names}) < len(keep) + len(outputs):
        taken = next((name for name in outputs.names if name in keep), outputs.names[0])
        raise FitError(f"a column is kept twice, or is itself called {taken!r}")
    used = {name.casefold() for name in design.variables.columns}
    labels = [name for name in keep if name.casefold() not in used]
    source = design.open(source._as_written(labels))
    kept = source.schema([*design.columns(), *keep]).remove_metadata()
    fields = list(kept)[len(kept) - len(keep) :]
    fields = [f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in fields]
    schema = pa.schema([*fields, *outputs])

    def labelled(batch: pa.RecordBatch, values: NDArray[Any]) -> pa.RecordBatch:
        columns = [*batch.select(keep).columns, *prediction_columns(outputs, values)]
        return pa.record_batch(columns, schema.names).cast(schema)

    batches = model._predicted_batches(ScoringData(source), type, keep)
    return schema, (labelled(*pair) for pair in batches)
