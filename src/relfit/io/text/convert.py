"""Converts the texts of cells to values of their column's type."""

import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import DataError
from relfit.io.arrow import TEXT, strings
from relfit.io.text.dates import from_serials, to_dates
from relfit.io.text.kinds import ColumnFormat
from relfit.io.text.profile import blanks
from relfit.io.text.shapes import GAP
from relfit.io.text.sheet import Chunk, Sheet


def converted(
    name: str, column: pa.Array, kind: ColumnFormat, sheet: Sheet, chunk: Chunk
) -> pa.Array:
    if kind.type == pa.null() or column.null_count == len(column):
        return pa.nulls(len(column), kind.type)
    if not pa.types.is_dictionary(column.type):
        return column
    # Each distinct text is converted once.
    texts, indices = sheet.cleaned(column, verbatim=kind.verbatim)
    if kind.type == TEXT:
        texts = pc.utf8_normalize(texts, "NFC") if kind.composed else texts
        return (
            column if texts.equals(column.dictionary) else texts.dictionary_encode().take(indices)
        )
    texts = pc.if_else(pc.is_in(texts, value_set=blanks(sheet)), pa.nulls(len(texts)), texts)
    try:
        return _parsed(texts, kind).take(indices)
    except pa.ArrowInvalid:
        value = _first_invalid(texts, kind)
        what = "whole number of 64 bits" if kind.type == pa.int64() else "real date"
        raise DataError(
            f"{sheet.locate(chunk, name, value)}: column {name!r} has {value!r}, which is no "
            f"{what}. Mend it, or give the column another type with types="
        ) from None


def _parsed(texts: pa.Array, kind: ColumnFormat) -> pa.Array:
    if kind.type == pa.bool_():
        true = pc.is_in(texts, value_set=strings(["TRUE", "True", "true", "T", "1"]))
        return pc.if_else(texts.is_valid(), true, pa.nulls(len(texts)))
    if kind.serial:
        return from_serials(_parsed(texts, ColumnFormat(pa.float64(), kind.decimal)), kind.type)
    if pa.types.is_temporal(kind.type):
        return to_dates(texts, kind.type, month_first=kind.month_first, first_year=kind.first_year)
    grouping = "," if kind.decimal == "." else r"\."
    texts = pc.replace_substring_regex(texts, rf"^\+|{grouping}|{GAP}", "")
    texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "\u2212", "-")
    if kind.type == pa.int64() and pc.match_substring_regex(texts, r"[^-\d]").true_count:
        texts = texts.cast(pa.float64())
        texts = pc.if_else(pc.is_nan(texts), pa.nulls(len(texts)), texts)
    return texts.cast(kind.type)


def _first_invalid(texts: pa.Array, kind: ColumnFormat) -> str:
    while len(texts) > 1:
        half = len(texts) // 2
        try:
            _parsed(texts.slice(0, half), kind)
        except pa.ArrowInvalid:
            texts = texts.slice(0, half)
        else:
            texts = texts.slice(half)
    return str(texts[0].as_py())
