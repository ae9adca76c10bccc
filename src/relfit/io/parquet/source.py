"""Tables of Parquet files: plain ones, and those of Delta Lake and Iceberg."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from relfit.collation import collated
from relfit.errors import DataError
from relfit.io.arrow import TEXT, is_text
from relfit.io.conversion import column_type, common_type, output_type
from relfit.io.identifiers import exact_type
from relfit.io.levels import declared_levels
from relfit.io.options import Options
from relfit.io.parquet.key_types import key_types
from relfit.io.parquet.row_groups import Footer, Origin, RowGroup
from relfit.io.partitions import KEY_OPTIONS, PartitionKeys
from relfit.io.source import Segment, Source, all_names
from relfit.io.storage.files import File


@dataclass(frozen=True)
class TableFile:
    """`origin(name)` says where the file has a column. `live` is false for each deleted row."""

    footer: Footer
    origin: Callable[[str], Origin]
    live: pa.Array | None = None

    @property
    def rows(self) -> int:
        return int(self.footer.metadata.num_rows if self.live is None else self.live.true_count)

    def groups(self, names: list[str]) -> Iterator[RowGroup]:
        return self.footer.groups({name: self.origin(name) for name in names}, self.live)


class ParquetFiles(Source):
    def __init__(self, label: str, names: list[str], files: list[TableFile], options: Options):
        self._files = files
        super().__init__(label, names, options)

    @property
    def size_hint(self) -> int:
        return sum(file.rows for file in self._files)

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        groups = (group for file in self._files for group in file.groups(schema.names))
        return [group.segment(schema) for group in groups]


class Snapshot(ParquetFiles):
    """The live rows of a Delta Lake or Iceberg table, whose log lists the files and the schema."""

    def __init__(self, label: str, schema: pa.Schema, files: list[TableFile], options: Options):
        self._declared = schema
        super().__init__(label, schema.names, files, options)

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        return list(map(self._type, columns))

    def _type(self, name: str) -> pa.DataType:
        declared, asked = self._declared.field(name).type, self._options.types.get(name)
        stored = TEXT if is_text(declared) else declared
        return column_type(self._label, name, stored, asked, _values(self._files, name))


class Parquet(ParquetFiles):
    """Plain files: each names its own columns, and its `key=value` folders add more."""

    def __init__(
        self, label: str, footers: Sequence[Footer], keys: PartitionKeys, options: Options
    ):
        options.allow("Parquet", *(KEY_OPTIONS if keys.names else ()))
        self._footers, self._keys = footers, keys
        self._levels: dict[str, list[str] | None] = {}
        names = [
            [*(n for n in footer.schema.names if not n.startswith("__index_level_")), *own]
            for footer, own in zip(footers, keys.by_file, strict=True)
        ]
        files = [TableFile(footer, partial(_origin, keys, i)) for i, footer in enumerate(footers)]
        super().__init__(label, all_names(names), files, options)

    def levels(self, column: str) -> list[str] | None:
        if column not in self._levels:
            is_factor = self.schema([column]).types == [TEXT]
            self._levels[column] = self._declared_levels(column) if is_factor else None
        found = self._levels[column]
        return None if found is None else list(found)

    def _as_written(self, columns: Sequence[str], numbers: Sequence[str] = ()) -> Source:
        if (keys := self._keys.as_written(columns)) is self._keys:
            return self
        return Parquet(self._label, self._footers, keys, self._options)

    def _is_guessed(self, column: str) -> bool:
        return self._keys.is_guessed(column)

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        for footer, keys in zip(self._footers, self._keys.by_file, strict=True):
            present = {*footer.schema.names, *keys}
            if missing := [name for name in columns if name not in present]:
                raise DataError(
                    f"{footer.file.label} has no column {missing[0]!r}, unlike the other files"
                )
        return [self._type(name) for name in columns]

    def _type(self, name: str) -> pa.DataType:
        asked = self._options.types.get(name)
        stored = [self._stored_type(index, name) for index in range(len(self._footers))]
        kind, first = pa.null(), ""
        for footer, keys, each in zip(self._footers, self._keys.by_file, stored, strict=True):
            label = footer.file.label
            own = output_type(label, name, each, None if name in keys else asked)
            if kind == pa.null():
                kind, first = own, label
            elif (both := common_type(kind, own)) is not None:
                kind = both
            else:
                here, there = ("text" if is_text(each) else each for each in (own, kind))
                raise DataError(
                    f"column {name!r} is {here} in {label} but {there} in {first}: "
                    f'choose with types={{"{name}": "text"}} or "number"'
                )
        return kind if asked else exact_type(kind, stored, _values(self._files, name))

    def _stored_type(self, index: int, name: str) -> pa.DataType:
        footer = self._footers[index]
        if name in self._keys.by_file[index]:
            return self._keys.type(name)
        is_factor = footer.holds_text(name) or _is_categorical(footer, name)
        return TEXT if is_factor else footer.schema.field(name).type

    def _declared_levels(self, name: str) -> list[str] | None:
        indices = range(len(self._footers))
        declaring = [i for i in indices if _is_categorical(self._footers[i], name)]
        if not declaring and not self._keys.is_categorical(name):
            return None
        levels = [level for index in declaring for level in self._own_levels(index, name)]
        others = pa.field(name, TEXT), self._distinct(name, sorted({*indices} - {*declaring}))
        extra = collated(declared_levels(*others))
        if not declaring and all(map(_is_number, extra)):
            extra.sort(key=float)
        if declaring and all(_is_polars_categorical(self._footers[i], name) for i in declaring):
            return collated({*levels, *extra})
        return list(dict.fromkeys([*levels, *extra]))

    def _own_levels(self, index: int, name: str) -> list[str]:
        footer, distinct = self._footers[index], self._distinct(name, [index])
        if footer.holds_text(name):
            return declared_levels(footer.written.field(name), distinct)
        # Parquet keeps no order for categories that are not text, so they go by size.
        stored = footer.schema.field(name)
        return declared_levels(stored, [pa.chunked_array(distinct, stored.type).unique().sort()])

    def _distinct(self, name: str, indices: Sequence[int]) -> Iterator[pa.Array]:
        for column in _values([self._files[index] for index in indices], name):
            yield column.dictionary if pa.types.is_dictionary(column.type) else pc.unique(column)


def _origin(keys: PartitionKeys, index: int, name: str) -> Origin:
    return keys.value(index, name) if name in keys.by_file[index] else name


def _values(files: list[TableFile], name: str) -> Iterator[pa.Array]:
    """A column as it is stored."""
    groups = (group for file in files for group in file.groups([name]))
    return (batch[name] for group in groups for batch in group.read(0, group.rows))


def _is_categorical(footer: Footer, name: str) -> bool:
    index = footer.written.get_field_index(name)
    stored = bool(footer.schema.get_field_index(name) >= 0)
    return stored and index >= 0 and pa.types.is_dictionary(footer.written.field(index).type)


def _is_polars_categorical(footer: Footer, name: str) -> bool:
    """Whether the dictionary is in no chosen order. Polars marks that of an Enum as ordered."""
    by_polars = (footer.metadata.created_by or "").startswith("Polars")
    return by_polars and not footer.written.field(name).type.ordered


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def from_files(label: str, files: list[File], options: Options) -> Source:
    footers = [Footer(file) for file in files]
    stored = [footer.schema.names for footer in footers]
    keys = PartitionKeys(files, stored, options, partial(key_types, footers))
    return Parquet(label, footers, keys, options)
