"""The columns that folders such as `year=2024` give the files under them."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from relfit.errors import DataError
from relfit.io.arrow import TEXT, batch_of, decoded, is_text, optional_strings
from relfit.io.conversion import common_type, converted
from relfit.io.options import Options
from relfit.io.source import Segment, Source
from relfit.io.storage.files import File

KEY_OPTIONS = ("na", "decimal")
_HIVE_MISSING = "__HIVE_DEFAULT_PARTITION__"
_MISSING = ("", "NA", "NULL")


class PartitionKeys:
    """The partition keys of some files. A column stored in a file overrides its key.

    `declared(name)` gives the types that the writers noted for a key. With none, or where `types=`
    asks for another, the values are read as a text file's cells are.
    """

    def __init__(
        self,
        files: Sequence[File],
        stored: Sequence[Sequence[str]],
        options: Options,
        declared: Callable[[str], set[pa.DataType]] = lambda name: set(),
    ):
        self.by_file = [_keys_of(file, names) for file, names in zip(files, stored, strict=True)]
        self.names = list(dict.fromkeys(name for keys in self.by_file for name in keys))
        self.labels = [file.label for file in files]
        self._options = options
        self._declared = functools.cache(declared)
        self._as_text: frozenset[str] = frozenset()
        self._columns: dict[str, pa.Array] = {}

    def type(self, name: str) -> pa.DataType:
        kind = self._column(name).type
        return TEXT if is_text(kind) else kind

    def value(self, index: int, name: str) -> pa.Array:
        """The key of the file at this index, as an array of one value."""
        return pa.concat_arrays([self._column(name).slice(index, 1)])

    def is_categorical(self, name: str) -> bool:
        return name in self.names and TEXT in self._declared(name)

    def is_guessed(self, name: str) -> bool:
        """Whether the user gave the key no type, and its writer did not call it text."""
        if name not in self.names or name in self._options.types:
            return False
        return not any(map(is_text, self._declared(name)))

    def as_written(self, names: Sequence[str]) -> "PartitionKeys":
        """A copy that reads these keys as text, wherever their type would be inferred."""
        if not (guessed := frozenset(filter(self.is_guessed, names))):
            return self
        twin = copy.copy(self)
        twin._as_text, twin._columns = self._as_text | guessed, {}
        return twin

    def _column(self, name: str) -> pa.Array:
        if name not in self._columns:
            written = [keys.get(name, _HIVE_MISSING) for keys in self.by_file]
            cells = [None if cell == _HIVE_MISSING else cell for cell in written]
            self._columns[name] = decoded(self._typed(name, cells))
        return self._columns[name]

    def _typed(self, name: str, cells: list[str | None]) -> pa.Array:
        asked = "text" if name in self._as_text else self._options.types.get(name)
        declared, na = self._declared(name), self._options.na
        if declared and all(map(is_text, declared)) and asked in (None, "text"):
            return optional_strings(None if cell in (na or ()) else cell for cell in cells)
        missing = _MISSING if na is None else ("", *na)
        if asked or not declared:
            from relfit.io.text.cells import typed_cells

            options = replace(self._options, types={name: asked} if asked else {}, na=missing)
            return typed_cells(name, cells, self.labels, options)
        kind, *others = sorted(declared, key=str)
        for other in others:
            if (kind := common_type(kind, other)) is None:
                raise self._mistyped(name, "has different types in different files")
        try:
            return _parsed(optional_strings(None if c in missing else c for c in cells), kind)
        except pa.ArrowException as error:
            raise self._mistyped(name, f"is {kind} by the files' metadata, but: {error}") from None

    def _mistyped(self, name: str, problem: str) -> DataError:
        return DataError(
            f'the partition key {name!r} {problem}. Choose with types={{"{name}": "text"}} or '
            "another type"
        )


def _parsed(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(kind):
        # A writer gives as many decimals of a second as its own unit has, mostly zeros.
        cells = pc.replace_substring_regex(cells, r"(\.\d{6})000(\D|$)", r"\1\2")
    return converted(cells, kind)


def _keys_of(file: File, stored: Sequence[str]) -> dict[str, str]:
    pairs = [folder.split("=", 1) for folder in file.folders if "=" in folder[1:]]
    keys: dict[str, str] = {}
    for name, value in ((unquote(name), unquote(value)) for name, value in pairs):
        if name not in stored and keys.setdefault(name, value) != value:
            raise DataError(f"the folders of {file.label} give {name!r} two values: rename one")
    return keys


class Partitioned(Source):
    """Text files with their keys. `source` has one segment for each file."""

    def __init__(self, source: Source, keys: PartitionKeys, options: Options):
        self._source, self._keys = source, keys
        names = [*source.names, *(name for name in keys.names if name not in source.names)]
        super().__init__(source.label, names, options)

    @property
    def size_hint(self) -> int | None:
        return self._source.size_hint

    def _empty_rows(self) -> list[int]:
        return self._source._empty_rows()

    def _as_written(self, columns: Sequence[str], numbers: Sequence[str] = ()) -> Source:
        source = self._source._as_written(self._stored(columns), numbers)
        return Partitioned(source, self._keys.as_written(columns), self._options)

    def _is_guessed(self, column: str) -> bool:
        if column in self._keys.names:
            return self._keys.is_guessed(column)
        return self._source._is_guessed(column)

    def _infer_types(self, columns: list[str]) -> list[pa.DataType]:
        for name in (name for name in columns if name in self._keys.names):
            for label, keys in zip(self._keys.labels, self._keys.by_file, strict=True):
                if name not in keys:
                    raise DataError(f"{label} has no partition key {name!r}, unlike other files")
        stored = self._source.schema(self._stored(columns))
        return [
            stored.field(name).type if name in stored.names else self._keys.type(name)
            for name in columns
        ]

    def _segments(self, schema: pa.Schema) -> list[Segment]:
        def keyed(index: int, segment: Segment) -> Segment:
            keys = {n: self._keys.value(index, n) for n in schema.names if n in self._keys.names}
            return segment.map(functools.partial(_with_keys, keys, schema))

        segments = self._source._segments(self._source.schema(self._stored(schema.names)))
        return [keyed(*each) for each in zip(range(len(self._keys.by_file)), segments, strict=True)]

    def _stored(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name not in self._keys.names]


def _with_keys(
    keys: dict[str, pa.Array], schema: pa.Schema, batch: pa.RecordBatch
) -> pa.RecordBatch:
    columns = [
        converted(pa.repeat(keys[field.name][0], batch.num_rows), field.type)
        if field.name in keys
        else batch[field.name]
        for field in schema
    ]
    return batch_of(columns, schema.names, batch.num_rows)
