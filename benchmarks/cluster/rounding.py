"""The worst relative error of a decoded sum, over every run of s neighbouring stragglers."""

import numpy as np

from relfit import Error
from relfit.coding import make_code

SCHEMES = ["fractional", "random-cyclic", "reed-solomon", "bch"]
SIZES = [(6, 1), (12, 3), (32, 7), (100, 9), (128, 31), (100, 51)]


def worst_error(code):
    parts = np.random.default_rng(0).uniform(1, 2, (code.n, 20))
    replies, errors = code.matrix @ parts, []
    for first in range(code.n):
        try:
            weights = code.decode((first + np.arange(code.s, code.n)) % code.n)
        except Error:
            continue
        errors.append(np.abs(weights @ replies / parts.sum(axis=0) - 1).max())
    if not errors:
        return "all refused"
    refused = code.n - len(errors)
    return f"{max(errors):.0e}" + (f", {refused} refused" if refused else "")


def errors():
    yield "n, s", *(f"`{scheme}`" for scheme in SCHEMES)
    for n, s in SIZES:
        yield f"{n}, {s}", *(worst_error(make_code(scheme, n=n, s=s)) for scheme in SCHEMES)
