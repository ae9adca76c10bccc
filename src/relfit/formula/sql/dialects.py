"""What differs between databases. In a template, `{x}` is a column; `{a}` and `{b}` are values."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from relfit.errors import FitError
from relfit.formula.sql import quoting


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str
    quote_name: Callable[[str], str]
    quote_text: Callable[[str], str]
    shown_text: str = "{a}"
    """Makes text of a `quote_text`, which may be bytes."""
    name_key: Callable[[str], str | bytes]
    """Two names with one key are one column."""

    number: str
    """A column as a double. It is used only where `not_number` is not true."""
    not_number: str
    """True for NaN and for text that spells no number."""
    not_finite: str
    """True for infinity too."""
    parse: str
    """The number that a column of text spells, or NULL."""
    integer: str
    """A column of whole numbers, with every digit."""
    logical: str
    """1 or 0, or NULL."""
    seconds: str
    """A date or a timestamp as seconds since 1970 in UTC, or NULL."""
    text: str
    """A column as text that equals only the same characters."""
    numeral: str
    """As `text`, but in a column of numbers there are no zeros at the end of the decimals."""
    same_text: str
    """Whether two values of `text` are equal once composed. NULL where that cannot be told."""
    length: str | None = None
    """Of a list, if there are lists."""

    infinity: str | None
    nan: str | None = None
    """Where arithmetic that is not guarded can give NaN."""
    double: str = "{a}"
    """Makes a double of a literal, or of a CASE of literals."""
    least: str = "LEAST"
    greatest: str = "GREATEST"
    remainder: str = "MOD({a}, {b})"
    """C's `fmod`."""
    bind: str | None
    """`{b}`, in which `relfit_eta` stands for `{a}`."""
    least_skips_null: bool = False
    missing: str = "{a} IS NULL"
    """True for NULL and for NaN."""
    overflow_raises: bool = False
    underflow_raises: bool = False
    has_hyperbolic: bool = True

    @property
    def top(self) -> str:
        """Infinity, or the largest double in its place."""
        return self.infinity or repr(sys.float_info.max)


_NUMBER = (
    "'^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)"
    "([eE](-[0-9]?[0-9]?[0-9]|[+]?0*([12]?[0-9]?[0-9]|30[0-8])))? *$'"
)
_TRUE, _FALSE = "'^(t|true|1([.]0*)?)$'", "'^(f|false|0([.]0*)?)$'"
# The combining accents, Hangul's vowels and finals, and kana's voicing marks.
_COMBINING = ((0x300, 0x36F), (0x1161, 0x11C2), (0x3099, 0x309A))


def _ascii_lower(name: str) -> bytes:
    return name.encode().lower()


DUCKDB = Dialect(
    name="duckdb",
    quote_name=partial(quoting.quoted, mark='"'),
    quote_text=partial(quoting.concatenated_text, "CHR"),
    name_key=_ascii_lower,
    number="TRY_CAST({x} AS DOUBLE)",
    not_number="ISNAN(TRY_CAST({x} AS DOUBLE))",
    not_finite="NOT ISFINITE(TRY_CAST({x} AS DOUBLE))",
    parse=(
        "CASE WHEN NOT REGEXP_MATCHES(CAST({x} AS TEXT), '_|(?i)nan') "
        "THEN TRY_CAST({x} AS DOUBLE) END"
    ),
    integer="TRY_CAST({x} AS HUGEINT)",
    logical=(
        "CASE COALESCE(TRY_CAST({x} AS DOUBLE), TRY_CAST({x} AS BOOLEAN)::DOUBLE) "
        "WHEN 1 THEN 1e0 WHEN 0 THEN 0e0 END"
    ),
    # A cast to TIMESTAMP drops a zone, and one to TIMESTAMPTZ adds the session's.
    seconds=(
        "CASE WHEN TYPEOF({x}) NOT IN ('DATE', 'TIMESTAMP') "
        "AND REGEXP_MATCHES(CAST({x} AS TEXT), ':.*[-+A-Za-z]') "
        "THEN EPOCH(TRY_CAST({x} AS TIMESTAMPTZ)) ELSE EPOCH(TRY_CAST({x} AS TIMESTAMP)) END"
    ),
    text="CAST({x} AS TEXT) COLLATE C",
    numeral=(
        "CASE WHEN REGEXP_MATCHES(TYPEOF({x}), '^(DOUBLE|FLOAT|DECIMAL)') "
        "THEN NULLIF(REGEXP_REPLACE(CAST({x} AS TEXT), "
        "'[.]0+$|([.][0-9]*[1-9])0+$', '\\1'), 'nan') "
        "ELSE CAST({x} AS TEXT) END COLLATE C"
    ),
    same_text="ENCODE(NFC_NORMALIZE({a})) = ENCODE(NFC_NORMALIZE({b}))",
    length="LEN({x})",
    infinity="'Infinity'::DOUBLE",
    nan="'NaN'::DOUBLE",
    missing="ISNAN({a}) IS NOT FALSE",
    remainder='"%"({a}, {b})',
    bind="LIST_TRANSFORM([{a}], LAMBDA relfit_eta: {b})[1]",
    least_skips_null=True,
)

