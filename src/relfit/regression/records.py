"""Results to and from the records of saved files. The keys are part of the format."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, get_type_hints

import numpy as np

from relfit.arrays import Floats
from relfit.errors import Error
from relfit.formula import Design
from relfit.regression.likelihoods.families import make_family
from relfit.regression.likelihoods.glm import GlmLikelihood
from relfit.regression.likelihoods.interface import Likelihood
from relfit.regression.matrix.estimability import Estimability
from relfit.regression.matrix.sparse_covariance import SparseCovariance
from relfit.regression.result import (
    CrossValidation,
    FitInfo,
    FitResult,
    PathResult,
    RegressionResult,
)
from relfit.store import Record

_CSR = ("data", "indices", "indptr")
_SCALARS = dict.fromkeys(("deviance", "null_deviance", "aic"), float) | {"converged": bool}
_GLM_SCALARS = _SCALARS | {"dispersion": float, "df_residual": int, "nobs": int}
_OTHER_SCALARS = _SCALARS | {"df_residual": int | float, "nobs": int | float, "rows": int}


def fit_to_record(fit: FitResult) -> Record:
    return _to_record("glm", fit, _GLM_SCALARS, {"family": fit.family.parameters()})


def fit_from_record(record: Record) -> FitResult:
    family = make_family(**record.fields["family"])
    fit = FitResult(family=family, **_read_fit(record, _GLM_SCALARS, GlmLikelihood(family)))
    if fit.dispersion < 0:
        raise ValueError("a deviance is negative")
    return fit


def result_to_record(kind: str, fit: RegressionResult, likelihood: dict[str, Any]) -> Record:
    """For any model but a GLM. `likelihood` is what its `_from_record` makes that from."""
    own = {"likelihood": {"name": fit.likelihood.name, **likelihood}}
    return _to_record(kind, fit, _OTHER_SCALARS, own)


def result_from_record(record: Record, likelihood: Likelihood) -> RegressionResult:
    fields = _read_fit(record, _OTHER_SCALARS, likelihood)
    return RegressionResult(likelihood=likelihood.for_design(fields["design"]), **fields)


def _to_record(
    kind: str, fit: RegressionResult, scalars: Iterable[str], own: dict[str, Any]
) -> Record:
    fields = {"design": fit.design.to_json(), **own, "notes": asdict(fit.info)}
    fields |= {name: getattr(fit, name) for name in scalars}
    optional = {"root": fit.vcov_root, "signature": fit.fingerprint, "effects": fit.effects}
    optional["signs"] = fit.vcov_signs
    arrays = {"beta": fit.beta} | {key: x for key, x in optional.items() if x is not None}
    if fit.sparse_covariance:
        arrays |= _covariance_arrays(fit.sparse_covariance)
    return Record(kind, fields, arrays | _estimability_arrays(fit.estimability, "null"))


def _read_fit(record: Record, types: dict[str, Any], likelihood: Likelihood) -> dict[str, Any]:
    """The fields that all results have."""
    design = Design.from_json(_with_weights(record.fields["design"], record.fields["notes"]))
    width, scalars = design.layout.width, _typed(record.fields, types)
    try:
        likelihood = likelihood.for_design(design)
    except Error as error:
        raise ValueError(error) from None
    values = likelihood.free_values(scalars["nobs"], scalars.get("rows", 0))
    if not design.response or not scalars["nobs"] > 0 or not values >= scalars["df_residual"]:
        raise ValueError("it has no response, or an impossible number of rows")
    # Under small weights, a partial likelihood can exceed 1.
    is_negative = any(scalars[name] < 0 for name in ("deviance", "null_deviance"))
    if is_negative and not likelihood.takes_survival_times:
        raise ValueError("a deviance is negative")
    shape = len(likelihood.names(design)), likelihood.size(width)
    levels = design.layout_with_effects.width - width
    return {name: scalars[name] for name in types} | {
        "design": design,
        "info": FitInfo(**_typed(record.fields["notes"], get_type_hints(FitInfo))),
        "beta": record.floats("beta", shape[0]),
        "vcov_signs": record.floats("signs", shape[1]) if "signs" in record.arrays else None,
        "vcov_root": record.floats("root", *shape) if "root" in record.arrays else None,
        "sparse_covariance": _read_covariance(record, width),
        "effects": record.floats("effects", levels) if levels else None,
        "estimability": _read_estimability(record, "null", width + levels),
        "fingerprint": record.floats("signature", width) if "signature" in record.arrays else None,
    }


def path_to_record(path: PathResult, template: Record) -> Record:
    arrays = {"lambdas": path.lambdas, "betas": path.betas, "deviances": path.deviances}
    if path.cv:
        arrays["curve"] = np.array(path.cv)
    arrays |= _estimability_arrays(path.unpenalised_estimability, "unpenalised_null")
    return Record("glmnet", template.fields, template.arrays | arrays)


def path_from_record(record: Record, template: RegressionResult) -> PathResult:
    count = len(record.arrays["lambdas"])
    lambdas, deviances = (record.floats(name, count) for name in ("lambdas", "deviances"))
    cv = CrossValidation(*record.floats("curve", 2, count)) if "curve" in record.arrays else None
    if not count or not np.isfinite(lambdas).all() or (np.append(lambdas, deviances) < 0).any():
        raise ValueError("its lambdas or its deviances are impossible")
    betas = record.floats("betas", count, len(template.beta))
    unpenalised = _read_estimability(record, "unpenalised_null", template.design.layout.width)
    return PathResult(template, lambdas, betas, deviances, cv, unpenalised)


def _with_weights(design: dict[str, Any], notes: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has the name of the weights' column among its notes, and not in its design."""
    if (name := notes.get("weights")) is None:
        return design
    return design | {"weights": name, "columns": {name: {"kind": "numeric"}} | design["columns"]}


