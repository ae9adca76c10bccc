"""The linear predictor of some rows less that of the reference row: d'β, for d = x - x₀."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from relfit.arrays import Floats
from relfit.formula import Block
from relfit.regression.explanation.inputs import InputSet
from relfit.regression.inference.wald import interval_df, quantile
from relfit.regression.likelihoods.multinomial import MultinomialLikelihood
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.result import FitResult, RegressionResult

LEVEL = 0.95
_RATIOS = {
    "log": "relativity",
    "logit": "odds ratio",
    "logistic": "odds ratio",
    "cox": "hazard ratio",
    "multinomial": "odds ratio",
}


class Differences:
    """Rows are sparse, over the columns of the design and then any absorbed levels."""

    def __init__(self, inputs: InputSet):
        self.inputs = inputs
        self.fit: RegressionResult = inputs.model._result
        self._matrix = MatrixOperator(self.fit.design.layout_with_effects, rows=0)
        self._packing = self._matrix.layout.packing()
        self.betas = self.fit.likelihood.split(self.fit.stacked)[0]
        """(predictors, columns)."""
        self.half_width = quantile(LEVEL, interval_df(self.fit))
        self._origin = sparse.csr_array((1, self._matrix.layout.width))
        if inputs.reference is not None:
            self._origin = self.rows(self.fit.design.encode(inputs.batch([inputs.reference]))[0])

    @property
    def ratio(self) -> str | None:
        """What exp(d'β) is called, if the link gives it a meaning."""
        about, own = self.inputs.model._description(), self.fit.likelihood
        if isinstance(own, MultinomialLikelihood) and own.symmetric:
            return None
        return _RATIOS.get(about.get("link", about["family"]))

    @property
    def predictors(self) -> dict[int, str | None]:
        """The linear predictors to show, each with its class if there are several."""
        if not isinstance(own := self.fit.likelihood, MultinomialLikelihood):
            return {0: None}
        first = own.classes[0]
        named = {
            k: x if own.symmetric else f"{x} against {first}" for k, x in enumerate(own.classes)
        }
        return {k: name for k, name in named.items() if k or own.symmetric}

    def rows(self, block: Block) -> Any:
        return self._matrix.sparse(block) @ self._packing

    def from_reference(self, block: Block) -> Any:
        return self.rows(block) - self._origin[np.zeros(len(block), np.intp)]

    def intervals(self, block: Block, predictor: int) -> Floats:
        """d'β and its ends, (3, rows). NaN stands for whatever the fit does not determine."""
        rows, width = self.from_reference(block), self.fit.design.layout.width
        estimates = rows @ self.betas[predictor]
        if self.fit.estimability:
            estimates[~self.fit.estimability.is_estimable_contrast(rows)] = np.nan
        errors = np.full(len(block), np.nan)
        if self.fit.has_errors:
            own = rows[:, :width].tocsr()
            shape = len(block), self.fit.likelihood.size(width)
            moved = sparse.csr_array((own.data, own.indices + predictor * width, own.indptr), shape)
            # The variance of absorbed effects is not estimated.
            has_effects = abs(rows[:, width:]).sum(axis=1) > 0
            errors = np.where(has_effects, np.nan, self.errors_of(moved))
        margins = self.half_width * errors
        return np.array([estimates, estimates - margins, estimates + margins])

    def errors_of(self, rows: Any) -> Floats:
        """The standard error of each row's product with the likelihood's own parameters."""
        return self._by_parameter.errors_of(rows)

    @cached_property
    def _by_parameter(self) -> RegressionResult:
        if isinstance(fit := self.fit, FitResult):
            return fit
        root = np.apply_along_axis(fit.likelihood.to_parameters, 0, fit.require_vcov_root())
        return replace(fit, vcov_root=root)
