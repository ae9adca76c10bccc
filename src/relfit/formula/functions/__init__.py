"""The functions that a formula may call, by R's names."""

from relfit.formula.functions import arithmetic, bases, factors, statistics, vectors
from relfit.formula.functions.arguments import Arguments, FormulaFunction

FUNCTIONS: dict[str, FormulaFunction] = {
    **arithmetic.FUNCTIONS,
    **bases.FUNCTIONS,
    **factors.FUNCTIONS,
    **statistics.FUNCTIONS,
    **vectors.FUNCTIONS,
}
PACKAGES = ("base", "splines", "stats")


# For what R's users often try, the nearest name would only mislead.
ADVICE = {
    name: advice
    for names, advice in {
        "s te lo rcs": "For a smooth curve, write ns(x, df = 4).",
        "contr.treatment contr.sum contr.helmert contr.poly contr.SAS": (
            "Name the contrasts without calling them, as in C(x, treatment, base = 2)."
        ),
        "format months weekdays year month substr paste paste0 tolower toupper grepl": (
            "Make that a column of the table first."
        ),
    }.items()
    for name in names.split()
}

__all__ = ["ADVICE", "FUNCTIONS", "PACKAGES", "Arguments"]
