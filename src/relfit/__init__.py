"""relfit fits models where the tables are."""

import importlib
from typing import TYPE_CHECKING, Any

from relfit.errors import (
    ClusterError,
    DataError,
    Error,
    FitError,
    FitWarning,
    FormulaError,
    SqlError,
    StoreError,
)

if TYPE_CHECKING:
    from relfit import coding
    from relfit.formula import RFormula, model_matrix
    from relfit.io import read
    from relfit.loading import load
    from relfit.recommend import Recommender
    from relfit.regression import CoxModel, LambdaPath, Model, anova, coxph, glm, glmnet, lm
    from relfit.regression.classes import MultinomialModel, OrdinalModel, multinom, polr
    from relfit.regression.comparing import compare
    from relfit.runtime.ray.cluster import Cluster
    from relfit.sql import blocks, connect

_REGRESSION_FUNCTIONS = ("anova", "compare", "coxph", "glm", "glmnet", "lm", "multinom", "polr")
_REGRESSION_CLASSES = ("CoxModel", "LambdaPath", "Model", "MultinomialModel", "OrdinalModel")
# Imported on first use, so that `import relfit` and `relfit --help` start at once.
_HOMES = {
    "Cluster": "relfit.runtime.ray.cluster",
    "read": "relfit.io",
    "load": "relfit.loading",
    "Recommender": "relfit.recommend",
    **dict.fromkeys(("blocks", "connect"), "relfit.sql"),
    **dict.fromkeys(("RFormula", "model_matrix"), "relfit.formula"),
    **dict.fromkeys((*_REGRESSION_FUNCTIONS, *_REGRESSION_CLASSES), "relfit.regression"),
}

__all__ = [
    "Cluster",
    "ClusterError",
    "CoxModel",
    "DataError",
    "Error",
    "FitError",
    "FitWarning",
    "FormulaError",
    "LambdaPath",
    "Model",
    "MultinomialModel",
    "OrdinalModel",
    "RFormula",
    "Recommender",
    "SqlError",
    "StoreError",
    "anova",
    "blocks",
    "coding",
    "compare",
    "connect",
    "coxph",
    "glm",
    "glmnet",
    "lm",
    "load",
    "model_matrix",
    "multinom",
    "polr",
    "read",
]


def __getattr__(name: str) -> Any:
    if name == "coding":
        return importlib.import_module("relfit.coding")
    if name not in _HOMES:
        raise AttributeError(f"module 'relfit' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
