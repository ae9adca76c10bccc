"""Contrasts: the matrix C by which a factor's k indicator columns Z become its columns Z C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from relfit.arrays import Floats
from relfit.errors import FormulaError, some_of, suggest

NAMES = ("treatment", "sum", "helmert", "poly", "SAS")
_MAX_POLYNOMIAL_LEVELS = 95
_MAX_HELMERT_LEVELS = 5_000


@dataclass(frozen=True)
class Contrasts:
    """One of `NAMES` with the options of R's `C`, or a user's own matrix."""

    name: str = "treatment"
    base: int = 1
    """Of treatment contrasts: the reference level, from 1."""
    scores: tuple[float, ...] = ()
    """Of polynomial contrasts: where the levels lie, if not evenly."""
    count: int | None = None
    """How many of the columns to keep."""
    rows: tuple[tuple[float, ...], ...] = ()
    row_names: tuple[str, ...] = ()
    column_names: tuple[str, ...] = ()
    names_levels: bool = True
    """Whether treatment contrasts are named by their levels, and not by number."""

    @classmethod
    def of(cls, label: str, given: Any) -> Self:
        """From an entry of `contrasts=`: a name, or an array or frame with a row for each level."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            if (name := given.removeprefix("contr.")) not in NAMES:
                known = [f"contr.{name}" for name in NAMES]
                raise FormulaError(f"there are no contrasts {given!r}. {suggest(given, known)}")
            return cls(name)
        names = list(given) if isinstance(given, Mapping) else getattr(given, "column_names", None)
        names = list(getattr(given, "columns", ()) if names is None else names)
        try:
            matrix = (
                np.array([given[x] for x in names], float).T if names else np.array(given, float)
            )
        except (TypeError, ValueError):
            matrix = np.empty(0)
        if matrix.ndim not in (1, 2) or not matrix.size or not np.isfinite(matrix).all():
            raise FormulaError(
                f"the contrasts of {label} must be a name such as 'contr.sum', or a matrix of "
                "numbers with a row for each level"
            )
        index = given.index if hasattr(given, "iloc") else ()
        return cls(
            "matrix",
            rows=tuple(map(tuple, matrix.reshape(len(matrix), -1).tolist())),
            row_names=() if list(index) == list(range(len(index))) else tuple(map(str, index)),
            column_names=tuple(names) if all(isinstance(x, str) for x in names) else (),
        )

    def matrix(self, label: str, levels: Sequence[str]) -> tuple[Any, list[str]]:
        """C as a sparse array, (levels, columns), and what each column adds to the label."""
        from scipy import sparse

        k = len(levels)
        numbers = [str(j) for j in range(1, k + 1)]
        if self.name in ("treatment", "SAS"):
            base = k if self.name == "SAS" else self.base
            _require(base <= k, label, f"have the base {base}, but there are {k} levels")
            kept = [j for j in range(k) if j != base - 1]
            names = [(levels if self.names_levels else numbers)[j] for j in kept]
            matrix = sparse.eye_array(k, format="csr")[:, kept]
        elif self.name == "sum":
            matrix, names = sparse.vstack([sparse.eye_array(k - 1), -np.ones((1, k - 1))]), numbers
        elif self.name == "helmert":
            _require(
                k <= _MAX_HELMERT_LEVELS, label, f"take {_MAX_HELMERT_LEVELS:,} levels at most"
            )
            matrix, names = (
                (np.diag(np.arange(1, k + 1)) - np.triu(np.ones((k, k))))[:, 1:],
                numbers,
            )
        elif self.name == "poly":
            matrix = _polynomials(label, np.array(self.scores or range(k), float), k)
            names = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, k))]
        else:
            matrix, names = self._given(label, levels), list(self.column_names) or numbers
        count = min(self.count or k, matrix.shape[1])
        return sparse.csr_array(matrix, dtype=float)[:, :count], names[:count]

    def _given(self, label: str, levels: Sequence[str]) -> Floats:
        rows = np.array(self.rows)
        problem = f"need a row for each level in use: {some_of(levels)}"
        if self.row_names:
            _require(sorted(self.row_names) == sorted(levels), label, problem)
            rows = rows[[self.row_names.index(level) for level in levels]]
        _require(len(rows) == len(levels), label, problem)
        return rows


def _polynomials(label: str, scores: Floats, k: int) -> Floats:
    """The orthonormal polynomials of degrees 1 to k - 1 at the scores, by Gram and Schmidt."""
    _require(len(set(scores)) == len(scores) == k, label, f"need {k} distinct scores")
    _require(k <= _MAX_POLYNOMIAL_LEVELS, label, f"take {_MAX_POLYNOMIAL_LEVELS} levels at most")
    basis = np.full((k, k), k**-0.5)
    for degree in range(1, k):
        column, earlier = (scores - scores.mean()) * basis[degree - 1], basis[:degree]
        for _ in range(2):  # The second time removes the rounding error of the first.
            column -= earlier @ column @ earlier
        basis[degree] = column / np.linalg.norm(column)
    return basis[1:].T


def _require(holds: bool, label: str, problem: str) -> None:
    if not holds:
        raise FormulaError(f"the contrasts of {label} {problem}")
