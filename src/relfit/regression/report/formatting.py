"""Numbers and tables as R prints them."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from relfit.arrays import Floats


class PrintedText(str):
    """A string that shows as itself at a prompt, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def format_column(numbers: Iterable[float], digits: int) -> list[str]:
    """One format for all, with `digits` significant digits in each, fixed if that is no wider.

    >>> format_column([37.227, -0.03177, float("nan")], 4), format_column([1500.0, 0.00002], 4)
    (['37.22700', '-0.03177', 'NA'], ['1.5e+03', '2.0e-05'])
    """
    numbers = list(numbers)
    mantissa = decimals = 0
    for number in filter(math.isfinite, numbers):
        significand, exponent = f"{abs(number):.{digits - 1}e}".split("e")
        needed = len(significand.rstrip("0").partition(".")[2])
        mantissa, decimals = max(mantissa, needed), max(decimals, needed - int(exponent))

    def formatted(style: str) -> list[str]:
        return [_SPECIAL.get(text := format(number + 0.0, style), text) for number in numbers]

    styles = formatted(f".{decimals}f"), formatted(f".{mantissa}e")
    return min(styles, key=lambda texts: max(map(len, texts), default=0))


_SPECIAL = {"nan": "NA", "inf": "Inf", "-inf": "-Inf"}


def format_number(value: float, digits: int = 4) -> str:
    return format_column([value], digits)[0]


def estimate_columns(estimates: Floats, errors: Floats) -> tuple[list[str], list[str]]:
    """Both columns to the decimal place that gives their smallest number four digits."""
    both = np.concatenate([estimates, errors])
    sizes = np.abs(both[np.isfinite(both) & (both != 0)])
    places = max(1, 3 - math.floor(math.log10(sizes.min()))) if len(sizes) else 1
    texts = format_column([round(value, places) for value in both.tolist()], 4)
    return texts[: len(estimates)], texts[len(estimates) :]


def p_value_column(p_values: Floats) -> list[str]:
    texts = np.full(len(p_values), "", dtype=object)
    for group in (p_values >= 1e-4) | np.isnan(p_values), (p_values < 1e-4) & (p_values >= 2.2e-16):
        texts[group] = format_column(p_values[group], 3)
    tiny = "< 2e-16" if max(map(len, texts), default=0) > 6 else "<2e-16"
    return [text or tiny for text in texts]


def stars(p_value: float) -> str:
    marks = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
    return next((mark for bound, mark in marks if p_value < bound), "")


def table(labels: Sequence[str], columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Lines of a table: labels to the left, and each column to the right under its heading."""
    names = ["", *map(printable, labels)]
    cells = [[heading, *texts] for heading, texts in columns.items()]
    label_width, widths = max(map(len, names)), [max(map(len, column)) for column in cells]
    return [
        " ".join([name.ljust(label_width), *map(str.rjust, row, widths)]).rstrip()
        for name, *row in zip(names, *cells, strict=True)
    ]


def printable(text: str) -> str:
    """Users' text with line breaks and terminal escapes spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
