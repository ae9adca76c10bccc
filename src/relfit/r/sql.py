"""A model as SQL for the connection of one of R's lazy tables."""

import math
import re
from dataclasses import replace
from typing import Any

from relfit.regression import Model
from relfit.regression.likelihoods.links import LINKS

# RSQLite brings its own functions in place of SQLite's. It has no LN, and rounds to integers,
# which a division would then truncate.
_RSQLITE_CALLS = {
    "LN": ("(LOG(", f") / LOG({math.e!r}))"),
    "FLOOR": ("ROUND(FLOOR(", "))"),
    "CEIL": ("ROUND(CEIL(", "))"),
}
_QUOTED_OR_PARENTHESIS = re.compile(r"'[^']*'|`[^`]*`|\w*\(|\)")


def scoring_sql(model: Any, dialect: str, type: str) -> dict[str, str]:
    """An expression for each column of the prediction."""
    labels = model._prediction_labels(type)
    if isinstance(model, Model):
        fit = model._result
        link = LINKS["identity"] if type == "link" else fit.family.link
        expressions = [Model(replace(fit, family=replace(fit.family, link=link))).to_sql(dialect)]
    elif labels is None:
        expressions = [model.to_sql(dialect, type=type)]
    else:
        expressions = [model.to_sql(dialect, type=type, level=label) for label in labels]
    if dialect == "sqlite":
        expressions = [for_rsqlite(sql) for sql in expressions]
    return dict(zip(model._prediction_schema(type).names, expressions, strict=True))


def for_rsqlite(sql: str) -> str:
    endings: list[str] = []

    def rewrite(match: re.Match[str]) -> str:
        token = match[0]
        if token == ")":
            return endings.pop()
        if token.endswith("("):
            token, ending = _RSQLITE_CALLS.get(token[:-1], (token, ")"))
            endings.append(ending)
        return token

    return _QUOTED_OR_PARENTHESIS.sub(rewrite, sql)
