"""What `subset` and `weights` mean, once they are bound to a table's columns."""

import numpy as np

from relfit.errors import DataError, FormulaError
from relfit.formula.columns import KINDS, column
from relfit.formula.expressions import Constant, Expression, IsIn
from relfit.formula.operators import apply, constant, split
from relfit.io.row_numbers import ROW_NUMBER


def as_subset(text: str | None, x: Expression) -> Expression:
    """A logical expression that is true in the rows to fit."""
    if isinstance(x, Constant) and x.kind in ("numeric", "integer"):
        return _by_number(text, np.array(x.values, float))
    if x.kind != "logical" or (isinstance(x, Constant) and len(x.values) != 1):
        raise FormulaError(
            f"subset must be a condition such as 'age > 30', or row numbers such as '1:50', but "
            f"{text!r} gives {KINDS.get(x.kind, 'nothing')}. For a column of 0 and 1, add == 1."
        )
    return x


def _by_number(text: str | None, numbers: np.ndarray) -> Expression:
    """Rows count from 1, and negative numbers leave rows out."""
    is_exclusion = (numbers < 0).all()
    if not (is_exclusion or (numbers > 0).all()) or (numbers % 1).any():
        raise FormulaError(f"subset={text!r} must be whole numbers, all above 0 or all below")
    if not is_exclusion and len(set(numbers)) < len(numbers):
        raise FormulaError(f"subset={text!r} repeats a row. To count a row twice, give weights.")
    row = column(ROW_NUMBER, "integer")
    listed = IsIn("logical", (row,), tuple(np.abs(numbers).tolist()), or_missing=bool(is_exclusion))
    return apply("==", listed, constant(not is_exclusion))


def as_weights(text: str | None, x: Expression) -> Expression:
    if not x.columns():
        raise FormulaError(f"weights={text!r} is the same in every row: it must use a column")
    if x.width > 1 or (x := split(x)[0]).kind not in ("numeric", "integer", "logical"):
        raise DataError(f"{text!r} holds {KINDS[x.kind]}, so cannot give weights")
    return x
