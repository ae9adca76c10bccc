"""`Regression`: what every kind of regression offers, and what the front ends ask of one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relfit import store
from relfit.arguments import choice
from relfit.arrays import Floats, Mask
from relfit.errors import FitError
from relfit.io import Data
from relfit.regression.inference import wald
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.report.formatting import PrintedText
from relfit.regression.result import RegressionResult
from relfit.regression.training_data import TrainingData, require_training

Result_co = TypeVar("Result_co", bound=RegressionResult, covariant=True)

PredictedBatches = Iterator[tuple[pa.RecordBatch, NDArray[Any]]]


@dataclass(frozen=True, eq=False, repr=False)
class Regression(ABC, Generic[Result_co]):
    """A fitted regression of any kind."""

    _result: Result_co
    _training: TrainingData | None = None
    """None in a loaded model."""

    _PREDICTION_TYPES: ClassVar[tuple[str, ...]]
    """The default first."""
    _STATISTICS: ClassVar[tuple[str, ...]]
    """The attributes that `ML.EVALUATE` and `--json` report."""

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._result.design.formula

    @property
    def coef(self) -> dict[str, float]:
        """The coefficients by name, in R's order; NaN for an aliased column."""
        table = self._by_term({"estimate": self._result.beta})
        return dict(zip(*table.to_pydict().values(), strict=True))

    @property
    def deviance(self) -> float:
        """The residual deviance; for a gaussian fit, the weighted sum of squared residuals."""
        return self._result.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with the intercept and the offsets alone."""
        return self._result.null_deviance

    @property
    def log_likelihood(self) -> float:
        """R's `logLik`; NaN where the model has no likelihood."""
        return self._result.log_likelihood

    @property
    def aic(self) -> float:
        """Akaike's criterion; NaN for quasi families, Tweedie and penalised fits."""
        return self._result.aic

    @property
    def nobs(self) -> float:
        """R's `nobs`. In a GLM, the number of complete rows with a weight above 0."""
        return self._result.nobs

    @property
    def df_residual(self) -> float:
        """`nobs` less the coefficients that were estimated."""
        return self._result.df_residual

    @property
    def converged(self) -> bool:
        """Whether the solver met its tolerance."""
        return self._result.converged

    def tidy(self) -> pa.Table:
        """A row for each coefficient: term, estimate, std_error, statistic, p_value."""
        return self._by_term(wald.coefficient_tests(self._result))

    def vcov(self) -> Floats:
        """The covariance of the coefficients, in the order of `coef`; NaN where aliased."""
        covariance, shown = wald.vcov(self._result), self._shown()
        return covariance if shown.all() else covariance[np.ix_(shown, shown)]

    def confint(self, level: float = 0.95) -> pa.Table:
        """Wald intervals: term, estimate, lower, upper. They use t for `lm`, and otherwise z."""
        lower, upper = wald.confidence_intervals(self._result, level)
        return self._by_term({"estimate": self._result.beta, "lower": lower, "upper": upper})

    @abstractmethod
    def summary(self) -> PrintedText:
        """The fit in R's layout."""

    def save(self, path: store.FilePath) -> None:
        """Write the model to one file, atomically. `relfit.load` opens it."""
        store.save(path, self._to_record())

    def __repr__(self) -> str:
        name = self._result.likelihood.name
        return f"<relfit {name} model: {self.formula}; {self._result.rows:,} rows>"

    def __getstate__(self) -> dict[str, Any]:
        # A copy, such as scikit-learn makes, takes the model without its training data.
        return {**vars(self), "_training": None}

    @abstractmethod
    def _to_record(self) -> store.Record: ...

    @classmethod
    @abstractmethod
    def _from_record(cls, record: store.Record) -> Self: ...

    @abstractmethod
    def _predicted_batches(
        self, data: ScoringData, type: str, extra: Sequence[str] = ()
    ) -> PredictedBatches:
        """Each batch, with the columns `extra`, and its predictions: (rows,) or (rows, labels)."""

    def _prediction_labels(self, type: str) -> Sequence[str] | None:
        """What each column of a prediction stands for; None if a row has a single value."""
        return None

    def _prediction_schema(self, type: str) -> pa.Schema:
        """The columns that the command line and SQL give."""
        labels = self._prediction_labels(choice("type", type, self._PREDICTION_TYPES))
        names = ["prediction"] if labels is None else [f"prediction_{x}" for x in labels]
        return pa.schema((name, pa.string() if type == "class" else pa.float64()) for name in names)

    def _predict(self, data: Data | None, type: str) -> NDArray[Any]:
        labels = self._prediction_labels(choice("type", type, self._PREDICTION_TYPES))
        empty = np.empty(0 if labels is None else (0, len(labels)))
        return np.concatenate(
            [empty, *(x for _, x in self._predicted_batches(self._rows(data), type))]
        )

    def _losses(self, data: Data) -> pa.Table:
        """For `ML.EVALUATE`: each row's "weight", and then each of `_loss_names` times that."""
        raise NotImplementedError

    def _loss_names(self) -> Sequence[str]:
        """What `ML.EVALUATE` calls each weighted mean. The first is "mean_deviance"."""
        raise FitError(f"a {self._result.likelihood.name} model has no loss for single rows")

    def _description(self) -> dict[str, Any]:
        """For the server and `--json`: what kind of model it is."""
        return {"formula": self.formula, "family": self._result.likelihood.name}

    def _with(self, result: Any) -> Self:
        """The model of another result, with the same training data."""
        return replace(self, _result=result)

    def _shown(self) -> Mask:
        """Which of the result's coefficients are listed."""
        return np.ones(len(self._result.beta), bool)

    def _by_term(self, columns: dict[str, Floats]) -> pa.Table:
        terms = pa.array(self._result.names, pa.string())
        return pa.table({"term": terms, **columns}).filter(pa.array(self._shown()))

    def _rows(self, data: Data | None) -> ScoringData:
        if data is None or (self._training is not None and data is self._training.source):
            return ScoringData(require_training(self._training).source, True, data is None)
        return ScoringData(self._result.design.open(data))
