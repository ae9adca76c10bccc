"""Random loops and the fixed kernels against plain NumPy. A miscompiled loop gives no error.

Each array lies between guards: a read past its end meets NaN, and a write there is seen.
"""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from relfit.tensor.backends.loops import NO_GROUPS, Loop
from relfit.tensor.backends.steps import Leaf, Step
from relfit.tensor.columns.column import Numbers, Store, Tensors
from relfit.tensor.columns.rows import Groups, Rows, Runs
from relfit.tensor.cpu import WORTH_COMPILING, compiled
from relfit.tensor.cpu.parallel import in_ranges
from relfit.tensor.ops import draws
from relfit.tensor.ops.call import built_in
from relfit.tensor.types import INTEGER, Type

GUARD, MARK = 64, 12345
WIDTHS = [1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 100]
ODD_VALUES = [np.nan, np.inf, -np.inf, 0]
FORMULAS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "greatest": np.maximum,
    "least": np.minimum,
    "<": np.less,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "isnan": np.isnan,
}


def guarded(values, filler=np.nan):
    room = np.full(values.size + 2 * GUARD, filler, values.dtype)
    room[GUARD:-GUARD] = values.ravel()
    return room[GUARD:-GUARD].reshape(values.shape)


def is_intact(array):
    return (array.base[:GUARD] == MARK).all() and (array.base[-GUARD:] == MARK).all()


