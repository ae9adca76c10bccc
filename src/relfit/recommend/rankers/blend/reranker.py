"""The re-ranker: final = score · exp(linear · x + output · relu(hidden · x + bias)).

Its linear and output weights start at zero, so it starts by changing nothing. It is trained online,
by AdaGrad on the softmax loss of the items that a basket took from the shortlist made before it.
Lists with and without seen items have a network each.
"""

import math

import numpy as np

from relfit.kernels.jit import inline_kernel
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend import weights as w
from relfit.recommend.rankers.blend.state import SHORTLIST, BlendState, Floats32
from relfit.recommend.rankers.blend.weights import FEATURES, UNITS

# The rows of `scratch_hidden` after the units: the exponent, and the loss's slope by it.
EXPONENT, SLOPE = UNITS, UNITS + 1

_LEARNING_RATE = np.float32(0.07)
_SQUARES_DECAY = np.float32(0.9999)  # so that the weights never stop adapting
_EPSILON = np.float32(1.0)
_MIN_SQUARE = np.float32(1e-12)  # Subnormal floats are slow.
_MAX_EXPONENT = np.float32(20)


@inline_kernel
def rerank(state: BlendState, mode: int, length: int, is_known: bool) -> None:
    rows = state.draft_rows
    _forward(state, state.nets[mode], rows)
    for k in range(length):
        factor = math.exp(state.scratch_hidden[EXPONENT, k]) if is_known else np.float32(1)
        rows[s.FINAL, k] = max(rows[s.BASE, k] * factor, np.float32(1e-30))


@inline_kernel
def compute_gradient(state: BlendState, mode: int, length: int, taken: Floats32) -> None:
    """Fill `scratch_net_gradient` with that of Σ taken · log softmax(log final) over a trial."""
    net, rows, hidden = state.nets[mode], state.trial_rows[mode], state.scratch_hidden
    gradient, slopes, total, amount = state.scratch_net_gradient, hidden[SLOPE], 0.0, 0.0
    _forward(state, net, rows)
    for k in range(SHORTLIST):
        slopes[k] = rows[s.BASE, k] * math.exp(hidden[EXPONENT, k]) if k < length else 0
        total += slopes[k]
    for k in range(length):
        amount += taken[k]
    for k in range(length):
        slopes[k] = taken[k] - amount * slopes[k] / max(total, 1e-300)
    for weight in range(w.NET_SIZE):
        gradient[weight] = 0
    # The inner loops run along the weights, so no sum's order depends on the processor.
    for k in range(length):
        slope = slopes[k]
        for unit in range(UNITS):
            gradient[w.OUTPUT + unit] += slope * hidden[unit, k]
            hidden[EXPONENT, unit] = slope * net[w.OUTPUT + unit] * (hidden[unit, k] > 0)
            gradient[w.BIAS + unit] += hidden[EXPONENT, unit]
        for feature in range(FEATURES):
            value = rows[feature, k]
            gradient[w.LINEAR + feature] += slope * value
            for unit in range(UNITS):
                gradient[w.HIDDEN + feature * UNITS + unit] += hidden[EXPONENT, unit] * value


@inline_kernel
def adagrad_step(state: BlendState, mode: int) -> None:
    net, squares, gradient = state.nets[mode], state.net_squares[mode], state.scratch_net_gradient
    for k in range(w.NET_SIZE):
        squares[k] = _SQUARES_DECAY * squares[k] + gradient[k] * gradient[k] + _MIN_SQUARE
        net[k] += _LEARNING_RATE * gradient[k] / np.sqrt(squares[k] + _EPSILON)


@inline_kernel
def _forward(state: BlendState, net: Floats32, rows: Floats32) -> None:
    hidden = state.scratch_hidden
    exponents = hidden[EXPONENT]
    for k in range(SHORTLIST):
        total = np.float32(0)
        for feature in range(FEATURES):
            total += net[w.LINEAR + feature] * rows[feature, k]
        exponents[k] = total
    for unit in range(UNITS):
        for k in range(SHORTLIST):
            total = net[w.BIAS + unit]
            for feature in range(FEATURES):
                total += net[w.HIDDEN + feature * UNITS + unit] * rows[feature, k]
            hidden[unit, k] = max(total, np.float32(0))
        for k in range(SHORTLIST):
            exponents[k] += net[w.OUTPUT + unit] * hidden[unit, k]
    for k in range(SHORTLIST):
        exponents[k] = min(max(exponents[k], -_MAX_EXPONENT), _MAX_EXPONENT)
