"""Detects rows of totals, which would be read as huge observations. docs/data.md has the rules."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

from relfit.errors import DataError
from relfit.io.text.shapes import NUMBERS, shape_of

Row = Sequence[str]

_SUM = (
    r"(?:sub-?|grand |overall )?totals?|sum|all|overall|(?:zwischen)?summe|ergebnis|(?:ins)?gesamt"
    r"|gesamt(?:summe|ergebnis)|tota(?:al|le|lt|l général)|summ?a|somme|итого|всего|合计|合計"
)
_MEAN = r"mean|average|avg|mittelwert|durchschnitt|moyenne"
_HAS_LABEL = re.compile(rf"\b(?:{_SUM}|{_MEAN})\b", re.IGNORECASE)
_IS_SUM = re.compile(rf"\W*(?:{_SUM})\W*", re.IGNORECASE)
_IS_MEAN = re.compile(rf"\W*(?:{_MEAN})\W*", re.IGNORECASE)
_IS_MARGIN = re.compile("all|overall", re.IGNORECASE)
_EXAMINED_COLUMNS = 200
_EXAMINED_LAST_ROWS = 3
# Fewer numbers than these add up to the next one by chance too often.
_MIN_ROWS_WITHOUT_LABEL = 3
_MIN_ROWS_WITHOUT_EMPTY_CELL = 5


def refuse_totals(rows: Sequence[Row], place: Callable[[int], str], *, whole: bool) -> None:
    """`rows` are a table's last, or all if `whole`. `place` says where one of them stands."""
    rows = [row[:_EXAMINED_COLUMNS] for row in rows]
    if (at := next(_totals(rows, whole), None)) is not None:
        raise _error(rows[at], place(at), ", or leave out the last lines with footer=")


def refuse_leading_total(rows: Sequence[Row], place: Callable[[int], str]) -> None:
    """`rows` are a table's first. Statistical offices put the total on top."""
    upturned = [row[:_EXAMINED_COLUMNS] for row in reversed(rows)]
    if len(rows) < 3:
        return
    *others, first = upturned
    labelled = _is_lone_sum(upturned) and _exceeds(first, others)
    if labelled or _is_column_sums(first, others, whole=True):
        raise _error(rows[0], place(0), "")


def _error(row: Row, place: str, more: str) -> DataError:
    shown = ", ".join(row)[:80]
    return DataError(
        f"{place} looks like a total of other rows: {shown!r}. Remove it{more}. "
        "If every row is data, give footer=0"
    )


def _totals(rows: Sequence[Row], whole: bool) -> Iterator[int]:
    cells = {cell for row in rows for cell in row}
    labels = {cell for cell in cells if not cell.isdecimal() and _HAS_LABEL.search(cell)}
    labelled = [i for i, row in enumerate(rows) if not labels.isdisjoint(row)]
    for i in labelled[:1] + labelled[-1:]:
        near_end = i == len(rows) - 1 or 2 * i >= len(rows)
        if near_end and _is_lone_sum(rows[: i + 1]):
            last_of_many = not whole and i == len(rows) - 1
            # pandas' margin is a mean of the rows behind the table, which no sum here can check.
            is_margin = i == len(rows) - 1 and _IS_MARGIN.fullmatch(rows[i][0])
            if last_of_many or is_margin or _exceeds(rows[i], rows[:i]):
                yield i
    if labelled and _are_subtotals(rows, labelled, whole):
        yield labelled[0]
    for i in range(max(len(rows) - _EXAMINED_LAST_ROWS, _MIN_ROWS_WITHOUT_LABEL), len(rows)):
        if _is_column_sums(rows[i], rows[:i], whole):
            yield i


def _is_lone_sum(rows: Sequence[Row]) -> bool:
    """Whether the last row has a label such as Total, which no row above has in that column."""
    if len(rows) < 3:
        return False
    *above, last = rows
    labels = [(i, cell) for i, cell in enumerate(last) if _IS_SUM.fullmatch(cell)]
    return any(all(row[i] != label for row in above) for i, label in labels)


