"""Objects in S3, or in any store that speaks its protocol."""

import configparser
import fnmatch
import os
import re
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs

from relfit.data.files import File, folders_below, is_parquet_part
from relfit.errors import DataError


def open_file(address: str, version: tuple[int, int]) -> pa.NativeFile | None:
    """The object, or None if its size or its time is no longer that of `version`."""
    stream = _filesystem().open_input_file(address.removeprefix("s3://"))
    size, nanoseconds = version
    stamp = stream.metadata().get("Last-Modified")
    # A listing may give fractions of a second, which this answer rounds.
    late = datetime.fromisoformat(stamp.decode()).timestamp() - nanoseconds / 1e9 if stamp else 0
    if stream.size() == size and late < 1:
        return stream
    stream.close()
    return None


def find(pattern: str) -> list[File]:
    """The object, the Parquet objects under the prefix, or the glob's matches, sorted."""
    path = pattern.removeprefix("s3://").rstrip("/")
    if "@" in path.partition("/")[0] or re.match(r"[^/]*:", path):
        raise DataError(
            "an address reads s3://bucket/key. Give keys in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and a server in AWS_ENDPOINT_URL"
        )
    try:
        found = _matches(path)
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"cannot read {pattern}: {error}. Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, "
            "AWS_REGION and AWS_ENDPOINT_URL"
        ) from None
    if not found:
        raise DataError(f"no object, and no folder of Parquet, matches {pattern}")
    addresses = {f"s3://{info.path}": (info.size, info.mtime_ns) for info in found}
    return [
        File(address, address, version, folders_below(pattern, address))
        for address, version in sorted(addresses.items())
    ]


def _matches(path: str) -> list[Any]:
    filesystem = _filesystem()
    plain = re.split(r"[*?\[]", path)[0]
    if not plain.partition("/")[0] or (plain != path and "/" not in plain):
        raise DataError(f"s3://{path} must start with the whole name of a bucket")
    if (info := filesystem.get_file_info(path)).is_file:
        return [info]
    folder = path if plain == path else plain.rpartition("/")[0]
    selector = pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=True)
    listed = [info for info in filesystem.get_file_info(selector) if info.is_file]
    if plain == path:
        return [info for info in listed if is_parquet_part(info.path[len(path) + 1 :])]
    return [info for info in listed if _fits(info.path.split("/"), path.split("/"))]


def _fits(parts: list[str], pattern: list[str]) -> bool:
    """As in a local glob, `*` stays within one folder and `**` crosses any number."""
    if not parts or not pattern:
        return not parts and pattern in ([], ["**"])
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _filesystem() -> Any:
    return _connect(**_settings())


@cache
def _connect(**settings: Any) -> Any:
    return pyarrow.fs.S3FileSystem(**settings)


def _settings() -> dict[str, Any]:
    """Always a region, and keys or none: left to find either, AWS's client asks cloud metadata."""
    env = os.environ
    name = env.get("AWS_PROFILE") or "default"
    profile = {
        **_section(env.get("AWS_CONFIG_FILE", "~/.aws/config"), name),
        **_section(env.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"), name),
    }
    variables = {key.lower(): value for key, value in env.items() if value}
    keys = variables if "aws_access_key_id" in variables else profile
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or profile.get("region")
    endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL")
    settings: dict[str, Any] = {
        "region": region or "us-east-1",
        "endpoint_override": endpoint or profile.get("endpoint_url"),
    }
    if "aws_access_key_id" in keys:
        return settings | {
            "access_key": keys["aws_access_key_id"],
            "secret_key": keys.get("aws_secret_access_key", ""),
            "session_token": keys.get("aws_session_token"),
        }
    return settings | {"anonymous": env.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false"}


def _section(path: str, name: str) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(Path(path).expanduser(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        # The parser's own message would quote the line, and so perhaps a secret.
        raise DataError(f"{path} is not laid out as an AWS settings file") from None
    return next((dict(parser[s]) for s in (f"profile {name}", name) if s in parser), {})
