"""A model in R's layout, and as a table in a notebook."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from relfit.regression import formatting
from relfit.regression.families import NegativeBinomial, Tweedie
from relfit.regression.formatting import Text, number, printable, together
from relfit.regression.wald import Hypothesis

if TYPE_CHECKING:
    from relfit.regression.model import Model

_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_MAX_HTML_ROWS = 500


def of_model(model: Model) -> Text:
    columns, aliased = _columns(model), int(np.isnan(model._beta).sum())
    heading = "Coefficients:"
    if aliased:
        heading += f" ({aliased} not defined because of singularities)"
    table = formatting.aligned(model._design.names, columns)
    legend = ["---", _LEGEND] if any(mark.strip() for mark in columns.get("", [])) else []
    return Text("\n".join(["Call:", _call(model), "", heading, *table, *legend, "", *_foot(model)]))


def html_of_model(model: Model) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    columns = _columns(model)
    rows = list(zip(model._design.names, *columns.values(), strict=True))
    body = [row("td", cells) for cells in rows[:_MAX_HTML_ROWS]]
    if len(rows) > _MAX_HTML_ROWS:
        body.append(row("td", [f"and {len(rows) - _MAX_HTML_ROWS:,} more: see tidy()"]))
    foot = escape("\n".join(_foot(model)))
    return (
        f"<table><caption>{escape(_call(model))}</caption>"
        f"<thead>{row('th', ['', *columns])}</thead><tbody>{''.join(body)}</tbody></table>"
        f"<pre>{foot}</pre>"
    )


def _call(model: Model) -> str:
    notes, family = model._notes, model._family
    arguments = [f"formula = {' '.join(model.formula.split())}"]
    if not notes.linear:
        power = f"power = {family.power:g}, " if isinstance(family, Tweedie) else ""
        arguments.append(f'family = {family.name}({power}link = "{model.link}")')
    if notes.weights:
        arguments.append(f"weights = {notes.weights}")
    if notes.lambda_:
        arguments.append(f"lambda = {notes.lambda_:g}, alpha = {notes.alpha:g}")
    return printable(f"{'lm' if notes.linear else 'glm'}({', '.join(arguments)})")


def _columns(model: Model) -> dict[str, Sequence[str]]:
    if model._root is None:
        return {"Estimate": [number(value, 6) if value else "." for value in model._beta]}
    tests, letter = model._tests(), "z" if model._family.fixed_dispersion else "t"
    estimates, errors = formatting.estimates_with_errors(tests["estimate"], tests["std_error"])
    return {
        "Estimate": estimates,
        "Std. Error": errors,
        f"{letter} value": together(np.round(tests["statistic"], 3), 4),
        f"Pr(>|{letter}|)": formatting.p_values(tests["p_value"]),
        "": [formatting.stars(chance).ljust(3) for chance in tests["p_value"]],
    }


def _foot(model: Model) -> list[str]:
    notes = model._notes
    plural = "s" * (notes.dropped > 1)
    missing = [f"  ({notes.dropped} observation{plural} deleted due to missingness)"]
    foot = _linear_foot if notes.linear else _deviance_foot
    lines = foot(model, missing if notes.dropped else [])
    if notes.robust:
        lines.append(f"Standard errors: robust, {printable(notes.robust)}")
    if notes.solver == "lbfgs":
        lines.append(f"Solver: L-BFGS, a first-order method; {notes.iterations} iterations")
    if notes.solver == "sgd":
        lines.append(f"Solver: SGD, {notes.iterations} steps; the estimates are approximate")
    if model._root is None and not notes.lambda_:
        lines.append("X'WX does not fit in memory: no standard errors")
    if notes.unknown_rank:
        lines.append(
            "Collinear columns share their effect, and all count against the degrees of freedom"
        )
    if not model.converged:
        lines.append("The fit did not converge")
    return lines


def _linear_foot(model: Model, missing: list[str]) -> list[str]:
    spare, null_df = model.df_residual, model.nobs - model._design.intercept
    error = number(math.sqrt(model.dispersion))
    lines = [f"Residual standard error: {error} on {spare} degrees of freedom", *missing]
    if null_df > spare > 0:
        adjusted = 1 - (1 - model.r_squared) * null_df / spare
        df = null_df - spare
        f = _overall_chi_square(model) / df
        name = "Wald F-statistic" if model._notes.robust else "F-statistic"
        chance = special.fdtrc(df, spare, f)
        shown = "< 2.2e-16" if chance < 2.2e-16 else number(chance)
        lines += [
            f"Multiple R-squared:  {model.r_squared:.4g},\tAdjusted R-squared:  {adjusted:.4g}",
            f"{name}: {f:.4g} on {df} and {spare} DF,  p-value: {shown}",
        ]
    return lines


def _overall_chi_square(model: Model) -> float:
    """The test that every coefficient but the intercept is 0."""
    if model._notes.robust:
        slopes = ~np.isnan(model._beta)
        slopes[: int(model._design.intercept)] = False
        return Hypothesis(slopes).chi_square(model._beta, model._required_root())
    gain = model.null_deviance - model.deviance
    return gain / model.dispersion if model.dispersion else math.nan


def _deviance_foot(model: Model, missing: list[str]) -> list[str]:
    notes, family = model._notes, model._family
    freedoms = (model.nobs - model._design.intercept, model.df_residual)
    deviances = together([model.null_deviance, model.deviance], 5)
    width, df_width = max(map(len, deviances)), len(str(freedoms[0]))
    lines = [
        f"{label:>8} deviance: {deviance:>{width}}  on {df:>{df_width}}  degrees of freedom"
        for label, deviance, df in zip(("Null", "Residual"), deviances, freedoms, strict=True)
    ] + missing
    if notes.lambda_:
        used = np.count_nonzero(model._beta[int(model._design.intercept) :])
        return [*lines, f"Penalised fit with {used} nonzero coefficients; tests do not apply"]
    dispersion = number(model.dispersion, 7)
    lines = [
        f"(Dispersion parameter for {family.name} family taken to be {dispersion})",
        "",
        *lines,
    ]
    lines += [f"AIC: {number(model.aic, 5)}", ""]
    if notes.solver == "irls":
        lines.append(f"Number of Fisher Scoring iterations: {notes.iterations}")
    if isinstance(family, NegativeBinomial):
        error = notes.theta_std_error
        origin = "given" if error is None else f"Std. Err. {number(error)}"
        lines.append(f"Theta: {number(family.theta)} ({origin})")
    return lines
