"""Lists the files of a table, given a path, a folder or a glob."""

import glob
import itertools
import re
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from relfit.errors import DataError, suggest
from relfit.io.storage.files import FORMATS, Disk, File, FileStore, as_path
from relfit.io.table_formats.detection import (
    ICEBERG,
    ICEBERG_METADATA,
    LoggedTable,
    refuse_files_of_tables,
    table_at,
)

# Hive gives its parts no suffix, or that of their codec. Spark may end them with a counter.
_PART_SUFFIX = re.compile(r"|\.(gz|gzip|snappy|zstd?|lz4|br|brotli|c\d+)")
_LIKE_ROWS = re.compile(r"(part-|\d+_\d+).*|.*\.(csv|tsv|jsonl|ndjson|orc|avro|arrow|feather)\b.*")
_SCRATCH = ("_temporary", "_tmp", "_task_tmp", "_impala_insert_staging")


def find(given: str) -> list[File] | LoggedTable:
    """The file, the folder's Parquet files or the glob's matches, sorted; or a table with a log."""
    try:
        if given.startswith("s3://"):
            from relfit.io.storage import s3

            return _find(s3.store_of(given), given.rstrip("/"), given)
        return _find(Disk(), Path(given).expanduser().as_posix() if given else "", given)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        where = str(getattr(error, "filename", None) or given)
        raise DataError(f"cannot read {where[:200]!r}: {reason}") from None


def _find(store: FileStore, path: str, given: str) -> list[File] | LoggedTable:
    if file := store.file(path):
        if not ICEBERG_METADATA.fullmatch(file.name):
            return [file]
        folder = store.resolved(file.address).rsplit("/", 2)[0]
        return LoggedTable(ICEBERG, store, folder, file.label, file)
    if store.is_folder(path):
        return table_at(store, path) or _in_folder(store, path)
    if glob.escape(path) != path:
        return _matching(store, path)
    if not isinstance(store, Disk):
        store.walk(path)  # It gives the server's reason, if the listing was refused.
        raise DataError(f"no object, and no folder of Parquet, matches {given}")
    local = Path(path)
    if path and local.exists():
        raise DataError(f"{path} is a pipe or a device, and cannot be read twice: save it first")
    hint = suggest(local.name, store.names(str(local.parent)))
    raise DataError(f"there is no file {given!r}." + (f" {hint}" if hint.endswith("?") else ""))


def _in_folder(store: FileStore, folder: str) -> list[File]:
    files = _below(folder, store.walk(folder))
    named = (file for file in files if not file.name.startswith((".", "_")))
    visible = [file for file in named if not any(map(_is_hidden, file.folders))]
    refuse_files_of_tables(store, folder, visible, parquet=True)
    parts = [file for file in visible if _is_part(file)]
    if not parts:
        raise DataError(
            f'the folder {folder} holds no Parquet file: give a glob, as in "{folder}/**/*.csv"'
        )
    chosen = set(parts)
    for file in visible:
        if file not in chosen and file.size and _may_hold_rows(file):
            raise DataError(
                f"{file.label} may hold rows, but is not like the Parquet files beside it. Move "
                f'it away, or give a glob of the table\'s files, as in "{folder}/**/*.parquet"'
            )
    return parts


def _is_hidden(name: str) -> bool:
    """Hadoop's rule: a leading `.` or `_` hides a name, except that of a partition's folder."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_part(file: File) -> bool:
    suffix = Path(file.name).suffix.lower()
    if FORMATS.get(suffix) == "parquet":
        return True
    return bool(file.size and _PART_SUFFIX.fullmatch(suffix)) and file.starts_as_parquet


def _may_hold_rows(file: File) -> bool:
    return bool(_LIKE_ROWS.fullmatch(file.name.lower())) or file.starts_as_parquet


def _matching(store: FileStore, pattern: str) -> list[File]:
    names = pattern.split("/")
    plain = list(itertools.takewhile(lambda name: glob.escape(name) == name, names))
    spelled = [name for name in names[len(plain) :] if name.startswith((".", "_"))]
    found = store.glob(pattern)
    if not pattern.endswith("**"):
        # Spark writes a folder where others write a file, as in sales.parquet/part-0.parquet.
        found += [file for file in store.glob(f"{pattern}/**") if _in_table_folder(file, names)]
    files, doubtful = [], []
    for file in _below("/".join(plain) or ("/" if plain else "."), found):
        hidden = [
            name
            for name in (*file.folders, file.name)
            if _is_hidden(name) and not any(fnmatchcase(name, each) for each in spelled)
        ]
        if not _is_writer_artifact(file, hidden):
            files.append(file)
            doubtful += [file] if hidden else []
    if not files:
        raise DataError(f"no file matches {pattern}")
    parquet = [file for file in files if file.format == "parquet"]
    refuse_files_of_tables(store, pattern, parquet or files, parquet=bool(parquet))
    if parquet and doubtful:
        raise DataError(
            f"{pattern} matches {doubtful[0].label}, but writers of Parquet use a leading _ for "
            "what is not part of a table. Give the folder to leave it out, or rename it"
        )
    return files


def _in_table_folder(file: File, pattern: list[str]) -> bool:
    """Whether the pattern's last name matches a folder above the file, named as tables are."""
    folders = file.label.split("/")[len(pattern) - 1 - pattern.count("**") : -1]
    named = (name for name in folders if fnmatchcase(name, pattern[-1]))
    return any("=" in name or Path(name).suffix.lower() in (*FORMATS, ".csv") for name in named)


def _is_writer_artifact(file: File, hidden: list[str]) -> bool:
    """Whether a writer left the file as a marker or a checksum, or from an unfinished job."""
    if any(name.startswith((".", *_SCRATCH)) for name in hidden):
        return True
    if file.name.startswith("part-") and not file.size:
        return file.format != "parquet"
    return "." not in file.name and (file.name in hidden or not file.size)


def _below(folder: str, files: list[File]) -> list[File]:
    """The distinct files in the order of their paths, each with its folders below this one."""
    depth = len(Path(folder).parts)
    distinct = {file.label: file for file in files}
    return [
        replace(file, folders=Path(label).parts[depth:-1])
        for label, file in sorted(distinct.items())
    ]


def fingerprint(given: str) -> list[tuple[str, tuple[int, int]]]:
    """The address, size and time of each file there, or of each file of a table's log."""
    found = find(as_path(given))
    files = found.log_files() if isinstance(found, LoggedTable) else found
    return sorted((file.address, file.version) for file in files)
