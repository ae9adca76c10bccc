"""Amounts of memory, as people write them."""

import re

from relfit.errors import Error

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_MIN_BARE_BYTES = 10_000


def parse_size(size: str | int) -> int:
    """Bytes in a size.

    >>> parse_size("200MB"), parse_size("1.5 KiB"), parse_size(4096)
    (200000000, 1536, 4096)
    """
    if match := _SIZE.fullmatch(str(size)):
        number, prefix, binary = match.groups()
        if isinstance(size, str) and size.strip() == number and float(number) < _MIN_BARE_BYTES:
            raise Error(f"memory_limit needs a unit, as in '{number}MB' or '{number}GB'")
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if amount := int(float(number) * (1024 if binary else 1000) ** power):
            return amount
    raise Error(f"memory_limit must be a positive size such as '500MB' or '4GB', not {size!r}")


def format_size(size: float) -> str:
    """A size in the largest unit that it fills.

    >>> format_size(184_320_000)
    '184MB'
    """
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g}{unit}"
        size /= 1000
    return f"{size:,.0f}TB"
