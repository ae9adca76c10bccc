"""Which terms a scope names, and which of them may enter or leave a model."""

from collections.abc import Sequence

from relfit.errors import FitError, suggest
from relfit.formula import Design, Term
from relfit.formula.syntax import parse
from relfit.formula.terms import expand
from relfit.formula.update import as_operand, updated_terms

ScopeArgument = str | Sequence[str]
Labels = tuple[str, ...]
"""A term, as its variables."""


def is_formula(scope: object) -> bool:
    return isinstance(scope, str) and "~" in scope


def named_terms(design: Design, scope: object) -> list[Labels]:
    """Those of a formula, in which `.` is the model's; or of a list of labels."""
    own = design.variables.terms
    if isinstance(scope, str) and is_formula(scope):
        terms = updated_terms(design.formula, scope, own.dot)
        if terms.absorbed and set(terms.absorbed) != set(own.absorbed):
            raise FitError("a scope cannot change the absorbed effects. Use update and anova.")
        return list(terms.terms)
    labels = [scope] if isinstance(scope, str) else scope
    if not isinstance(labels, Sequence) or not all(isinstance(label, str) for label in labels):
        raise FitError("scope must be a formula such as '~ . + a:b', or a list of terms' labels")
    known = {":".join(term): term for term in own.terms}
    return [known.get(label) or _parse_term(label) for label in labels]


def _parse_term(label: str) -> Labels:
    terms = expand(parse(f"~ {label}"), ())
    if len(terms.terms) != 1 or terms.absorbed or terms.offsets or not terms.intercept:
        raise FitError(f"{label!r} is not one term. For several, give a formula: '~ . + {label}'")
    return terms.terms[0]


def written(term: Labels) -> str:
    return ":".join(map(as_operand, term))


def find_terms(design: Design, named: Sequence[Labels]) -> list[Term]:
    own = {term.variables: term for term in design.terms}
    for term in named:
        if frozenset(term) not in own:
            hint = suggest(":".join(term), (x.label for x in design.terms))
            raise FitError(f"the model has no term {':'.join(term)!r}. {hint}")
    return [own[frozenset(term)] for term in named]


def droppable(design: Design) -> list[Term]:
    """The terms that no other contains."""
    terms = design.terms
    return [term for term in terms if not any(term.variables < x.variables for x in terms)]


def addable(design: Design, upper: Sequence[Labels]) -> list[Labels]:
    """The terms that the model lacks, and that contain no other that it lacks."""
    own = set(map(frozenset, design.variables.terms.terms))
    new = {frozenset(term): term for term in upper if frozenset(term) not in own}
    return [term for variables, term in new.items() if not any(x < variables for x in new)]
