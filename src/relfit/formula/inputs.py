"""What can change in a row while all else stays: the inputs behind a design's terms."""

from collections import Counter
from typing import NamedTuple

from relfit.formula.columns import Column
from relfit.formula.design import Design


class ModelInput(NamedTuple):
    """A factor such as `cut(age, 5)`, if no other variable has its columns; or else a column."""

    name: str
    variables: tuple[str, ...]
    """The predictors that depend on it."""
    levels: tuple[str, ...] | None = None
    """Of such a factor."""
    is_plain: bool = False
    """Whether it is a column of numbers that enters only as it is."""


def model_inputs(design: Design) -> dict[str, ModelInput]:
    """By name, in the order of the terms."""
    variables, inputs = design.variables, {}
    columns = {label: variables.source_columns([label]) for label in variables.predictors}
    uses = Counter(name for names in columns.values() for name in names)
    for label, names in columns.items():
        x, is_alone = variables.expressions[label], all(uses[name] == 1 for name in names)
        if is_alone and variables.is_factor(label):
            name = x.name if isinstance(x, Column) else label
            inputs[name] = ModelInput(name, (label,), design.levels[label])
            continue
        for name in names:
            users = (*inputs[name].variables, label) if name in inputs else (label,)
            is_plain = is_alone and isinstance(x, Column) and x.width == 1
            inputs[name] = ModelInput(name, users, is_plain=is_plain)
    return inputs
