"""What the solvers need of a model: its loss, score and curvature.

A likelihood has k linear predictors over the p columns of one model matrix, and e extra parameters
that belong to no column. Its parameters are one vector of k p + e: the first predictor's
coefficients, then the second's, and so on, and then the extra ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Floats, Mask
from relfit.formula import Block, Design, ModelFrame, ModelSpec
from relfit.regression.likelihoods.response import ResponseSummary
from relfit.regression.matrix.operator import Curvature, MatrixOperator
from relfit.regression.matrix.rows import prior_weights
from relfit.runtime import Sums

MIN_PATH_LAMBDAS = 5


class PartitionRows(Protocol):
    """One partition of the rows, as a pass sees it on a worker."""

    @property
    def matrix(self) -> MatrixOperator: ...
    @property
    def blocks(self) -> Iterable[Block]: ...


class ModelRows(Protocol):
    """The part of a `FitProblem` that a likelihood uses."""

    @property
    def frame(self) -> ModelFrame: ...
    @property
    def matrix(self) -> MatrixOperator: ...
    @property
    def response(self) -> ResponseSummary: ...

    def sum(self, function: Callable[..., Sums], *arguments: Any, exact: bool = True) -> Sums:
        """One pass: the sum over partitions of `function(PartitionRows, *arguments)`."""


class LossRequest(NamedTuple):
    parameters: Floats
    curvature: Curvature = None
    held_out: int | None = None
    """The rows that have this code in `Block.groups` are left out."""
    batch: tuple[int, int] | None = None
    """(i, m): sum only the rows whose number is i modulo m. Only SGD asks for this."""


class LossAtPoint(NamedTuple):
    deviance: float
    """-2 log-likelihood plus a constant. It is not finite where the parameters are invalid."""
    score: Floats
    """The gradient of the log-likelihood, (parameters,)."""
    curvature: Floats
    """Minus its Hessian, in a form that `Likelihood.unpack_curvature` reads; or empty."""
    eta_square: float = 0.0
    """eta' W eta, where that sets the level of rounding noise."""
    total_weight: float = 0.0
    """The curvature along a shift of eta, where a step can be measured against that."""
    mu_total: float = 0.0
    """The weighted sum of the means, in a family whose steps can overshoot."""


class HeldOutLoss(NamedTuple):
    weight: Floats
    """Of each fold, (folds,)."""
    deviance: Floats
    """(folds, fits)."""
    square: Floats | None = None
    """Σ w d² over rows, (folds, fits), if the deviance is a sum Σ w d."""


