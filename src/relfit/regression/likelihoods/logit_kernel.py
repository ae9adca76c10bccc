"""`Family.working` for a response of 0 and 1 under the logit link, in one read of the rows."""

import numpy as np

from relfit.arrays import Floats
from relfit.kernels.jit import reassociating_kernel
from relfit.regression.likelihoods.vector_math import exp_in_place, log1p_in_place

_TILE_ROWS = 512
_MAX_ETA = 30.0  # Further out the link clips its means, which is left to the family.


@reassociating_kernel
def logit_working(weights: Floats, scores: Floats, y: Floats, eta: Floats, prior: Floats) -> float:
    """Fill `weights` and `scores`, and return the deviance; or NaN, if some row is not for this.

    An empty `prior` means ones.
    """
    tile, bits = np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.int64)
    ones, deviance = np.ones(_TILE_ROWS), 0.0
    for low in range(0, len(y), _TILE_ROWS):
        rows = slice(low, low + _TILE_ROWS)
        own, linear, w, r = y[rows], eta[rows], weights[rows], scores[rows]
        counts, odds, usable = prior[rows] if len(prior) else ones, tile[: len(own)], 0
        for i in range(len(own)):
            odds[i] = -abs(linear[i])
            usable += (odds[i] > -_MAX_ETA) & ((own[i] == 0) | (own[i] == 1))
        if usable < len(own):
            return np.nan
        exp_in_place(odds, bits)
        for i in range(len(own)):
            larger = np.divide(1, 1 + odds[i])
            smaller = odds[i] * larger
            w[i] = counts[i] * smaller * larger
            r[i] = counts[i] * (own[i] - (larger if linear[i] > 0 else smaller))
        log1p_in_place(odds)
        loss = 0.0
        for i in range(len(own)):
            against = linear[i] * (1 - 2 * own[i])
            loss += counts[i] * (odds[i] + (against if against > 0 else 0.0))
        deviance += 2 * loss
    return deviance
