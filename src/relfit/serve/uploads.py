"""A CSV file in, and the same rows out with their predictions, safe to open in a spreadsheet."""

import csv
import io
import math
import re
import tempfile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field, Json

from relfit.arrays import Floats
from relfit.errors import DataError, Error
from relfit.io import Source, read
from relfit.io.storage.compression import ZIP, is_compressed
from relfit.io.text.shapes import NUMBERS, shape_of
from relfit.io.text.source import TextSource
from relfit.regression import Model
from relfit.regression.explanation.cases import why_no_interval
from relfit.regression.explanation.differences import LEVEL
from relfit.regression.explanation.inputs import Case, InputSet
from relfit.serve.messages import RequestError
from relfit.serve.scoring import scored_or_blamed

MAX_FILE_ROWS = 1_000_000
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
# A spreadsheet that expects another separator starts a cell in the middle of ours.
_INNER_FORMULA = re.compile(r"""(?<=[;,\t\r\n])(?=[ "]{0,9}(?:[=@]|[+-][^(|!]{0,99}[(|!]))""")
_NOT_TEXT = ZIP, b"PAR1", b"PARE", b"\xd0\xcf\x11\xe0"


class ReadingQuery(BaseModel):
    """The options of `relfit.read`. Only an ambiguous file needs one."""

    sep: str | None = Field(None, max_length=8, description="The text between fields.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    encoding: str | None = Field(None, description="By default UTF-8.")
    types: Json[Any] = Field(None, description='As JSON, such as `{"start": "dmy"}`.')
    na: Json[Any] = Field(None, description='As JSON, such as `["", "?"]`.')
    skip: int | None = Field(None, ge=0, le=MAX_FILE_ROWS, description="Lines above the header.")
    footer: int | None = Field(None, ge=0, le=MAX_FILE_ROWS, description="Lines below the rows.")
    quote: str | None = Field(None, description="Empty if quotes are plain text.")
    first_year: int | None = Field(None, description="The earliest that two digits can stand for.")


class ScoredFile(NamedTuple):
    content: bytes
    rows: int
    unscored: int


def score_file(inputs: InputSet, body: bytes | bytearray, query: ReadingQuery) -> ScoredFile:
    """The reply has the file's own separator and decimal mark, so the same spreadsheet reads it."""
    # A small archive can unpack to any size.
    if is_compressed(start := bytes(body[:16])) or start.startswith(_NOT_TEXT):
        raise RequestError(415, "the file must be plain CSV. In a spreadsheet, save it as CSV.")
    with tempfile.TemporaryDirectory(prefix="relfit-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "upload.csv")
        try:
            path.write_bytes(body)
        except OSError as error:
            raise RequestError(507, f"the server cannot hold the file: {error.strerror}") from None
        try:
            return _scored(inputs, path, query.model_dump())
        except Error as error:
            raise RequestError(422, str(error).replace(str(path), "the file")) from None


def example_file(row: Case) -> str:
    """A file of this one row."""
    text, row = io.StringIO(), row or {"id": 1}
    csv.writer(text, lineterminator="\n").writerows([row.keys(), row.values()])
    return text.getvalue()


def _scored(inputs: InputSet, path: Path, options: dict[str, Any]) -> ScoredFile:
    source, names = read(path, **options), list(inputs.used)
    typed = inputs.design.open(source)
    typed.schema(names or typed.names[:1])
    if (typed.size_hint or 0) > MAX_FILE_ROWS:
        raise RequestError(413, f"a file may have {MAX_FILE_ROWS:,} rows. Split it.")
    table = _table(typed, names or typed.names[:1])
    columns = {name: table[name].combine_chunks() for name in names}
    batch = inputs.completed(columns, len(table))
    outputs = scored_or_blamed(lambda count: _outputs(inputs, batch[:count]), len(table))
    if taken := [name for name in outputs if name in source.names]:
        raise DataError(f"the file already has a column {taken[0]!r}. Rename or remove it.")
    as_text: dict[str, Any] = {"types": dict.fromkeys(source.names, "text"), "na": [""]}
    texts = read(path, **options | as_text)
    written = _table(texts, source.names)
    assert isinstance(texts, TextSource)
    sep, decimal = texts._dialect()
    cells = [list(map(_inert, column.to_pylist())) for column in written.columns]
    cells += [_numbers(values, decimal) for values in outputs.values()]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=sep if sep in (";", "\t") else ",")
    writer.writerow(map(_inert, [*source.names, *outputs]))
    writer.writerows(zip(*cells, strict=True))
    unscored = int((~np.isfinite(next(iter(outputs.values())))).sum())
    # Without the byte order mark, Excel would take UTF-8 for its own code page.
    return ScoredFile(text.getvalue().encode("utf-8-sig"), len(table), unscored)


def _table(source: Source, names: list[str]) -> pa.Table:
    return pa.Table.from_batches(source.batches(names), source.schema(names))


def _outputs(inputs: InputSet, batch: pa.RecordBatch) -> dict[str, Floats]:
    model = inputs.model
    if isinstance(model, Model) and not why_no_interval(inputs):
        table = model.predict_interval(pa.table(batch), level=LEVEL)
        names = ["prediction", "prediction_lower", "prediction_upper"]
        return {name: x.to_numpy() for name, x in zip(names, table.columns, strict=True)}
    names = model._prediction_schema(model._PREDICTION_TYPES[0]).names
    return dict(zip(names, np.atleast_2d(inputs.predict(batch).T), strict=True))


def _numbers(values: Floats, decimal: str) -> list[str]:
    return [repr(x).replace(".", decimal) if math.isfinite(x) else "" for x in values.tolist()]


def _inert(cell: str | None) -> str:
    """A spreadsheet would run a cell that starts as a formula does, unless it has an apostrophe.

    >>> [_inert(cell) for cell in ("=1+1", "-1,5", "-1+A1", "tea", "a;=1")]
    ["'=1+1", '-1,5', "'-1+A1", 'tea', "a;'=1"]
    """
    cell = _INNER_FORMULA.sub("'", cell or "")
    if not cell.lstrip().startswith(_FORMULA_STARTS):
        return cell
    return cell if shape_of(cell) in NUMBERS - {"special"} else f"'{cell}"
