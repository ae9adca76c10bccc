"""`Model` and `anova`: the public face of a `FitResult`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from relfit import store
from relfit.arguments import choice
from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.io import Data
from relfit.regression import records
from relfit.regression.base import PredictedBatches, Regression
from relfit.regression.classes import ClassModel, class_traits
from relfit.regression.glm_fit import fit_problem
from relfit.regression.inference import deviance_tests, influence, intervals, likelihood_ratio
from relfit.regression.inference.marginal_effects import marginal_effects
from relfit.regression.inference.robust import robust_fit, robust_options, with_robust_vcov
from relfit.regression.prediction import scoring
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.pricing import calibration, relativities
from relfit.regression.pricing import plots as pricing_plots
from relfit.regression.pricing.exposure import axis_labels, rows_to_check
from relfit.regression.pricing.lift import Lift, lift
from relfit.regression.report import plots, summary
from relfit.regression.report.formatting import PrintedText
from relfit.regression.result import FitResult
from relfit.regression.solvers.dispatch import Solver
from relfit.regression.solvers.penalty import ElasticNet
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.survival.model import CoxModel
from relfit.regression.training_data import TrainingData

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Breaks = Sequence[Any] | Mapping[str, Sequence[Any]] | None


class Model(Regression[FitResult]):
    """What `glm` and `lm` return. Its names and numbers are R's."""

    _PREDICTION_TYPES = scoring.SCALES
    _STATISTICS = (
        "nobs",
        "deviance",
        "null_deviance",
        "aic",
        "dispersion",
        "df_residual",
        "converged",
    )

    @property
    def dispersion(self) -> float:
        """Pearson's estimate, or 1 where the family fixes it."""
        return self._result.dispersion

    @property
    def family(self) -> str:
        """R's name for the family, such as "Gamma"."""
        return self._result.family.name

    @property
    def link(self) -> str:
        """R's name for the link, such as "log"."""
        return self._result.family.link.name

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta; None in other families."""
        return self._result.theta

    @property
    def r_squared(self) -> float:
        """The share of the null deviance that the model explains."""
        return self._result.r_squared

    def summary(self) -> PrintedText:
        """The fit in R's layout."""
        return summary.fit_summary(self._result)

    def fixed_effects(self) -> pa.Table:
        """The absorbed effects: variable, level, estimate. They and the slopes add up to eta.

        The effect with the most levels carries the intercept. In each other one, the first level
        of each connected component is 0. A level whose rows were all dropped has NaN.
        """
        design, estimates = self._result.design, self._result.effects
        if estimates is None:
            raise FitError("this model has no absorbed effects. They follow a bar: y ~ x | firm")
        tables = []
        for label in design.variables.terms.absorbed:
            levels, own = design.labels[label].cast(pa.string()), estimates[design.effects[label]]
            variable = pa.repeat(label, len(own))
            tables.append(pa.table({"variable": variable, "level": levels, "estimate": own}))
        return pa.concat_tables(tables)

    def robust(
        self, type: str | None = None, *, cluster_by: str | Sequence[str] | None = None
    ) -> Self:
        """The same fit with the standard errors of R's `sandwich`: "HC0", "HC1", "HC2" or "HC3".

        With `cluster_by`, rows that share the value of any of those columns may be correlated. The
        default type is sandwich's: HC3, but with clusters HC1 for `lm` and HC0 for `glm`. `anova`,
        `drop1`, `add1` and the summary's F then give Wald tests on this covariance.
        """
        options = robust_options(self._result, type, cluster_by)
        return self._with(with_robust_vcov(self._result, self._training, options))

    def update(self, formula: str | None = None, **options: Any) -> Self:
        """Fit again, with a changed formula, other options of `glm` or `lm`, or other `data`.

        In `formula`, a dot stands for the same side of this model's, as in `". ~ . + a:b"`. Robust
        errors carry over.
        """
        new, own = super().update(formula, **options), self._result.robust_options
        return new._with(with_robust_vcov(new._result, new._training, own)) if own else new

    def predict(self, data: Data | None = None, *, type: str = "response") -> Floats:
        """A value for each row, in order, and NaN where an input is missing.

        It is NaN too where the training rows do not determine it, as in a cell that had none.
        `type` is "response" or "link". Without data, it scores the training data, and gives NaN
        outside the subset.
        """
        return self._predict(data, type)

    def predict_se(self, data: Data | None = None, *, type: str = "response") -> Floats:
        """The standard error of each prediction, as R's `se.fit`."""
        choice("type", type, scoring.SCALES)
        return scoring.predict_se(self._result, self._rows(data), type)

    def predict_interval(
        self,
        data: Data | None = None,
        *,
        kind: str = "confidence",
        level: float = 0.95,
        type: str = "response",
        weights: str | float | None = None,
    ) -> pa.Table:
        """An interval for each row: fit, lower, upper.

        "confidence" is for the row's mean, and is symmetric on the link scale. "prediction" is for
        a new response of a linear model, whose variance is `dispersion / weights`. `weights` is a
        number, a column or an expression; by default the fit's own.
        """
        return intervals.predict_interval(
            self._result, self._rows(data), kind, level, type, weights
        )

    def leverage(self) -> Floats:
        """R's `hatvalues`, for each row of the training data; NaN for one that was not fitted."""
        return influence.leverage(self._result, self._training)

    def cooks_distance(self) -> Floats:
        """How far the estimates move without each row. It lines up as `leverage` does."""
        return influence.cooks_distance(self._result, self._training)

    def residuals(self, data: Data | None = None, *, type: str = "deviance") -> Floats:
        """A residual for each row, and NaN for an incomplete one.

        `type` is "deviance", "pearson", "response" or "working".
        """
        choice("type", type, scoring.RESIDUALS)
        return scoring.residuals(self._result, self._rows(data), type)

    def marginal_effects(
        self, data: Data | None = None, *, variables: Sequence[str] | None = None
    ) -> pa.Table:
        """The average change in the predicted response, with the columns of `tidy`.

        A numeric column gets its slope through all its terms, and a factor's level its contrast
        with the first. It averages the fitted rows by their weights, or those of `data` evenly.
        """
        return marginal_effects(self._result, self._rows(data), variables)

    def relativities(
        self,
        *,
        at: Mapping[str, Sequence[Any]] | None = None,
        base: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> pa.Table:
        """The model as a tariff: term, level, relativity, lower, upper.

        The first row is the rate with each rating factor at its `base`, for an exposure of 1. That
        times one row of each other term is the prediction; under the logit link, the odds.

        Args:
            at: the values to show, by factor. By default a column that enters as it is gets one row
                "per unit", and any other number its own values, or some quantiles of them.
            base: by factor. The default is the first value, 0 for "per unit", or else the median.
        """
        tables = relativities.rating_tables(self._result, self._training, at, base, level)
        return relativities.relativities_table(tables)

    def plot_relativities(
        self,
        *,
        at: Mapping[str, Sequence[Any]] | None = None,
        base: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> Figure:
        """`relativities`, with a panel for each term."""
        tables = relativities.rating_tables(self._result, self._training, at, base, level)
        return pricing_plots.relativities(self._result, tables, level)

    def lift(
        self,
        data: Data | None = None,
        exposure: str | None = None,
        bins: int = 10,
        *,
        in_subset: bool | None = None,
    ) -> Lift:
        """Actual against expected in bins of equal exposure, in order of the predicted rate.

        The result has `table`, `gini` and `plot()`. See `actual_vs_expected` for the options.
        """
        rows = rows_to_check(self._result, self._rows(data), in_subset)
        return lift(self._result, rows, exposure, bins)

    def actual_vs_expected(
        self,
        by: str | Sequence[str],
        data: Data | None = None,
        bins: int = 20,
        breaks: Breaks = None,
        exposure: str | None = None,
        *,
        in_subset: bool | None = None,
    ) -> pa.Table:
        """Totals per unit of exposure in each group: value, rows, weight, actual, expected.

        Args:
            by: a column, or two; the second's values are in `value2`.
            bins: a column with more numbers than this is cut into bands of about equal size, and a
                band's value is its mean.
            breaks: the ends of your own bands, which include the upper one; or a dict by column.
            exposure: a column or an expression. The default is exp(offset) under a log link, and
                otherwise the prior weight.
            in_subset: whether only the rows of `data` that meet the fit's `subset` count. It must
                be given if some do and some do not.
        """
        rows = rows_to_check(self._result, self._rows(data), in_subset)
        return calibration.actual_vs_expected(self._result, rows, by, bins, breaks, exposure)

    def plot(
        self,
        by: str | Sequence[str] | None = None,
        data: Data | None = None,
        bins: int = 20,
        breaks: Breaks = None,
        exposure: str | None = None,
        *,
        in_subset: bool | None = None,
    ) -> Figure:
        """The coefficients with their intervals or, given `by`, `actual_vs_expected`."""
        if by is None:
            return plots.coefficients(self._result)
        table = self.actual_vs_expected(by, data, bins, breaks, exposure, in_subset=in_subset)
        labels = axis_labels(self._result, exposure)
        return pricing_plots.calibration(self._result, table, calibration.by_columns(by), labels)

    def to_sql(self, dialect: str = "duckdb") -> str:
        """One SQL expression that scores a row, on the response scale.

        It is NULL where `predict` gives NaN, and for an unseen level. `dialect` is "duckdb",
        "sqlite", "postgres", or "mysql", which is also MariaDB's.
        """
        from relfit.regression.prediction.sql import scoring_sql

        return scoring_sql(self._result, dialect)

    def _repr_html_(self) -> str:
        return summary.fit_html(self._result)

    def _predicted_batches(
        self, data: ScoringData, type: str, extra: Sequence[str] = ()
    ) -> PredictedBatches:
        batches = scoring.score_batches(self._result, data, extra=extra)
        return ((rows.batch, rows.predictions(type)) for rows in batches)

    def _fit_rows(self, problem: FitProblem, training: TrainingData, robust: bool) -> FitResult:
        solver, options = Solver("auto", ElasticNet()), self._result.robust_options
        fit = fit_problem(problem, training, solver, 0.0, self._result.info.linear)
        return robust_fit(fit, problem, training.budget, options) if robust and options else fit

    def _losses(self, data: Data) -> pa.Table:
        return scoring.losses(self._result, data)

    def _loss_names(self) -> Sequence[str]:
        return scoring.loss_names(self._result.family)

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"link": self.link, "theta": self.theta}

    def _to_record(self) -> store.Record:
        return records.fit_to_record(self._result)

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        return cls(records.fit_from_record(record))


def anova(*models: Regression[Any], test: str | None = None) -> pa.Table:
    """Compare nested models, each with the one before; or add one model's terms in order.

    The columns are model (or term), df_residual, residual_deviance, df, deviance, statistic and
    p_value. `test` is "Chisq" or "F"; by default F wherever the dispersion is estimated.
    Where the larger of two models is `robust`, the test is Wald's, on its covariance.
    Models of `multinom`, `polr` or `coxph` compare with their own kind, by their likelihoods.

    >>> from relfit import lm
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.0, 4.2, 8.9, 16.3, 24.8]}
    >>> anova(lm("y ~ x", data), lm("y ~ x + I(x^2)", data))["df"].to_pylist()
    [None, 1]
    """
    if len({type(model) for model in models}) != 1 or not isinstance(models[0], Regression):
        raise FitError("anova takes one or more fitted models of one kind: anova(small, large)")
    fits, trainings = [model._result for model in models], [model._training for model in models]
    if isinstance(models[0], ClassModel):
        return likelihood_ratio.anova(fits, trainings, test, class_traits(fits))
    if isinstance(models[0], CoxModel):
        from relfit.regression.survival.anova import cox_anova

        return cox_anova(fits, trainings, test)
    return deviance_tests.anova(fits, dict(zip(fits, trainings, strict=True)), test)
