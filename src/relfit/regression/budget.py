"""Choose a solver that fits in memory, and make room for it."""

from functools import partial

from relfit.errors import FitError
from relfit.formula.columns import Column
from relfit.regression.inputs import MIN_ALLOWANCE, Inputs
from relfit.regression.problem import Problem
from relfit.runtime import SpillBuffer, format_size

# A factor is an id if it has this many levels for each row, and more levels than one of these.
_ID_LEVELS_A_ROW = 0.9
_ID_LEVELS_IN_DOT = 100
_ID_LEVELS_NAMED = 2_000


def make_room(
    problem: Problem, inputs: Inputs, solver: str, *, penalised: bool, fits: int = 1, kept: int = 1
) -> bool:
    """Spill enough rows for `fits` solvers that each keep `kept` coefficient vectors.

    Returns whether X'WX fits as well. Raises if `solver` cannot do without it.
    """
    width, allowance = problem.width, inputs.allowance
    vectors = fits * inputs.vector_bytes(width, len(problem.products.columns), kept)
    matrices = 8 * width * (width * (2 * fits + 3 if penalised else 2) + fits * kept)
    if matrices <= allowance:
        matrices += 8 * fits * inputs.copies * problem.products.gram_size
    has_gram = matrices <= allowance

    if not has_gram and solver == "irls":
        raise _too_wide(problem, inputs, matrices, "Raise the limit, or use solver='lbfgs'.")
    if not has_gram and not penalised and width >= problem.survey.nobs:
        advice = f"With only {problem.survey.nobs:,} rows it also needs a penalty (lambda_)."
        raise _too_wide(problem, inputs, matrices, advice)
    if not has_gram and vectors > allowance:
        advice = "Raise the limit" + (", or use fewer folds." if fits > 1 else ".")
        raise _too_wide(problem, inputs, vectors, advice)
    needed = matrices if has_gram else vectors
    if needed > MIN_ALLOWANCE / 2:
        problem.frame.placed.update(partial(SpillBuffer.shrink, share=1 - needed / allowance))
    return has_gram


def refuse_ids(problem: Problem, *, penalised: bool) -> None:
    """Refuse a factor that gives nearly every row a coefficient of its own.

    A small one is a saturated model, as in R. Under a penalty, one that is named may be meant.
    """
    variables, rows = problem.design.variables, problem.frame.rows
    for label in variables.factors:
        x, count = variables.expressions[label], len(problem.design.levels[label])
        in_dot = isinstance(x, Column) and x.name in variables.terms.dot
        many = count > _ID_LEVELS_IN_DOT if in_dot else count > _ID_LEVELS_NAMED and not penalised
        if many and count > _ID_LEVELS_A_ROW * rows:
            advice = f"Leave it out with . - {label}" if in_dot else "Drop it, or set lambda_"
            raise FitError(
                f"{label} has {count:,} levels in {rows:,} rows, as an id has, so it would fit "
                f"each row by itself. {advice}. If it holds measurements, enter them as numbers."
            )


def _too_wide(problem: Problem, inputs: Inputs, needed: int, advice: str) -> FitError:
    widest = max(problem.design.terms, key=lambda term: len(term.columns))
    return FitError(
        f"the model is too wide for memory_limit={format_size(inputs.memory_limit)}: its "
        f"{problem.width:,} columns need {format_size(needed)}. The term {widest.label} makes "
        f"{len(widest.columns):,} of them; drop it, or merge its levels. {advice}"
    )
