"""A model's inputs, and the reference row that effects are measured from."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import Any

import numpy as np
import pyarrow as pa

from relfit.errors import DataError
from relfit.formula import Term
from relfit.formula.domains import column_domains
from relfit.regression.base import Regression

Case = Mapping[str, Any]
"""One row, by column. Its values are those of `Domain`."""

_MAX_TRIALS = 200


class InputSet:
    """The columns that a prediction depends on."""

    def __init__(self, model: Regression[Any]):
        self.model, self.design = model, model._result.design
        self._domains = self.used = column_domains(self.design)
        self.terms: Sequence[Term] = self.design.terms
        """Those that a penalty has not removed."""
        self._fillers: Case = {}
        self.reference = self._find_reference()
        """If possible of first levels and mid-range numbers, and a row that has a prediction."""
        if self.reference and model._result.info.lambda_:
            self._drop_unused(self.reference)

    @property
    def unused(self) -> list[str]:
        """The columns of the formula whose coefficients a penalty has all set to 0."""
        return list(self._fillers)

    @property
    def example(self) -> Case:
        row = self.reference or next(iter(self._candidates()))
        return {name: row[name] for name in self.used}

    def batch(self, rows: Sequence[Case]) -> pa.RecordBatch:
        """Rows to score. A key that a row lacks is a missing value."""
        columns = {name: x.array([row.get(name) for row in rows]) for name, x in self.used.items()}
        return self.completed(columns, len(rows))

    def completed(self, columns: Mapping[str, pa.Array], rows: int) -> pa.RecordBatch:
        """The used columns, and a harmless value for each unused one."""
        first = np.zeros(rows, np.intp)
        rest = {x: self._domains[x].array([y]).take(first) for x, y in self._fillers.items()}
        return pa.record_batch({**columns, **rest} or {"": pa.nulls(rows)})

    def predict(self, batch: pa.RecordBatch, type: str | None = None) -> Any:
        return self.model._predict(pa.table(batch), type or self.model._PREDICTION_TYPES[0])

    def _candidates(self) -> Iterable[Case]:
        """Each column's first choice; then one changed at a time; then any."""
        choices = {name: x.typical(_MAX_TRIALS) for name, x in self._domains.items()}
        first = {name: values[0] for name, values in choices.items()}
        yield first
        ranks = range(1, _MAX_TRIALS)
        changes = ({x: values[i]} for i in ranks for x, values in choices.items() if values[i:])
        yield from (first | change for change in islice(changes, _MAX_TRIALS))
        for values in islice(product(*choices.values()), _MAX_TRIALS):
            yield dict(zip(choices, values, strict=True))

    def _find_reference(self) -> Case | None:
        """Among collinear columns no round numbers are estimable, though differences may be."""
        fallback = None
        for row in self._candidates():
            with suppress(DataError):
                if self.design.encode(batch := self.batch([row]))[1][0]:
                    if np.isfinite(self.predict(batch)).all():
                        return row
                    fallback = fallback or row
        return fallback

    def _drop_unused(self, reference: Case) -> None:
        fit, variables = self.model._result, self.design.variables
        nonzero = fit.likelihood.split(fit.parameters)[0].any(axis=0)
        self.terms = [x for x in self.terms if nonzero[x.columns.start : x.columns.stop].any()]
        labels = [label for term in self.terms for label in term.variables]
        labels += [*variables.terms.offsets, *variables.terms.groupings]
        needed = set(variables.source_columns(labels))
        self.used = {name: x for name, x in self._domains.items() if name in needed}
        self._fillers = {name: x for name, x in reference.items() if name not in needed}
