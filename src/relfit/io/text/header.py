"""Finding the header among a sheet's first lines, by the rules in docs/data.md."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from relfit.errors import DataError, some_of, suggest
from relfit.io.options import Options
from relfit.io.text.shapes import shape_of, value_kind

MAX_TITLES = 50
_EXAMINED_COLUMNS = 200
_EXAMINED_ROWS = 20


@dataclass(frozen=True)
class Line:
    """A line that is not empty. `number` counts from 0, at the first line that is not skipped."""

    number: int
    cells: list[str]
    spaced: bool = False
    """Whether a space follows each separator, as in a sentence."""

    @cached_property
    def filled(self) -> frozenset[int]:
        return frozenset(i for i, cell in enumerate(self.cells) if cell)

    @cached_property
    def span(self) -> int:
        """The number of cells up to the last that is filled."""
        return max(self.filled) + 1

    @cached_property
    def values(self) -> dict[int, str]:
        """The position of each number or date, and which of the two it is."""
        kinds = enumerate(map(value_kind, self.cells[:_EXAMINED_COLUMNS]))
        return {i: kind for i, kind in kinds if kind}


@dataclass(frozen=True)
class Header:
    first_row: int
    """The number of the line at which the rows start."""
    positions: list[tuple[str, int]]
    """Each named column, and the place of its field in a row."""


class _LineRole(Enum):
    """What a line is, if a later line is the header."""

    TITLE = auto()
    DOUBTFUL = auto()
    NO_TITLE = auto()


class FirstLines:
    """A sheet's first lines. `at` is the index of the one that starts the table.

    `rival` is that of a later line which could be the header as well.
    """

    def __init__(self, lines: Sequence[Line], options: Options):
        self.lines = lines
        self._options = options
        self._missing = {"", "NA", *(options.na or ())}
        last = lines[len(lines) // 2 :][-_EXAMINED_ROWS:]
        self.value_columns = self._value_columns(last)
        self._usual_span = sorted(line.span for line in last)[(len(last) - 1) // 2]
        self.at, self.rival = (0, None) if options.skip is not None else self._search()

    def _value_columns(self, rows: Sequence[Line]) -> dict[int, str]:
        """The columns in which at least half the cells are numbers, or half are dates."""
        present = Counter(i for row in rows for i in row.filled if not self._is_missing(row, i))
        kinds = Counter(pair for row in rows for pair in row.values.items())
        return {i: kind for (i, kind), count in kinds.items() if 2 * count >= present[i]}

    def _is_missing(self, line: Line, i: int) -> bool:
        return i >= len(line.cells) or line.cells[i] in self._missing

    def _search(self) -> tuple[int, int | None]:
        """The last line with only titles above it, and any later line that may be the header."""
        found, rival = 0, None
        for at, line in enumerate(self.lines[1 : MAX_TITLES + 1], 1):
            if self._is_row(line) and len(self.lines[at - 1].filled) >= len(line.filled):
                break
            if any(self._role(above, at) is _LineRole.NO_TITLE for above in range(at)):
                continue
            if all(self._role(above, at) is _LineRole.TITLE for above in range(at)):
                found, rival = at, None
            else:
                rival = at
        return found, rival

    def _role(self, above: int, at: int) -> _LineRole:
        line, header = self.lines[above], self.lines[at]
        single, shorter = len(line.filled) == 1, line.span < header.span
        if len(line.cells) < len(header.cells) - 1:
            return _LineRole.TITLE
        marks = [
            line.cells[0].startswith("#"),
            line.spaced and not header.spaced,
            line.span > len(header.cells),
            bool(line.values) and not _are_names(line, self.value_columns),
        ]
        apart = header.number - line.number > at - above
        is_row = self._is_row(line)
        if names := self._names_above_values(header):
            if header.filled - line.filled - {0} or (marks[-1] and not is_row):
                return _LineRole.TITLE
            signs = sum(marks) + (single and not is_row)
            return _by_signs(signs + apart + (signs and not is_row and len(names) > 1))
        # No column of numbers shows that the later line is a header, so titles must be plain.
        if header.values or is_row:
            under_row_names = len(line.cells) < len(header.cells) and self.is_data(header)
            plain = single and shorter and not is_row and not under_row_names
            return _LineRole.TITLE if plain else _LineRole.NO_TITLE
        if shorter and single:
            return _LineRole.TITLE
        if line.span < min(header.span, self._usual_span):
            return _by_signs(2 * (any(marks) or apart) + (len(line.cells) == len(header.cells)))
        return _LineRole.DOUBTFUL if sum(marks) + apart > 1 else _LineRole.NO_TITLE

    def _names_above_values(self, line: Line) -> set[str]:
        """The line's cells in the columns of numbers and dates, if they all can be names."""
        columns = [i for i in self.value_columns if i or line.cells[0]]
        if any(self._is_missing(line, i) or i in line.values for i in columns):
            return set()
        names = {line.cells[i] for i in columns}
        if any(shape_of(name) == "marker" for name in names):
            return set()
        # A stray cell in the first row, such as 5O.1, is no name.
        return names if any(name[0].isalpha() for name in names) else set()

    def _is_row(self, line: Line) -> bool:
        """Whether the line has its numbers and dates where the table's rows have theirs."""
        present = [i for i in self.value_columns if not self._is_missing(line, i)]
        alike = all(line.values.get(i) == self.value_columns[i] for i in present)
        return bool(present) and alike and len(line.cells) >= self._usual_span

    def is_data(self, line: Line) -> bool:
        """Whether the line cannot be a header, since it has values above the columns of values."""
        present = [i for i in self.value_columns if not self._is_missing(line, i)]
        numeric = bool(present) and all(i in line.values for i in present)
        return numeric and (not _are_names(line, self.value_columns) or self._may_be_a_row(line))

    def _may_be_a_row(self, line: Line) -> bool:
        """Whether its numbers are 0 and 1, above columns of whole numbers."""
        is_pair = [line.cells[i] for i in line.values] == ["0", "1"] and 0 in line.filled
        cells = (row.cells[i] for row in self.lines for i in row.values)
        return is_pair and all(map(str.isdecimal, cells))

    def has_row_names(self) -> bool:
        """Whether each row has a label of its own, which the header leaves out."""
        header, *rows = self.lines[self.at :]
        longer = all(len(row.cells) == len(header.cells) + 1 for row in rows)
        distinct = len({row.cells[0] for row in rows}) == len(rows)
        return longer and distinct and all(row.cells[-1] for row in rows)

    def header(self, label: str, first_line: int, *, row_names: bool = False) -> Header:
        """The table's names. Line 0 of the sample has `first_line` lines above it in the file."""
        line, *rows = self.lines[self.at :]
        options, names = self._options, line.cells
        if self.rival is not None and {*options.types, *(options.columns or ())}.isdisjoint(names):
            raise _two_headers(label, first_line, line, self.lines[self.rival])
        if options.columns is not None and not set(options.columns) <= set(names):
            return self._named_by_user(label, options.columns)
        if options.skip is None and options.columns is None and self.is_data(line):
            raise DataError(
                f"{label} seems to have no header: it starts with {some_of(names)}. Name its "
                "columns with columns=, or, if those are the names, give the number of lines above "
                "them with skip="
            )
        if row_names:
            names = ["", *names]
        # A nameless first column holds the row names of R or the index of pandas.
        used = frozenset().union(*(row.filled for row in rows)) - {0}
        named = [(name or f"V{i + 1}", i) for i, name in enumerate(names) if name or i in used]
        return Header(line.number + 1, named)

    def _named_by_user(self, label: str, columns: tuple[str, ...]) -> Header:
        first = self.lines[self.at]
        if self._names_above_values(first) or set(columns) & set(first.cells):
            unknown = next(name for name in columns if name not in first.cells)
            raise DataError(
                f"the header of {label} has no column {unknown!r}. {suggest(unknown, first.cells)} "
                "To replace the header with columns=, drop it with skip="
            )
        width = max(line.span for line in self.lines[self.at :][:_EXAMINED_ROWS])
        if not width <= len(columns) <= len(first.cells):
            raise DataError(
                f"columns= gives {len(columns)} names, but {label} has no header with those names "
                f"and its rows have {width} fields: name them all, or give the separator with sep="
            )
        return Header(first.number, [(name, i) for i, name in enumerate(columns)])


def _by_signs(signs: int) -> _LineRole:
    return _LineRole.TITLE if signs > 1 else _LineRole.DOUBTFUL if signs else _LineRole.NO_TITLE


def _are_names(line: Line, value_columns: dict[int, str]) -> bool:
    """Whether the line's numbers are rising years, or the 0, 1, 2 that pandas gives as names."""
    cells = [line.cells[i] for i in sorted(line.values) if i in value_columns]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in cells):
        return False
    numbers = list(map(int, cells))
    years = 1800 <= numbers[0] <= numbers[-1] <= 2200 and numbers == sorted(set(numbers))
    return years or numbers == list(range(len(numbers)))


def _two_headers(label: str, first_line: int, upper: Line, lower: Line) -> DataError:
    def choice(line: Line) -> str:
        skip = first_line + line.number
        return f"skip={skip} for line {skip + 1} ({some_of(filter(None, line.cells), 4)})"

    return DataError(
        f"{label} has two lines that could be its header. Give {choice(upper)}, or {choice(lower)}"
    )


def empty_error(label: str, options: Options) -> DataError:
    return DataError(f"{label} is empty" + (" below the skipped lines" if options.skip else ""))
