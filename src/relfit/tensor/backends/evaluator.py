"""What the processor's and the GPU's evaluators of many rows share."""

from abc import ABC, abstractmethod

from relfit.tensor.backends.steps import Leaf, Step
from relfit.tensor.columns.column import Operand
from relfit.tensor.columns.rows import Rows


class StepEvaluator(ABC):
    """Gives the parts of a step as columns of `count` rows, and computes each part once."""

    def __init__(self, count: int):
        self._count = count
        self._known: dict[Step, Leaf] = {}

    def column(self, part: Step | Leaf) -> Operand:
        column: Operand = self._leaf(part).column
        return column if len(column) == self._count else column.take(Rows.repeated(self._count))

    def _leaf(self, part: Step | Leaf) -> Leaf:
        if isinstance(part, Leaf):
            return part
        if part not in self._known:
            self._known[part] = Leaf.of(self._computed(part))
        return self._known[part]

    @abstractmethod
    def _computed(self, step: Step) -> Operand: ...
