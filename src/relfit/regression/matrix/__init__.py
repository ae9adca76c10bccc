"""Linear algebra on a model matrix that exists only as blocks."""

from relfit.regression.matrix.cholesky import InverseRoot, inverse_root
from relfit.regression.matrix.products import Products

__all__ = ["InverseRoot", "Products", "inverse_root"]
