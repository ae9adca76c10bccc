"""A sheet of an Excel workbook. It is loaded whole: the format allows a million rows at most."""

import bisect
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relfit.arrays import Mask
from relfit.errors import DataError, require, some_of, suggest
from relfit.io.arrow import MAX_ROWS, batch_of, strings
from relfit.io.options import Options
from relfit.io.storage.compression import SUFFIXES, decompressed
from relfit.io.storage.files import File
from relfit.io.text.header import FirstLines, Line, empty_error
from relfit.io.text.shapes import PATTERNS
from relfit.io.text.sheet import SAMPLE_ROWS, Chunk, ParseHints, Sheet
from relfit.io.text.totals import refuse_leading_total, refuse_totals
from relfit.io.text.workbook_xml import merged_rows, sheet_xml, uncomputed_cells

_loading = threading.Lock()
_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
_UNCOMPUTED = "#UNCOMPUTED!"


class Workbook(Sheet):
    padding_is_text = True

    def __init__(self, file: File, options: Options):
        options.allow("a workbook", "decimal", "na", "skip", "footer", "first_year", "sheet")
        super().__init__(file.label, options)
        self._file = file
        self._sheet, self._decimal = options.sheet, options.decimal or "."
        self._loaded: pa.RecordBatch | None = None
        skip = options.skip or 0
        filled = np.flatnonzero(_filled(self._grid))
        filled = filled[filled >= skip][: -options.footer if options.footer else None].tolist()
        if not filled:
            raise empty_error(file.label, options)
        first = filled[:SAMPLE_ROWS]
        lines = [
            Line(row - skip, cells) for row, cells in zip(first, self._cells(first), strict=True)
        ]
        header = FirstLines(lines, options).header(file.label, skip)
        self._first, self._stop = skip + header.first_row, filled[-1] + 1
        self._positions = dict(header.positions)
        self.names = [name for name, _ in header.positions]
        if options.footer is None:
            rows = filled[bisect.bisect_left(filled, self._first) :]
            first, last = rows[:SAMPLE_ROWS], rows[-SAMPLE_ROWS:]
            refuse_leading_total(self._cells(first), lambda i: self._place(first[i]))
            refuse_totals(self._cells(last), lambda i: self._place(last[i]), whole=last == rows)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loaded": None}

    @property
    def _grid(self) -> pa.RecordBatch:
        with _loading:
            if self._loaded is None:
                self._loaded, doubtful = _load(self._file, self._sheet, self._decimal)
                self.point_is_decimal = None if doubtful else True
            return self._loaded

    def _cells(self, rows: list[int]) -> list[list[str]]:
        columns = [c.to_pylist() for c in self._grid.take(np.array(rows, np.intp)).columns]
        return [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]

    def chunks(self) -> Iterator[Chunk]:
        starts = range(self._first, self._stop, MAX_ROWS)
        return self.reread([Chunk(start, min(MAX_ROWS, self._stop - start)) for start in starts])

    def reread(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        return (replace(c, content=self._grid.slice(c.start, c.size)) for c in chunks)

    def cells(self, chunk: Chunk, names: list[str], hints: ParseHints) -> pa.RecordBatch:
        filled = _filled(chunk.content)
        chunk.empty_rows = np.cumsum(filled)[~filled].tolist()
        columns = [chunk.content[self._positions[name]].filter(filled) for name in names]
        for name, column in zip(names, columns, strict=True):
            if pc.starts_with(column, _UNCOMPUTED).true_count:
                raise DataError(
                    f"{self.locate(chunk, name, _UNCOMPUTED)}: column {name!r} has a formula whose "
                    "value was never computed. Open the workbook in a spreadsheet, and save it"
                )
        return batch_of([c.dictionary_encode() for c in columns], names, int(filled.sum()))

    def locate(self, chunk: Chunk, name: str, value: str) -> str:
        column = self._grid[self._positions[name]].slice(chunk.start, chunk.size)
        return self._place(chunk.start + pc.utf8_trim_whitespace(column).to_pylist().index(value))

    def _place(self, row: int) -> str:
        return f"row {row + 1:,} of {self.label}"


def _filled(grid: pa.RecordBatch) -> Mask:
    """For each row, whether any cell has more than spaces."""
    filled = np.zeros(grid.num_rows, np.bool_)
    for column in grid.columns:
        filled[pc.indices_nonzero(pc.match_substring_regex(column, r"\S")).to_numpy()] = True
    return filled


def _load(file: File, sheet: str | int | None, decimal: str) -> tuple[pa.RecordBatch, bool]:
    """Every cell as text, and whether any was typed as text that reads like `1.234`."""
    fastexcel = require("fastexcel", "excel")
    with file.opened() as stream:
        content = (
            decompressed(stream) if file.address.lower().endswith(SUFFIXES) else stream
        ).read()
    try:
        book = fastexcel.read_excel(content)
        name = _choose(file.label, book, sheet)
        load = partial(book.load_sheet, name, header_row=None, skip_rows=0, schema_sample_rows=None)
        texts, failed = (as_text := load(dtypes="string")).to_arrow_with_errors()
        numbers = load(dtypes="float").to_arrow()
        # Text can be coerced to a float but not to a logical, which tells the two apart.
        logicals = load(dtypes="boolean").to_arrow()
    except fastexcel.FastExcelError as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"{file.label} is no whole Excel workbook: {reason}") from None
    columns, doubtful = [], False
    for text, number, logical in zip(texts.columns, numbers.columns, logicals.columns, strict=True):
        typed = text.filter(logical.is_null())
        pattern = f"^{PATTERNS['point or thousands']}$"
        doubtful |= pc.match_substring_regex(typed, pattern).true_count > 0
        columns.append(_spelled(text, number, logical, decimal))
    xml = sheet_xml(content, name)
    places = {column.absolute_index: i for i, column in enumerate(as_text.selected_columns)}
    faults = {(places[i], row): _UNCOMPUTED for i, row in uncomputed_cells(xml) if i in places}
    columns = _with_faults(columns, faults | _error_cells(failed.errors if failed else []))
    merged = [(places[i], top, low) for i, top, low in merged_rows(xml) if i in places]
    columns = _filled_down(columns, merged)
    return batch_of(columns, texts.schema.names, texts.num_rows), doubtful


