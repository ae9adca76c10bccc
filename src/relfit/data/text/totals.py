"""A row of totals under a table would pass for one more observation, and a huge one."""

import re
from collections.abc import Sequence

from relfit.errors import warn

_LABEL = re.compile(
    r"(grand |overall )?totals?|sum|summe|gesamt(summe|ergebnis)?|tota(al|le|l général)", re.I
)


def warn_of_totals(file: str, last_rows: Sequence[Sequence[str]]) -> None:
    """A label that earlier rows have too is a level, such as a firm called Total."""
    rows = [[cell.strip(' ":') for cell in row] for row in last_rows]
    filled = [row for row in rows if any(row)]
    if len(filled) < 3:
        return
    *above, last = filled
    label = next(filter(None, last))
    if _LABEL.fullmatch(label) and not any(label in row for row in above):
        warn(
            f"the last row of {file} is labelled {label!r}, and is read as data. "
            "If it adds up the rows above, remove it."
        )
