"""What the R package needs of a model, beyond its public methods."""

import tempfile
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from relfit.formula.contrasts import Contrasts
from relfit.formula.deparse import deparse
from relfit.formula.functions import FUNCTIONS
from relfit.io import Source
from relfit.loading import load
from relfit.r.names import Aliases, describe_design
from relfit.r.vectors import Vector
from relfit.registry import KINDS
from relfit.regression import CoxModel, LambdaPath, Model
from relfit.regression.base import Regression
from relfit.regression.training_data import TrainingData
from relfit.store.records import write

_FIGURES = ("deviance", "null_deviance", "aic", "log_likelihood", "nobs", "df_residual", "rows")
_ARITHMETIC = ("(", "+", "-", "*", "/", "^", ":", "%%", "%/%")
_LOGIC = ("%in%", "==", "!=", "<", "<=", ">", ">=", "!", "&", "|")


def function_names() -> list[str]:
    return [*FUNCTIONS, *_ARITHMETIC, *_LOGIC]


def contrast_matrix(matrix: Vector, names: list[str]) -> Contrasts:
    rows = np.frombuffer(matrix["bytes"]).reshape(matrix["columns"], -1).T
    return replace(Contrasts.of("a factor", rows), column_names=tuple(names))


def describe(model: Regression[Any], aliases: Aliases | None) -> dict[str, Any]:
    """A model's figures under R's names, with the bytes of its saved file."""
    fit = model._result
    about = describe_design(fit, aliases) | {name: getattr(fit, name) for name in _FIGURES}
    about |= {
        "kind": _kind(model),
        "saved": _to_bytes(model),
        "tidy": model.tidy(),
        "converged": fit.converged,
        "has_vcov": fit.vcov_root is not None,
        "is_eliminated": fit.sparse_covariance is not None,
        "rank": fit.rank,
        "parameters": fit.rank,
        "dropped": fit.info.dropped,
        "iterations": fit.info.iterations,
        "classes": getattr(model, "classes", None),
        "method": getattr(model, "method", None),
    }
    if isinstance(model, Model):
        about |= _describe_glm(model)
    elif isinstance(model, CoxModel) and not fit.info.lambda_:
        about |= _describe_cox(model)
    return about


def _describe_glm(model: Model) -> dict[str, Any]:
    fit, family = model._result, model._result.family
    return {
        "family": family.parameters(),
        "theta": fit.theta if family.estimates_theta else None,
        "dispersion": fit.dispersion,
        "has_fixed_dispersion": family.fixed_dispersion,
        "parameters": fit.rank + family.has_scale + family.estimates_theta,
        "df_null": fit.nobs - fit.design.intercept,
    }


def _describe_cox(model: CoxModel) -> dict[str, Any]:
    fit = model._result
    naive = fit.naive_vcov_root
    return {
        "ties": fit.ties,
        "tests": model.tests(),
        "concordance": model.concordance,
        "concordance_std_error": model.concordance_std_error,
        "covariance": np.nan_to_num(model.vcov()),
        "naive_covariance": None if naive is None else naive @ naive.T,
    }


def describe_path(path: LambdaPath, aliases: Aliases | None) -> dict[str, Any]:
    result, fit = path._result, path._result.template
    chosen = {name: result.lambdas[i] for name, i in (result.chosen() if result.cv else {}).items()}
    about = describe_design(fit, aliases) | {
        "saved": _to_bytes(path),
        "table": path.tidy(),
        "betas": result.betas,
        "classes": getattr(fit.likelihood, "classes", None),
        "null_deviance": fit.null_deviance,
        "rows": fit.rows,
        "dropped": fit.info.dropped,
    }
    return about | chosen


def printed(model: Any) -> str:
    return str(model.summary())


def _kind(model: Any) -> str:
    """R's function for it, without `rf_`."""
    if isinstance(model, Model) and model._result.info.linear:
        return "lm"
    return next(kind.name for kind in KINDS.values() if kind.class_name == type(model).__name__)


def spec(model: Any) -> dict[str, Any]:
    """For a loaded model: its formula, and the R expressions of its call."""
    design = model._result.design
    arguments = {
        role: deparse(parsed.right)
        for role, parsed in design.spec.row_expressions(design.variables.columns).items()
    }
    formula = " ".join(design.formula.split())
    if _kind(model) == "glm":
        arguments = {"family": f'{model.family}("{model.link}")'} | arguments
    if _kind(model) == "polr":
        arguments["method"] = f'"{model.method}"'
    return {
        "kind": _kind(model),
        "formula": formula,
        "dot": design.variables.terms.dot,
        "arguments": {"formula": formula} | arguments,
    }


def _to_bytes(model: Any) -> bytearray:
    write(file := BytesIO(), model._to_record())
    return bytearray(file.getbuffer())


def from_bytes(saved: bytearray) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(saved)
        return load(path)


def with_training_data(
    model: Any, source: Source, memory_limit: str | int = "1GB", threads: int | None = None
) -> Any:
    training = TrainingData(model._result.design.spec, source, memory_limit, threads, None)
    return replace(model, _training=training)


def lift(model: Model, **options: Any) -> dict[str, Any]:
    found = model.lift(**options)
    return {"table": found.table, "gini": found.gini}
