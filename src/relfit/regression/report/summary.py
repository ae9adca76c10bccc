"""A fit in R's layout or as a notebook's table, and the summary of a path."""

import math
from collections.abc import Sequence
from html import escape

import numpy as np
import pyarrow as pa
from scipy import special

from relfit.arrays import Floats, Indices
from relfit.errors import some_of
from relfit.regression.inference.wald import Hypothesis, coefficient_tests
from relfit.regression.likelihoods.families import NegativeBinomial, Quasi, Tweedie
from relfit.regression.report import formatting
from relfit.regression.report.formatting import PrintedText, format_column, format_number, printable
from relfit.regression.result import FitResult, PathResult, RegressionResult

LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_MAX_HTML_ROWS = 500
_MAX_TERM_ROWS = 100
_FOLDED_TERM_ROWS = 3


def fit_summary(fit: FitResult) -> PrintedText:
    (shown, folds), aliased = _folded(fit), int(fit.aliased.sum())
    columns, heading = coefficient_columns(fit, shown), "Coefficients:"
    if aliased:
        heading += f" ({aliased} not defined because of singularities)"
    table = formatting.table([fit.design.names[j] for j in shown], columns)
    for row, line in reversed(folds.items()):
        table.insert(1 + row, line)
    if any(mark.strip() for mark in columns.get("", [])):
        table += ["---", LEGEND]
    return PrintedText("\n".join(["Call:", _call(fit), "", heading, *table, "", *_footer(fit)]))


def _folded(fit: FitResult) -> tuple[Indices, dict[int, str]]:
    """The columns to list, and the lines that stand for the others, by the rows before each."""
    shown, folds = np.ones(len(fit.beta), bool), {}
    for term in fit.design.terms:
        if len(term.columns) > _MAX_TERM_ROWS:
            hidden = term.columns[_FOLDED_TERM_ROWS:]
            shown[hidden.start : hidden.stop] = False
            line = f"... and {len(hidden):,} more of {printable(term.label)}: see tidy()"
            folds[int(shown[: hidden.start].sum())] = line
    return np.flatnonzero(shown), folds


def fit_html(fit: FitResult) -> str:
    return table_html(_call(fit), fit.design.names, coefficient_columns(fit), _footer(fit))


def table_html(
    caption: str, names: Sequence[str], columns: dict[str, Sequence[str]], lines: Sequence[str]
) -> str:
    """A row for each name, over some lines of plain text."""

    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = list(zip(names, *columns.values(), strict=True))
    body = [row("td", cells) for cells in rows[:_MAX_HTML_ROWS]]
    if len(rows) > _MAX_HTML_ROWS:
        body.append(row("td", [f"and {len(rows) - _MAX_HTML_ROWS:,} more: see tidy()"]))
    footer = escape("\n".join(lines))
    return (
        f"<table><caption>{escape(caption)}</caption>"
        f"<thead>{row('th', ['', *columns])}</thead><tbody>{''.join(body)}</tbody></table>"
        f"<pre>{footer}</pre>"
    )


def path_table(path: PathResult) -> pa.Table:
    columns = {
        "lambda": path.lambdas,
        "nonzero": np.count_nonzero(path.slopes()[1], axis=1),
        "deviance_ratio": 1 - path.deviances / path.template.null_deviance,
    }
    if path.cv:
        columns |= {"cv_deviance": path.cv.mean, "cv_std_error": path.cv.std_error}
    return pa.table(columns)


def path_summary(path: PathResult) -> PrintedText:
    rows = path.chosen() if path.cv else {str(i + 1): i for i in range(len(path.lambdas))}
    table = path_table(path).take(list(rows.values())).to_pydict()
    lines = formatting.table(list(rows), {name: format_column(x, 4) for name, x in table.items()})
    return PrintedText("\n".join([path_heading(path), "", *lines]))


def path_heading(path: PathResult) -> str:
    fit = path.template
    return printable(
        f"{fit.likelihood.name} path: {fit.design.formula}; alpha {fit.info.alpha:g}, "
        f"{len(path.lambdas)} lambdas, {fit.rows:,} rows, solver {fit.info.solver}"
    )


def _call(fit: FitResult) -> str:
    info, family = fit.info, fit.family
    arguments = [f"formula = {' '.join(fit.design.formula.split())}"]
    if not info.linear:
        power = f"power = {family.power:g}, " if isinstance(family, Tweedie) else ""
        variance = f', variance = "{family.variance_name}"' if isinstance(family, Quasi) else ""
        arguments.append(f'family = {family.name}({power}link = "{family.link.name}"{variance})')
    spec = fit.design.spec
    arguments += [f"{x} = {text}" for x in ("weights", "subset") if (text := getattr(spec, x))]
    if info.lambda_:
        arguments.append(f"lambda = {info.lambda_:g}, alpha = {info.alpha:g}")
    return printable(f"{'lm' if info.linear else 'glm'}({', '.join(arguments)})")


def coefficient_columns(
    fit: RegressionResult, shown: Indices | slice = slice(None)
) -> dict[str, Sequence[str]]:
    if not fit.has_errors:
        return {"Estimate": [format_number(x, 6) if x else "." for x in fit.beta[shown]]}
    tests = {name: column[shown] for name, column in coefficient_tests(fit).items()}
    letter = "z" if math.isinf(fit.test_df) else "t"
    estimates, errors = formatting.estimate_columns(tests["estimate"], tests["std_error"])
    return {
        "Estimate": estimates,
        "Std. Error": errors,
        f"{letter} value": format_column(np.round(tests["statistic"], 3), 4),
        f"Pr(>|{letter}|)": formatting.p_value_column(tests["p_value"]),
        "": [formatting.stars(p_value).ljust(3) for p_value in tests["p_value"]],
    }


