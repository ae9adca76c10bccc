"""Choose a solver that fits in memory, and make room for it."""

from functools import partial

from relfit.cluster import Shelf, format_size
from relfit.errors import FitError
from relfit.regression.inputs import Inputs
from relfit.regression.problem import Problem
from relfit.regression.solvers.lbfgs import HISTORY

# A limit set low to test spilling should not change the solver of a small model.
_LEAST_ALLOWANCE = 64_000_000


def make_room(
    problem: Problem, inputs: Inputs, solver: str, *, penalised: bool, fits: int = 1, kept: int = 1
) -> bool:
    """Spill enough rows for `fits` solvers that each keep `kept` coefficient vectors.

    Returns whether X'WX fits as well. Raises if `solver` cannot do without it.
    """
    width, copies = problem.width, inputs.runtime.partitions + 2
    allowance = max(inputs.memory_limit, _LEAST_ALLOWANCE)
    vectors = 8 * fits * (width * (kept + 4 * HISTORY) + 4 * copies * len(problem.products.columns))
    matrices = 8 * width * (width * (2 * fits + 3 if penalised else 2) + fits * kept)
    if matrices <= allowance:
        matrices += 8 * fits * copies * problem.products.gram_size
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
    if needed > _LEAST_ALLOWANCE / 2:
        problem.frame.placed.update(partial(Shelf.shrink, share=1 - needed / allowance))
    return has_gram


def _too_wide(problem: Problem, inputs: Inputs, needed: int, advice: str) -> FitError:
    widest = max(problem.design.terms, key=lambda term: len(term.columns))
    return FitError(
        f"the model is too wide for memory_limit={format_size(inputs.memory_limit)}: its "
        f"{problem.width:,} columns need {format_size(needed)}. The term {widest.label} makes "
        f"{len(widest.columns):,} of them; drop it, or merge its levels. {advice}"
    )