class Likelihood(ABC):
    """A frozen dataclass, which is sent to the workers with each pass."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def predictors(self) -> int:
        return 1

    @property
    def extras(self) -> int:
        return 0

    @property
    def has_intercept(self) -> bool:
        """False if a shift of eta changes nothing. The design's intercept is then held at 0."""
        return True

    @property
    def takes_survival_times(self) -> bool:
        """Whether the response is a `Surv`."""
        return False

    @property
    def can_separate(self) -> bool:
        """Whether estimates can run off to infinity."""
        return True

    @property
    def least_squares(self) -> bool:
        return False

    @property
    def has_exact_hessian(self) -> bool:
        """Whether the curvature is the observed Hessian, so that Newton's steps square."""
        return True

    @property
    def saturated_deviance(self) -> float:
        """What a fit's deviance has beyond the one that `evaluate` gives."""
        return 0.0

    def for_design(self, design: Design) -> Self:
        """With what the design says of the response, such as its classes."""
        return self

    def spec(self, given: ModelSpec) -> ModelSpec:
        """The user's specification, with what this model implies."""
        return given

    @abstractmethod
    def prepare(self, frame: ModelFrame) -> tuple[Self, ResponseSummary]:
        """Check and encode the response in the blocks, and learn from it, as its classes."""

    @abstractmethod
    def evaluate(self, rows: ModelRows, requests: Sequence[LossRequest]) -> list[LossAtPoint]:
        """Answer all the requests in the same passes."""

    def unpack_curvature(self, matrix: MatrixOperator, kind: Curvature, packed: Floats) -> Floats:
        """A new array: (parameters, parameters) if "full", and (2, parameters) if "diagonal".

        Those two rows are each parameter's entry with its predictor's intercept, and with itself.
        """
        return packed.copy()

    def curvature_size(self, matrix: MatrixOperator) -> int:
        """How many numbers a pass sums for a full curvature."""
        return matrix.gram_size

    def null_parameters(self, rows: ModelRows) -> Floats:
        """The best fit with intercepts and extra parameters alone; with offsets, a start for it."""
        return np.zeros(self.size(rows.matrix.layout.width))

    def initial_equations(self, rows: ModelRows) -> LossAtPoint:
        """A packed X'WX and X'Wz over the p columns, with z'Wz, for finding aliased columns."""
        sums = rows.sum(_sum_weighted_gram)
        score = rows.matrix.unpack(sums["score"])
        return LossAtPoint(0.0, score, sums["gram"], float(sums["square"]), float(sums["gram"][0]))

    def first_iterate(self, rows: ModelRows, solved: Floats, aliased: Mask) -> Floats:
        """Where Newton's method starts: at 0 for the aliased columns.

        `solved` solves the `initial_equations`.
        """
        return self.null_parameters(rows)

    def aliased_parameters(self, rows: ModelRows, columns: Mask) -> Mask:
        """The parameters that maximum likelihood holds at 0, given the aliased columns."""
        return self.held_at_zero(columns)

    def row_scores(self, rows: ModelRows, parameters: Floats) -> Callable[[Block], Floats]:
        """A function for workers: each row's part of the score, (rows of a block, parameters)."""
        raise NotImplementedError

    def observations(self, response: ResponseSummary) -> float:
        """R's `nobs`."""
        return response.nobs

    def free_values(self, nobs: float, rows: int) -> float:
        """The residual degrees of freedom before any coefficient is estimated."""
        return nobs

    def null_deviance(self, rows: ModelRows) -> float | None:
        """That of the model without columns, if it is known without a pass."""
        return None

    def names(self, design: Design) -> list[str]:
        """Of the coefficients that users see."""
        return design.names

    def to_coefficients(self, parameters: Floats) -> Floats:
        """The linear map from parameters to those coefficients, along the first axis."""
        return parameters

    def to_parameters(self, coefficients: Floats) -> Floats:
        """The inverse of `to_coefficients`."""
        return coefficients

    # The elastic net.

    def check_folds(self, rows: ModelRows, folds: Sequence[str]) -> None:
        """Raise if a penalised fit is impossible on all rows, or without one of these folds."""
        return

    def held_out_loss(self, rows: ModelRows, fits: Sequence[Floats]) -> HeldOutLoss:
        """Score each fold by its `fits`, (fits, parameters), as `cv.glmnet` does."""
        raise NotImplementedError

    def canonical_solution(self, parameters: Floats, alpha: float, factors: Floats) -> Floats:
        """glmnet's choice among parameters that have the same loss and penalty."""
        return parameters

    def ridge_starts_at_null(self, columns: int) -> bool:
        """Whether glmnet starts a ridge path before it fits the unpenalised columns."""
        return True

    def ends_path(self, explained: Floats) -> bool:
        """glmnet's rule for ending a default path, from the shares of deviance explained so far."""
        return bool(explained[-1] - explained[-2] < 1e-5 or explained[-1] > 0.999)

    # The layout of the parameters.

    def size(self, width: int) -> int:
        return self.predictors * width + self.extras

    def slices(self, width: int) -> list[slice]:
        """Where each predictor's coefficients are."""
        return [slice(k * width, (k + 1) * width) for k in range(self.predictors)]

    def split(self, parameters: Floats) -> tuple[Floats, Floats]:
        """(..., parameters) as (..., k, p) and (..., e)."""
        end = parameters.shape[-1] - self.extras
        shape = (*parameters.shape[:-1], self.predictors, end // self.predictors)
        return parameters[..., :end].reshape(shape), parameters[..., end:]

    def per_parameter(self, columns: NDArray[Any], extra: float = 0) -> NDArray[Any]:
        """Each column's value for each predictor, and then `extra` for each extra parameter."""
        rest = np.full(self.extras, extra, columns.dtype)
        return np.concatenate([*[columns] * self.predictors, rest])

    def held_at_zero(self, columns: Mask, penalised: Mask | None = None) -> Mask:
        """The parameters of these columns, and those that neither loss nor penalty identifies."""
        held = self.per_parameter(columns)
        held[:1] |= not self.has_intercept
        return held


def _sum_weighted_gram(local: PartitionRows) -> Sums:
    """With the prior weights, and the response's first row as z."""
    matrix, square = local.matrix, 0.0
    gram, score = np.zeros(matrix.gram_size), np.zeros(matrix.positions)
    for block in local.blocks:
        weights, z = prior_weights(block), block.response[0]
        score += matrix.sandwich(block, weights, gram, weights * z)
        square += float((weights * z) @ z)
    return {"gram": gram, "score": score, "square": square}
