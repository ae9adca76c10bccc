"""R's words for the advice that the engine's messages give in Python's."""

import re

from relfit.errors import SqlError

_TEXT = r'"(?:[^"\\]|\\.)*"'
_READER_OPTIONS = "sep|decimal|encoding|columns|types|na|query|skip|footer|quote|first_year|sheet"
# Each pattern, and what to write in R. Where several match at one place, the first counts.
_IN_R = {
    rf"na=\[((?:{_TEXT}(?:, )?)+)\]": r"rf_read(path, na = c(\1))",
    rf"types=\{{({_TEXT}): ({_TEXT})\}}": r"rf_read(path, types = c(\1 = \2))",
    rf"({_READER_OPTIONS})=({_TEXT}|'.'|\d+)": r"rf_read(path, \1 = \2)",
    rf"({_READER_OPTIONS})=": r"rf_read(path, \1 = ...)",
    r"robust\('(HC\d)'\)": r'type = "\1"',
    r"see robust\(\)": "rf_robust(model, cluster = ~group)",
    r"robust=False": "robust = FALSE",
    r"in_subset=True": "in_subset = TRUE",
    r"cluster_by\b": "the argument cluster",
    r"lambda_\b": "a penalised fit by rf_glmnet()",
    r"lambda_min_ratio\b": "lambda.min.ratio",
    r"penalty_factor\b": "penalty.factor",
    r"folds=(\d+)": r"nfolds = \1",
    r"at=\{('.*?'): \[\.\.\.\]\}": r"at = list(\1 = c(...))",
}
_ANY = re.compile("|".join(rf"\b{pattern}" for pattern in _IN_R))
_WITHOUT_COVARIANCE = (
    'In R, these need no such matrix: summary(), confint(method = "wald"), and rf_robust() with at '
    "most one column of clusters."
)


def with_r_hints(problem: Exception | str) -> str:
    """The message, and a line with R's form of each Python option that it names.

    >>> print(with_r_hints('give na=["", "?"], or skip='))
    give na=["", "?"], or skip=
    In R, that is rf_read(path, na = c("", "?")) or rf_read(path, skip = ...).
    """
    lines = [message := str(problem)]
    if isinstance(problem, SqlError):
        return message
    if hints := dict.fromkeys(_in_r(match[0]) for match in _ANY.finditer(message)):
        lines.append(f"In R, that is {' or '.join(hints)}.")
    if "needs the dense covariance" in message:
        lines.append(_WITHOUT_COVARIANCE)
    return "\n".join(lines)


def _in_r(text: str) -> str:
    matches = ((re.fullmatch(pattern, text), form) for pattern, form in _IN_R.items())
    return next(match.expand(form) for match, form in matches if match)
