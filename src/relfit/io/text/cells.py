"""Infers the type of a list of texts, such as partition keys, by the rules for a file's cells."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from relfit.io.arrow import batch_of, strings
from relfit.io.options import Options
from relfit.io.text.convert import converted
from relfit.io.text.kinds import TypeInference
from relfit.io.text.profile import profile_of
from relfit.io.text.sheet import Chunk, ParseHints, Sheet


def typed_cells(
    name: str, cells: Sequence[str | None], places: Sequence[str], options: Options
) -> pa.Array:
    """The cells of the column `name` as values. An error names the cell's entry in `places`.

    >>> typed_cells("dose", ["0.5", "2", None], ["a", "b", "c"], Options()).to_pylist()
    [0.5, 2.0, None]
    """
    sheet = _Listed(["" if cell is None else cell for cell in cells], places, options)
    [chunk] = sheet.chunks()
    column = sheet.cells(chunk, [name], ParseHints())[name]
    profile = profile_of(column, sheet, chunk, ".")
    profile.flags.add("bare")
    [kind] = TypeInference(name, [profile], options).kinds()
    return converted(name, column, kind, sheet, chunk)


class _Listed(Sheet):
    def __init__(self, cells: list[str], places: Sequence[str], options: Options):
        super().__init__("the keys", options)
        self._cells, self._places = cells, places

    def chunks(self) -> Iterator[Chunk]:
        yield Chunk(0, len(self._cells))

    def reread(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        return iter(chunks)

    def cells(self, chunk: Chunk, names: list[str], hints: ParseHints) -> pa.RecordBatch:
        return batch_of([strings(self._cells).dictionary_encode()], names, len(self._cells))

    def locate(self, chunk: Chunk, name: str, value: str) -> str:
        return self._places[[cell.strip() for cell in self._cells].index(value)]
