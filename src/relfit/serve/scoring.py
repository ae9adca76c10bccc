"""Scores a batch of rows from a request, or names the first row that cannot be scored."""

import bisect
from collections.abc import Callable
from typing import TypeVar

from relfit.errors import Error
from relfit.serve.messages import RequestError

Scores = TypeVar("Scores")


def scored_or_blamed(score_first: Callable[[int], Scores], rows: int) -> Scores:
    """`score_first(rows)`. Rows are scored together, so halving finds the one to blame."""

    def error_in(count: int) -> Error | None:
        try:
            score_first(count)
        except Error as error:
            return error
        return None

    try:
        return score_first(rows)
    except Error:
        index = bisect.bisect(range(rows), False, key=lambda i: error_in(i + 1) is not None)
        raise RequestError(422, str(error_in(index + 1)), index=index) from None
