"""A Cox fit in R's layout, and its tests that every coefficient is 0."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy import special

from relfit.regression.inference.wald import Hypothesis, coefficient_tests, confidence_intervals
from relfit.regression.matrix.scaling import row_norms
from relfit.regression.report import formatting
from relfit.regression.report.formatting import PrintedText, format_column, format_number, printable
from relfit.regression.report.summary import LEGEND, coefficient_columns, table_html
from relfit.regression.survival.result import CoxResult

_HEADINGS = {
    "likelihood ratio": "Likelihood ratio test",
    "Wald": "Wald test",
    "score": "Score (logrank) test",
}


def global_tests(fit: CoxResult) -> pa.Table:
    root, df = fit.require_vcov_root(), int((~fit.aliased).sum())
    statistics = {
        "likelihood ratio": max(fit.null_deviance - fit.deviance, 0),
        "Wald": Hypothesis(~fit.aliased).chi_square(fit.beta, root) if df else 0.0,
        "score": fit.score_test,
    } | ({"robust score": fit.robust_score_test} if fit.info.robust else {})
    values = np.array(list(statistics.values()), float)
    p_values = special.chdtrc(df, values) if df else values * math.nan
    columns = {"statistic": values, "df": [df] * len(values), "p_value": p_values}
    return pa.table({"test": list(statistics), **columns})


def cox_summary(fit: CoxResult) -> PrintedText:
    lines = ["Call:", _call(fit), "", *_counts(fit), ""]
    if not len(fit.beta):
        return PrintedText(
            "\n".join([*lines, f"Null model: log likelihood= {fit.log_likelihood:.7g}"])
        )
    columns = _coefficient_columns(fit)
    lines += formatting.table(fit.names, columns)
    if any(mark.strip() for mark in columns.get("", [])):
        lines += ["---", LEGEND]
    if fit.vcov_root is not None:
        lower, upper = confidence_intervals(fit, 0.95)
        logs = {
            "exp(coef)": fit.beta,
            "exp(-coef)": -fit.beta,
            "lower .95": lower,
            "upper .95": upper,
        }
        with np.errstate(over="ignore"):
            ratios = {name: format_column(np.exp(x), 4) for name, x in logs.items()}
        lines += ["", *formatting.table(fit.names, dict(ratios))]
    return PrintedText("\n".join([*lines, "", *_footer(fit)]))


def cox_html(fit: CoxResult) -> str:
    return table_html(_call(fit), fit.names, _coefficient_columns(fit), _counts(fit) + _footer(fit))


def _call(fit: CoxResult) -> str:
    spec = fit.design.spec
    given = {"formula": " ".join(spec.formula.split()), "weights": spec.weights}
    given |= {"subset": spec.subset, "cluster": fit.cluster_by}
    if fit.info.lambda_:
        given |= {"lambda": f"{fit.info.lambda_:g}", "alpha": f"{fit.info.alpha:g}"}
    given["ties"] = None if fit.ties == "efron" else f'"{fit.ties}"'
    return printable(f"coxph({', '.join(f'{k} = {x}' for k, x in given.items() if x)})")


def _counts(fit: CoxResult) -> list[str]:
    lines, dropped = [f"  n= {fit.rows}, number of events= {fit.nobs}"], fit.info.dropped
    deleted = f"   ({dropped} observation{'s' * (dropped > 1)} deleted due to missingness)"
    return [*lines, deleted] if dropped else lines


def _coefficient_columns(fit: CoxResult) -> dict[str, Sequence[str]]:
    with np.errstate(over="ignore"):
        ratios = np.exp(fit.beta)
    usual = coefficient_columns(fit)
    if fit.vcov_root is None:
        return {"coef": usual["Estimate"], "exp(coef)": format_column(ratios, 4)}
    errors = coefficient_tests(fit)["std_error"]
    numbers = {"exp(coef)": ratios, "se(coef)": errors}
    if fit.naive_vcov_root is not None:
        naive = np.where(fit.aliased, np.nan, row_norms(fit.naive_vcov_root))
        numbers |= {"se(coef)": naive, "robust se": errors}
    estimates, others = formatting.estimate_columns(fit.beta, np.concatenate([*numbers.values()]))
    count = len(estimates)
    columns = {name: others[i * count : (i + 1) * count] for i, name in enumerate(numbers)}
    tests = {"z": usual["z value"], "Pr(>|z|)": usual["Pr(>|z|)"], "": usual[""]}
    return {"coef": estimates, **columns, **tests}


def _footer(fit: CoxResult) -> list[str]:
    if fit.vcov_root is None:
        used = np.count_nonzero(fit.beta)
        return [f"Penalised fit with {used} nonzero coefficients; tests do not apply"]
    estimate, error = (format_number(round(x, 3)) for x in fit.concordance)
    lines = [f"Concordance= {estimate}  (se = {error} )"]
    for row in global_tests(fit).to_pylist():
        statistic = format_number(round(row["statistic"], 2))
        p_value = "<2e-16" if row["p_value"] < 2.2e-16 else format_number(row["p_value"], 1)
        if row["test"] == "robust score":
            lines[-1] += f",   Robust = {statistic}  p={p_value}"
        else:
            lines.append(
                f"{_HEADINGS[row['test']]:21}= {statistic}  on {row['df']} df,   p={p_value}"
            )
    if fit.info.robust:
        lines += [
            "",
            f"Robust errors, {fit.info.robust}. Only the Wald and robust score tests use them.",
        ]
    return lines if fit.converged else [*lines, "The fit did not converge"]
