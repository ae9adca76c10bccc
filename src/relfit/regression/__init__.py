"""Generalised linear models and the elastic net, with R's results."""

from relfit.regression.base import Regression
from relfit.regression.classes import MultinomialModel, OrdinalModel, multinom, polr
from relfit.regression.comparing import compare
from relfit.regression.fit import glm, lm
from relfit.regression.model import Model, anova
from relfit.regression.path import LambdaPath, glmnet
from relfit.regression.survival.fit import coxph
from relfit.regression.survival.model import CoxModel

__all__ = [
    "CoxModel",
    "LambdaPath",
    "Model",
    "MultinomialModel",
    "OrdinalModel",
    "Regression",
    "anova",
    "compare",
    "coxph",
    "glm",
    "glmnet",
    "lm",
    "multinom",
    "polr",
]
