"""`Sheet`, the interface of CSV, JSON Lines and workbooks: cells, read a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from relfit.io.arrow import strings
from relfit.io.options import Options

SAMPLE_ROWS = 200


@dataclass
class Chunk:
    """Whole rows of a sheet. `start` and `size` count bytes of UTF-8, or a workbook's rows."""

    start: int
    size: int
    content: Any = field(default=None, repr=False)
    irregular: bool | None = None
    """Whether the rows need tidying before Arrow can parse them. None until that is known."""
    rows: int = 0
    empty_rows: Sequence[int] = ()
    """For each empty row that was passed over, the number of the chunk's rows above it."""

    def without_content(self) -> "Chunk":
        return replace(self, content=None)


@dataclass(frozen=True)
class ParseHints:
    """Columns that may be parsed straight to a type, which is faster than a dictionary."""

    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    decimal: str = "."


class Sheet(ABC):
    """One file. It can be pickled, and then holds none of the file's rows."""

    names: list[str]
    sep = ","
    size: int | None = None
    """The approximate sum of the chunks' sizes, if it is known beforehand."""
    quoted: frozenset[str] = frozenset()
    """The columns whose first rows are quoted in a way that marks them as text."""
    quoted_na_is_text = False
    must_quote_dates = False
    """If so, quotes round an unambiguous date do not make it text."""
    point_is_decimal: bool | None = True
    """Whether `1.234` is near one, or over a thousand. None if nothing in the file tells."""
    comma_is_decimal: bool | None = None
    padding_is_text = False
    """Whether `007` can only have been stored as text."""

    def __init__(self, label: str, options: Options):
        self.label = label
        self.na = ("", "NA") if options.na is None else options.na

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """All the rows, with their content."""

    @abstractmethod
    def reread(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        """Adjacent chunks that were seen before, with their content again."""

    @abstractmethod
    def cells(self, chunk: Chunk, names: list[str], hints: ParseHints) -> pa.RecordBatch:
        """These columns as dictionaries of text or, where hinted, perhaps of that type."""

    @abstractmethod
    def locate(self, chunk: Chunk, name: str, value: str) -> str:
        """Where the value stands in the chunk, as in "line 7 of cars.csv"."""

    def check(self, chunk: Chunk) -> None:  # noqa: B027
        """Raise if the chunk, once parsed, could also be split into rows in another way."""

    def unquoted(self, chunk: Chunk, names: list[str]) -> set[str]:
        """Those of the columns that have a value without quotes in this chunk."""
        return set(names)

    def cleaned(self, column: pa.Array, *, verbatim: bool) -> tuple[pa.Array, pa.Array]:
        """A dictionary column's texts, trimmed and null where missing, and its indices."""
        written = column.dictionary
        texts = written if verbatim else pc.utf8_trim_whitespace(written)
        missing = pc.is_in(texts, value_set=strings(self.na))
        if self.quoted_na_is_text:
            # A bare NA is null already, unless spaces hid it.
            missing = pc.and_not(missing, pc.is_in(written, value_set=strings(["NA"])))
        if missing.true_count:
            texts = pc.if_else(missing, pa.nulls(len(texts)), texts)
        return texts, column.indices
