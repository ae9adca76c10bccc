"""What every solver returns."""

from dataclasses import dataclass

from relfit.arrays import Floats, Mask
from relfit.regression.estimability import Estimability
from relfit.regression.problem import Problem


@dataclass(frozen=True)
class Solution:
    problem: Problem
    beta: Floats
    """In the problem's basis, with 0 for an aliased column."""
    aliased: Mask
    iterations: int
    converged: bool
    root: Floats | None = None
    """F, such that F F' is the inverse of X'WX."""
    diverging: Mask | None = None
    """Columns whose estimates run off to infinity."""
    at_boundary: bool = False
    estimability: Estimability | None = None
    unknown_rank: bool = False
    """Whether columns are collinear that are not marked as aliased."""
    signature: Floats | None = None
    """As `Basis.signature`."""
