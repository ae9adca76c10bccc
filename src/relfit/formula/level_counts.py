"""Refuse a factor with more levels than can be fitted, before time and memory go into it."""

import numpy as np

from relfit.errors import FitError
from relfit.formula.expressions import Text
from relfit.formula.labels import MAX_COLUMNS
from relfit.formula.variables import Variables, too_wide
from relfit.io import Source

MAX_CLASSES = 1_000


def check_level_count(variables: Variables, label: str, count: int, max_levels: int) -> None:
    """`max_levels` bounds the factors that have columns."""
    if count > MAX_CLASSES and variables.spec.classes and label == variables.terms.response:
        raise FitError(
            f"the response {label} has more than {MAX_CLASSES:,} classes. If it is a "
            "measurement, fit it with lm or glm, or put it in bands with cut()."
        )
    if count > MAX_COLUMNS:
        raise too_wide(label, count)
    if count > max_levels and label not in variables.terms.absorbed:
        raise FitError(
            f"the model is too wide for memory_limit: {label} has more than {max_levels:,} "
            "levels. Drop an id; enter a continuous column as a number, or in bands with cut(). "
            "If the levels are meant, raise the limit."
        )


def check_continuous_factors(variables: Variables, source: Source, max_levels: int) -> None:
    """Count the numbers under each factor(x), which is far quicker than writing their labels.

    It goes on only while most rows bring a new value, so an ordinary factor costs one batch.
    """
    if source.size_hint is not None and source.size_hint <= max_levels:
        return
    for label in variables.factors:
        x = variables.expressions[label]
        while isinstance(x, Text):
            x = x.inputs[0]
        if x.kind != "numeric" or label in variables.terms.absorbed:
            continue
        found, rows = np.empty(0), 0
        for batch in source.batches(x.columns()):
            with np.errstate(all="ignore"):
                found, rows = np.union1d(found, x.evaluate(batch)), rows + len(batch)
            if len(found) < rows / 2:
                break
            check_level_count(variables, label, len(found), max_levels)
