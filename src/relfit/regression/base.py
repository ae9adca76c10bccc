"""`Regression`: what every kind of regression offers, and what the front ends ask of one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from relfit import store
from relfit.arguments import choice
from relfit.arrays import Floats
from relfit.errors import FitError, suggest
from relfit.io import Data
from relfit.regression.building import single_terms, stepwise
from relfit.regression.building.call import fit_again
from relfit.regression.building.refitter import Refitter
from relfit.regression.building.terms import ScopeArgument
from relfit.regression.inference import wald
from relfit.regression.inference.hypotheses import wald_test
from relfit.regression.inference.profile import profile_intervals
from relfit.regression.likelihood_fit import fit_likelihood
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.report.formatting import PrintedText
from relfit.regression.result import RegressionResult
from relfit.regression.solvers.basis import Basis
from relfit.regression.solvers.dispatch import Solver
from relfit.regression.solvers.irls import irls
from relfit.regression.solvers.penalty import ElasticNet
from relfit.regression.solvers.problem import FitProblem, Solution
from relfit.regression.training_data import TrainingData, require_training

Result_co = TypeVar("Result_co", bound=RegressionResult, covariant=True)

PredictedBatches = Iterator[tuple[pa.RecordBatch, NDArray[Any]]]


@dataclass(frozen=True, eq=False, repr=False)
class Regression(ABC, Generic[Result_co]):
    """A fitted regression of any kind."""

    _result: Result_co
    _training: TrainingData | None = None
    """None in a loaded model."""
    _step_path: pa.Table | None = field(default=None, kw_only=True)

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
        return dict(zip(self._result.names, self._result.beta.tolist(), strict=True))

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
        """R's residual degrees of freedom. In a GLM, `nobs` less the estimated coefficients."""
        return self._result.df_residual

    @property
    def converged(self) -> bool:
        """Whether the solver met its tolerance."""
        return self._result.converged

    @property
    def step_path(self) -> pa.Table:
        """The moves of `step`: step, df, deviance, df_residual, residual_deviance, aic."""
        if self._step_path is None:
            raise FitError("only a model that step() returned has a path, and it is not saved")
        return self._step_path

    def tidy(self) -> pa.Table:
        """A row for each coefficient: term, estimate, std_error, statistic, p_value."""
        return self._by_term(wald.coefficient_tests(self._result))

    def vcov(self) -> Floats:
        """The covariance of the coefficients, in the order of `coef`; NaN where aliased."""
        return wald.vcov(self._result)

    def confint(
        self, level: float = 0.95, method: str = "wald", terms: Sequence[str] | None = None
    ) -> pa.Table:
        """Intervals for the coefficients in `terms`, or for all: term, estimate, lower, upper.

        "wald" uses t for `lm`, and otherwise z. "profile" inverts the likelihood-ratio test, as R's
        `confint` does, and costs about ten passes over the rows for each coefficient.
        """
        fit, wanted = self._result, np.arange(len(self._result.beta))
        if terms is not None:
            indices = {name: j for j, name in enumerate(fit.names)}
            names = terms if isinstance(terms, list | tuple) else [terms]
            for name in map(str, names):
                if name not in indices:
                    raise FitError(f"there is no coefficient {name!r}. {suggest(name, indices)}")
            wanted = np.array([indices[str(name)] for name in names], int)
        if choice("method", method, ("wald", "profile")) == "wald":
            lower, upper = wald.confidence_intervals(fit, level)
        else:
            lower, upper = profile_intervals(fit, self._training, level, np.unique(wanted))
        columns = {"estimate": fit.beta, "lower": lower, "upper": upper}
        return self._by_term(columns).take(wanted)

    def wald(self, hypothesis: str | Sequence[str], *, test: str | None = None) -> pa.Table:
        """Test linear equations jointly, on the model's own covariance: statistic, df, p_value.

        Each is written in the names of `coef`, as `"x = z"` or `"2 * x - z = 1"`. A term's label
        says that all its coefficients are 0. `test` is "Chisq" or "F"; by default F wherever the
        dispersion is estimated.
        """
        return wald_test(self._result, hypothesis, test)

    def update(self, formula: str | None = None, **options: Any) -> Self:
        """Fit again, with a changed formula or other options of the fitting function, or `data`.

        In `formula`, a dot stands for the same side of this model's, as in `". ~ . + a:b"`.
        """
        model: Self = fit_again(self._result, self._training, formula, options)
        return model

    def drop1(
        self, scope: ScopeArgument | None = None, *, test: str | None = None, k: float = 2
    ) -> pa.Table:
        """The fit without each term in turn: term, df, deviance, aic, statistic, p_value.

        `scope` is a formula or a list of labels; by default the terms that no other contains.
        `test` is "Chisq" or "F"; by default F wherever the dispersion is estimated. `aic` is R's
        `extractAIC`, with a penalty of `k` for each coefficient.
        """
        return single_terms.drop1(self._refitter, scope, test, k)

    def add1(self, scope: ScopeArgument, *, test: str | None = None, k: float = 2) -> pa.Table:
        """The fit with each further term in turn, as `drop1`. It reads the table once.

        Of a formula such as `"~ .^2 + z"`, it tries the terms whose own parts the model has.
        """
        return single_terms.add1(self._refitter, scope, test, k)

    def step(
        self,
        scope: ScopeArgument | Mapping[str, ScopeArgument] | None = None,
        direction: str | None = None,
        k: float = 2,
        steps: int = 1000,
    ) -> Self:
        """Add and drop terms while AIC falls, as R's `step`. It reads the table once.

        `scope` is the largest model, or a dict of the "lower" and the "upper" one. `direction` is
        "both", "backward" or "forward"; by default both, or backward without a scope. A `k` of
        log(nobs) gives BIC. The result has a `step_path`.
        """
        search = stepwise.plan_search(self._result.design, scope, direction, k, steps)
        fit: Any
        fit, path = stepwise.step(self._refitter, search)
        if fit is self._result:
            return replace(self, _step_path=path)
        training = require_training(self._training).reopened(fit.design.spec)
        return type(self)(fit, training, _step_path=path)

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

    def _maximise(self, basis: Basis) -> Solution:
        return irls(basis)

    def _fit_rows(
        self, problem: FitProblem, training: TrainingData, robust: bool
    ) -> RegressionResult:
        """An unpenalised fit of this kind to rows that are already loaded."""
        return fit_likelihood(problem, training, Solver("auto", ElasticNet()))

    @property
    def _refitter(self) -> Refitter:
        return Refitter(self._result, self._training, self._maximise, self._fit_rows)

    def _with(self, result: Any) -> Self:
        """The model of another result, with the same training data."""
        return replace(self, _result=result)

    def _by_term(self, columns: dict[str, Floats]) -> pa.Table:
        return pa.table({"term": pa.array(self._result.names, pa.string()), **columns})

    def _rows(self, data: Data | None) -> ScoringData:
        if data is None or (self._training is not None and data is self._training.source):
            return ScoringData(require_training(self._training).source, True, data is None)
        return ScoringData(self._result.design.open(data))
