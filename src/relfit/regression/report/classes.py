"""Summaries of models of classes, in the layouts of nnet and MASS."""

from collections.abc import Sequence

import numpy as np

from relfit.arrays import Floats
from relfit.regression.inference.wald import coefficient_tests
from relfit.regression.likelihoods.multinomial import MultinomialLikelihood
from relfit.regression.likelihoods.ordinal import OrdinalLikelihood
from relfit.regression.report import formatting, summary
from relfit.regression.report.formatting import PrintedText, format_column, format_number, printable
from relfit.regression.result import RegressionResult

_LINE_WIDTH = 80


def class_summary(fit: RegressionResult) -> PrintedText:
    own = fit.likelihood
    if isinstance(own, OrdinalLikelihood):
        tables = _ordinal_tables(fit, own)
    else:
        assert isinstance(own, MultinomialLikelihood)
        tables = _multinomial_tables(fit, own)
    return PrintedText("\n".join(["Call:", _call(fit), "", *tables, "", *_footer(fit)]))


def class_html(fit: RegressionResult) -> str:
    return summary.table_html(_call(fit), fit.names, summary.coefficient_columns(fit), _footer(fit))


def _multinomial_tables(fit: RegressionResult, own: MultinomialLikelihood) -> list[str]:
    names, errors = fit.design.names, coefficient_tests(fit)["std_error"]
    if fit.names == names:
        columns = {"Values": fit.beta} | ({} if fit.vcov_root is None else {"Std. Err.": errors})
        return [
            _heading(fit),
            *_wrapped(names, {k: format_column(x, 7) for k, x in columns.items()}),
        ]

    def by_class(values: Floats) -> list[str]:
        columns = values.reshape(len(own.shown_classes), -1).T
        texts = [format_column(column, 7) for column in columns]
        if fit.info.lambda_:
            texts = np.where(columns == 0, ".", texts).tolist()
        return _wrapped(own.shown_classes, dict(zip(map(printable, names), texts, strict=True)))

    lines = [_heading(fit), *by_class(fit.beta)]
    return lines if fit.vcov_root is None else [*lines, "", "Std. Errors:", *by_class(errors)]


def _ordinal_tables(fit: RegressionResult, own: OrdinalLikelihood) -> list[str]:
    tests, count = coefficient_tests(fit), len(fit.beta) - own.extras - 1
    keys = {"Value": "estimate", "Std. Error": "std_error", "t value": "statistic"}
    shown = dict(list(keys.items())[: 1 if fit.vcov_root is None else 3])
    slopes = {name: format_column(tests[key][:count], 4) for name, key in shown.items()}
    cuts = {name: format_column(tests[key][count:].round(4), 7) for name, key in shown.items()}
    first = [_heading(fit), *formatting.table(fit.names[:count], slopes)]
    return [
        *(first if count else ["No coefficients"]),
        *("", "Intercepts:"),
        *formatting.table(fit.names[count:], cuts),
    ]


def _wrapped(labels: Sequence[str], columns: dict[str, Sequence[str]]) -> list[str]:
    """As R prints a matrix: columns that do not fit a line continue below."""
    lines: list[str] = []
    group: dict[str, Sequence[str]] = {}
    margin, used = max(map(len, labels), default=0), 0
    for name, texts in columns.items():
        width = 1 + max(map(len, [name, *texts]))
        if group and margin + used + width > _LINE_WIDTH:
            lines, group, used = lines + formatting.table(labels, group), {}, 0
        group[name], used = texts, used + width
    return lines + formatting.table(labels, group)


def _heading(fit: RegressionResult) -> str:
    count = int(fit.aliased.sum())
    return "Coefficients:" + f" ({count} not defined because of singularities)" * (count > 0)


def _call(fit: RegressionResult) -> str:
    own, info, spec = fit.likelihood, fit.info, fit.design.spec
    arguments = [f"formula = {' '.join(spec.formula.split())}"]
    arguments += [f"{x} = {text}" for x in ("weights", "subset") if (text := getattr(spec, x))]
    function = "multinom"
    if isinstance(own, OrdinalLikelihood):
        function = "polr"
        arguments += [f'method = "{own.method}"'] * (own.method != "logistic")
    elif info.lambda_:
        function = "glmnet"
        arguments += [
            'family = "multinomial"',
            f"lambda = {info.lambda_:g}, alpha = {info.alpha:g}",
        ]
    return printable(f"{function}({', '.join(arguments)})")


def _footer(fit: RegressionResult) -> list[str]:
    info, lines = fit.info, [f"Residual Deviance: {_total(fit.deviance)}"]
    if info.lambda_:
        slopes = fit.likelihood.split(fit.parameters)[0][:, int(fit.design.intercept) :]
        used = np.count_nonzero(slopes)
        lines.append(f"Penalised fit with {used} nonzero coefficients; tests do not apply")
    else:
        lines.append(f"AIC: {_total(fit.aic)}")
    if info.dropped:
        plural = "s" * (info.dropped > 1)
        lines.append(f"({info.dropped} observation{plural} deleted due to missingness)")
    if fit.vcov_root is None and not info.lambda_:
        lines.append("The Hessian does not fit in memory: no standard errors")
    if info.unknown_rank:
        lines.append("Collinear columns share their effect")
    return lines + ["The fit did not converge"] * (not fit.converged)


def _total(value: float) -> str:
    """Seven digits, but two decimals at least, so that the fits of a long table can be compared."""
    return f"{value:.2f}" if abs(value) >= 1e5 else format_number(value, 7)
