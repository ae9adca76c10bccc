"""What building asks of a fitted model of any kind."""

from collections.abc import Callable
from typing import NamedTuple

from relfit.regression.inference.refits import Maximiser
from relfit.regression.result import RegressionResult
from relfit.regression.solvers.problem import FitProblem
from relfit.regression.training_data import TrainingData


class Refitter(NamedTuple):
    fit: RegressionResult
    training: TrainingData | None
    maximise: Maximiser
    """The estimates alone, for loaded rows."""
    fit_rows: Callable[[FitProblem, TrainingData, bool], RegressionResult]
    """A whole result. The flag: whether its errors are to be robust, in the way of `fit`'s."""
