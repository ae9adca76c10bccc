"""A number for each row to score, from an R expression: a weight, or an exposure."""

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats
from relfit.errors import DataError, FitError
from relfit.formula.binding import Binder, check_names, columns_to_learn_from
from relfit.formula.columns import KINDS, describe
from relfit.formula.expressions import Expression
from relfit.formula.syntax import Formula, Name, names_in, parse_expression
from relfit.io import Source


def bind_numbers(role: str, text: object, source: Source) -> Expression:
    """`text` is a column's name, which needs no backquotes, or an expression."""
    if not isinstance(text, str):
        raise FitError(f"{role} must be a column's name or an R expression, not {text!r:.80}")
    parsed = Formula(text, None, Name(text)) if text in source.names else parse_expression(text)
    check_names(text, parsed.right, source.names)
    named = {name.name for name in names_in(parsed.right)}
    columns = describe(source, [name for name in source.names if name in named])
    if columns_to_learn_from(parsed.right, columns):
        raise FitError(f"{role}={text!r} depends on other rows. Make it a column of the table.")
    x = Binder(parsed, columns, {}, None).bind(parsed.right)
    if x.kind not in ("numeric", "integer", "logical") or x.width > 1:
        raise DataError(f"{text!r} holds {KINDS.get(x.kind, 'nothing')}, so cannot give {role}")
    return x


def evaluate_numbers(role: str, x: Expression, batch: pa.RecordBatch) -> Floats:
    """(rows,), with NaN where it is missing."""
    with np.errstate(all="ignore"):
        values = np.broadcast_to(np.ravel(x.evaluate(batch)), len(batch))
    if len(wrong := values[(values < 0) | np.isinf(values)]):
        raise DataError(f"{role} must be finite and not negative, but one is {wrong[0]:g}")
    return values
