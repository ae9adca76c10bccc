"""The kinds of model. `load`, `CREATE MODEL`, the command line and the server all read this table.

Classes and functions are named, not imported, so that using one kind does not load the others.
"""

import importlib
from dataclasses import dataclass
from typing import Any, Literal

Task = Literal["regression", "recommender"]


@dataclass(frozen=True)
class ModelKind:
    name: str
    """As saved files and databases record it."""
    task: Task
    """Which statements, commands and routes the model answers."""
    package: str
    class_name: str
    """It has `save`, and the class method `_from_record`."""
    model_types: tuple[str, ...]
    """Its `model_type`s in `CREATE MODEL`. For a regression, the functions that fit it."""
    is_path: bool = False
    """Whether it holds a regression for each lambda, which `model(lambda_)` gives."""

    def member(self, name: str) -> Any:
        """A class or function of the kind's package."""
        return getattr(importlib.import_module(self.package), name)


KINDS = {
    kind.name: kind
    for kind in (
        ModelKind("glm", "regression", "relfit.regression", "Model", ("glm", "lm")),
        ModelKind("coxph", "regression", "relfit.regression", "CoxModel", ("coxph",)),
        ModelKind("glmnet", "regression", "relfit.regression", "LambdaPath", ("glmnet",), True),
        ModelKind("multinom", "regression", "relfit.regression", "MultinomialModel", ("multinom",)),
        ModelKind("polr", "regression", "relfit.regression", "OrdinalModel", ("polr",)),
        ModelKind(
            "recommender",
            "recommender",
            "relfit.recommend",
            "Recommender",
            ("recommender", "blend", "disgd"),
        ),
    )
}
MODEL_TYPES = {name: kind for kind in KINDS.values() for name in kind.model_types}
