"""Which of an Iceberg folder's metadata files is current. Only a catalog records that."""

import io
from collections import Counter

from pyiceberg.serializers import Compressor, FromByteStream
from pyiceberg.table.metadata import TableMetadata

from relfit.errors import DataError
from relfit.io.storage.files import File
from relfit.io.table_formats.detection import ICEBERG_METADATA, LoggedTable


def current_metadata(table: LoggedTable) -> TableMetadata:
    """The metadata that the user named, or else the last in the folder's one line of versions."""
    if table.metadata:
        return _loaded(table.metadata)
    folder = f"{table.folder}/metadata"
    matches = filter(None, map(ICEBERG_METADATA.fullmatch, table.store.names(folder)))
    numbers = {match[0]: int(match[1]) for match in matches}
    highest = max(numbers.values())
    last = sorted(name for name, number in numbers.items() if number == highest)
    hinted = _hinted(table, numbers)
    chosen, *rivals = [name for name in last if name in hinted] or [*last, *hinted]
    if rivals:
        raise _ambiguous(table, chosen, rivals[0])
    file = table.listed_file(f"{folder}/{chosen}")
    metadata = _loaded(file)
    if hinted:
        return metadata
    # Any other file is from a commit that failed, or a table that was dropped or rolled back.
    earlier = {entry.metadata_file.rpartition("/")[2] for entry in metadata.metadata_log}
    counts = Counter(numbers.values())
    for other in table.log_files():
        if other.name not in numbers or other.name in earlier or other.name == chosen:
            continue
        # A long history outgrows the log. Its old files are not worth reading.
        suspect = counts[numbers[other.name]] > 1 or other.version[1] >= file.version[1]
        if suspect and _loaded(other).last_updated_ms > metadata.last_updated_ms:
            raise _ambiguous(table, chosen, other.name)
    return metadata


def _hinted(table: LoggedTable, numbers: dict[str, int]) -> list[str]:
    """The files that version-hint.text names, by their number or their name."""
    if (file := table.store.file(f"{table.folder}/metadata/version-hint.text")) is None:
        return []
    with file.opened() as stream:
        hint = stream.read().decode().strip()
    if hint.isdecimal():
        return sorted(name for name, number in numbers.items() if number == int(hint))
    return [name for name in numbers if hint in (name, name.removesuffix(".metadata.json"))]


def _loaded(file: File) -> TableMetadata:
    with file.opened() as stream:
        content = io.BytesIO(stream.read())
    name = file.name.replace(".metadata.json.gz", ".gz.metadata.json")
    return FromByteStream.table_metadata(content, compression=Compressor.get_compressor(name))


def _ambiguous(table: LoggedTable, first: str, second: str) -> DataError:
    return DataError(
        f"either {first} or {second} may be the current version of the Iceberg table "
        f"{table.label}. Give the path of the metadata file that its catalog names, which is "
        "table.metadata_location in pyiceberg"
    )
