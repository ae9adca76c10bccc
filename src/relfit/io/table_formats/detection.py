"""Detects table formats. Their logs list the live files, and other files hold deleted rows."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from relfit.errors import DataError, Error
from relfit.io.storage.files import Disk, File, FileStore, as_path

DELTA, ICEBERG, _SPARK = "Delta Lake", "Iceberg", "Spark streaming"
ICEBERG_METADATA = re.compile(r"v?(\d+)(?:-[\w-]+)?(?:\.gz)?\.metadata\.json(?:\.gz)?")
# For each format, the subfolder of its log, and some file there if that name alone is no proof.
_LOGS = {
    DELTA: ("_delta_log", None),
    ICEBERG: ("metadata", ICEBERG_METADATA),
    "Hudi": (".hoodie", None),
    "Paimon": ("snapshot", re.compile(r"snapshot-\d+")),
    _SPARK: ("_spark_metadata", None),
}
# These keep their log in a database, and are known by the names that they give.
_PATHS = {
    "DuckLake": re.compile(r"/ducklake-[0-9a-f-]{36}(-delete)?\.parquet$"),
    "transactional Hive": re.compile(r"/(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,})\w*/"),
}
_DATABRICKS_JOB = re.compile(r"-tid-(\d+)-")


@dataclass(frozen=True)
class LoggedTable:
    """A Delta Lake or Iceberg table. `metadata` is Iceberg's JSON file, if the user named one."""

    format: str
    store: FileStore
    folder: str
    label: str
    metadata: File | None = None

    def __str__(self) -> str:
        return f"the {self.format} table {self.label}"

    def log_files(self) -> list[File]:
        if self.metadata:
            return [self.metadata]
        return self.store.walk(f"{self.folder}/{_LOGS[self.format][0]}")

    def listed_path(self, location: str) -> str:
        """The path, in the table's store, of an absolute location in its log."""
        path = as_path(location)
        if ("://" not in path) if isinstance(self.store, Disk) else path.startswith("s3://"):
            return path
        raise DataError(
            f"{self} lists {location}, which is in another store than the table. "
            "Copy the table whole, or give its address there"
        )

    def listed_file(self, path: str) -> File:
        if file := self.store.file(path):
            return file
        raise DataError(
            f"{self} lists {path}, which is missing. Restore the file, or copy the table again"
        )

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn a library's failure into an error that names the table."""
        try:
            yield
        except (Error, MemoryError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is no Exception.
            reason = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip() or type(error).__name__
            if settings := getattr(self.store, "settings", None):
                reason = settings.redacted(reason)
            raise DataError(f"cannot read {self}: {reason}") from None


def table_at(store: FileStore, folder: str) -> LoggedTable | None:
    """The table whose own folder this is. One that relfit cannot read is refused."""
    formats = _formats(store, folder, _LOGS)
    if others := [name for name in formats if name not in (DELTA, ICEBERG)]:
        raise _unreadable(folder, others[0])
    return LoggedTable(formats[0], store, store.resolved(folder), folder) if formats else None


def refuse_files_of_tables(
    store: FileStore, given: str, files: list[File], *, parquet: bool
) -> None:
    """Refuse files that lie in a table with a log, since some may be dead."""
    for name, pattern in _PATHS.items():
        if any(pattern.search(file.address) for file in files):
            raise _unreadable(given, name)
    _refuse_uncommitted(store, files)
    parents = {file.address.rpartition("/")[0] for file in files}
    folders = {above for parent in parents for above in _ancestors(store.resolved(parent))}
    for folder in sorted(folders):
        for name in _formats(store, folder, _LOGS if parquet else [_SPARK]):
            if name not in (DELTA, ICEBERG):
                raise _unreadable(folder, name)
            raise DataError(
                f"{given} takes in files of the {name} table at {folder}, and they may hold rows "
                f'that were deleted or replaced. Give the table\'s own folder, "{folder}"'
            )


def _refuse_uncommitted(store: FileStore, files: list[File]) -> None:
    """Databricks leaves the parts of failed and overwritten jobs, and notes them in small files."""
    jobs = {file.address: job[1] for file in files if (job := _DATABRICKS_JOB.search(file.name))}
    unfinished: set[str] = set()
    removed: set[str] = set()
    for folder in {address.rpartition("/")[0] for address in jobs}:
        names = set(store.names(folder))
        for name in names:
            if name.startswith("_started_") and name.replace("started", "committed") not in names:
                unfinished.add(name.removeprefix("_started_"))
            elif name.startswith("_committed_") and (note := store.file(f"{folder}/{name}")):
                with note.opened() as stream:
                    parts = json.loads(stream.read() or "{}").get("removed", [])
                removed.update(f"{folder}/{part}" for part in parts)
    if dead := [
        address for address, job in jobs.items() if job in unfinished or address in removed
    ]:
        raise DataError(
            f"{dead[0]} is from a Databricks job that failed or was overwritten, so its rows are "
            "not in the table. Remove such files with VACUUM"
        )


def _formats(store: FileStore, folder: str, among: Iterable[str]) -> list[str]:
    def has_log(subfolder: str, pattern: re.Pattern[str] | None) -> bool:
        if pattern is None:
            return store.is_folder(f"{folder}/{subfolder}")
        return any(map(pattern.fullmatch, store.names(f"{folder}/{subfolder}")))

    return [name for name in among if has_log(*_LOGS[name])]


def _ancestors(folder: str) -> list[str]:
    """A folder and those above it, short of the root.

    >>> _ancestors("s3://lake/sales"), _ancestors("/lake/sales")
    (['s3://lake', 's3://lake/sales'], ['/lake', '/lake/sales'])
    """
    return [folder[: name.end()] for name in re.finditer(r"(?<=/)[^/]+", folder)]


def _unreadable(where: str, name: str) -> DataError:
    return DataError(
        f"{where} holds a {name} table, whose files may hold rows that are not in the table. "
        "relfit cannot read its log: export the rows to Parquet with the system that wrote it"
    )
