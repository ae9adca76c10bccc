import subprocess
import sys

import numpy as np
import pytest

from relfit.coding import make_code
from relfit.errors import Error


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("bhc", {"n": 7}, "Did you mean 'bch'"),
        (None, {"n": 7}, "no scheme None"),
        ("replicas", {"n": 4}, "Use 'fractional'"),
        ("bch", {"n": 6, "s": 2}, r"\(n=6, s=1\), \(n=6, s=3\), \(n=5, s=2\), \(n=7, s=2\)"),
        ("fractional", {"n": 4, "s": 4}, "from 0 to 3, not 4"),
        ("fractional", {"n": 4, "s": -1}, "from 0 to 3, not -1"),
        ("fractional", {"n": 4.0}, "whole number"),
        ("fractional", {"n": 0}, "from 1 to 5,000"),
        ("fractional", {"n": 10**9}, "from 1 to 5,000"),
        ("fractional", {"n": 4, "d": 2}, "options of the scheme 'expander'"),
        ("random-cyclic", {"n": 4, "seed": -1}, "seed must"),
        ("expander", {"n": 1}, "2 workers or more"),
        ("expander", {"n": 7, "d": 3}, "Use d=2 or d=4"),
        ("expander", {"n": 6, "d": 6}, r"Use d=5\."),
        ("expander", {"n": 6, "d": "3"}, "d must be a whole number"),
        ("expander", {"n": 6, "graph": "ring"}, "no graph 'ring'"),
        ("expander", {"n": 6, "decoder": "uniformly"}, "Did you mean 'uniform'"),
        ("expander", {"n": 500, "graph": "margulis"}, "Use n=484 or n=529"),
        ("expander", {"n": 9, "d": 4, "graph": "margulis"}, "has d=8"),
        ("expander", {"n": 2000, "graph": "lps"}, "Use n=1092 or n=2448"),
        ("expander", {"n": 1092, "d": 14, "graph": "lps"}, "Use d=6 or d=18"),
    ],
)
def test_impossible_parameters_name_possible_ones(scheme, options, message):
    with pytest.raises(Error, match=message):
        make_code(scheme, **options)


@pytest.mark.parametrize("scheme", ["fractional", "reed-solomon", "expander", "ignore"])
@pytest.mark.parametrize("alive", [[], [0, 1, 4], [-1, 0, 1], [0.0, 1, 2], [True] * 4])
def test_alive_must_name_workers(scheme, alive):
    with pytest.raises(Error, match="alive"):
        make_code(scheme, n=4).decode(alive)


def test_alive_may_come_in_any_order_and_form():
    code = make_code("reed-solomon", n=np.int64(5), s=np.int64(2))
    for alive in ({4, 0, 2}, [4, 4, 2, 0], np.array([2, 0, 4]), iter([0, 2, 4])):
        np.testing.assert_array_equal(code.decode(alive), code.decode([0, 2, 4]))


def test_codes_need_numpy_alone():
    script = "import sys, relfit.coding; print({'scipy', 'ray', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
