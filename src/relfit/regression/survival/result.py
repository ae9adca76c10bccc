"""What a Cox fit found, and its record in a saved file. The keys are part of the format."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from relfit.arguments import choice
from relfit.arrays import Codes, Floats, Indices
from relfit.errors import FitError
from relfit.regression import records
from relfit.regression.result import RegressionResult
from relfit.regression.survival.likelihood import TIES, CoxLikelihood
from relfit.regression.survival.timeline import search, stratum_labels
from relfit.store import Record


class Concordance(NamedTuple):
    estimate: float = math.nan
    std_error: float = math.nan


@dataclass(frozen=True, eq=False)
class Baseline:
    """The cumulative hazard where eta is `centre` + `offset`, at each stratum's stop times."""

    times: Floats
    starts: Indices
    """Where each stratum's times begin, and at last their number."""
    cumulative: Floats
    spared: Floats
    """The part of a time's step that its own deaths do not meet, under Efron's rule."""
    centre: float
    """x'β at R's `means`."""
    offset: float
    """The weighted mean."""

    @property
    def strata(self) -> Indices:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def locate(self, strata: Codes | Indices, times: Floats) -> Indices:
        """The last of its stratum's times that is no later than each time; -1 if there is none."""
        found = search(self._keys, _pairs(strata, times).ravel()).reshape(
            np.broadcast(strata, times).shape
        )
        return np.where(found > self.starts[strata], found - 1, -1)

    def at(self, places: Indices) -> Floats:
        return np.where(places >= 0, self.cumulative[places], 0)

    def relative_risk(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(eta - self.centre - self.offset)

    @cached_property
    def _keys(self) -> Any:
        return _pairs(self.strata, self.times)


def _pairs(strata: Codes | Indices, times: Floats) -> Any:
    """NumPy orders complex numbers by their real part first."""
    return strata + 1j * times


@dataclass(frozen=True, eq=False, kw_only=True)
class CoxResult(RegressionResult):
    """Its deviance is -2 times the log partial likelihood.

    A fit on a path has the defaults, and glmnet's deviance, which is from the saturated model.
    """

    centres: Floats | None = None
    """What `predict` takes from eta, in each stratum."""
    baseline: Baseline | None = None
    concordance: Concordance = field(default_factory=Concordance)
    score_test: float = math.nan
    robust_score_test: float = math.nan
    naive_vcov_root: Floats | None = None
    """That of the model's own covariance, where `vcov_root` is robust."""
    cluster_by: str | None = None

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        return () if self.cluster_by is None else (self.cluster_by,)

    @property
    def ties(self) -> str:
        assert isinstance(self.likelihood, CoxLikelihood)
        return self.likelihood.ties

    @property
    def log_likelihood(self) -> float:
        return math.nan if self.baseline is None else super().log_likelihood

    def require_baseline(self) -> Baseline:
        if self.baseline is None:
            raise FitError("a penalised fit has no baseline hazard. Refit its terms with coxph.")
        return self.baseline


def as_cox_result(fit: RegressionResult, **own: Any) -> CoxResult:
    return CoxResult(**{x.name: getattr(fit, x.name) for x in fields(fit)} | own)


def to_record(fit: CoxResult) -> Record:
    record = records.result_to_record("coxph", fit, {"ties": fit.ties})
    arrays = {"statistics": np.array([*fit.concordance, fit.score_test, fit.robust_score_test])}
    optional = {"centres": fit.centres, "naive_root": fit.naive_vcov_root}
    arrays |= {name: x for name, x in optional.items() if x is not None}
    if base := fit.baseline:
        arrays["baseline"] = np.array([base.times, base.cumulative, base.spared])
        arrays |= {"starts": base.starts * 1.0, "reference": np.array([base.centre, base.offset])}
    return Record("coxph", record.fields | {"cluster_by": fit.cluster_by}, record.arrays | arrays)


def from_record(record: Record) -> CoxResult:
    likelihood = CoxLikelihood(choice("ties", record.fields["likelihood"]["ties"], TIES))
    fit = records.result_from_record(record, likelihood)
    if not fit.design.variables.terms.is_survival:
        raise ValueError("its response is no Surv")
    strata, cluster_by = len(stratum_labels(fit.design)), record.fields["cluster_by"]
    estimate, error, score, robust_score = record.floats("statistics", 4).tolist()
    shapes = {"centres": (strata,), "naive_root": (len(fit.beta), fit.design.layout.width)}
    arrays = {name: record.floats(name, *x) for name, x in shapes.items() if name in record.arrays}
    return as_cox_result(
        fit,
        baseline=_read_baseline(record, strata) if "baseline" in record.arrays else None,
        concordance=Concordance(estimate, error),
        score_test=score,
        robust_score_test=robust_score,
        cluster_by=None if cluster_by is None else str(cluster_by),
        centres=arrays.get("centres"),
        naive_vcov_root=arrays.get("naive_root"),
    )


def _read_baseline(record: Record, strata: int) -> Baseline:
    starts, count = record.floats("starts", strata + 1), record.arrays["baseline"].shape[-1]
    if starts[0] != 0 or starts[-1] != count or not count or not (np.diff(starts) >= 0).all():
        raise ValueError("its strata do not divide its times")
    times, cumulative, spared = record.floats("baseline", 3, count)
    centre, offset = record.floats("reference", 2).tolist()
    return Baseline(times, starts.astype(np.intp), cumulative, spared, centre, offset)
