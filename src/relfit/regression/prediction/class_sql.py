"""A model of classes as SQL: the probability of each class, or the likeliest."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from relfit.arguments import choice
from relfit.arrays import Floats
from relfit.errors import FitError
from relfit.formula.sql import Predictor, dialect_named
from relfit.formula.sql.predictor import MAX_SQL_CHARACTERS, Sum, check_names
from relfit.formula.sql.values import case, guarded, joined, too_large
from relfit.regression.likelihoods.ordinal import OrdinalLikelihood
from relfit.regression.prediction.classes import likelihood_of
from relfit.regression.prediction.sql import ScaledEta, inestimable, inverse_link_sql
from relfit.regression.result import RegressionResult

# A thousand such odds still have a finite sum, and its reciprocal does not underflow.
_MAX_LOG_ODDS = 690.0


def class_sql(fit: RegressionResult, dialect: str, type: str, level: str | None) -> str:
    """The text of `ClassModel.to_sql`."""
    own = likelihood_of(fit)
    writer = (_OrdinalSql if isinstance(own, OrdinalLikelihood) else _MultinomialSql)(fit, dialect)
    if choice("type", type, ("probs", "class", "response")) == "class":
        if level is not None:
            raise FitError("level names the class whose probability is wanted. Drop it, or type.")
        return writer.guarded(writer.likeliest())
    if level is not None:
        index = own.classes.index(choice("level", level, own.classes))
        return writer.guarded(writer.probability(index))
    names = [f"prediction_{label}" for label in own.classes]
    check_names(names, writer.dialect)
    return ",\n".join(
        f"{writer.guarded(writer.probability(k))} AS {writer.dialect.quote_name(name)}"
        for k, name in enumerate(names)
    )


class _ClassSql(ABC):
    """Expressions are NULL where an input is missing, and are safe only inside `guarded`."""

    def __init__(self, fit: RegressionResult, dialect: str):
        self.dialect, self._fit = dialect_named(dialect), fit
        self._classes = likelihood_of(fit).classes
        self._predictor = Predictor(fit.design, self.dialect)
        self._inestimable = inestimable(fit, self._predictor)
        self._guards: dict[str, None] = {}
        self._characters = 0

    @abstractmethod
    def probability(self, k: int) -> str: ...

    @abstractmethod
    def margin(self, k: int, other: int) -> str:
        """A number that is positive where class k is likelier than the other."""

    def likeliest(self) -> str:
        """The first class that no later one beats."""
        count, dialect = len(self._classes), self.dialect
        texts = [dialect.shown_text.format(a=dialect.quote_text(x)) for x in self._classes]
        tests = [
            joined("AND", [f"{self.margin(k, other)} >= 0" for other in range(k + 1, count)])
            for k in range(count - 1)
        ]
        return case(
            "", zip([*tests, f"{self.margin(count - 2, count - 1)} < 0"], texts, strict=True)
        )

    def guarded(self, sql: str) -> str:
        return guarded([*self._guards, *self._inestimable], sql)

    def _linear(self, beta: Floats, offset_weights: Iterable[float]) -> Sum:
        total = self._predictor.linear(beta, [float(x) for x in offset_weights])
        self._guards |= dict.fromkeys(total.guards)
        self._characters += sum(map(len, total.parts))
        if self._characters > MAX_SQL_CHARACTERS:
            raise too_large()
        return total


class _MultinomialSql(_ClassSql):
    def probability(self, k: int) -> str:
        """1 / Σ exp(eta_j - eta_k), in which nothing overflows."""
        etas = [self._log_odds(other, k) for other in range(len(self._classes)) if other != k]
        odds = [f"EXP({eta.clipped(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)})" for eta in etas]
        missing = [self.dialect.missing.format(a=eta.sql) for eta in etas]
        return guarded(missing * self.dialect.least_skips_null, f"1 / {joined('+', ['1', *odds])}")

    def margin(self, k: int, other: int) -> str:
        sql = self._log_odds(k, other).sql
        return f"NULLIF({sql}, {self.dialect.nan})" if self.dialect.nan else sql

    def _log_odds(self, k: int, other: int) -> ScaledEta:
        fit, signs = self._fit, np.zeros(len(self._classes))
        signs[[k, other]] = 1, -1
        variables = fit.design.variables
        is_single = all(variables.expressions[x].width == 1 for x in variables.terms.offsets)
        total = self._linear(signs @ fit.likelihood.split(fit.parameters)[0], signs[is_single:])
        return ScaledEta(self.dialect, total.sql, total.scale)


class _OrdinalSql(_ClassSql):
    def probability(self, k: int) -> str:
        own = self._fit.likelihood
        assert isinstance(own, OrdinalLikelihood)
        # GLMs have no loglog link, so there the tails are the upper ones, under its mirror image.
        method, sign = ("cloglog", 1) if own.method == "loglog" else (own.method, -1)
        link, (beta, extras) = method.replace("logistic", "logit"), own.split(self._fit.parameters)
        cuts = np.append(0, extras)

        def tail(cut: int) -> str:
            if not 0 <= cut < len(cuts):
                return "1" if (cut < 0) == (sign > 0) else "0"
            shifted = beta[0] - cuts[cut] * (np.arange(len(beta[0])) == 0)
            return inverse_link_sql(link, self._linear(sign * shifted, [sign]), self.dialect)

        larger, smaller = (k - 1, k)[::sign]
        return f"({tail(larger)} - ({tail(smaller)}))"

    def margin(self, k: int, other: int) -> str:
        return f"{self.probability(k)} - {self.probability(other)}"
