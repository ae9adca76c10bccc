"""Compiled loops, against NumPy on each row. The sizes end inside a vector's lanes, and on them."""

import numpy as np
import pytest

from relfit.tensor.backends import looping
from relfit.tensor.backends.looping import run_loop
from relfit.tensor.backends.steps import steps_of
from relfit.tensor.columns.column import Numbers, Store, Tensors
from relfit.tensor.columns.rows import Groups, Rows
from relfit.tensor.cpu.picking import pick_each
from relfit.tensor.ops.call import CallTree, resolve
from relfit.tensor.ops.functions import BUILT_IN
from relfit.tensor.ops.linear_algebra import einsum
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import INTEGER, Type

ROWS = 9
FUNCTIONS = [each for own in BUILT_IN.values() for each in own if each.loop and each.fold != "draw"]
FUNCTIONS += map(einsum, ["ij,k->i", "ij,ik->j", "ij,jk->ki", "ij->ji", "ii->i", "ii->", "i,j->j"])


def arguments(signature, random, dtype):
    """Columns of small whole numbers, whose sums are exact, and their types."""
    letters = sorted({size for each in signature.parameters for size in each.sizes})
    sizes = dict(zip(letters, random.choice([1, 3, 16, 21, 37], len(letters)), strict=True))
    for role, own in signature.parameters:
        if role in (Role.WHOLE, Role.SIZE):
            yield Numbers(np.full(ROWS, sizes[own[0]] if own else 0)), INTEGER
        else:
            shape = (ROWS, *(sizes[size] for size in own))
            values = random.integers(-3, 4, shape).astype(dtype if own else np.float64)
            values.flat[0] = np.nan
            column = Tensors(Store(values)) if own else Numbers(values)
            yield column.take(Rows(random.permutation(ROWS))), Type(len(own), values.dtype.type)


def is_by_position(function):
    return bool(function.reads or function.writes)


@pytest.mark.parametrize("number", [k for k, x in enumerate(FUNCTIONS) if not is_by_position(x)])
def test_a_loop_gives_what_the_kernel_does(number):
    function, random = FUNCTIONS[number], np.random.default_rng(number)
    for signature in function.signatures[-1:] if function.is_elementwise else function.signatures:
        dtype = random.choice([np.float32, np.float64])
        columns, types = zip(*arguments(signature, random, dtype), strict=True)
        call = resolve([function], types, [False] * len(types), 0)
        step = steps_of(CallTree.of(call), columns)
        with np.errstate(all="ignore"):
            rows = zip(*(column.items() for column in columns), strict=True)
            expected = np.array([call.apply(*row) for row in rows])
        found = run_loop(step, ROWS, step.size, call.result.dtype, None, 1)
        np.testing.assert_array_equal(found, expected, f"{function.name}{signature.text}")


@pytest.mark.parametrize(("width", "groups"), [(21, 3), (21, 2000), (1100, 40)])
def test_a_sum_by_group_adds_each_row_once(monkeypatch, width, groups):
    random = np.random.default_rng(0)
    vectors = random.integers(9, size=(500, width)).astype(np.float32)
    picks, ids = random.integers(500, size=4000), random.integers(groups, size=4000)
    scales = random.integers(9, size=4000).astype(float)
    call = resolve(BUILT_IN["*"], [Type(0, np.float64), Type(1, np.float32)], [False] * 2, 0)
    step = steps_of(CallTree.of(call), [Numbers(scales), Tensors(Store(vectors), Rows(picks))])
    expected = np.zeros((groups, width))
    np.add.at(expected, ids, scales[:, None] * vectors[picks])
    monkeypatch.setattr(looping, "WORTH_A_THREAD", 1000)
    for threads in 1, 2:
        for known in [Groups(ids, groups)] * 2:  # Groups are sorted when they come again.
            found = run_loop(step, 4000, width, np.float32, known, threads)
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("width", [1, 5, 16, 17, 32, 100, 256, 257, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pick_inverts_the_running_sum(width, dtype):
    random = np.random.default_rng(width)
    weights = random.choice([0, 0, 0, 1, 2, 5], (200, width)).astype(dtype)
    weights[np.arange(200), random.integers(width, size=200)] = 1
    sums = weights.cumsum(1, np.float64)
    for level in 0, 0.123456, 0.500001, 0.987654, 1 - 2**-53:
        expected = (sums <= level * sums[:, -1:]).sum(1)
        assert pick_each(weights, np.full(200, level)).tolist() == expected.tolist()


@pytest.mark.parametrize("weights", [[0, 0], [2, -1], [1, np.nan], [1, np.inf], []])
def test_bad_weights_are_refused(weights):
    assert pick_each(np.array([weights], np.float32), np.array([0.5])).tolist() == [-1]