# Comparing a cell with its own cast converts it only if all of its text is a number.
_SQLITE_IS_NUMBER = "{x} = CAST({x} AS NUMERIC)"
_SQLITE_COMBINING = "'*[" + "".join(f"{chr(a)}-{chr(b)}" for a, b in _COMBINING) + "]*'"
SQLITE = Dialect(
    name="sqlite",
    # In double quotes, the name of a missing column would be taken for a text.
    quote_name=partial(quoting.quoted, mark="`"),
    quote_text=partial(quoting.concatenated_text, "CHAR"),
    name_key=_ascii_lower,
    number="CAST({x} AS REAL)",
    not_number="{x} <> CAST({x} AS NUMERIC)",
    not_finite="{x} <> CAST({x} AS NUMERIC) OR ABS(CAST({x} AS REAL)) = 9e999",
    parse=f"CASE WHEN {_SQLITE_IS_NUMBER} THEN CAST({{x}} AS REAL) END",
    integer="CAST({x} AS NUMERIC)",
    logical=(
        f"CASE WHEN {_SQLITE_IS_NUMBER} AND CAST({{x}} AS REAL) IN (0, 1) THEN CAST({{x}} AS REAL) "
        "WHEN LOWER({x}) IN ('true', 't') THEN 1e0 WHEN LOWER({x}) IN ('false', 'f') THEN 0e0 END"
    ),
    # ISO text, a Julian day, or Unix seconds that could not be days, yyyymmdd or milliseconds.
    # SQLite's functions round to milliseconds, so a text's fraction is added apart.
    seconds=(
        "CASE WHEN DATE(SUBSTR({x}, 1, 10), '+0 days') = SUBSTR({x}, 1, 10) "
        "THEN UNIXEPOCH(SUBSTR({x}, 1, 19) || LTRIM(SUBSTR({x}, 20), '.0123456789')) "
        "+ CAST('0' || SUBSTR({x}, 20) AS REAL) "
        "WHEN {x} <> CAST({x} AS NUMERIC) THEN NULL "
        "WHEN TYPEOF({x} + 0) = 'real' AND {x} + 0 BETWEEN 1721425.5 AND 5373484.5 "
        "THEN ROUND(({x} - 2440587.5) * 864e5) / 1e3 "
        "WHEN ABS({x} + 0e0) BETWEEN 1e8 AND 1e11 "
        "OR ABS({x} + 0e0) < 1e8 AND {x} / 864e2 = ROUND({x} / 864e2) THEN {x} + 0e0 END"
    ),
    text="CAST({x} AS TEXT) COLLATE BINARY",
    numeral=(
        "CAST(CASE WHEN TYPEOF({x}) = 'real' AND {x} = CAST({x} AS INTEGER) "
        "THEN CAST({x} AS INTEGER) ELSE {x} END AS TEXT) COLLATE BINARY"
    ),
    same_text=(
        "CASE WHEN {a} = {b} THEN 1 WHEN NOT ({a} || {b} GLOB " + _SQLITE_COMBINING + ") THEN 0 END"
    ),
    infinity="9e999",
    least="MIN",
    greatest="MAX",
    bind="(SELECT {b} FROM (SELECT {a} AS relfit_eta))",
)


def _postgres_remainder() -> str:
    """PostgreSQL has MOD for NUMERIC alone, and rounds a double on its way there.

    So each double goes over as an integer times a power of 2.
    """
    exponent = "GREATEST(FLOOR(LN(ABS({0})) / LN(2e0::FLOAT8)) - 54, -1074)".format
    a, b = exponent("{a}"), exponent("{b}")
    left = f"({{a}} / POWER(2, {a}))::BIGINT * POWER(2::NUMERIC, ({a} - {b})::INT)"
    right = f"({{b}} / POWER(2, {b}))::BIGINT"
    return (
        "CASE WHEN ABS({a}) < ABS({b}) THEN {a} "
        f"WHEN ABS({{a}}) >= ABS({{b}}) THEN MOD({left}, {right})::FLOAT8 * POWER(2, {b}) END"
    )


