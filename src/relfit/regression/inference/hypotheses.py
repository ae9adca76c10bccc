"""Linear hypotheses L beta = c, read from equations in the coefficients' names, and their test."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.arrays import Floats, Mask
from relfit.errors import FitError, suggest
from relfit.regression.inference.wald import Hypothesis, chi_square_test, uses_f
from relfit.regression.matrix.cholesky import inverse_cholesky
from relfit.regression.result import RegressionResult

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_OPERATOR = re.compile(r"==?|[-+*/]")
_WORD = re.compile(r"[^\s=+*/-]*")
_CONSTANT = -1
_DEPENDENT = 1e-12
_MAX_NUMBERS = 20_000_000

_Linear = dict[int, float]
"""The multiple of each coefficient, by its index, and of `_CONSTANT`."""


def wald_test(fit: RegressionResult, hypothesis: object, test: str | None) -> pa.Table:
    """The table of `Regression.wald`."""
    from scipy import sparse

    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not isinstance(texts, Sequence) or not texts or not all(isinstance(x, str) for x in texts):
        raise FitError("a hypothesis is an equation such as 'x = z', a term, or a list of those")
    use_f, indices = uses_f(fit, test), {name: j for j, name in enumerate(fit.names)}
    equations = [row for text in texts for row in _equations(fit, text, indices)]
    if not (wide := fit.sparse_covariance) or len(equations) * wide.own.shape[1] > _MAX_NUMBERS:
        fit.require_vcov_root()
    constants = np.array([row.pop(_CONSTANT, 0.0) for row in equations])
    rows = sparse.lil_array((len(equations), len(fit.beta)))
    for i, row in enumerate(equations):
        rows[i, list(row)] = list(row.values())
    kept = _independent(rows := rows.tocsr())
    if not _are_consistent(rows, constants, kept):
        raise FitError("the equations contradict each other")
    rows, df = rows[kept], int(kept.sum())
    gaps = rows @ np.nan_to_num(fit.beta) + constants[kept]
    chi_square = Hypothesis(np.ones(df, bool)).chi_square(gaps, _root(fit, rows), fit.vcov_signs)
    result = chi_square_test(chi_square, df, fit.df_residual, use_f)
    return pa.Table.from_pylist(
        [{"statistic": result["statistic"], "df": df, "p_value": result["p_value"]}]
    )


def _root(fit: RegressionResult, rows: Any) -> Floats:
    """L F, with F F' the covariance."""
    if wide := fit.sparse_covariance:
        return np.asarray(rows @ wide.own + (rows @ wide.loadings @ wide.mixing) @ wide.shared)
    return np.asarray(rows @ fit.require_vcov_root())


def _independent(rows: Any) -> Mask:
    """The equations that do not follow from those before them."""
    gram = (rows @ rows.T).toarray()
    return inverse_cholesky(gram, _DEPENDENT * gram.diagonal()).kept


def _are_consistent(rows: Any, constants: Floats, kept: Mask) -> bool:
    gram = (rows @ rows[kept].T).toarray()
    implied = gram @ np.linalg.solve(gram[kept], constants[kept])
    return bool(np.allclose(implied[~kept], constants[~kept], atol=1e-9 * np.abs(constants).max()))


def _equations(fit: RegressionResult, text: str, indices: dict[str, int]) -> list[_Linear]:
    """Each as an expression that is 0."""
    for term in fit.design.terms:
        if term.label == text.strip():
            if not len(tested := np.flatnonzero(fit.coefficients_of(term) & ~fit.aliased)):
                raise FitError(f"{term.label} is aliased, so it has no estimate to test")
            return [{j: 1.0} for j in tested.tolist()]
    sides = _sides(text, _tokens(text, indices))
    equations = []
    for left, right in pairwise(sides if len(sides) > 1 else [*sides, {}]):
        row = {j: left.get(j, 0) - right.get(j, 0) for j in left | right}
        used = [j for j, multiple in row.items() if multiple and j != _CONSTANT]
        if not used or not np.isfinite(list(row.values())).all():
            raise FitError(f"the hypothesis {text!r} must put a finite limit on some coefficient")
        if aliased := [fit.names[j] for j in used if fit.aliased[j]]:
            raise FitError(f"{aliased[0]} is aliased, so it has no estimate to test")
        equations.append(row)
    return equations


def _tokens(text: str, indices: dict[str, int]) -> list[str | _Linear]:
    """Operators, and operands. Names may hold any character, so the longest that fits is taken."""
    tokens: list[str | _Linear] = []
    rest = text.strip()
    while rest:
        spellings = {x: j for name, j in indices.items() for x in (name, f"`{name}`") if x in rest}
        number = _NUMBER.match(rest)
        fitting = [
            x
            for x in (*spellings, *([number[0]] if number else []))
            if rest.startswith(x) and not _word(rest[len(x) :])
        ]
        if token := max(fitting, key=len, default=""):
            tokens.append(
                {spellings[token]: 1} if token in spellings else {_CONSTANT: float(token)}
            )
        elif operator := _OPERATOR.match(rest):
            tokens.append((token := operator[0])[0])
        else:
            raise FitError(
                f"in the hypothesis {text!r}, {_word(rest)!r} is neither a coefficient nor a "
                f"number. {suggest(_word(rest), indices)}"
            )
        rest = rest[len(token) :].lstrip()
    return tokens


def _word(text: str) -> str:
    """What comes before the first space or operator."""
    return match[0] if (match := _WORD.match(text)) else ""


def _sides(text: str, tokens: list[str | _Linear]) -> list[_Linear]:
    """The expressions between the equals signs: sums of products."""
    unreadable = FitError(
        f"cannot read the hypothesis {text!r}. It must be linear, as in '2 * x - z = 1'. "
        "Give several equations as a list."
    )
    sides: list[_Linear] = [defaultdict(float)]
    index, multiple, pending = _CONSTANT, 1.0, "*"
    for token in [*tokens, "="]:
        if isinstance(token, dict):
            [(j, value)] = token.items()
            is_name = j != _CONSTANT
            if not pending or (is_name and index != _CONSTANT):
                raise unreadable
            if pending == "/" and (is_name or value == 0):
                raise unreadable
            index = j if is_name else index
            multiple, pending = multiple * value if pending == "*" else multiple / value, ""
        elif pending:
            if token not in "+-":
                raise unreadable
            multiple *= -1 if token == "-" else 1
        elif token in "*/":
            pending = token
        else:
            sides[-1][index] += multiple
            sides += [defaultdict(float)] if token == "=" else []
            index, multiple, pending = _CONSTANT, -1.0 if token == "-" else 1.0, "*"
    return sides[:-1]
