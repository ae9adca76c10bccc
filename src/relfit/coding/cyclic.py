"""Exact codes in which each worker holds s + 1 neighbouring partitions.

Take a cyclic [n, n - s] MDS code that contains the all-ones word, and a word of it whose support
is the first s + 1 places. With that word's cyclic shifts as the columns of B, any n - s rows of B
span the all-ones vector.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from relfit.arrays import Floats, Mask
from relfit.coding.code import Code, Numbers, least_squares
from relfit.errors import Error

TOLERANCE = 1e-8
_LARGEST_WHOLE = 32
_GROUP = 16
_DRAWS = 8


def reed_solomon(n: int, s: int) -> Numbers:
    """B from the values, at the n-th roots of unity, of polynomials of degree below n - s."""
    roots = np.exp(2j * np.pi * np.arange(n) / n)
    # The polynomial that vanishes at the last n - s - 1 roots has just that degree. Its values
    # at the others are 1 / (x ∏(x - y)) over the rest of them, up to a constant, since the
    # product over all other roots is n / x.
    support = roots[: s + 1]
    gaps = support[:, None] - support + np.eye(s + 1)
    logs = -np.log(support) - np.log(gaps).sum(axis=1)
    return _shifts(np.exp(logs - logs.real.max()), n)


def bch(n: int, s: int) -> Floats:
    """B from the real polynomial whose roots are the s roots of unity around -1.

    They lie symmetrically around -1 only if n and s differ in parity.
    """
    generator = np.ones(1) if s % 2 == 0 else np.ones(2)
    for j in range((n - s + 1) // 2, (n + 1) // 2):
        # (x - ω^j)(x - ω^-j) is real.
        generator = np.convolve(generator, [1, -2 * np.cos(2 * np.pi * j / n), 1])
        generator /= np.abs(generator).max()
    return _shifts(generator, n)


def random_cyclic(n: int, s: int, random: np.random.Generator) -> Floats:
    """B whose rows lie in the null space of a random s × n matrix H with H 1 = 0.

    That space has n - s dimensions and holds the all-ones vector, and any n - s rows span it
    almost surely. A few are drawn, and the one whose entries are most alike in size is kept.
    """
    draws = (_random_rows(n, s, random) for _ in range(_DRAWS))
    return max(draws, key=lambda matrix: np.abs(matrix[matrix != 0]).min())


def _random_rows(n: int, s: int, random: np.random.Generator) -> Floats:
    checks = random.standard_normal((s, n))
    checks -= checks.mean(axis=1, keepdims=True)
    matrix = np.eye(n)
    for worker in range(n):
        others = (worker - np.arange(1, s + 1)) % n
        matrix[worker, others] = np.linalg.solve(checks[:, others], -checks[:, worker])
    return np.asarray(matrix / np.abs(matrix).max(axis=1, keepdims=True))


def _shifts(word: Numbers, n: int) -> Numbers:
    column = np.pad(word, (0, n - len(word)))
    return np.stack([np.roll(column, shift) for shift in range(n)], axis=1)


def group_sizes(n: int, s: int, *, parity: bool = False) -> list[int]:
    """Cut many workers into small groups, since rounding grows fast with the length of a code.

    Each group has more than s workers. With `parity`, its size also differs from s in parity.

    >>> group_sizes(12, 3), group_sizes(50, 3), group_sizes(51, 2, parity=True)
    ([12], [17, 17, 16], [17, 17, 17])
    """
    step = 2 if parity else 1
    least = max(_GROUP, s + 1)
    least += (least - s - 1) % step
    count = max(1, n // least) if n > _LARGEST_WHOLE else 1
    count -= (n - count * least) % step
    steps, larger = divmod((n - count * least) // step, count)
    return [least + step * (steps + (group < larger)) for group in range(count)]


class CyclicCode(Code):
    """Groups of workers with a code each, so B is block diagonal. Each group bears s stragglers."""

    exact = True

    def __init__(self, blocks: Sequence[Numbers], s: int):
        edges = np.cumsum([0, *map(len, blocks)])
        self._groups = [slice(start, stop) for start, stop in pairwise(edges)]
        matrix = np.zeros((edges[-1], edges[-1]), dtype=blocks[0].dtype)
        for group, block in zip(self._groups, blocks, strict=True):
            matrix[group, group] = block
        super().__init__(matrix, s)

    def _decode(self, alive: Mask) -> Numbers:
        weights = np.zeros(self.n, dtype=self.matrix.dtype)
        # The group with most stragglers first, since a round asks again with each reply.
        for group in sorted(self._groups, key=lambda group: -np.count_nonzero(~alive[group])):
            block = self.matrix[group, group]
            weights[group] = least_squares(block, alive[group])
            error = _worst_error(weights[group], block)
            if error <= TOLERANCE:
                continue
            if (~alive[group]).sum() > self.s:
                raise self._too_few(alive)
            raise Error(
                f"cannot decode: these workers would amplify rounding to {error:.0e} of the sum. "
                "Wait for more of them, lower s, or use the scheme 'fractional'."
            )
        return weights


def _worst_error(weights: Numbers, matrix: Numbers) -> float:
    """How far from 1 a partition's weight in the sum may be, once the replies are rounded."""
    amplification = np.abs(weights) @ np.abs(matrix)
    return float((np.abs(weights @ matrix - 1) + np.finfo(float).eps * amplification).max())
