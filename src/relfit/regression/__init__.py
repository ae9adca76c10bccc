"""Generalised linear models and the elastic net, with R's results."""

from relfit.regression.base import Regression
from relfit.regression.fit import glm, lm
from relfit.regression.model import Model, anova
from relfit.regression.path import LambdaPath, glmnet

__all__ = ["LambdaPath", "Model", "Regression", "anova", "glm", "glmnet", "lm"]