def _estimability_arrays(check: Estimability | None, prefix: str) -> dict[str, Floats]:
    return {f"{prefix}_vectors": check.vectors, f"{prefix}_slack": check.slack} if check else {}


def _read_estimability(record: Record, prefix: str, width: int) -> Estimability | None:
    if f"{prefix}_vectors" not in record.arrays:
        return None
    count = len(record.arrays[f"{prefix}_vectors"])
    vectors = record.floats(f"{prefix}_vectors", count, width)
    return Estimability(vectors, record.floats(f"{prefix}_slack", count))


def _covariance_arrays(covariance: SparseCovariance) -> dict[str, Any]:
    arrays = {"mixing": covariance.mixing, "sources": np.array(covariance.own.shape[1:])}
    for name in "own", "loadings", "shared":
        arrays |= {f"{name}_{part}": getattr(getattr(covariance, name), part) for part in _CSR}
    return arrays


def _read_covariance(record: Record, width: int) -> SparseCovariance | None:
    if "mixing" not in record.arrays:
        return None
    from scipy import sparse

    others, (sources,) = len(record.arrays["mixing"]), record.arrays["sources"].tolist()
    if sources > len(record.arrays["own_data"]) + len(record.arrays["shared_data"]):
        raise ValueError("its covariance is impossibly large")
    shapes = {"own": (width, sources), "loadings": (width, others), "shared": (others, sources)}
    parts = {}
    for name, shape in shapes.items():
        parts[name] = sparse.csr_array(tuple(record.arrays[f"{name}_{x}"] for x in _CSR), shape)
        parts[name].check_format()  # Or a damaged index would be followed out of bounds.
    return SparseCovariance(mixing=record.floats("mixing", others, others), **parts)


def _typed(fields: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    """Those of a file's fields that `types` names, each of which must be of its type."""
    known = {name: value for name, value in fields.items() if name in types}
    for name, value in known.items():
        if not isinstance(value, types[name]) or (type(value) is int and abs(value) >= 2**62):
            raise ValueError(f"{name} cannot be {value!r:.40}")
    return known
