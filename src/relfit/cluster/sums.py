"""Weighted sums of `Sums`, as workers encode them and the driver decodes them."""

from collections.abc import Iterable

import numpy as np

from relfit.cluster.interface import Sums


def combine(terms: Iterable[tuple[complex, Sums]]) -> Sums:
    """The sum of weight × part, in the order given and in new arrays.

    Values that are not finite stay so, without a warning: they are how a solver rejects a step.
    """
    total: Sums = {}
    for weight, part in terms:
        with np.errstate(all="ignore"):
            for name, value in part.items():
                # A code's weights cancel, which single precision would not survive.
                term = value * (1 if weight == 1 else np.asarray(weight))
                total[name] = total[name] + term if name in total else term
    return total


def decoded(terms: Iterable[tuple[complex, Sums]]) -> Sums:
    """A code's replies added up, without the imaginary part that rounding leaves.

    What is not finite becomes NaN, since negative weights lose the sign of an infinity.
    """
    total = combine(term for term in terms if term[0])
    return {
        name: np.where(np.isfinite(sum), np.real(sum), np.nan)[()] for name, sum in total.items()
    }
