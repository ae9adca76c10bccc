"""Objects in S3, or in any store that speaks its protocol."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.fs

from relfit.errors import DataError
from relfit.io.storage.files import File

# botocore's other ways to find keys ask a metadata address or a server, or run a program.
_WRITTEN_KEYS = ("env", "shared-credentials-file", "config-file")
_RESTORE_THE_SEARCH = ("AWS_S3_LOCKING_PROVIDER", "AWS_FORCE_CREDENTIAL_LOAD")
_AWS_ITSELF = re.compile(r"https://s3(\.[\w-]+)?\.amazonaws\.com(\.cn)?")


@dataclass(frozen=True)
class S3Settings:
    """All that a client needs. Left to find any of it, a client may ask a metadata address."""

    endpoint: str
    region: str
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    anonymous: bool = False

    @classmethod
    def from_environment(cls) -> "S3Settings":
        """The settings in AWS's variables and profiles. Nothing is contacted."""
        import botocore.config
        import botocore.exceptions
        import botocore.session

        try:
            session = botocore.session.Session()
            chain = session.get_component("credential_provider")
            chain.providers = [each for each in chain.providers if each.METHOD in _WRITTEN_KEYS]
            keys = session.get_credentials()
            region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
            offline = botocore.config.Config(
                signature_version=botocore.UNSIGNED, defaults_mode="legacy"
            )
            client = session.create_client("s3", region or "us-east-1", config=offline).meta
        except (botocore.exceptions.BotoCoreError, ValueError) as error:
            raise DataError(f"cannot use the AWS settings: {error}") from None
        if keys is None:
            anonymous = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false"
            return cls(client.endpoint_url, client.region_name, anonymous=anonymous)
        return cls(
            client.endpoint_url, client.region_name, keys.access_key, keys.secret_key, keys.token
        )

    def for_arrow(self) -> dict[str, Any]:
        options = asdict(self)  # The other fields have Arrow's names.
        virtual = bool(_AWS_ITSELF.fullmatch(endpoint := options.pop("endpoint")))
        return options | {"endpoint_override": endpoint, "force_virtual_addressing": virtual}

    def for_deltalake(self) -> dict[str, str]:
        """Given an endpoint, deltalake leaves out AWS's own search for keys and region."""
        for name in _RESTORE_THE_SEARCH:
            if name in os.environ and "AWS_EC2_METADATA_DISABLED" not in os.environ:
                raise DataError(
                    f"with {name} set, deltalake may ask a cloud metadata service for keys. Set "
                    "AWS_EC2_METADATA_DISABLED=true to forbid that, or false to allow it"
                )
        options = {
            "aws_endpoint": self.endpoint,
            "aws_region": self.region,
            "aws_access_key_id": self.access_key,
            "aws_secret_access_key": self.secret_key,
            "aws_session_token": self.session_token,
            "aws_skip_signature": str(self.anonymous).lower(),
            "allow_http": str(self.endpoint.startswith("http://")).lower(),
            "AWS_FORCE_CREDENTIAL_LOAD": None if self.access_key or self.anonymous else "true",
        }
        return {name: value for name, value in options.items() if value}

    def redacted(self, text: str) -> str:
        """The text without the keys, which a server's refusal may quote."""
        for secret in filter(None, (self.session_token, self.secret_key, self.access_key)):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


@lru_cache(maxsize=8)
def _filesystem(settings: S3Settings) -> Any:
    return pyarrow.fs.S3FileSystem(**settings.for_arrow())


@dataclass(frozen=True)
class S3:
    """The `FileStore` of s3:// addresses. Its settings go to the workers with each file."""

    settings: S3Settings
    _walked: dict[str, list[File]] = field(default_factory=dict, compare=False, repr=False)
    _names: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)
    """What the walked folders hold, which spares a request for each of their subfolders."""

    def __reduce__(self) -> tuple[Any, ...]:
        return S3, (self.settings,)

    def file(self, path: str) -> File | None:
        filesystem, key = self.arrow(path)
        with self._reporting(path):
            info = filesystem.get_file_info(key)
        return self._found(info) if info.is_file else None

    def is_folder(self, path: str) -> bool:
        return bool(self.names(path))

    def names(self, folder: str) -> list[str]:
        if any(f"{folder}/".startswith(f"{walked}/") for walked in self._walked):
            return self._names.get(folder, [])
        try:
            return [info.base_name for info in self._listed(folder, recursive=False)]
        except DataError:  # Credentials are often good for one prefix only.
            return []

    def walk(self, folder: str) -> list[File]:
        if folder not in self._walked:
            listed = self._listed(folder, recursive=True)
            for info in listed:
                parent, _, name = f"s3://{info.path}".rpartition("/")
                self._names.setdefault(parent, []).append(name)
            self._walked[folder] = [self._found(info) for info in listed if info.is_file]
        return list(self._walked[folder])

    def glob(self, pattern: str) -> list[File]:
        from fsspec.utils import glob_translate

        folder = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
        matches = re.compile(glob_translate(pattern)).match
        return [file for file in self.walk(folder) if matches(file.address)]

    def resolved(self, path: str) -> str:
        return path

    def arrow(self, path: str) -> tuple[Any, str]:
        return _filesystem(self.settings), path.removeprefix("s3://")

    def open(self, file: File) -> pa.NativeFile | None:
        filesystem, key = self.arrow(file.address)
        with self._reporting(file.address):
            stream = filesystem.open_input_file(key)
        size, nanoseconds = file.version
        stamp = stream.metadata().get("Last-Modified")
        changed = datetime.fromisoformat(stamp.decode()).timestamp() if stamp else 0
        # A listing may give fractions of a second, which this answer rounds.
        if stream.size() == size and changed - nanoseconds / 1e9 < 1:
            return stream
        stream.close()
        return None

    def _listed(self, folder: str, *, recursive: bool) -> list[Any]:
        filesystem, key = self.arrow(folder)
        selector = pyarrow.fs.FileSelector(key, allow_not_found=True, recursive=recursive)
        with self._reporting(folder):
            return list(filesystem.get_file_info(selector))

    def _found(self, info: Any) -> File:
        address = f"s3://{info.path}"
        return File(self, address, address, (info.size, info.mtime_ns))

    @contextmanager
    def _reporting(self, address: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise DataError(
                f"cannot read {address}: {self.settings.redacted(str(error))}. Check "
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL"
            ) from None


def store_of(address: str) -> S3:
    """The store for an address that the user gave."""
    bucket = address.removeprefix("s3://").partition("/")[0]
    if "@" in bucket or ":" in bucket:
        raise DataError(
            "an address reads s3://bucket/key. Give keys in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and a server in AWS_ENDPOINT_URL"
        )
    if not bucket or re.search(r"[*?\[]", bucket):
        raise DataError(f"{address} must start with the whole name of a bucket")
    return S3(S3Settings.from_environment())
