"""The functions that a formula may call, by R's names."""

from relfit.formula.functions import arithmetic, bases, factors, statistics, survival, vectors
from relfit.formula.functions.arguments import Arguments, FormulaFunction

FUNCTIONS: dict[str, FormulaFunction] = {
    **arithmetic.FUNCTIONS,
    **bases.FUNCTIONS,
    **factors.FUNCTIONS,
    **statistics.FUNCTIONS,
    **survival.FUNCTIONS,
    **vectors.FUNCTIONS,
}
PACKAGES = ("base", "splines", "stats", "survival")


# For what R's users often try, the nearest name would only mislead.
ADVICE = {
    name: advice
    for names, advice in {
        "s te lo rcs": "For a smooth curve, write ns(x, df = 4).",
        "frailty frailty.gamma frailty.gaussian frailty.t": (
            "Frailty terms are not supported. For correlated rows, write cluster(x) or strata(x)."
        ),
        "pspline": "Penalised splines are not supported. For a smooth curve, write ns(x, df = 4).",
        "ridge": "Penalised terms are not supported. Use glmnet with family='cox' and alpha=0.",
        "tt": "Time transforms are not supported. Split rows in time: Surv(start, stop, status).",
        "Surv2": "Multi-state responses are not supported.",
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