def _choose(label: str, book: Any, sheet: str | int | None) -> str:
    names: list[str] = book.sheet_names
    if isinstance(sheet, str) and sheet not in names and re.fullmatch(r"[1-9]\d?", sheet):
        sheet = int(sheet)  # The command line gives a number as text.
    if isinstance(sheet, int):
        if sheet > len(names):
            raise DataError(f"{label} has no sheet {sheet}: its sheets are {some_of(names, 12)}")
        return names[sheet - 1]
    if sheet is not None:
        if sheet not in names:
            raise DataError(f"{label} has no sheet {sheet!r}. {suggest(sheet, names)}")
        return sheet
    if len(names) == 1:
        return names[0]
    loaded = {name: book.load_sheet(name, header_row=None, dtypes="string") for name in names}
    filled = [n for n, each in loaded.items() if each.visible == "visible" and each.height]
    tables = [name for name in filled if min(loaded[name].width, loaded[name].height) > 1]
    if len(tables) > 1:
        raise DataError(f"{label} has the sheets {some_of(tables, 12)}: choose one with sheet=")
    return (tables or filled or names)[0]


def _spelled(texts: pa.Array, numbers: pa.Array, logicals: pa.Array, decimal: str) -> pa.Array:
    """fastexcel rounds the numbers that it turns into text, so their digits are put back."""
    numeric = pc.and_kleene(logicals.is_valid(), pc.match_substring_regex(texts, r"^-?\d"))
    # Arrow would spell a whole number of more than ten digits with an exponent.
    whole = pc.match_substring_regex(texts, r"^-?[1-9]\d{9,15}$")
    digits = pc.replace_substring(numbers.cast(pa.string()), ".", decimal)
    texts = pc.if_else(pc.and_not_kleene(numeric, whole), digits, texts)
    # A workbook stores a plain date as its midnight.
    return pc.replace_substring_regex(texts, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")


def _error_cells(errors: list[Any]) -> dict[tuple[int, int], str]:
    """Cells such as #DIV/0! as they are shown, by column and row."""
    return {
        error.offset_position[::-1]: _ERRORS.get(code[1], f"#{code[1].upper()}!")
        for error in errors
        if (code := re.search(r"Error\((\w+)\)", error.detail))
    }


def _with_faults(columns: list[pa.Array], faults: dict[tuple[int, int], str]) -> list[pa.Array]:
    """Write the error codes into their cells, so that they are not read as missing values."""
    patched = list(columns)
    for i in {i for i, _ in faults}:
        texts = strings(faults.get((i, row), "") for row in range(len(columns[i])))
        patched[i] = pc.if_else(pc.starts_with(texts, "#"), texts, columns[i])
    return patched


def _filled_down(columns: list[pa.Array], merged: list[tuple[int, int, int]]) -> list[pa.Array]:
    """Give a merged cell's value to each of its rows that has other cells."""
    if not merged:
        return columns
    rows = np.arange(len(columns[0]))
    filled = _filled(batch_of(columns, [""] * len(columns), len(rows)))
    sources = {i: rows.copy() for i in {i for i, _, _ in merged}}
    for i, top, low in merged:
        sources[i][top : low + 1] = top
    return [
        column.take(np.where(filled, sources[i], rows)) if i in sources else column
        for i, column in enumerate(columns)
    ]
