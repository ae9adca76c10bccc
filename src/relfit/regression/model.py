"""A fitted regression, and all that can be asked of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, get_type_hints

import numpy as np
import pyarrow as pa
from scipy import special

from relfit import store
from relfit.arguments import choice, column_name, number
from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula import Design
from relfit.io import Data, Source
from relfit.regression import comparison, scoring, summary
from relfit.regression.estimability import Estimability
from relfit.regression.families import Family, make_family
from relfit.regression.formatting import Text
from relfit.regression.inputs import Inputs
from relfit.regression.sandwich import Sandwich
from relfit.regression.units import lengths

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SCALARS = {
    **dict.fromkeys(("deviance", "null_deviance", "aic", "dispersion"), float),
    **{"df_residual": int, "nobs": int, "converged": bool},
}


@dataclass(frozen=True)
class Notes:
    """How a model was fitted."""

    solver: str
    iterations: int
    dropped: int
    weights: str | None
    lambda_: float = 0.0
    alpha: float = 0.0
    linear: bool = False
    theta_std_error: float | None = None
    robust: str | None = None
    unknown_rank: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """What `glm` and `lm` return. Its names and numbers are R's."""

    deviance: float
    """The residual deviance; for a gaussian fit, the weighted sum of squared residuals."""
    null_deviance: float
    """The deviance with the intercept and the offsets alone."""
    aic: float
    """Akaike's criterion; NaN for quasi families, Tweedie and penalised fits."""
    dispersion: float
    """Pearson's estimate, or 1 where the family fixes it."""
    df_residual: int
    """The rows less the coefficients that were estimated."""
    nobs: int
    """The number of complete rows with a weight above 0."""
    converged: bool
    """Whether the solver met its tolerance."""

    _design: Design
    _family: Family
    _beta: Floats
    _root: Floats | None
    """F, with F F' the covariance. Unlike the covariance, it keeps ill-conditioned fits exact."""
    _notes: Notes
    _inputs: Inputs | None = field(default=None)
    _estimability: Estimability | None = None
    """None if every row is estimable."""
    _signature: Floats | None = None
    """A number for each column, on which two fits to the same rows agree."""
    _sandwich: Sandwich | None = None
    """How `_root` was made robust, for refits. Like `_inputs`, it is not saved."""

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._design.formula

    @property
    def family(self) -> str:
        """R's name for the family, such as "Gamma"."""
        return self._family.name

    @property
    def link(self) -> str:
        """R's name for the link, such as "log"."""
        return self._family.link.name

    @property
    def theta(self) -> float | None:
        """The negative binomial's theta; None in other families."""
        return getattr(self._family, "theta", None)

    @property
    def coef(self) -> dict[str, float]:
        """The coefficients by name, in R's order; NaN for an aliased column."""
        return dict(zip(self._design.names, self._beta.tolist(), strict=True))

    @property
    def r_squared(self) -> float:
        """The share of the null deviance that the model explains."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan

    def tidy(self) -> pa.Table:
        """A row for each coefficient: term, estimate, std_error, statistic, p_value."""
        return pa.table({"term": self._design.names, **self._tests()})

    def summary(self) -> Text:
        """The fit in R's layout."""
        return summary.of_model(self)

    def vcov(self) -> Floats:
        """The covariance of the coefficients, in the order of `coef`; NaN where aliased."""
        root, aliased = self._required_root(), np.isnan(self._beta)
        with np.errstate(over="ignore"):
            covariance = root @ root.T
        covariance[aliased] = covariance[:, aliased] = np.nan
        return covariance

    def confint(self, level: float = 0.95) -> pa.Table:
        """Wald intervals: term, estimate, lower, upper. They use t for `lm`, and z for `glm`."""
        if not 0 < number("level", level) < 1:
            raise FitError(f"level must lie between 0 and 1, such as 0.95, not {level}")
        self._required_root()
        tail = (1 + level) / 2
        quantile = special.stdtrit(self.df_residual if self._notes.linear else np.inf, tail)
        reach = quantile * self._tests()["std_error"]
        bounds = {"lower": self._beta - reach, "upper": self._beta + reach}
        return pa.table({"term": self._design.names, "estimate": self._beta, **bounds})

    def robust(self, type: str = "HC0", *, cluster_by: str | None = None) -> Self:
        """The same fit with the standard errors of R's `sandwich`: "HC0" or "HC1".

        With `cluster_by`, rows that share that column's value may be correlated. `anova`,
        `drop1` and the summary's F then give Wald tests on this covariance.
        """
        choice("type", type, ("HC0", "HC1"))
        column_name("cluster_by", cluster_by)
        self._required_root()
        sandwich = Sandwich(type, cluster_by)
        root, description = sandwich.of_model(self)
        notes = replace(self._notes, robust=description)
        return replace(self, _root=root, _notes=notes, _sandwich=sandwich)

    def drop1(self, *, test: str | None = None) -> pa.Table:
        """What it costs to drop each term that no other term contains, as R's `drop1`.

        `test` is "Chisq" or "F"; by default F wherever the dispersion is estimated.
        """
        return comparison.drop1(self, test)

    def predict(self, data: Data | None = None, *, type: str = "response") -> Floats:
        """A value for each row, in order, and NaN where an input is missing.

        It is NaN too where the training rows do not determine it, as in a cell that had none.
        `type` is "response" or "link". Without data, it scores the training data.
        """
        choice("type", type, scoring.SCALES)
        batches = scoring.predictions(self, self._source(data), type)
        return _joined(values for _, values in batches)

    def predict_se(self, data: Data | None = None, *, type: str = "response") -> Floats:
        """The standard error of each prediction, as R's `se.fit`."""
        choice("type", type, scoring.SCALES)
        return _joined(scoring.standard_errors(self, self._source(data), type))

    def residuals(self, data: Data | None = None, *, type: str = "deviance") -> Floats:
        """A residual for each row, and NaN for an incomplete one.

        `type` is "deviance", "pearson", "response" or "working".
        """
        choice("type", type, scoring.RESIDUALS)
        return _joined(scoring.residuals(self, self._source(data), type))

    def actual_vs_expected(self, by: str, data: Data | None = None, *, bins: int = 20) -> pa.Table:
        """The weighted mean response and prediction for each value of a column.

        A numeric column with more than `bins` values is cut into bands of about equal size.
        With a log link and offsets, the means are per unit of exposure, which is exp(offset).
        """
        from relfit.regression.calibration import actual_vs_expected

        column_name("by", by)
        return actual_vs_expected(self, self._source(data), by, bins)

    def plot(self, by: str | None = None, data: Data | None = None, *, bins: int = 20) -> Figure:
        """The coefficients with their intervals or, given a column, actual against expected."""
        from relfit.regression import plots

        if by is None:
            return plots.coefficients(self)
        return plots.calibration(self, self.actual_vs_expected(by, data, bins=bins), by)

    def to_sql(self, dialect: str = "duckdb") -> str:
        """One SQL expression that scores a row, on the response scale.

        It is NULL where `predict` gives NaN, and for an unseen level. `dialect` is "duckdb",
        "sqlite", "postgres", or "mysql", which is also MariaDB's.
        """
        from relfit.regression.sql import scoring_sql

        return scoring_sql(self._design, self._beta, self._family.link, self._estimability, dialect)

    def save(self, path: store.FilePath) -> None:
        """Write the model to one file, atomically. `relfit.load` opens it."""
        store.save(path, self._record())

    def __repr__(self) -> str:
        return f"<relfit {self.family} model: {self.formula}; {self.nobs:,} rows>"

    def _repr_html_(self) -> str:
        return summary.html_of_model(self)

    def _tests(self) -> dict[str, Floats]:
        errors = np.full_like(self._beta, np.nan)
        if self._root is not None:
            errors = np.where(np.isnan(self._beta), np.nan, lengths(self._root))
        with np.errstate(all="ignore"):
            # An exact fit leaves no spread to test against, only rounding in the estimates.
            statistics = np.where(errors > 0, self._beta / errors, np.nan)
        freedom = np.inf if self._family.fixed_dispersion else self.df_residual
        return {
            "estimate": self._beta,
            "std_error": errors,
            "statistic": statistics,
            "p_value": 2 * special.stdtr(freedom, -np.abs(statistics)),
        }

    def _source(self, data: Data | None) -> Source:
        if data is None or (self._inputs and data is self._inputs.source):
            return self._required_inputs().source
        return self._design.open(data)

    def _required_inputs(self) -> Inputs:
        if self._inputs is None:
            raise FitError(
                "a loaded model does not hold its training data. Pass data where the method "
                "takes it, or fit the model again."
            )
        return self._inputs.later()

    def _required_root(self) -> Floats:
        if self._root is not None:
            return self._root
        if self._notes.lambda_:
            raise FitError("a penalised fit has no standard errors or tests")
        raise FitError("this fit has no standard errors: X'WX did not fit. Raise memory_limit.")

    def __getstate__(self) -> dict[str, Any]:
        # A copy, such as scikit-learn makes, takes the model without its training data.
        return {**vars(self), "_inputs": None}

    def _record(self) -> store.Record:
        fields = {
            "design": self._design.to_json(),
            "family": self._family.parameters(),
            "notes": asdict(self._notes),
            **{name: getattr(self, name) for name in _SCALARS},
        }
        arrays = {"beta": self._beta, "root": self._root, "signature": self._signature}
        if self._estimability:
            arrays |= self._estimability.to_arrays("null")
        return store.Record("glm", fields, {k: v for k, v in arrays.items() if v is not None})

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        design = Design.from_json(record.fields["design"])
        width = design.layout.width
        scalars = _typed(record.fields, _SCALARS)
        if not design.response or not 0 < scalars["nobs"] >= scalars["df_residual"]:
            raise ValueError("it has no response, or an impossible number of rows")
        if any(scalars[name] < 0 for name in ("deviance", "null_deviance", "dispersion")):
            raise ValueError("a deviance is negative")
        return cls(
            **scalars,
            _design=design,
            _family=make_family(**record.fields["family"]),
            _beta=record.floats("beta", width),
            _root=record.floats("root", width, width) if "root" in record.arrays else None,
            _notes=Notes(**_typed(record.fields["notes"], get_type_hints(Notes))),
            _estimability=Estimability.from_record(record, "null", width),
            _signature=record.floats("signature", width) if "signature" in record.arrays else None,
        )


def _typed(fields: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    """Those of a file's fields that `types` names, each of which must be of its type."""
    known = {name: value for name, value in fields.items() if name in types}
    for name, value in known.items():
        if not isinstance(value, types[name]) or (type(value) is int and abs(value) >= 2**62):
            raise ValueError(f"{name} cannot be {value!r:.40}")
    return known


def _joined(pieces: Iterator[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *pieces])