def _footer(fit: FitResult) -> list[str]:
    info = fit.info
    plural = "s" * (info.dropped > 1)
    missing = [f"  ({info.dropped} observation{plural} deleted due to missingness)"]
    footer = _lm_footer if info.linear else _glm_footer
    lines = footer(fit, missing if info.dropped else [])
    if fit.effects is not None:
        lines += _effects_lines(fit, fit.effects)
    if info.robust:
        lines.append(f"Standard errors: robust, {printable(info.robust)}")
    if info.solver == "lbfgs":
        lines.append(f"Solver: L-BFGS, a first-order method; {info.iterations} iterations")
    if info.solver == "sgd":
        lines.append(f"Solver: SGD, {info.iterations} steps; the estimates are approximate")
    if not fit.has_errors and not info.lambda_:
        lines.append("X'WX does not fit in memory: no standard errors")
    if info.unknown_rank:
        lines.append(
            "Collinear columns share their effect, and all count against the degrees of freedom"
        )
    if not fit.converged:
        lines.append("The fit did not converge")
    return lines


def _effects_lines(fit: FitResult, effects: Floats) -> list[str]:
    design, info = fit.design, fit.info
    labels = design.variables.terms.absorbed
    counts = [int(np.isfinite(effects[design.effects[label]]).sum()) for label in labels]
    listed = ", ".join(f"{x} ({_counted(n, 'level')})" for x, n in zip(labels, counts, strict=True))
    lines = [f"Absorbed effects: {listed}"]
    if redundant := sum(counts) - (fit.nobs - fit.df_residual - int((~fit.aliased).sum())):
        lines[0] += f"; {_counted(redundant, 'redundant level')}"
    if info.bounded_rank:
        lines.append("More levels may be redundant: the degrees of freedom are a lower bound")
    if info.infinite_rows:
        lost = _counted(info.infinite_rows, "observation")
        lost += f" and {_counted(info.infinite_levels, 'group')}" if info.infinite_levels else ""
        lines.append(f"  ({lost} dropped, as effects would be infinite)")
    if aliased := [design.names[j] for j in np.flatnonzero(fit.aliased)]:
        lines.append(f"Collinear with the effects, or with earlier columns: {some_of(aliased)}")
    return list(map(printable, lines))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _null_df(fit: FitResult) -> int:
    return fit.nobs - fit.design.variables.terms.intercept


def _lm_footer(fit: FitResult, missing: list[str]) -> list[str]:
    df_residual, null_df = fit.df_residual, _null_df(fit)
    error = format_number(math.sqrt(fit.dispersion))
    lines = [f"Residual standard error: {error} on {df_residual} degrees of freedom", *missing]
    if null_df > df_residual > 0:
        adjusted = 1 - (1 - fit.r_squared) * null_df / df_residual
        lines += [
            f"Multiple R-squared:  {fit.r_squared:.4g},\tAdjusted R-squared:  {adjusted:.4g}",
            *_overall_test(fit),
        ]
    return lines


def _overall_test(fit: FitResult) -> list[str]:
    """That every coefficient but the intercept is 0. A robust test leaves absorbed effects free."""
    name, df = "F-statistic", _null_df(fit) - fit.df_residual
    gain = fit.null_deviance - fit.deviance
    chi_square = gain / fit.dispersion if fit.dispersion else math.nan
    if fit.info.robust:
        slopes = ~fit.aliased
        slopes[: int(fit.design.intercept)] = False
        if fit.vcov_root is None or not slopes.any():
            return []
        name, df = "Wald F-statistic", int(slopes.sum())
        chi_square = Hypothesis(slopes).statistic(fit)
    p_value = special.fdtrc(df, fit.df_residual, f := chi_square / df)
    shown = "< 2.2e-16" if p_value < 2.2e-16 else format_number(p_value)
    return [f"{name}: {f:.4g} on {df} and {fit.df_residual} DF,  p-value: {shown}"]


def _glm_footer(fit: FitResult, missing: list[str]) -> list[str]:
    info, family = fit.info, fit.family
    dfs = (_null_df(fit), fit.df_residual)
    deviances = format_column([fit.null_deviance, fit.deviance], 5)
    width, df_width = max(map(len, deviances)), len(str(dfs[0]))
    lines = [
        f"{label:>8} deviance: {deviance:>{width}}  on {df:>{df_width}}  degrees of freedom"
        for label, deviance, df in zip(("Null", "Residual"), deviances, dfs, strict=True)
    ] + missing
    if info.lambda_:
        used = np.count_nonzero(fit.beta[int(fit.design.intercept) :])
        return [*lines, f"Penalised fit with {used} nonzero coefficients; tests do not apply"]
    dispersion = format_number(fit.dispersion, 7)
    heading = f"(Dispersion parameter for {family.name} family taken to be {dispersion})"
    lines = [heading, "", *lines, f"AIC: {format_number(fit.aic, 5)}", ""]
    if info.solver == "irls":
        lines.append(f"Number of Fisher Scoring iterations: {info.iterations}")
    if isinstance(family, NegativeBinomial):
        error = info.theta_std_error
        origin = "given" if error is None else f"Std. Err. {format_number(error)}"
        lines.append(f"Theta: {format_number(family.theta)} ({origin})")
    return lines
