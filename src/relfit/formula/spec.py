"""A model's formula, with the arguments of R's `glm` that choose and weigh its rows."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from relfit.errors import FormulaError
from relfit.formula.contrasts import Contrasts
from relfit.formula.deparse import deparse
from relfit.formula.syntax import Formula, Name, names_in, parse, parse_expression

ContrastsArgument = Mapping[str, Any] | None
# In `contrasts`, these names set the default for a kind of factor.
UNORDERED, ORDERED = "(unordered)", "(ordered)"


def contrasts_for(terms: Iterable[Iterable[str]], given: Mapping[str, Any]) -> dict[str, Any]:
    """The contrasts that still apply to a formula with these terms."""
    kept = {UNORDERED, ORDERED}.union(*terms)
    return {name: x for name, x in given.items() if {name, deparse(Name(name))} & kept}


@dataclass(frozen=True)
class ModelSpec:
    formula: str
    subset: str | None = None
    """An R expression: a condition on rows, or constant row numbers."""
    weights: str | None = None
    """A column's name, or an R expression."""
    contrasts: Mapping[str, Contrasts] = field(default_factory=dict)
    """By the label of a factor."""
    classes: bool = False
    """Whether the response names classes. It is then a factor, whatever its column holds, and an
    offset may have a column for each class."""

    @classmethod
    def of(
        cls, formula: str, subset: Any = None, weights: Any = None, contrasts: Any = None
    ) -> Self:
        """From a user's arguments."""
        for name, given, example in ("subset", subset, "age > 30"), ("weights", weights, "1 / x"):
            if given is not None and not isinstance(given, str):
                raise FormulaError(
                    f"{name} must be a column's name or an R expression, such as {example!r}, "
                    f"not a {type(given).__name__}"
                )
        if contrasts is not None and not isinstance(contrasts, Mapping):
            raise FormulaError("contrasts must be a dict, such as {'dose': 'contr.poly'}")
        checked = {str(x): Contrasts.of(x, given) for x, given in (contrasts or {}).items()}
        return cls(formula, subset, weights, checked)

    def row_expressions(self, columns: Collection[str]) -> dict[str, Formula]:
        """Those of `subset` and `weights` that are given. A column's name needs no backquotes."""
        given = {"subset": self.subset, "weights": self.weights}
        return {
            role: Formula(text, None, Name(text)) if text in columns else parse_expression(text)
            for role, text in given.items()
            if text is not None
        }

    def names(self) -> set[str]:
        """Whatever may be a column's name."""
        parsed = parse(self.formula)
        trees, texts = [parsed.left, parsed.right], set(filter(None, [self.subset, self.weights]))
        for text in texts:
            with suppress(FormulaError):
                trees.append(parse_expression(text).right)
        return texts | {name.name for tree in trees if tree for name in names_in(tree)}
