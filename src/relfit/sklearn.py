"""scikit-learn estimators: a regressor, a classifier and a transformer, each from a formula.

`X` is a table, or an array whose columns are called x0, x1 and so on. The formula's left side
may be left out, since `y` is the response.

>>> model = GLMRegressor("~ log(x0)").fit([[1], [10], [100]], [0, 1, 2])
>>> model.predict([[1000]]).round(9)
array([3.])
"""

import re
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from relfit.arrays import Floats
from relfit.errors import DataError, FormulaError, require
from relfit.formula import RFormula
from relfit.io import read
from relfit.regression import glm
from relfit.regression.likelihoods.links import LINKS

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["FormulaTransformer", "GLMClassifier", "GLMRegressor"]

_SIDES = re.compile(r"\s*(?:(?:`([^`]+)`|([\w.]+))\s*)?~(.*)", re.DOTALL)
_RESPONSE, _WEIGHT = "(response)", "(sample_weight)"


class _FromFormula(BaseEstimator):  # type: ignore[misc]
    formula: str

    def __sklearn_is_fitted__(self) -> bool:
        # scikit-learn would take the parameter `lambda_` for something learned.
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def _table(self, X: Any, *, fitting: bool) -> Any:
        if not fitting:
            check_is_fitted(self)
        if hasattr(X, "__arrow_c_stream__"):
            if fitting:
                validate_data(self, X, skip_check_array=True)
            return X
        array = validate_data(self, X, reset=fitting, ensure_all_finite="allow-nan")
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(array.shape[1])])
        return dict(zip(names, array.T, strict=True))

    def _sides(self) -> tuple[str | None, str]:
        """The response's name, if the formula has one, and the right side."""
        sides = _SIDES.fullmatch(self.formula if "~" in self.formula else f"~ {self.formula}")
        if sides is None:
            raise FormulaError(
                "y is the response here, so the left of ~ may hold a name at most. "
                "To transform y, use scikit-learn's TransformedTargetRegressor."
            )
        return sides[1] or sides[2], sides[3].strip()


class _GLM(_FromFormula):
    def _fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, **fixed: str) -> Self:
        name, right = self._sides()
        source = read(self._table(X, fitting=True))
        names = [column for column in source.names if column != name]
        table = pa.Table.from_batches(source.batches(names), source.schema(names))
        columns = {column: _with_levels(table[column], source.levels(column)) for column in names}
        columns[name or _RESPONSE] = _vector("y", y, len(table))
        options = self.get_params() | fixed
        options["formula"] = f"`{name or _RESPONSE}` ~ {right}"
        if sample_weight is not None:
            columns[_WEIGHT] = _vector("sample_weight", sample_weight, len(table))
            options |= {"weights": _WEIGHT, "formula": f"{options['formula']} - `{_WEIGHT}`"}
        self.model_ = glm(data=columns, **options)
        coefficients = self.model_.coef
        self.intercept_ = coefficients.pop("(Intercept)", 0.0)
        self.coef_ = np.array(list(coefficients.values()))
        return self

    def _score(self, X: Any, scale: str) -> Floats:
        table = self._table(X, fitting=False)
        return self.model_.predict(table, type=scale)


@dataclass(eq=False, repr=False)
class GLMRegressor(RegressorMixin, _GLM):  # type: ignore[misc]
    """`relfit.glm` as a regressor, with the same options. The fit is `model_`."""

    formula: str = "~ ."
    _: KW_ONLY
    family: str = "gaussian"
    link: str | None = None
    power: float | None = None
    theta: float | None = None
    lambda_: float = 0.0
    alpha: float = 0.0
    standardize: bool = True
    threads: int | None = None

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit, and set `model_`, `coef_` and `intercept_`."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> Floats:
        """The mean response of each row, and NaN where an input is missing."""
        return self._score(X, "response")


@dataclass(eq=False, repr=False)
class GLMClassifier(ClassifierMixin, _GLM):  # type: ignore[misc]
    """A binomial `relfit.glm` as a classifier of two classes. The fit is `model_`."""

    formula: str = "~ ."
    _: KW_ONLY
    link: str | None = None
    lambda_: float = 0.0
    alpha: float = 0.0
    standardize: bool = True
    threads: int | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit, and set `model_`, `classes_`, `coef_` and `intercept_`."""
        labels = pa.array(np.ravel(y), from_pandas=True)
        if labels.null_count:
            raise DataError(f"y is missing in {labels.null_count:,} rows. Leave those rows out.")
        self.classes_, codes = np.unique(np.ravel(y), return_inverse=True)
        if len(self.classes_) != 2:
            raise DataError(f"y must have two classes, but has {len(self.classes_):,}")
        return self._fit(X, codes, sample_weight, family="binomial")

    def decision_function(self, X: Any) -> Floats:
        """Above 0 where the second class is the likelier; under the logit link, the log odds."""
        eta = self._score(X, "link")
        return eta - LINKS[self.model_.link].link(np.array(0.5))

    def predict_proba(self, X: Any) -> Floats:
        """The chance of each of `classes_`, in two columns; NaN where an input is missing."""
        chance = self._score(X, "response")
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any) -> NDArray[Any]:
        """The likelier class of each row. A missing input is an error."""
        margin = self.decision_function(X)
        if len(missing := np.flatnonzero(np.isnan(margin))):
            raise DataError(
                f"row {missing[0] + 1} of X lacks an input or is not estimable, so it has no "
                "class. Impute what is missing, or use predict_proba, which gives NaN."
            )
        labels: NDArray[Any] = self.classes_[(margin > 0).astype(int)]
        return labels


class FormulaTransformer(TransformerMixin, _FromFormula):  # type: ignore[misc]
    """R's model matrix, without its intercept. An incomplete row becomes a row of NaN."""

    def __init__(self, formula: str = "~ ."):
        self.formula = formula

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn levels, knots and centres. `y` is ignored."""
        name, right = self._sides()
        table = self._table(X, fitting=True)
        others = [column for column in read(table).names if column != name]
        self.model_ = RFormula(f"~ {right}").fit(read(table, columns=others))
        return self

    def transform(self, X: Any) -> Floats:
        """The matrix, of shape (rows, features)."""
        table = self._table(X, fitting=False)
        features = self.model_.transform(table)["features"].combine_chunks()
        matrix = np.full((len(features), len(self.model_.names)), np.nan)
        complete = np.array(features.is_valid(), bool)
        matrix[complete] = np.reshape(features.flatten(), (-1, matrix.shape[1]))
        return matrix

    def get_feature_names_out(self, input_features: object = None) -> NDArray[Any]:
        """R's name for each column of the matrix."""
        check_is_fitted(self)
        return np.array(self.model_.names, dtype=object)


def _vector(name: str, values: ArrayLike, rows: int) -> pa.Array:
    vector = np.ravel(values)
    if len(vector) != rows:
        raise DataError(f"X has {rows:,} rows, but {name} has {len(vector):,} values")
    return pa.array(vector, from_pandas=True)


def _with_levels(column: pa.ChunkedArray, levels: list[str] | None) -> pa.Array:
    """The column again as a categorical with its declared order, or as plain text."""
    if not pa.types.is_dictionary(column.type):
        return column
    text = column.cast(pa.string())
    if levels is None:
        return text
    labels = pa.array(levels, pa.string())
    return pa.DictionaryArray.from_arrays(pc.index_in(text, labels).combine_chunks(), labels)