POSTGRES = Dialect(
    name="postgres",
    quote_name=partial(quoting.quoted, mark='"'),
    quote_text=quoting.postgres_text,
    shown_text="CONVERT_FROM({a}, 'UTF8')",
    name_key=lambda name: name.encode()[:63].decode(errors="ignore"),
    number="{x}::FLOAT8",
    not_number="{x}::FLOAT8 = 'NaN'",
    not_finite="ABS({x}::FLOAT8) >= 'Infinity'",
    parse=(
        f'CASE WHEN {{x}}::TEXT COLLATE "C" !~ {_NUMBER} THEN NULL '
        "WHEN ABS({x}::TEXT::NUMERIC) < 1e-323 THEN 0 "
        "WHEN ABS({x}::TEXT::NUMERIC) < 1.797e308 THEN {x}::TEXT::FLOAT8 END"
    ),
    integer="{x}::NUMERIC",
    logical=(
        f'CASE WHEN {{x}}::TEXT COLLATE "C" ~* {_TRUE} THEN 1 '
        f'WHEN {{x}}::TEXT COLLATE "C" ~* {_FALSE} THEN 0 END::FLOAT8'
    ),
    seconds="CASE WHEN ISFINITE({x}) THEN EXTRACT(EPOCH FROM {x})::FLOAT8 END",
    # As bytes, a level may hold characters that the database's encoding lacks.
    text="CONVERT_TO({x}::TEXT, 'UTF8')",
    numeral=(
        "CONVERT_TO(CASE WHEN PG_TYPEOF({x}) = 'numeric'::REGTYPE "
        "AND STRPOS({x}::TEXT COLLATE \"C\", '.') > 0 "
        "THEN RTRIM(RTRIM({x}::TEXT, '0'), '.') ELSE {x}::TEXT END, 'UTF8')"
    ),
    same_text=(
        "CASE WHEN GETDATABASEENCODING() <> 'UTF8' THEN {a} = {b} "
        "ELSE NORMALIZE(CONVERT_FROM({a}, 'UTF8')) = NORMALIZE(CONVERT_FROM({b}, 'UTF8')) END"
    ),
    length="CARDINALITY({x})",
    infinity="'Infinity'::FLOAT8",
    double="{a}::FLOAT8",
    remainder=_postgres_remainder(),
    # Without OFFSET, the planner would put the value back in each place that uses it.
    bind="(SELECT {b} FROM (SELECT {a} AS relfit_eta OFFSET 0) AS relfit_row)",
    least_skips_null=True,
    overflow_raises=True,
    underflow_raises=True,
)

# A cast takes 'NA' for 0, with a warning that is an error in an UPDATE. So the text is tested
# first. A BIT column gives the bytes 0 and 1, and COALESCE makes an ENUM give its label.
_UTF8 = "CONVERT({x} USING utf8mb4) COLLATE utf8mb4_bin"
_MYSQL_NUMBER = "CAST(COALESCE({x}) AS DOUBLE)"
_MYSQL_NOT_NUMBER = f"{_UTF8} NOT REGEXP {_NUMBER} AND {_UTF8} NOT IN (X'00', X'01')"
_MYSQL_COMBINING = quoting.mysql_text(
    "[" + "".join(f"{chr(a)}-{chr(b)}" for a, b in _COMBINING) + "]"
)
_MYSQL_MOMENT = (
    "'^[0-9][0-9][0-9][0-9]-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    "([ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]+)?)?)?$'"
)
MYSQL = Dialect(
    name="mysql",
    quote_name=quoting.mysql_name,
    quote_text=quoting.mysql_text,
    shown_text="CONVERT({a} USING utf8mb4)",
    name_key=str.lower,
    number=_MYSQL_NUMBER,
    not_number=_MYSQL_NOT_NUMBER,
    not_finite=_MYSQL_NOT_NUMBER,
    parse=f"CASE WHEN {_UTF8} REGEXP {_NUMBER} THEN {_MYSQL_NUMBER} END",
    integer="CAST(COALESCE({x}) AS DECIMAL(65))",
    logical=(
        f"CASE WHEN LOWER({_UTF8}) REGEXP {_TRUE} OR {_UTF8} = X'01' THEN 1e0 "
        f"WHEN LOWER({_UTF8}) REGEXP {_FALSE} OR {_UTF8} = X'00' THEN 0e0 END"
    ),
    seconds=(
        f"CASE WHEN {_UTF8} NOT REGEXP {_MYSQL_MOMENT} THEN NULL "
        "WHEN SUBSTR({x}, 9, 2) <= DAY(LAST_DAY(CONCAT(LEFT({x}, 8), '01'))) "
        "THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {x}) / 1e6 END"
    ),
    text="CAST(CONVERT({x} USING utf8mb4) AS BINARY)",
    numeral=(
        f"CAST(IF(CHARSET({{x}}) = 'binary' AND {_UTF8} REGEXP '^-?[0-9]+[.][0-9]+$', "
        f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {_UTF8})), {_UTF8}) AS BINARY)"
    ),
    same_text=(
        "CASE WHEN {a} = {b} THEN 1 WHEN CONVERT(CONCAT({a}, {b}) USING utf8mb4) "
        f"COLLATE utf8mb4_bin NOT REGEXP _utf8mb4 {_MYSQL_COMBINING} THEN 0 END"
    ),
    infinity=None,
    # MariaDB has no lateral derived tables.
    bind=None,
    overflow_raises=True,
    has_hyperbolic=False,
)

DIALECTS = {
    "duckdb": DUCKDB,
    "sqlite": SQLITE,
    "postgres": POSTGRES,
    "postgresql": POSTGRES,
    "mysql": MYSQL,
    "mariadb": MYSQL,
}


def dialect_named(name: object) -> Dialect:
    if not isinstance(name, str) or name.lower() not in DIALECTS:
        raise FitError(
            f"relfit writes no SQL in the dialect {name!r}. "
            f"The choices are {', '.join(map(repr, DIALECTS))}."
        )
    return DIALECTS[name.lower()]
