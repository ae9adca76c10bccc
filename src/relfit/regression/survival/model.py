"""`CoxModel`: the public face of a `CoxResult`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from relfit import store
from relfit.arguments import choice
from relfit.arrays import Floats
from relfit.io import Data
from relfit.regression.base import PredictedBatches, Regression
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.report.formatting import PrintedText
from relfit.regression.solvers.basis import Basis
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.survival import prediction, result, summary
from relfit.regression.survival.result import CoxResult
from relfit.regression.training_data import TrainingData, require_training

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CoxModel(Regression[CoxResult]):
    """What `coxph` returns. `nobs` counts events, and `deviance` is -2 `log_likelihood`."""

    _PREDICTION_TYPES = ("risk", "lp")
    _STATISTICS = (
        "nobs",
        "log_likelihood",
        "aic",
        "concordance",
        "concordance_std_error",
        "converged",
    )

    @property
    def concordance(self) -> float:
        """Harrell's C: how often, of two rows in a stratum, the one at higher risk fails first."""
        return self._result.concordance.estimate

    @property
    def concordance_std_error(self) -> float:
        """By the infinitesimal jackknife, over rows or over clusters."""
        return self._result.concordance.std_error

    def tests(self) -> pa.Table:
        """The tests that every coefficient is 0: test, statistic, df, p_value.

        They are "likelihood ratio", "Wald" and "score", and with robust errors "robust score".
        """
        return summary.global_tests(self._result)

    def summary(self) -> PrintedText:
        """The fit in R's layout."""
        return summary.cox_summary(self._result)

    def predict(self, data: Data | None = None, *, type: str = "risk") -> Floats:
        """Each row's risk relative to the mean of its stratum, or with `type="lp"` its log.

        Without strata, a column that holds only -1, 0 and 1 is compared with 0, as in R. NaN
        stands where an input is missing. Without data, it scores the training data.
        """
        return self._predict(data, type)

    def baseline_hazard(self, *, centered: bool = True) -> pa.Table:
        """R's `basehaz`: time, the cumulative hazard, and the strata if there are any.

        It is that of a row at the columns' means or, if not `centered`, at 0.
        """
        return prediction.baseline_table(self._result, centered)

    def survival(self, data: Data | None, times: Sequence[float] | Floats | float) -> Floats:
        """The chance that each row lasts beyond each time, (rows, times), as R's `survfit`.

        It is NaN after the last time that was observed in the row's stratum.
        """
        return prediction.survival(self._result, self._rows(data), prediction.checked_times(times))

    def survival_interval(
        self, data: Data | None, times: Sequence[float] | Floats | float, *, level: float = 0.95
    ) -> pa.Table:
        """`survival` with R's pointwise intervals: row, time, survival, lower, upper.

        It reads the training data again.
        """
        from relfit.regression.survival.intervals import survival_intervals

        training, checked = require_training(self._training), prediction.checked_times(times)
        return survival_intervals(self._result, training, self._rows(data), checked, level)

    def residuals(self, *, type: str = "martingale") -> Floats:
        """For each training row, its events less those expected; NaN if it was not fitted.

        `type` is "martingale" or "deviance".
        """
        choice("type", type, prediction.RESIDUALS)
        return prediction.residuals(self._result, self._rows(None), type)

    def plot(self, data: Data | None = None) -> Figure:
        """The survival curve of each row of `data`; without it, of each stratum at the means."""
        from relfit.regression.survival.plots import curves

        return curves(self._result, None if data is None else self._rows(data))

    def to_sql(self, dialect: str = "duckdb", *, type: str = "risk") -> str:
        """One SQL expression for what `predict` gives a row. See `Model.to_sql`."""
        from relfit.regression.survival.sql import risk_sql

        return risk_sql(self._result, dialect, choice("type", type, self._PREDICTION_TYPES))

    def _repr_html_(self) -> str:
        return summary.cox_html(self._result)

    def _predicted_batches(
        self, data: ScoringData, type: str, extra: Sequence[str] = ()
    ) -> PredictedBatches:
        return prediction.predictions(self._result, data, type, extra)

    def _maximise(self, basis: Basis) -> Solution:
        from relfit.regression.survival.estimation import maximise

        return maximise(basis)[0]

    def _fit_rows(self, problem: FitProblem, training: TrainingData, robust: bool) -> CoxResult:
        from relfit.regression.survival.estimation import fit_cox

        return fit_cox(problem, robust, self._result.cluster_by)

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"ties": self._result.ties}

    def _to_record(self) -> store.Record:
        return result.to_record(self._result)

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        return cls(result.from_record(record))
