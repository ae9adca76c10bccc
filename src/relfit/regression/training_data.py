"""Where a model's rows come from, and where the work on them runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, Self

from relfit import formula as formulas
from relfit.errors import DataError, FitError
from relfit.formula import ModelFrame, ModelSpec
from relfit.formula.syntax import parse
from relfit.formula.terms import expand
from relfit.io import Data
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.interface import Likelihood
from relfit.regression.likelihoods.response import warn_about_response
from relfit.regression.result import RegressionResult
from relfit.regression.solvers.absorption import absorb
from relfit.regression.solvers.memory import MemoryBudget
from relfit.regression.solvers.problem import FitProblem
from relfit.runtime import Runtime, Threads, parse_size
from relfit.runtime.threads import blas_threads

_THREADED_BLAS_MIN_COLUMNS = 1_000


class TrainingData:
    """The source and the runtime of a fit, which its model keeps for refits."""

    def __init__(
        self,
        spec: ModelSpec,
        data: Data,
        memory_limit: str | int,
        threads: int | None,
        cluster: Runtime | None,
        groups: str | None = None,
    ):
        if cluster is not None and not isinstance(cluster, Runtime):
            raise FitError(f"cluster must be a relfit.Cluster, not {cluster!r}")
        self.source = formulas.open_for(spec, data, groups)
        self.memory_limit, self.threads = parse_size(memory_limit), Threads(threads)
        self._fit_runtime = cluster or self.threads
        self.call: tuple[Callable[..., Any], dict[str, Any]] | None = None
        """The fitting function and its options, for `update`."""

    def reopened(self, spec: ModelSpec) -> Self:
        """For another formula on the same rows."""
        other = copy(self)
        other.source, other._fit_runtime = formulas.open_for(spec, self.source), self.runtime
        return other

    @property
    def runtime(self) -> Runtime:
        """Work after the fit runs on threads once the fit's cluster is closed."""
        return self.threads if self._fit_runtime.closed else self._fit_runtime

    @property
    def budget(self) -> MemoryBudget:
        return MemoryBudget(self.memory_limit, self.runtime.partitions + 2)

    @contextmanager
    def load(
        self,
        spec: ModelSpec,
        likelihood: Likelihood,
        groups: str | Sequence[str] | None = None,
        absorbs: bool = False,
    ) -> Iterator[FitProblem]:
        """Learn the formula's design from the rows, and hold them for a solver."""
        terms = expand(parse(spec.formula), ())
        if terms.is_survival != likelihood.takes_survival_times:
            raise FitError(
                "a Surv() response is for coxph, or for glmnet with family='cox'"
                if terms.is_survival
                else "a Cox model needs the response Surv(time, status) or Surv(start, stop, event)"
            )
        if not absorbs and terms.absorbed:
            raise FitError(
                "this model takes no absorbed effects, as lm and glm do. Enter them as factors. "
                "For a logical or, write I(a | b)."
            )
        options: dict[str, Any] = {"memory_limit": self.memory_limit, "groups": groups}
        options["max_levels"] = self.budget.solver_bytes // self.budget.lbfgs_bytes(1, 1) + 1
        frame = formulas.learn(spec, self.source, self._fit_runtime, **options)
        with self._hold(frame, likelihood) as problem:
            if isinstance(likelihood, GlmLikelihood):
                warn_about_response(frame.design, likelihood.family, problem.response)
            yield problem

    @contextmanager
    def reload(self, fit: RegressionResult, groups: Sequence[str] = ()) -> Iterator[FitProblem]:
        """Hold the rows of an earlier fit again, under its design."""
        options: dict[str, Any] = {"memory_limit": self.memory_limit, "groups": groups}
        frame = formulas.place(fit.design, self.source, self.runtime, **options)
        with self._hold(frame, fit.likelihood) as problem:
            if problem.response.nobs != fit.rows:
                raise DataError(
                    f"the data has changed since the fit, from {fit.rows:,} rows to "
                    f"{problem.response.nobs:,}. Fit the model again."
                )
            yield problem

    @contextmanager
    def _hold(self, frame: ModelFrame, likelihood: Likelihood) -> Iterator[FitProblem]:
        # Idle BLAS threads spin for a while after each call, on the cores that workers need.
        wide = frame.design.layout.width >= _THREADED_BLAS_MIN_COLUMNS
        with frame, blas_threads(self.threads.partitions if wide else 1):
            yield absorb(FitProblem.from_frame(frame, likelihood), self.budget)


def require_training(training: TrainingData | None) -> TrainingData:
    if training is None:
        raise FitError(
            "a loaded model does not hold its training data. Pass data where the method "
            "takes it, or fit the model again."
        )
    return training
