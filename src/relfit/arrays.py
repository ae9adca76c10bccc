"""Names for the array types that the layers pass to each other."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.int32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
