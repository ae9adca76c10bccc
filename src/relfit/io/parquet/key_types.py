"""The type that the writer of some Parquet files noted for a partition key."""

import json
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from relfit.io.arrow import TEXT
from relfit.io.parquet.row_groups import Footer

_SUMMARIES = ("_common_metadata", "_metadata")
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
# The names are those of pandas and of Spark.
_TYPES = {
    r"unicode|string|object|bytes|(var)?char\(\d+\)": pa.string(),
    r"categorical": TEXT,
    r"uint64": pa.uint64(),
    r"u?int\d+|byte|short|integer|long|decimal\(\d+, ?0\)": pa.int64(),
    r"float\d*|double|decimal.*": pa.float64(),
    r"bool|boolean": pa.bool_(),
    r"date": pa.date32(),
    r"datetime|timestamp|timestamp_ntz": pa.timestamp("us"),
    r"datetimetz": pa.timestamp("us", "UTC"),
}


def key_types(footers: Sequence[Footer], name: str) -> set[pa.DataType]:
    """Each type that the files, or a summary file at the top of their folders, give the key."""
    file = footers[0].file
    top = file.address.rsplit("/", len(file.folders) + 1)[0]
    summaries = filter(None, (file.store.file(f"{top}/{summary}") for summary in _SUMMARIES))
    noted = (next(_noted(footer, name), None) for footer in [*footers, *map(Footer, summaries)])
    return {kind for kind in noted if kind not in (None, pa.null())}


def _noted(footer: Footer, name: str) -> Iterator[pa.DataType]:
    if name in footer.written.names:
        kind = footer.written.field(name).type
        text = kind in (pa.large_string(), pa.string_view())
        yield TEXT if pa.types.is_dictionary(kind) else pa.string() if text else kind
    frame = json.loads(footer.properties.get(b"pandas", "{}"))
    pandas = [*frame.get("columns", []), *frame.get("partition_columns", [])]
    spark = json.loads(footer.properties.get(_SPARK_SCHEMA, "{}")).get("fields", [])
    words = [column["pandas_type"] for column in pandas if column["name"] == name]
    words += [field["type"] for field in spark if field["name"] == name]
    for word in words:
        yield from (kind for names, kind in _TYPES.items() if re.fullmatch(names, str(word)))
