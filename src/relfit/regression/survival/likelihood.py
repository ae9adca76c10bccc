"""Cox's partial likelihood.

With r = w exp(eta), and Λ the baseline hazard that a row meets while it is at risk, the score is
X'(w status - r Λ). The curvature is X' diag(r Λ) X, less Σ m x̄ x̄' over the deaths, where x̄ is the
mean of a death's risk set.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import special

from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula import Design, ModelFrame
from relfit.regression.likelihoods.interface import (
    MIN_PATH_LAMBDAS,
    HeldOutLoss,
    Likelihood,
    LossAtPoint,
    LossRequest,
    ModelRows,
    PartitionRows,
)
from relfit.regression.likelihoods.response import ResponseSummary
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.regression.solvers.memory import MIN_SOLVER_BYTES, MemoryBudget
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.survival.timeline import (
    BYTES_PER_TIME,
    Timeline,
    build_timeline,
    entry_and_exit,
)
from relfit.runtime import SpillBuffer, Sums

if TYPE_CHECKING:
    from relfit.regression.survival.risk_sets import CoxPoint, Hazard

TIES = ("efron", "breslow")


@dataclass(frozen=True)
class CoxLikelihood(Likelihood):
    ties: str
    budget: MemoryBudget = field(default=MemoryBudget(0, 1), compare=False)
    _timeline: Timeline | None = field(default=None, compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        # A pass sends the workers what they need of the timeline, which is often nothing.
        return {**vars(self), "_timeline": None}

    @property
    def name(self) -> str:
        return "cox"

    @property
    def has_intercept(self) -> bool:
        return False

    @property
    def takes_survival_times(self) -> bool:
        return True

    @property
    def timeline(self) -> Timeline:
        assert self._timeline is not None
        return self._timeline

    @property
    def table_numbers(self) -> int:
        """How many numbers one pass may sum. Half of the memory is for those."""
        return self.budget.solver_bytes // (2 * 8 * self.budget.sum_copies)

    @property
    def saturated_deviance(self) -> float:
        has_deaths = self.timeline.deaths > 0
        count, weight = self.timeline.deaths[has_deaths], self.timeline.weights[has_deaths]
        total = weight @ np.log(weight)
        if self.ties == "efron":
            count, weight = count[count > 1], weight[count > 1]
            total += weight @ (special.gammaln(count + 1) / count - np.log(count))
        return 2 * float(total)

    def prepare(self, frame: ModelFrame) -> tuple[Self, ResponseSummary]:
        timeline, summary = build_timeline(frame, self.budget.limit)
        table = min(len(timeline) * frame.design.layout.width, self.table_numbers)
        needed = 8 * self.budget.sum_copies * table + BYTES_PER_TIME * len(timeline.times)
        if needed > MIN_SOLVER_BYTES / 2:
            share = max(1 - needed / self.budget.solver_bytes, 0)
            frame.placed.update(partial(SpillBuffer.shrink, share=share))
        return replace(self, _timeline=timeline), summary

    def observations(self, response: ResponseSummary) -> float:
        return int(self.timeline.deaths.sum())

    def names(self, design: Design) -> list[str]:
        return design.names[1:]

    def to_coefficients(self, parameters: Floats) -> Floats:
        return parameters[1:]

    def to_parameters(self, coefficients: Floats) -> Floats:
        return np.insert(coefficients, 0, 0, axis=0)

    def hazards(self, rows: ModelRows, requests: Sequence[LossRequest]) -> list["Hazard"]:
        # Imported here because it loads Numba, which a saved model does without.
        from relfit.regression.survival.risk_sets import CoxPoint, hazards

        points = [CoxPoint(rows.matrix.pack(x.parameters), x.held_out) for x in requests]
        return hazards(rows, self.timeline, self.ties == "efron", points)

    def evaluate(self, rows: ModelRows, requests: Sequence[LossRequest]) -> list[LossAtPoint]:
        found = []
        for served in self._groups(requests):
            kinds = (request.curvature for request in served)
            found += self.derivatives(
                rows, list(zip(self.hazards(rows, served), kinds, strict=True))
            )
        return found

    def derivatives(
        self, rows: ModelRows, wanted: Sequence[tuple["Hazard", Curvature]]
    ) -> list[LossAtPoint]:
        """A "diagonal" curvature is that of X' diag(r Λ) X alone: an upper bound."""
        sums = rows.sum(_sum_rows, [(x.point, x.cumulative, kind) for x, kind in wanted])
        matrix, found = rows.matrix, []
        for i, (hazard, kind) in enumerate(wanted):
            packed = sums[f"curvature {i}"]
            curvature = matrix.unpack_curvature(kind, packed) if kind else packed
            if kind == "full" and np.isfinite(hazard.deviance):
                curvature -= self._squared_means(rows, hazard)
            score, weight = matrix.unpack(sums["scores"][i]), float(packed.flat[0] if kind else 0)
            found.append(LossAtPoint(hazard.deviance, score, curvature, 0.0, weight))
        return found

    def curvature_size(self, matrix: MatrixOperator) -> int:
        return matrix.gram_size + matrix.positions**2

    def check_folds(self, rows: ModelRows, folds: Sequence[str]) -> None:
        if label := rows.frame.design.variables.terms.cluster:
            raise FitError(f"a penalised fit has no errors to cluster. Take out {label}.")
        if folds:
            deaths = rows.sum(_sum_by_fold, len(folds))["totals"][0].round()
            if np.count_nonzero(deaths) < 2:
                raise FitError(
                    f"all the events are in fold {folds[deaths.argmax()]}. Choose others."
                )

    def held_out_loss(self, rows: ModelRows, fits: Sequence[Floats]) -> HeldOutLoss:
        """What a fold adds to the deviance of the other rows, as it has few risk sets of its own.

        As in glmnet, each of the two deviances has its weights scaled to a mean of 1.
        """
        deaths, events, counts, weights = rows.sum(_sum_by_fold, len(fits))["totals"]
        gains = []
        for fold, own in enumerate(fits):
            requests = [LossRequest(beta, None, left) for left in (None, fold) for beta in own]
            each = (x.deviance for some in self._groups(requests) for x in self.hazards(rows, some))
            whole, rest = np.fromiter(each, float).reshape(2, -1)
            rest *= (counts.sum() - counts[fold]) / (weights.sum() - weights[fold])
            gains.append(whole * counts.sum() / weights.sum() - rest)
        return HeldOutLoss(events * (deaths > 0.5), np.array(gains))

    def ends_path(self, explained: Floats) -> bool:
        last = explained[-1]
        return bool(last - explained[-MIN_PATH_LAMBDAS] < 1e-3 * last or last > 0.99)

    def _groups(self, requests: Sequence[LossRequest]) -> Iterator[Sequence[LossRequest]]:
        """As many as have room for their hazards at once."""
        step = max(1, self.table_numbers // (4 * len(self.timeline)))
        return (requests[low : low + step] for low in range(0, len(requests), step))

    def _squared_means(self, rows: ModelRows, hazard: "Hazard") -> Floats:
        """Σ m x̄ x̄' = Z'Z, where Z has the Cholesky factor of each time's 2 × 2 weights."""
        from relfit.regression.survival.risk_sets import risk_set_totals

        own, following = np.sqrt(hazard.squares), np.zeros(len(self.timeline))
        tied = np.flatnonzero(hazard.products)
        following[tied] = hazard.products[tied] / own[tied]
        own[tied + 1] = np.sqrt(np.maximum(hazard.squares[tied + 1] - following[tied] ** 2, 0))
        own *= hazard.per_risk
        following *= hazard.per_risk
        matrix, placed = rows.matrix, rows.frame.placed
        total = np.zeros((matrix.positions, matrix.positions))
        for window in self.timeline.windows(self.table_numbers // matrix.positions):
            factors = own[window.bins], following[window.bins]
            table = risk_set_totals(rows, self.timeline, hazard.point, window, *factors)
            parts = np.array_split(table, placed.threads if len(table) > 100 * len(total) else 1)
            total += sum(placed.together([partial(np.matmul, x.T, x) for x in parts]))
        return matrix.unpack(matrix.unpack(total).T)


def cox_of(problem: FitProblem) -> CoxLikelihood:
    assert isinstance(problem.likelihood, CoxLikelihood)
    return problem.likelihood


def _sum_by_fold(local: PartitionRows, folds: int) -> Sums:
    """The count and the weight of each fold's deaths, and then of its rows."""
    totals = np.zeros((4, folds))
    for block in local.blocks:
        assert block.groups is not None
        status, weights = block.response[0], prior_weights(block)
        for total, x in zip(
            totals, (status, status * weights, np.ones(len(block)), weights), strict=True
        ):
            total += np.bincount(block.groups, x, folds)
    return {"totals": totals}


def _sum_rows(local: PartitionRows, wanted: list[tuple["CoxPoint", Floats, Curvature]]) -> Sums:
    matrix = local.matrix
    sums = {f"curvature {i}": matrix.zero_curvature(kind) for i, (*_, kind) in enumerate(wanted)}
    sums["scores"] = np.zeros((len(wanted), matrix.positions))
    for block in local.blocks:
        entries, exits = entry_and_exit(block)
        for i, (point, cumulative, kind) in enumerate(wanted):
            met = cumulative.take(exits) - cumulative.take(entries)
            expected = point.risks(block, point.eta(matrix, block)) * met
            scores, out = (
                point.weights(block) * block.response[0] - expected,
                sums[f"curvature {i}"],
            )
            if kind == "full":
                sums["scores"][i] += matrix.sandwich(block, expected, out, scores)
            else:
                matrix.add_curvature(kind, out, block, expected)
                sums["scores"][i] += matrix.transpose_matvec(block, scores[None])[0]
    return sums
