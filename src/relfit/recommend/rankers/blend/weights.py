"""The layout of the vectors of weights that are learned: the offset of each group."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Floats

HISTORY = 8  # a user's last items, whose transitions are counted and followed
RATES = 8  # half-lives
LINK_FEATURES = 5  # of a link between two items: see `transitions.link_features`
BUCKETS = 8  # powers of 4

PULL = 0  # by half-life: how far its share moves the estimate (see `trends`)
PULL_UP = PULL + RATES  # by half-life: how much further, if the share is significantly higher
PULL_DOWN = PULL_UP + RATES  # or significantly lower
STALENESS = PULL_DOWN + RATES  # by half-life: how much its share counts against an item
BY_FEATURE = STALENESS + RATES  # by feature of a link
BY_AGE = BY_FEATURE + LINK_FEATURES  # by an item's position in the user's history
BY_SUPPORT = BY_AGE + HISTORY  # by the bucket of that item's number of events
BY_ABSENCE = BY_SUPPORT + BUCKETS  # by the bucket of the number of events since the user's last
STEADY = BY_ABSENCE + BUCKETS  # `steady` in the score
RISING = STEADY + 1  # `rising` in the score
SHARPNESS = RISING + 1  # turns scores into probabilities, for tuning alone
SIZE = SHARPNESS + 1

# The re-ranker's.
FEATURES = 30  # see `features`
UNITS = 16
HIDDEN = 0  # by feature, and then by unit
BIAS = HIDDEN + FEATURES * UNITS  # by unit
OUTPUT = BIAS + UNITS  # by unit
LINEAR = OUTPUT + UNITS  # by feature
GATE = LINEAR + FEATURES  # how much a user's own leaning counts
NET_SIZE = GATE + 1


def initial() -> Floats:
    """Weights that favour popularity, which needs the fewest events to estimate."""
    weights = np.ones(SIZE)
    weights[PULL:PULL_UP] = 0.2
    weights[PULL_UP:STALENESS] = 0.01
    weights[STALENESS:BY_FEATURE] = 0.1
    weights[BY_FEATURE:BY_AGE] = 1 / LINK_FEATURES
    weights[BY_AGE:BY_SUPPORT] = 1 / np.arange(1, HISTORY + 1)
    weights[STEADY] = weights[RISING] = 0.05
    return weights


def initial_net() -> NDArray[np.float32]:
    """Hidden weights spread evenly within ±0.4, by a hash, which no version of NumPy can change."""
    net = np.zeros(NET_SIZE, np.float32)
    net[HIDDEN:BIAS] = np.frombuffer(hashlib.shake_128().digest(BIAS - HIDDEN), np.int8) / 320
    net[GATE] = 0.5
    return net
