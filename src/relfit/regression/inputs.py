"""Where a model's rows come from, and where the work on them runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from relfit import formula as formulas
from relfit.arguments import column_name
from relfit.errors import DataError, FitError
from relfit.io import Data, Source
from relfit.regression.families import Family
from relfit.regression.problem import Problem
from relfit.regression.response import warn_about_response
from relfit.regression.solvers.lbfgs import HISTORY
from relfit.runtime import Runtime, Threads, parse_size
from relfit.runtime.threads import blas_threads

# A limit set low to test spilling should not change the solver of a small model.
MIN_ALLOWANCE = 64_000_000
_THREADED_ALGEBRA_FROM_COLUMNS = 1_000


@dataclass(frozen=True)
class Inputs:
    source: Source
    weights: str | None
    memory_limit: int
    threads: Threads
    cluster: Runtime | None

    @classmethod
    def of(
        cls,
        formula: str,
        data: Data,
        weights: str | None,
        memory_limit: str | int,
        threads: int | None,
        cluster: Runtime | None,
        groups: str | None = None,
    ) -> Self:
        column_name("weights", weights)
        if cluster is not None and not isinstance(cluster, Runtime):
            raise FitError(f"cluster must be a relfit.Cluster, not {cluster!r}")
        source = formulas.open_for(formula, data, weights, groups)
        return cls(source, weights, parse_size(memory_limit), Threads(threads), cluster)

    @property
    def runtime(self) -> Runtime:
        return self.cluster or self.threads

    @property
    def allowance(self) -> int:
        """The bytes that a solver may take."""
        return max(self.memory_limit, MIN_ALLOWANCE)

    @property
    def copies(self) -> int:
        """How many copies of a pass's sums exist at once."""
        return self.runtime.partitions + 2

    def vector_bytes(self, columns: int, places: int, kept: int = 1) -> int:
        """What the leanest solver needs, if it keeps `kept` coefficient vectors."""
        return 8 * (columns * (kept + 4 * HISTORY) + 4 * self.copies * places)

    def later(self) -> Self:
        """For work after the fit, which runs on threads once the cluster is closed."""
        return replace(self, cluster=None) if self.runtime.closed else self

    @contextmanager
    def learning(
        self, formula: str, family: Family, groups: str | None = None
    ) -> Iterator[Problem]:
        """Learn the formula's design from the rows, and hold them for a solver."""
        frame = formulas.learn(
            formula,
            self.source,
            self.runtime,
            memory_limit=self.memory_limit,
            weights=self.weights,
            groups=groups,
            max_levels=self.allowance // self.vector_bytes(1, 1) + 1,
        )
        with self._holding(frame, family) as problem:
            warn_about_response(frame.design, family, problem.survey)
            yield problem

    @contextmanager
    def revisiting(
        self, design: formulas.Design, family: Family, nobs: int, groups: str | None = None
    ) -> Iterator[Problem]:
        """Hold the rows that a model was fitted to, again."""
        frame = formulas.place(
            design,
            self.source,
            self.runtime,
            memory_limit=self.memory_limit,
            weights=self.weights,
            groups=groups,
        )
        with self._holding(frame, family) as problem:
            if problem.survey.nobs != nobs:
                raise DataError(
                    f"the data has changed since the fit, from {nobs:,} rows to "
                    f"{problem.survey.nobs:,}. Fit the model again."
                )
            yield problem

    @contextmanager
    def _holding(self, frame: formulas.ModelFrame, family: Family) -> Iterator[Problem]:
        # Idle BLAS threads spin for a while after each call, on the cores that workers need.
        wide = frame.design.layout.width >= _THREADED_ALGEBRA_FROM_COLUMNS
        with frame, blas_threads(self.threads.partitions if wide else 1):
            yield Problem.of(frame, family)
