"""Re-ranking: final = score · exp((linear + gate · leaning) · x + output · relu(Wx + bias)).

Its linear and output weights start at zero, so it starts by changing nothing. It is trained online,
by AdaGrad on the softmax loss of the items that a basket took from the shortlist made before it.
Lists with and without seen items have a network each. `leaning` is each user's own, and follows the
same gradient with a short memory.

The network knows only what it has seen. So an item that suddenly takes a large share of all events
gets that share of the list's total score too, even where there has never been a trend.
"""

import math

import numpy as np

from relfit.kernels import simd
from relfit.kernels.jit import inline_kernel
from relfit.recommend.rankers.blend import state as s
from relfit.recommend.rankers.blend import weights as w
from relfit.recommend.rankers.blend.state import SHORTLIST, BlendState, Floats32
from relfit.recommend.rankers.blend.weights import FEATURES, UNITS

# The rows of `scratch_hidden` after the units: the exponent, and the loss's slope by it.
EXPONENT, SLOPE = UNITS, UNITS + 1

_LEARNING_RATE = np.float32(0.1)
_SQUARES_DECAY = np.float32(0.9999)  # so that the weights never stop adapting
_EPSILON = np.float32(10)
_LEANING_RATE, _LEANING_DECAY = np.float32(0.03), np.float32(0.98)
_MIN_SQUARE = np.float32(1e-12)  # Subnormal floats are slow.
_LEAST_SURGE = 0.02
_MAX_EXPONENT = np.float32(20)


@inline_kernel
def rerank(state: BlendState, mode: int, length: int, user: int) -> None:
    rows = state.draft_rows
    if user >= 0:
        _forward(state, state.nets[mode], rows, user)
    total = 0.0
    for k in range(length):
        factor = math.exp(state.scratch_hidden[EXPONENT, k]) if user >= 0 else np.float32(1)
        rows[s.FINAL, k] = max(rows[s.BASE, k] * factor, np.float32(1e-30))
        total += rows[s.FINAL, k]
    for k in range(length if user >= 0 else 0):
        candidate = state.scratch_chosen[k]
        surge = state.scratch_estimates[candidate] - 4 * state.scratch_shares[s.EVER, candidate]
        rows[s.FINAL, k] += total * max(surge - _LEAST_SURGE, 0.0)


@inline_kernel
def compute_gradient(state: BlendState, mode: int, length: int, taken: Floats32, user: int) -> None:
    """Fill `scratch_net_gradient` with that of Σ taken · log softmax(log final) over a trial."""
    net, rows, hidden = state.nets[mode], state.trial_rows[mode], state.scratch_hidden
    gradient, slopes, total, amount = state.scratch_net_gradient, hidden[SLOPE], 0.0, 0.0
    _forward(state, net, rows, user)
    for k in range(SHORTLIST):
        slopes[k] = rows[s.BASE, k] * math.exp(hidden[EXPONENT, k]) if k < length else 0
        total += slopes[k]
    for k in range(length):
        amount += taken[k]
    for k in range(length):
        slopes[k] = taken[k] - amount * slopes[k] / max(total, 1e-300)
    # Loops are vectorised across the weights, so no sum's order depends on the processor.
    deltas, gradient[w.GATE] = state.scratch_deltas, 0
    for unit in range(UNITS):
        output = bias = np.float32(0)
        for k in range(SHORTLIST):
            delta = slopes[k] * net[w.OUTPUT + unit] if hidden[unit, k] > 0 else np.float32(0)
            output, bias = output + slopes[k] * hidden[unit, k], bias + delta
            deltas[k * UNITS + unit] = delta
        gradient[w.OUTPUT + unit], gradient[w.BIAS + unit] = output, bias
    for feature in range(FEATURES):
        for first in range(0, UNITS, simd.SINGLES):
            sums = simd.splat(np.float32(0))
            for k in range(SHORTLIST):
                sums = sums + simd.splat(rows[feature, k]) * simd.load(deltas, k * UNITS + first)
            simd.store(gradient, w.HIDDEN + feature * UNITS + first, sums)
        linear = np.float32(0)
        for k in range(SHORTLIST):
            linear += slopes[k] * rows[feature, k]
        gradient[w.LINEAR + feature] = linear
        gradient[w.GATE] += linear * state.leanings[user, feature]


@inline_kernel
def adagrad_step(state: BlendState, mode: int, user: int, amount: float) -> None:
    net, squares, gradient = state.nets[mode], state.net_squares[mode], state.scratch_net_gradient
    leaning, rate = state.leanings[user], _LEANING_RATE / np.float32(max(amount, 1.0))
    for k in range(FEATURES):
        moved = _LEANING_DECAY * leaning[k] + rate * gradient[w.LINEAR + k]
        leaning[k] = moved if abs(moved) > _MIN_SQUARE else 0
    for k in range(w.NET_SIZE):
        squares[k] = _SQUARES_DECAY * squares[k] + gradient[k] * gradient[k] + _MIN_SQUARE
        net[k] += _LEARNING_RATE * gradient[k] / np.sqrt(squares[k] + _EPSILON)


@inline_kernel
def _forward(state: BlendState, net: Floats32, rows: Floats32, user: int) -> None:
    hidden, leaning = state.scratch_hidden, state.leanings[user]
    exponents, gate = hidden[EXPONENT], net[w.GATE]
    for k in range(SHORTLIST):
        total = np.float32(0)
        for feature in range(FEATURES):
            total += (net[w.LINEAR + feature] + gate * leaning[feature]) * rows[feature, k]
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