def _exceeds(row: Row, others: Sequence[Row]) -> bool:
    """Whether some number is the sum of its column, or is nearer to it than to any other cell."""
    for i in range(len(row)):
        for value, step, column in _readings(row, others, i):
            total = math.fsum(column)
            nearer = all(abs(value - total) < abs(value - other) for other in column)
            if _is_sum(value, step, column) or (nearer and abs(value) > max(map(abs, column))):
                return True
    return False


def _are_subtotals(rows: Sequence[Row], labelled: list[int], whole: bool) -> bool:
    """Whether, in some column, each labelled row sums or averages the rows since the last one."""
    runs = [(a + 1, b) for a, b in zip([-1, *labelled], labelled, strict=False) if b > a + 1]
    runs = runs[1:] if not whole and labelled[0] else runs
    # Average is also a rating. As a row of means, it has no more data below it.
    if any(map(_IS_MEAN.fullmatch, rows[labelled[-1]])) and any(
        map(_number_columns, rows[labelled[-1] + 1 :])
    ):
        return False

    def adds_up(start: int, stop: int, i: int) -> bool:
        matches = _is_mean if any(map(_IS_MEAN.fullmatch, rows[stop])) else _is_sum
        return any(matches(*x) for x in _readings(rows[stop], rows[start:stop], i, fewest=1))

    return any(
        all(adds_up(*run, i) for run in runs)
        and any(next(_readings(rows[stop], rows[start:stop], i), None) for start, stop in runs)
        for i in range(len(rows[0]))
    )


def _is_column_sums(row: Row, others: Sequence[Row], whole: bool) -> bool:
    """Whether each number in the row is its column's sum, or else its mean, whatever the label."""
    numbers = _number_columns(row)
    labels = [i for i, cell in enumerate(row) if cell and i not in numbers]
    has_gap = any(not cell and all(other[i] for other in others) for i, cell in enumerate(row))
    fewest = _MIN_ROWS_WITHOUT_LABEL if has_gap else _MIN_ROWS_WITHOUT_EMPTY_CELL
    if not (has_gap or len(numbers) > 1 or (labels and whole)):
        return False
    sums = 0
    for i in numbers:
        readings = list(_readings(row, others, i, fewest))
        # Of a long table only the last rows are at hand, and its total is more than theirs.
        if any(_is_sum(x, s, c) if whole else min(c) >= 0 and x >= sum(c) for x, s, c in readings):
            sums += 1
        elif not (whole and any(_is_mean(*reading) for reading in readings)):
            return False
    return sums > 0 and not any(row[i] == other[i] for i in labels for other in others)


def _number_columns(row: Row) -> list[int]:
    return [i for i, cell in enumerate(row) if any(_number(cell, m) is not None for m in ".,")]


def _is_mean(value: float, step: float, column: list[float]) -> bool:
    return _is_sum(value * len(column), step * len(column), column)


def _is_sum(value: float, step: float, column: list[float]) -> bool:
    """`step` is the value's last decimal place, to which each cell may have been rounded."""
    slack = step * math.sqrt(len(column)) + 1e-12 * abs(value)
    return abs(value - math.fsum(column)) <= slack


def _readings(
    row: Row, others: Sequence[Row], i: int, fewest: int = 2
) -> Iterator[tuple[float, float, list[float]]]:
    """Cell i, its last decimal place, and the column's other numbers, by each decimal mark.

    There is nothing unless `fewest` of those numbers are not zero.
    """
    for mark in ".,":
        if (value := _number(row[i], mark)) is not None:
            column = [x for other in others if (x := _number(other[i], mark)) is not None]
            decimals = len(re.sub(r"\D", "", row[i].partition(mark)[2]))
            if sum(map(bool, column)) >= fewest:
                yield value, 10.0**-decimals if decimals else 0.0, column


def _number(cell: str, mark: str) -> float | None:
    if cell.isdecimal() and cell.isascii() and len(cell) < 16:
        return float(cell)
    shape = shape_of(cell)
    other = {".": "comma", ",": "point"}[mark]
    if shape == other or shape not in NUMBERS | {"decorated"}:
        return None
    try:
        value = float(re.sub(rf"[^\de{mark}-]", "", cell.lower()).replace(",", "."))
    except ValueError:
        return None
    return value if abs(value) < 1e300 else None
