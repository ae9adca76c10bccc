"""A design as SQL text, which gives what NumPy gives on every row.

`dialects` and `quoting` hold what differs between databases. `values`, `arithmetic` and
`functions` make numbers, `expressions` translates a formula's variables, and
`predictor` adds them up.
"""

from relfit.formula.sql.dialects import Dialect, dialect_named
from relfit.formula.sql.predictor import Predictor

__all__ = ["Dialect", "Predictor", "dialect_named"]
