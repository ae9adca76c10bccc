"""Regular graphs that expand well, as adjacency matrices. An entry counts parallel edges."""

import math
from itertools import product

import numpy as np

from relfit.arrays import Floats
from relfit.errors import Error

_DRAWS = 20
_SWAPS_PER_EDGE = 10
_LPS_FIELDS = {q * (q * q - 1) // 2: q for q in (5, 13, 17)}

Matrix = tuple[int, ...]
"""A 2 × 2 matrix modulo q, by rows."""


def second_eigenvalue(adjacency: Floats) -> float:
    """λ = max(|λ₂|, |λₙ|), taken as a singular value so that it serves a bipartite block too."""
    squares = np.linalg.eigvalsh(adjacency @ adjacency.T)
    return math.sqrt(max(squares[-2], 0))


def random_regular(n: int, d: int | None, random: np.random.Generator) -> Floats:
    """A random simple d-regular graph, connected and not bipartite where that can be had."""
    if n < 2:
        raise Error("an expander needs 2 workers or more")
    d = min(4, n - 1) if d is None else d
    if not 1 <= d < n or n * d % 2:
        valid = [degree for degree in range(1, n) if n * degree % 2 == 0]
        raise Error(f"no {d}-regular graph has {n} vertices. Use {_nearest('d', d, valid)}.")
    for _ in range(_DRAWS if d > 2 else 1):
        adjacency = _shuffled_ring(n, d, random)
        if second_eigenvalue(adjacency) < d - 1e-6:
            break
    return adjacency


def _shuffled_ring(n: int, d: int, random: np.random.Generator) -> Floats:
    edges = [(v, (v + step) % n) for step in range(1, d // 2 + 1) for v in range(n)]
    edges += [(v, v + n // 2) for v in range(n // 2 * (d % 2))]
    adjacency = np.zeros((n, n))
    for a, b in edges:
        adjacency[a, b] = adjacency[b, a] = 1
    # Exchanging the ends of two edges keeps every degree. With d = 2 it would only break the ring.
    swaps = _SWAPS_PER_EDGE * len(edges) if d > 2 else 0
    for i, j, flip in random.integers([len(edges), len(edges), 2], size=(swaps, 3)).tolist():
        (a, b), (c, e) = edges[i], edges[j][:: -1 if flip else 1]
        if len({a, b, c, e}) == 4 and not adjacency[a, c] and not adjacency[b, e]:
            adjacency[a, b] = adjacency[b, a] = adjacency[c, e] = adjacency[e, c] = 0
            adjacency[a, c] = adjacency[c, a] = adjacency[b, e] = adjacency[e, b] = 1
            edges[i], edges[j] = (a, c), (b, e)
    return adjacency


def margulis(n: int, d: int | None) -> Floats:
    """The 8-regular graph on the m × m torus, which has λ ≤ 5√2."""
    m = math.isqrt(n)
    if m * m != n or m < 2:
        squares = [side * side for side in range(2, m + 3)]
        raise Error(f"a Margulis graph needs a square n. Use {_nearest('n', n, squares)}.")
    if d not in (None, 8):
        raise Error(f"a Margulis graph has d=8, not d={d}")
    adjacency = np.zeros((n, n))
    for x, y, odd in product(range(m), range(m), (0, 1)):
        adjacency[x * m + y, (x + 2 * y + odd) % m * m + y] += 1
        adjacency[x * m + y, x * m + (y + 2 * x + odd) % m] += 1
    return adjacency + adjacency.T


def lubotzky_phillips_sarnak(n: int, d: int | None) -> Floats:
    """The Ramanujan graph X(p, q) with d = p + 1 and n = q (q² - 1) / 2: λ ≤ 2√p.

    p and q are distinct primes, both 1 modulo 4. Where p is no square modulo q the graph is
    bipartite, with n vertices a side, and this is the block that joins the sides.
    """
    if n not in _LPS_FIELDS:
        raise Error(f"no LPS graph has {n} vertices. Use {_nearest('n', n, list(_LPS_FIELDS))}.")
    q = _LPS_FIELDS[n]
    degrees = [p + 1 for p in range(5, n, 4) if p != q and _is_prime(p)]
    d = degrees[0] if d is None else d
    if d not in degrees:
        raise Error(f"no LPS graph on {n} vertices has d={d}. Use {_nearest('d', d, degrees)}.")
    generators = _generators(d - 1, q)
    squares = {x * x % q for x in range(1, q)}
    group = sorted(
        {
            _scaled(m, q)
            for m in product((0, 1), range(q), range(q), range(q))
            if (m[0] * m[3] - m[1] * m[2]) % q in squares
        }
    )
    across = group if (d - 1) % q in squares else [_times(m, generators[0], q) for m in group]
    columns = {m: column for column, m in enumerate(across)}
    adjacency = np.zeros((n, n))
    for (row, m), generator in product(enumerate(group), generators):
        adjacency[row, columns[_times(m, generator, q)]] += 1
    return adjacency


def _generators(p: int, q: int) -> list[Matrix]:
    """A matrix for each of the p + 1 ways to write p = a² + b² + c² + e² with a odd and above 0."""
    i = next(x for x in range(q) if (x * x + 1) % q == 0)
    root = math.isqrt(p)
    evens = range(-root + root % 2, root + 1, 2)
    return [
        (a + i * b, c + i * e, -c + i * e, a - i * b)
        for a, b, c, e in product(range(1, root + 1, 2), evens, evens, evens)
        if a * a + b * b + c * c + e * e == p
    ]


def _times(left: Matrix, right: Matrix, q: int) -> Matrix:
    (a, b, c, d), (e, f, g, h) = left, right
    return _scaled((a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h), q)


def _scaled(matrix: Matrix, q: int) -> Matrix:
    """The multiple whose first non-zero entry is 1, which stands for them all in PGL(2, q)."""
    inverse = pow(matrix[0] % q or matrix[1], -1, q)
    return tuple(entry * inverse % q for entry in matrix)


def _is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, math.isqrt(number) + 1))


def _nearest(name: str, given: int, valid: list[int]) -> str:
    below, above = [v for v in valid if v < given], [v for v in valid if v > given]
    return " or ".join(f"{name}={value}" for value in below[-1:] + above[:1])
