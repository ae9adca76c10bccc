"""`glmnet`: the elastic net along a path of lambdas, with cross-validation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from relfit import progress, store
from relfit.arguments import choice, number, whole
from relfit.arrays import Floats
from relfit.errors import FitError, warn
from relfit.io import Data
from relfit.regression import formatting
from relfit.regression.budget import make_room, refuse_ids
from relfit.regression.cross_validation import Curve, assign_folds, held_out_curve
from relfit.regression.estimability import Estimability
from relfit.regression.families import make_family
from relfit.regression.fit import fitted
from relfit.regression.inputs import Inputs
from relfit.regression.model import Model, Notes
from relfit.regression.solvers import null_space
from relfit.regression.solvers.choice import (
    SOLVERS,
    Method,
    penalised_estimability,
    require_given_theta,
)
from relfit.regression.solvers.lambda_path import Grid, walk
from relfit.regression.solvers.objective import run_together
from relfit.regression.solvers.penalty import Net, PenaltyFactors, checked_lambda
from relfit.regression.solvers.training import require_varying_response, training_sets
from relfit.runtime import Runtime

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_LAMBDAS = 10_000
_AS_PRINTED = 1e-3
_MIN_DEVIANCE = 1e-280


@dataclass(frozen=True, eq=False, repr=False)
class LambdaPath:
    """What `glmnet` returns: a fit at each lambda, from the largest down."""

    lambdas: Floats
    """The lambdas that were fitted, from the largest down."""
    _betas: Floats
    _deviances: Floats
    _curve: Curve | None
    _first: Model
    """The fit at the first lambda, from which the others differ in their numbers alone."""
    _options: tuple[str, Net] | None = None
    _at_zero: Estimability | None = None
    """For a lambda of 0, at which the penalty settles no column."""

    @property
    def lambda_min(self) -> float:
        """The lambda with the least cross-validated deviance."""
        return float(self.lambdas[np.nanargmin(self._required_curve().mean)])

    @property
    def lambda_1se(self) -> float:
        """The largest lambda within one standard error of that."""
        curve = self._required_curve()
        bound = (curve.mean + curve.std_error)[np.nanargmin(curve.mean)]
        return float(self.lambdas[np.argmax(curve.mean <= bound)])

    def model(self, lambda_: float | None = None) -> Model:
        """The fit at `lambda_`, by default `lambda_1se`. One off the path is fitted anew."""
        lambda_ = checked_lambda(self.lambda_1se if lambda_ is None else lambda_)
        index, first = int(np.argmin(np.abs(self.lambdas - lambda_))), self._first
        nearest = float(self.lambdas[index])
        # Without a penalty there are standard errors, which the path has not kept.
        is_kept = lambda_ > 0 and math.isclose(nearest, lambda_, rel_tol=1e-12)
        if not is_kept and self._options is not None and first._inputs is not None:
            inputs = first._inputs.later()
            with inputs.revisiting(first._design, first._family, first.nobs) as problem:
                return fitted(problem, inputs, *self._options, lambda_)
        if not math.isclose(nearest, lambda_, rel_tol=_AS_PRINTED):
            raise FitError(
                f"{lambda_:g} is not on this path, and a loaded path has no data to fit it to. "
                f"The nearest is lambdas[{index}], {nearest:g}."
            )
        if not nearest:
            first = replace(first, _estimability=self._at_zero)
        return _moved(first, nearest, self._betas[index], self._deviances[index])

    def tidy(self) -> pa.Table:
        """A row for each lambda: nonzero, deviance_ratio, and cv_deviance with its cv_std_error."""
        columns = {
            "lambda": self.lambdas,
            "nonzero": np.count_nonzero(self._betas[:, self._first._design.intercept :], axis=1),
            "deviance_ratio": 1 - self._deviances / self._first.null_deviance,
        }
        if self._curve:
            columns |= {"cv_deviance": self._curve.mean, "cv_std_error": self._curve.std_error}
        return pa.table(columns)

    def summary(self) -> formatting.Text:
        """The two lambdas that cross-validation chose or, without folds, the whole path."""
        table = self.tidy()
        labels = [str(index + 1) for index in range(len(table))]
        if self._curve:
            labels = ["lambda_min", "lambda_1se"]
            chosen = [list(self.lambdas).index(getattr(self, label)) for label in labels]
            table = table.take(chosen)
        columns = {k: formatting.together(v, 4) for k, v in table.to_pydict().items()}
        heading = repr(self).strip("<>").removeprefix("relfit ")
        return formatting.Text("\n".join([heading, "", *formatting.aligned(labels, dict(columns))]))

    def plot(self) -> Figure:
        """The coefficients along the path, and the cross-validation curve beside them."""
        from relfit.regression import plots

        return plots.path(self)

    def save(self, path: store.FilePath) -> None:
        """Write the path to one file, atomically. `relfit.load` opens it."""
        first = self._first._record()
        arrays = {"lambdas": self.lambdas, "betas": self._betas, "deviances": self._deviances}
        if self._curve:
            arrays["curve"] = np.array([self._curve.mean, self._curve.std_error])
        if self._at_zero:
            arrays |= self._at_zero.to_arrays("unpenalised_null")
        store.save(path, store.Record("glmnet", first.fields, first.arrays | arrays))

    def __repr__(self) -> str:
        first = self._first
        return formatting.printable(
            f"<relfit {first.family} path: {first.formula}; alpha {first._notes.alpha:g}, "
            f"{len(self.lambdas)} lambdas, {first.nobs:,} rows, solver {first._notes.solver}>"
        )

    def _required_curve(self) -> Curve:
        if self._curve is None:
            raise FitError(
                "this path was not cross-validated. Name a lambda, or fit with folds=10."
            )
        if np.isnan(self._curve.mean).all():
            raise FitError("no lambda has a held-out deviance. Name one, or choose other folds.")
        return self._curve

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        first, count = Model._from_record(record), len(record.arrays["lambdas"])
        lambdas, deviances = (record.floats(name, count) for name in ("lambdas", "deviances"))
        curve = Curve(*record.floats("curve", 2, count)) if "curve" in record.arrays else None
        if not count or not np.isfinite(lambdas).all() or (np.append(lambdas, deviances) < 0).any():
            raise ValueError("its lambdas or its deviances are impossible")
        betas = record.floats("betas", count, len(first._beta))
        at_zero = Estimability.from_record(record, "unpenalised_null", len(first._beta))
        return cls(lambdas, betas, deviances, curve, first, None, at_zero)


def glmnet(
    formula: str,
    data: Data,
    *,
    family: str = "gaussian",
    link: str | None = None,
    weights: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    alpha: float = 1.0,
    standardize: bool = True,
    penalty_factor: PenaltyFactors | None = None,
    lambdas: int | Sequence[float] | Floats = 100,
    lambda_min_ratio: float | None = None,
    folds: int | str | None = 10,
    seed: int = 0,
    solver: str = "auto",
    memory_limit: str | int = "1GB",
    threads: int | None = None,
    cluster: Runtime | None = None,
) -> LambdaPath:
    """Fit the elastic net along a path of lambdas, with the results of R's `cv.glmnet`.

    Friedman, Hastie and Tibshirani (2010), Regularization Paths for Generalized Linear Models
    via Coordinate Descent. Other arguments are as in `glm`.

    Args:
        lambdas: the lambdas themselves, or the most that the default path may have.
        lambda_min_ratio: where the default path ends, as a share of its largest lambda.
        folds: how many folds to draw from `seed`, or the column that gives them, or None.

    >>> data = {"x": [1, 2, 3, 4], "z": [1, -1, -1, 1], "y": [2.1, 3.9, 6.2, 7.9]}
    >>> path = glmnet("y ~ x + z", data, lambdas=[1.0, 0.1], folds=None)
    >>> path.model(1.0).coef["z"]
    0.0
    """
    distribution = make_family(family, link, power=power, theta=theta)
    net, grid = Net(alpha, standardize, penalty_factor), _grid(lambdas, lambda_min_ratio)
    whole("seed", seed, 0)
    choice("solver", solver, SOLVERS)
    if solver == "sgd":
        raise FitError("a path needs exact fits, so its solver is 'auto', 'irls' or 'lbfgs'")
    groups = folds if isinstance(folds, str) else None
    inputs = Inputs.of(formula, data, weights, memory_limit, threads, cluster, groups)
    with inputs.learning(formula, distribution, groups) as problem:
        require_given_theta(problem)
        names = assign_folds(problem, folds, seed)
        fits = len(names) + 1
        has_gram = make_room(problem, inputs, solver, penalised=True, fits=fits, kept=grid.count)
        refuse_ids(problem, penalised=True)
        method = Method.chosen(solver, has_gram)
        problem, sets = training_sets(problem, method.curvature, len(names))
        require_varying_response(problem, sets, names)
        with progress.task("Fitting the path", fits * grid.count) as advance:
            searches = [walk(problem, each, method, net, grid, advance) for each in sets]
            full, *others = run_together(problem, [each.objective for each in sets], searches)
        curve = held_out_curve(problem, full.lambdas, others) if others else None
        estimability, at_zero = penalised_estimability(problem, sets[0], net), None
        if not full.lambdas[-1]:
            free = np.isfinite(net.factors(problem.design))
            at_zero, _ = null_space.by_iteration(problem, sets[0], free)
    if not _MIN_DEVIANCE < full.null_deviance < math.inf:
        raise FitError(
            "the response is so large or small that its deviance cannot be held. Rescale it."
        )
    if not all(each.converged for each in (full, *others)):
        warn("some fits on the path did not converge. Raise lambda_min_ratio to end it sooner.")
    betas = problem.to_design_basis(full.betas.T).T
    first = Model(
        deviance=math.nan,
        aic=math.nan,
        dispersion=math.nan,
        null_deviance=float(full.null_deviance),
        df_residual=problem.survey.nobs,
        nobs=problem.survey.nobs,
        converged=bool(full.converged),
        _design=problem.design,
        _family=distribution,
        _beta=betas[0],
        _root=None,
        _notes=Notes(method.name, 0, problem.frame.dropped, weights, alpha=float(alpha)),
        _inputs=inputs,
        _estimability=estimability,
    )
    return LambdaPath(full.lambdas, betas, full.deviances, curve, first, (solver, net), at_zero)


def _moved(model: Model, lambda_: float, beta: Floats, deviance: float) -> Model:
    spare = model.nobs - int(np.count_nonzero(beta))
    dispersion = float(deviance) / spare if model._family.least_squares and spare > 0 else math.nan
    return replace(
        model,
        deviance=float(deviance),
        df_residual=spare,
        dispersion=1.0 if model._family.fixed_dispersion else dispersion,
        _beta=beta,
        _notes=replace(model._notes, lambda_=lambda_),
    )


def _grid(lambdas: int | Sequence[float] | Floats, min_ratio: float | None) -> Grid:
    if min_ratio is not None and not 0 < number("lambda_min_ratio", min_ratio) < 1:
        raise FitError(f"lambda_min_ratio must lie between 0 and 1, not at {min_ratio}")
    if isinstance(lambdas, int | np.integer):
        grid = Grid(None, int(lambdas), min_ratio)
    else:
        listed = np.asarray(lambdas, object).ravel()
        given = np.unique([checked_lambda(value) for value in listed])[::-1]
        grid = Grid(given, len(given), min_ratio)
    if not 1 <= grid.count <= _MAX_LAMBDAS:
        raise FitError(f"a path has 1 to {_MAX_LAMBDAS:,} lambdas, not {grid.count:,}")
    return grid
