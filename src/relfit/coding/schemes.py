"""The codes by name, and the checks on their parameters."""

import numpy as np

from relfit.arguments import choice, is_whole, whole
from relfit.coding import cyclic, graphs
from relfit.coding.approximate import ExpanderCode, IgnoreCode
from relfit.coding.code import Code
from relfit.coding.fractional import FractionalCode
from relfit.errors import Error

SCHEMES = ("replicas", "fractional", "random-cyclic", "reed-solomon", "bch", "expander", "ignore")
MAX_WORKERS = 5000


def make_code(
    scheme: str,
    *,
    n: int,
    s: int | None = None,
    d: int | None = None,
    seed: int = 0,
    graph: str = "random",
    decoder: str = "least-squares",
) -> Code:
    """A gradient code for `n` workers, of which `s` may straggle (by default 1, if n > 1).

    `fractional`, `random-cyclic`, `reed-solomon` and `bch` are exact, and keep s + 1 copies of
    each partition. `expander` keeps `d` copies and `ignore` one; they estimate the sum.

    An expander's `graph` is "random", "margulis" or "lps", and its `decoder` is "least-squares"
    or "uniform". `seed` fixes the random graph and the random cyclic code.

    >>> code = make_code("bch", n=7, s=4)
    >>> weights = code.decode([0, 3, 5])
    >>> (weights @ code.matrix).round(12)
    array([1., 1., 1., 1., 1., 1., 1.])
    """
    choice("scheme", scheme, SCHEMES)
    n = whole("n", n, 1, MAX_WORKERS)
    s = min(1, n - 1) if s is None else s
    s = whole(f"with {n} workers, the number of stragglers s", s, 0, n - 1)
    random = np.random.default_rng(whole("seed", seed, 0, 2**64 - 1))
    if scheme == "expander":
        return _expander(n, s, d, graph, decoder, random)
    if (d, graph, decoder) != (None, "random", "least-squares"):
        raise Error(f"d, graph and decoder are options of the scheme 'expander', not of {scheme!r}")
    match scheme:
        case "fractional":
            return FractionalCode(n, s)
        case "random-cyclic":
            blocks = [cyclic.random_cyclic(size, s, random) for size in cyclic.group_sizes(n, s)]
        case "reed-solomon":
            blocks = [cyclic.reed_solomon(size, s) for size in cyclic.group_sizes(n, s)]
        case "bch":
            _check_parity(n, s)
            blocks = [cyclic.bch(size, s) for size in cyclic.group_sizes(n, s, parity=True)]
        case "ignore":
            return IgnoreCode(n, s)
        case _:
            raise Error(
                "'replicas' has no matrix: its workers reply partition by partition. "
                "Use 'fractional', the code that keeps plain copies."
            )
    return cyclic.CyclicCode(blocks, s)


def _expander(
    n: int, s: int, d: int | None, graph: str, decoder: str, random: np.random.Generator
) -> Code:
    choice("graph", graph, ("random", "margulis", "lps"))
    choice("decoder", decoder, ("least-squares", "uniform"))
    if d is not None and not is_whole(d):
        raise Error(f"d must be a whole number, not {d!r}")
    if graph == "random":
        adjacency = graphs.random_regular(n, d, random)
    elif graph == "margulis":
        adjacency = graphs.margulis(n, d)
    else:
        adjacency = graphs.lubotzky_phillips_sarnak(n, d)
    return ExpanderCode(adjacency, s, uniform=decoder == "uniform")


def _check_parity(n: int, s: int) -> None:
    if (n - s) % 2 == 0:
        nearest = [(n, s - 1), (n, s + 1), (n - 1, s), (n + 1, s)]
        valid = ", ".join(f"(n={size}, s={late})" for size, late in nearest if 0 <= late < size)
        raise Error(
            f"'bch' needs the workers n and the stragglers s to differ in parity, unlike n={n} "
            f"and s={s}. The nearest that do are {valid}; 'reed-solomon' takes any."
        )
