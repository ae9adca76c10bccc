"""Finding the header among a sheet's first rows."""

from collections import Counter
from dataclasses import dataclass

from relfit.data.options import Options
from relfit.data.text.shapes import DATES, NUMBERS, shape_of
from relfit.errors import DataError, some_of, suggest

Row = list[str]
_MOST_TITLES = 50


@dataclass(frozen=True)
class Header:
    first_row: int
    """The index of the first row of values."""
    positions: list[tuple[str, int]]
    """Each named column, and the place of its field in a row."""


def is_value(cell: str) -> bool:
    """Whether the cell is a number or a date, as names seldom are."""
    return any(map(str.isdigit, cell[:12])) and shape_of(cell) in NUMBERS | DATES


def span(row: Row) -> int:
    """The number of cells up to the last that is filled."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def find_header(label: str, rows: list[Row], options: Options, *, row_names: bool) -> Header:
    """`rows` start below the lines that `skip=` drops, and include blank ones.

    With `row_names`, a header may be one field short, as R's `write.table` leaves it.
    """
    filled = [i for i, row in enumerate(rows) if any(row)]
    if not filled:
        raise DataError(f"{label} is empty" + (" below the skipped lines" if options.skip else ""))
    at = filled[0] if options.skip is not None else _below_titles(rows, filled)
    names, body = rows[at], [rows[i] for i in filled if i > at]
    if options.columns is not None and not set(options.columns) <= set(names):
        return _named_by_user(label, options.columns, rows, at, body)
    if options.skip is None and options.columns is None and _is_data(names, body):
        raise DataError(
            f"{label} seems to have no header: it starts with {some_of(names)}. Name its columns "
            "with columns=, or, if those are the names, give the number of lines above them "
            "with skip="
        )
    if row_names and body and all(len(row) == len(names) + 1 for row in body):
        labels = {row[0] for row in body}
        if len(labels) == len(body) and any(row[-1] for row in body):
            names = ["", *names]
    # A nameless first column holds the row names of R or the index of pandas.
    used = {i for row in body for i, cell in enumerate(row) if cell and i}
    named = [(name or f"V{i + 1}", i) for i, name in enumerate(names) if name or i in used]
    return Header(at + 1, named)


def _below_titles(rows: list[Row], filled: list[int]) -> int:
    """The first row that is about as wide as the table, and not itself a heading for one."""
    if len(filled) == 1:
        return filled[0]
    counts = Counter(len(rows[i]) for i in filled[1:])
    usual = max(counts, key=lambda width: (counts[width], width))
    spans = sorted(span(rows[i]) for i in filled if len(rows[i]) == usual)
    width = spans[len(spans) // 2]
    at = filled[0]
    for k, below in enumerate(filled[1:_MOST_TITLES], 1):
        rest = [rows[i] for i in filled[k : k + 21]]
        if not _is_title(rows[at], rest, width, padded=len(rows[at]) == usual, gap=below > at + 1):
            break
        at = below
    # Had a ragged file's header been passed over, rows of data would now be lost as titles.
    if at != filled[0] and _is_data(rows[at], [rows[i] for i in filled if i > at]):
        above = [i for i in filled if i < at and sum(map(bool, rows[i])) > 1]
        return above[-1] if above else at
    return at


def _is_title(row: Row, rest: list[Row], width: int, *, padded: bool, gap: bool) -> bool:
    """`rest` follows the row, after a blank one if `gap`. The table has `width` filled columns."""
    below, body = rest[0], rest[1:]
    header_below, narrow = _heads(below, body), span(row) < width
    named = sum(map(bool, row))
    if named <= 1 < width or span(row) < width - 1 or 2 * named < width:
        over_row_names = len(below) == len(row) + 1 and _is_data(below, body)
        return header_below or (narrow and not over_row_names)

    # The row is wide enough to be the header, so it takes more to show that it is not.
    apart = gap or row[0].startswith("#")
    prose = all(" " in cell for cell in row) and not any(" " in cell for cell in below)
    unlike = apart or prose or span(row) < span(below) or any(map(is_value, row))
    if header_below and (unlike or width == 1):
        return True
    if narrow and (apart or padded) and not any(map(is_value, below)):
        return True
    subtitle_below = sum(map(bool, below)) <= 1 and (apart or narrow or width == 1)
    return subtitle_below and any(_heads(r, body[i + 1 :]) for i, r in enumerate(body[:10]))


def _value_columns(body: list[Row]) -> list[int]:
    cells: dict[int, list[bool]] = {}
    for row in body[:20]:
        for i, cell in enumerate(row[:200]):
            if cell not in ("", "NA"):
                cells.setdefault(i, []).append(is_value(cell))
    return [i for i, values in cells.items() if 4 * sum(values) > 3 * len(values)]


def _heads(row: Row, body: list[Row]) -> bool:
    """Whether the row has words above the columns of numbers."""
    above = [row[i] if i < len(row) else "NA" for i in _value_columns(body)]
    # A first row of data may hold strays such as n/a or 5O.1, which head nothing.
    named = any(cell[:1].isalpha() and shape_of(cell) != "marker" for cell in above)
    return named and not any(cell == "NA" or is_value(cell) for cell in above)


def _is_data(row: Row, body: list[Row]) -> bool:
    """Whether the row has numbers wherever the rows below it have."""
    columns = _value_columns(body or [row])
    above = [row[i] for i in columns if i < len(row) and row[i] not in ("", "NA")]
    if not above or not all(map(is_value, above)):
        return False
    if len(above) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in above):
        return True
    # Years, and the 0, 1, 2 of pandas, are names.
    numbers = list(map(int, above))
    years = 1800 <= numbers[0] <= numbers[-1] <= 2200 and numbers == sorted(set(numbers))
    return not (years or numbers == list(range(len(numbers))))


def _named_by_user(
    label: str, columns: tuple[str, ...], rows: list[Row], at: int, body: list[Row]
) -> Header:
    first = rows[at]
    if _heads(first, body) or set(columns) & set(first):
        unknown = next(name for name in columns if name not in first)
        raise DataError(
            f"the header of {label} has no column {unknown!r}. {suggest(unknown, first)} "
            "To replace the header with columns=, drop it with skip="
        )
    width = max(map(span, [first, *body[:20]]))
    if not width <= len(columns) <= len(first):
        raise DataError(
            f"columns= gives {len(columns)} names, but {label} has no header with those names "
            f"and its rows have {width} fields: name them all, or give the separator with sep="
        )
    return Header(at, [(name, i) for i, name in enumerate(columns)])
