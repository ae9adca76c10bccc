"""Confidence intervals for survival curves, as R's `survfit` gives them: on the log scale.

A row's cumulative hazard is H = r Λ, for its relative risk r. Its variance is r² (v + d' V d),
where v is that of Λ if β were known, V is β's covariance, and d = Λ x - ∫ x̄ dΛ.
"""

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats, Indices
from relfit.errors import FitError
from relfit.regression.inference.wald import quantile
from relfit.regression.likelihoods.interface import LossRequest
from relfit.regression.matrix.operator import MatrixOperator
from relfit.regression.prediction.batches import ScoringData
from relfit.regression.prediction.linear import linear_batches, pad
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.survival import kernels, prediction
from relfit.regression.survival.likelihood import cox_of
from relfit.regression.survival.result import CoxResult
from relfit.regression.survival.robust import risk_set_means
from relfit.regression.survival.timeline import strata_of, stratum_row
from relfit.regression.training_data import TrainingData


def survival_intervals(
    fit: CoxResult, training: TrainingData, data: ScoringData, times: Floats, level: float
) -> pa.Table:
    half_width = quantile(level, np.inf)
    curves, errors = prediction.survival(fit, data, times), [np.empty((0, len(times)))]
    matrix, row = MatrixOperator(fit.design.layout, rows=0), stratum_row(fit.design)
    root = fit.likelihood.to_parameters(fit.require_vcov_root()).T
    present = [np.unique(strata_of(rows.block, row)) for rows in linear_batches(fit, data)]
    strata = np.unique(np.concatenate([np.empty(0, np.intp), *present]))
    with training.reload(fit) as problem:
        shift, variances, integrals = _at_times(fit, problem, strata, times)
    for rows in linear_batches(fit, data):
        own = np.searchsorted(strata, strata_of(rows.block, row))
        projected = matrix.matvec(rows.block, matrix.pack(root)).T
        total = variances[own]
        for k in range(len(times)):
            gaps = integrals[own, k, :1] * projected - (integrals[:, k] @ root.T)[own]
            total[:, k] += np.einsum("ij,ij->i", gaps, gaps)
        with np.errstate(all="ignore"):
            errors.append(pad(rows.mask, np.sqrt(total) * np.exp(rows.eta.T - shift)))
    with np.errstate(all="ignore"):
        factor = np.exp(half_width * np.concatenate(errors))
        bounds = {
            "survival": curves,
            "lower": curves / factor,
            "upper": np.minimum(curves * factor, 1),
        }
    keys = {"row": np.arange(len(curves)).repeat(len(times)), "time": np.tile(times, len(curves))}
    return pa.table(keys | {name: values.ravel() for name, values in bounds.items()})


def _at_times(
    fit: CoxResult, problem: FitProblem, strata: Indices, times: Floats
) -> tuple[float, Floats, Floats]:
    """The eta whose hazard Λ is; v, (strata, times); and ∫ x̄ dΛ, which starts with Λ itself."""
    cox, base = cox_of(problem), fit.require_baseline()
    timeline, places = cox.timeline, base.locate(strata[:, None], times)
    if not np.array_equal(timeline.times, base.times):
        raise FitError("the times in the data have changed since the fit. Fit the model again.")
    (hazard,) = cox.hazards(problem, [LossRequest(problem.from_design_basis(fit.parameters))])
    bins = timeline.ends[places + 1]
    bins[bins <= timeline.ends[timeline.starts[strata, None]]] = 0
    variances = (hazard.squares + 2 * hazard.products) * hazard.per_risk**2
    kernels.sum_forwards(variances[:, None], timeline.opens)
    integrals = np.zeros((*bins.shape, problem.matrix.positions))
    for means in risk_set_means(problem, cox, hazard):
        within = means.window.places(bins)
        integrals[within >= 0] = means.integral[within[within >= 0]]
    unscaled = problem.matrix.unpack(integrals) * problem.scaling.columns
    return hazard.point.shift, variances[bins], unscaled
