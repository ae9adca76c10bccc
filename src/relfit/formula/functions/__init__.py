"""The functions that a formula may call, by R's names."""

from relfit.formula.functions import arithmetic, bases, factors, statistics, vectors
from relfit.formula.functions.arguments import Arguments, Function

FUNCTIONS: dict[str, Function] = {
    **arithmetic.FUNCTIONS,
    **bases.FUNCTIONS,
    **factors.FUNCTIONS,
    **statistics.FUNCTIONS,
    **vectors.FUNCTIONS,
}
PACKAGES = ("base", "splines", "stats")

__all__ = ["FUNCTIONS", "PACKAGES", "Arguments"]
