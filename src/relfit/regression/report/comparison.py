"""Several fits side by side, as text, Markdown, HTML or LaTeX."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from html import escape

import numpy as np

from relfit.regression.inference.wald import coefficient_tests
from relfit.regression.report.formatting import printable, stars
from relfit.regression.result import FitResult, RegressionResult

_NOTE = "Standard errors in parentheses. *** p < 0.001, ** p < 0.01, * p < 0.05"
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # Or the \\ of the row before would take it for an argument.
    "]": "{]}",
}

_Rows = list[list[str]]


class Comparison:
    """What `compare` returns. It prints as a table, with a column for each model."""

    def __init__(
        self, fits: Mapping[str, RegressionResult], terms: Sequence[str], digits: int
    ) -> None:
        columns = [_cells(fit, digits) for fit in fits.values()]
        body = [
            [label, *(column.get(term, ("", ""))[line] for column in columns)]
            for term in terms
            for line, label in enumerate((term, ""))
        ]
        facts = [_facts(fit) for fit in fits.values()]
        labels = dict.fromkeys(label for each in facts for label in each)
        footer = [[label, *(each.get(label, "") for each in facts)] for label in labels]
        sections = (
            [["", *fits]],
            *([row for row in rows if any(row[1:])] for rows in (body, footer)),
        )
        self._sections = [[list(map(printable, row)) for row in rows] for rows in sections]

    def to_markdown(self) -> str:
        """A table in GitHub's Markdown."""
        (head,), body, footer = self._escaped(lambda x: re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", x))
        rows = head, [":--", *["--:"] * len(head[1:])], *body, *footer
        note = _NOTE.replace("*", r"\*")
        return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", note])

    def to_html(self) -> str:
        """A `<table>`, which is also how it shows in a notebook."""
        parts = [f'<table>\n<caption style="caption-side: bottom">{escape(_NOTE)}</caption>']
        for section, rows in zip(("thead", "tbody", "tfoot"), self._escaped(escape), strict=True):
            tag = "th" if section == "thead" else "td"
            lines = ("".join(f"<{tag}>{cell}</{tag}>" for cell in row) for row in rows)
            parts += [f"<{section}>", *(f"<tr>{line}</tr>" for line in lines), f"</{section}>"]
        return "\n".join([*parts, "</table>"])

    def to_latex(self) -> str:
        """A `tabular`, which needs no package."""
        count, lines = len(self._sections[0][0]), []
        for rows in self._escaped(_latex):
            lines += [r"\hline", *(" & ".join(row) + r" \\" for row in rows)]
        note = rf"\multicolumn{{{count}}}{{l}}{{\footnotesize {_latex(_NOTE)}}} \\"
        begin = rf"\begin{{tabular}}{{l{'r' * (count - 1)}}}"
        return "\n".join([begin, *lines, r"\hline", note, r"\end{tabular}"])

    def __repr__(self) -> str:
        head, body, footer = self._sections
        # Room for the stars keeps the numbers in line.
        body = [[label, *map(_padded, cells)] for label, *cells in body]
        head, footer = ([[x[0], *(f"{c}   " for c in x[1:])] for x in y] for y in (head, footer))
        first, *widths = (max(map(len, cells)) for cells in zip(*head, *body, *footer, strict=True))
        rule, lines = "-" * (first + sum(widths) + len(widths)), []
        for rows in head, body, footer:
            for label, *cells in rows:
                lines.append(
                    " ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
                )
            lines.append(rule)
        return "\n".join([*lines, _NOTE])

    def _repr_html_(self) -> str:
        return self.to_html()

    def _escaped(self, function: Callable[[str], str]) -> list[_Rows]:
        return [[list(map(function, row)) for row in rows] for rows in self._sections]


def _padded(cell: str) -> str:
    return cell + " " * (3 - cell.count("*") - cell.endswith(")"))


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in text)
    return "{}" + escaped if text.startswith("*") else escaped


def _number(value: float, digits: int) -> str:
    """With `digits` significant digits, and every digit before the point."""
    if not math.isfinite(value):
        return "NA"
    if value and not 1e-5 <= abs(value) < 1e10:
        return f"{value:.{digits - 1}e}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value + 0.0:.{max(digits - 1 - exponent, 0)}f}"


def _cells(fit: RegressionResult, digits: int) -> dict[str, tuple[str, str]]:
    """By name: the estimate with its stars, and its standard error."""
    tests, cells = coefficient_tests(fit), {}
    for name, estimate, error, _, p_value in zip(fit.names, *tests.values(), strict=True):
        in_parentheses = f"({_number(error, digits)})" if np.isfinite(error) else ""
        cells[name] = _number(estimate, digits) + stars(p_value).strip("."), in_parentheses
    return cells


def _facts(fit: RegressionResult) -> dict[str, str]:
    is_glm, terms = isinstance(fit, FitResult), fit.design.variables.terms
    robust = fit.info.robust or ""
    kind = f"{fit.family.name}, {fit.family.link.name}" if isinstance(fit, FitResult) else ""
    facts = {
        "Response": terms.response or "",
        "Model": "linear" if fit.info.linear else kind if is_glm else fit.likelihood.name,
        "Absorbed": ", ".join(terms.absorbed),
        "Strata": ", ".join(terms.strata),
        "Penalty": f"lambda = {fit.info.lambda_:.4g}" if fit.info.lambda_ else "",
        "Robust errors": re.sub(r"in [\d,]+ clusters |(?<=and )[\d,]+ clusters by ", "", robust),
        "Observations": f"{fit.rows if terms.is_survival else fit.nobs:,.12g}",
        "Events": f"{fit.nobs:,}" if terms.is_survival else "",
        "R-squared": f"{fit.r_squared:.3f}"
        if isinstance(fit, FitResult) and fit.info.linear
        else "",
    }
    numbers = {"Log-likelihood": fit.log_likelihood, "AIC": fit.aic}
    return facts | {name: f"{x:,.1f}" if math.isfinite(x) else "" for name, x in numbers.items()}