def random_leaf(random, count, shape, dtype):
    """A leaf that is a constant, a whole column or a gather, and its value in each row."""
    kind = random.choice(["constant", "whole", "gather"])
    size = {"constant": 1, "whole": count, "gather": 70_000 // np.prod(shape, dtype=int)}[kind]
    values = random.normal(size=(size, *shape)).astype(dtype if shape else np.float64)
    is_odd = random.random(values.shape) < 0.02
    values[is_odd] = random.choice(ODD_VALUES, is_odd.sum())
    column = Tensors(Store(guarded(values))) if shape else Numbers(guarded(values))
    if kind == "gather":
        index = random.integers(size, size=count)
        column, values = column.take(Rows(guarded(index, 0))), values[index]
    leaf = Leaf(column, shape, "constant" if kind == "constant" else "own")
    return leaf, np.broadcast_to(values, (count, *shape))


def random_step(random, count, width, dtype, depth):
    """An expression of vectors, and its value in each row."""
    if not depth:
        return random_leaf(random, count, (width,), dtype)
    name = random.choice([*FORMULAS])
    parts = [random_step(random, count, width, dtype, depth - 1)]
    if FORMULAS[name].nin == 2:
        is_number = random.random() < 0.3
        other = random_step(random, count, width, dtype, random.integers(depth))
        parts.insert(
            random.integers(2), random_leaf(random, count, (), dtype) if is_number else other
        )
    call = built_in(name, *(Type(x.ndim - 1, x.dtype.type) for _, x in parts))
    with np.errstate(all="ignore"):
        given = [(x if x.ndim > 1 else x[:, None]).astype(dtype) for _, x in parts]
        values = FORMULAS[name](*given).astype(dtype)
    return Step.of(call, *(part for part, _ in parts)), values


def run(root, sums, stop, groups, out, *chosen):
    loop, given = Loop(root, sums), []
    for leaf, part in loop.parameters:
        if leaf.origin == "constant":
            given.append(leaf.column.items()[0])
        else:
            given.append(leaf.column.rows.index if part == "index" else leaf.source_values())
    for start, end in (0, stop // 2), (stop // 2, stop):
        loop.run(start, end, groups, out, *loop.new_scratch(), *given, *chosen)
    assert is_intact(out)
    return out


@pytest.mark.parametrize("seed", range(48))
def test_a_random_loop_rounds_as_numpy_does(seed):
    random, dtype = np.random.default_rng(seed), (np.float32, np.float64)[seed % 2]
    sums = (None, "scattered", "sorted", "chosen")[seed // 2 % 4]
    count, width = random.choice([0, 1, 2, 37, 37, 200]), WIDTHS[seed % len(WIDTHS)]
    root, values = random_step(random, count, width, dtype, 3)
    if sums is None:
        found = run(root, None, count, NO_GROUPS, guarded(np.ones((count, width), dtype), MARK))
        np.testing.assert_array_equal(found, values)
        return
    ids, expected = random.integers(9, size=count), np.zeros((9, width), dtype)
    ids = np.sort(ids) if sums == "sorted" else ids
    rows = np.flatnonzero(random.random(count) < (0.5 if sums == "chosen" else 1))
    with np.errstate(all="ignore"):
        np.add.at(expected, ids[rows], values[rows])
    if sums != "sorted":
        out, chosen = (
            guarded(np.zeros_like(expected), MARK),
            [guarded(rows, 0)] * (sums == "chosen"),
        )
        found = run(root, sums, len(rows), ids, out, *chosen)
    else:
        starts = ids.searchsorted(np.arange(10))
        found = run(root, sums, 9, starts, guarded(np.ones_like(expected), MARK))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("seed", range(22))
def test_a_random_fold_takes_each_element_once(seed):
    random, dtype = np.random.default_rng(seed), (np.float32, np.float64)[seed % 2]
    width = WIDTHS[seed % len(WIDTHS)]
    vector, values = random_leaf(random, 50, (width,), dtype)
    name, fold = [("total", np.sum), ("row_max", np.max)][seed // 2 % 2]
    root = Step.of(built_in(name, Type(1, dtype)), vector)
    found = run(root, None, 50, NO_GROUPS, guarded(np.ones(50), MARK))
    with np.errstate(all="ignore"):
        expected = fold(values.astype(float), 1)
    # Each addition may round by an ulp of a sum that is at most 5 for each element.
    np.testing.assert_allclose(found, expected, 0, 5 * width**2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 17, 32])
def test_rows_and_entries_are_added_in_place(dtype, width):
    random = np.random.default_rng(width)
    for count, is_repeated in (0, False), (1, False), (25, False), (25, True):
        start, source = random.normal(size=(2, 30, width)).astype(dtype)
        source[0, 0] = np.nan
        rows, picks = random.permutation(30)[:count], random.integers(30, size=count)
        scales = random.normal(size=30).astype(dtype)
        scales = np.broadcast_to(guarded(scales[:1]), 30) if is_repeated else guarded(scales)
        target, expected = guarded(start, MARK), start.copy()
        compiled.add_rows(target, rows, guarded(source), picks, scales[:count])
        expected[rows] += scales[:count, None] * source[picks]
        places, positions = random.integers(-1, 30, 30), random.integers(width, size=count)
        every = guarded(np.arange(count), 0)
        compiled.add_entries(target, places, scales, picks, positions, scales[:count], every)
        used = places[picks] >= 0
        values = scales[:count] * scales[picks]
        np.add.at(expected, (places[picks][used], positions[used]), values[used])
        np.testing.assert_array_equal(target, expected)
        assert is_intact(target)


@pytest.mark.parametrize("count", [0, 1, 77, WORTH_COMPILING + 1])
@pytest.mark.parametrize("kind", ["random", "repeated", "runs"])
def test_groups_know_their_rows(count, kind):
    ids = 2 * np.random.default_rng(count).integers(300, size=count)
    if kind == "runs":
        ids = np.unique(np.sort(ids), return_inverse=True)[1]
        groups = Runs(np.bincount(ids))
    else:
        ids = np.broadcast_to(np.intp(3), count) if kind == "repeated" else ids
        groups = Groups(ids, 601)
    _, firsts, inverse, sizes = np.unique(ids, True, True, True)
    dense = groups.dense
    assert groups.sizes.tolist() == np.bincount(ids, minlength=groups.count).tolist()
    assert dense.sizes.tolist() == sizes.tolist()
    assert dense.samples.index.tolist() == firsts.tolist()
    assert dense.ids.tolist() == dense.rows.index.tolist() == inverse.tolist()
    assert dense.sorting.index.tolist() == ids.argsort(kind="stable").tolist()


@pytest.mark.parametrize("count", [0, 1, 2001])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_the_rows_of_an_id_go_to_one_thread_in_order(count, threads):
    ids, lists = np.random.default_rng(count).geometric(0.3, count) - 1, []
    in_ranges(lists.append, ids, threads)
    assert np.sort(np.concatenate(lists)).tolist() == list(range(count))
    assert sum(len(set(ids[rows])) for rows in lists) == len(set(ids))
    assert all((np.diff(rows) > 0).all() for rows in lists)


@pytest.mark.parametrize("width", [2, 32, 33, 100, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_draw_sees_its_one_hot(width, dtype):
    random, kind = np.random.default_rng(width), Type(1, dtype)
    counts = random.choice([0, 0, 0, 0, 1, 2], (300, width)).astype(dtype)
    hot, states = (
        random.integers(width, size=300),
        random.integers(2**64, size=300, dtype=np.uint64),
    )
    hot[:2] = 0, width - 1
    call = replace(built_in("one_hot", INTEGER, INTEGER), dtype=dtype)
    one, weights = Step.of(call, Leaf.of(Numbers(hot)), width), Leaf.of(Tensors(Store(counts)))
    for name, other in ("+", one), ("*", weights), ("+", one):
        weights = Step.of(built_in(name, kind, kind), weights, other)
    root = Step.of(built_in("categorical", kind, INTEGER), weights, Leaf.of(Numbers(states)))
    ones = np.eye(width)[hot]
    sums = ((counts + ones) * counts + ones).cumsum(1)
    expected = (sums <= (states >> 11)[:, None] / 2**53 * sums[:, -1:]).sum(1)
    found = run(root, None, 300, NO_GROUPS, guarded(np.zeros(300, np.int64), MARK))
    assert found.tolist() == expected.tolist()


def mixed(bits):
    for places, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ bits >> places) * factor % 2**64
    return bits ^ bits >> 31


@pytest.mark.parametrize("count", [5, WORTH_COMPILING + 1])
def test_a_state_is_splitmix_of_its_keys(count):
    first, second = np.random.default_rng(0).integers(-(2**63), 2**63, (2, count))
    found = draws.states(7, "f", [np.array([-1]), first, second])
    for row in 0, 1, count - 1:
        state = mixed(7) ^ zlib.crc32(b"f")
        for key in -1, int(first[row]), int(second[row]):
            state = mixed((state + (key + 1) * 0x9E3779B97F4A7C15) % 2**64)
        assert found[row] == state
