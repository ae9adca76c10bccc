"""Learning and placing: the same result however the rows are cut, held or sent."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relfit.errors import DataError, FormulaError
from relfit.formula import ModelSpec, learn, model_matrix, place
from relfit.formula import column_statistics as sample
from relfit.io import read
from relfit.runtime import Placed, Threads
from tests.formula.formula_table import NEW, TRAINING, dense, train

RICH = "am ~ ns(xm, 3) * a + poly(z, 2) + scale(p):l + relevel(factor(k), '3') + offset(x)"


def sent(thing):
    return pickle.loads(pickle.dumps(thing))


class Remote(Threads):
    """Pickles all that crosses the seam, as a cluster would."""

    def place(self, loaders, *, memory_limit):
        return RemotePlaced(super().place(sent(loaders), memory_limit=memory_limit))


class RemotePlaced(Placed):
    def __init__(self, placed):
        self.placed = placed

    def sum(self, function, *, exact=True):
        return self.placed.sum(sent(function))

    def gather(self, function):
        return sent(self.placed.gather(sent(function)))

    def update(self, function):
        self.placed.update(sent(function))

    def close(self):
        self.placed.close()


def blocks_of(frame):
    return [block for buffer in frame.placed.gather(list) for block in buffer]


def joined(frame, field):
    return np.concatenate([getattr(block, field) for block in blocks_of(frame)], axis=-1)


@pytest.mark.parametrize(
    ("runtime", "limit"), [(Threads(60), 10**8), (Threads(2), 1), (Remote(3), 1)]
)
def test_partitions_spilling_and_pickling_change_nothing(runtime, limit):
    spec, options = ModelSpec(RICH, weights="p"), {"groups": "k"}
    with (
        learn(spec, read(TRAINING), Threads(1), memory_limit=10**8, **options) as whole,
        learn(spec, read(TRAINING), runtime, memory_limit=limit, **options) as cut,
        place(sent(whole.design), read(TRAINING), runtime, memory_limit=limit, **options) as again,
    ):
        for frame in (cut, again):
            assert frame.design.names == whole.design.names
            assert (frame.rows, frame.dropped) == (whole.rows, whole.dropped)
            np.testing.assert_allclose(dense(frame), dense(whole), atol=1e-12)
            for field in ("response", "offset", "weights", "groups"):
                np.testing.assert_array_equal(joined(frame, field), joined(whole, field))
            sizes = [len(block) for block in blocks_of(frame)]
            assert min(sizes) > 0
            assert [b.start for b in blocks_of(frame)] == np.cumsum([0, *sizes[:-1]]).tolist()


def test_response_offsets_weights_and_groups():
    table = {
        "y": ["no", "yes", "maybe", "yes", "no"],
        "x": [1.0, 2.0, np.nan, 4.0, 5.0],
        "w": [1, 2, 3, None, 5],
        "g": [10, 9, None, 3, 10],
    }
    formula = "y ~ . + offset(x) + offset(2 * x)"
    with learn(
        ModelSpec(formula, weights="w"), read(table), Threads(2), memory_limit=10**6, groups="g"
    ) as frame:
        assert frame.design.names == ["(Intercept)", "x", "w"]
        assert (frame.rows, frame.dropped) == (3, 2)
        assert frame.design.response.levels == ("no", "yes")
        assert frame.group_levels == ["9", "10"]
        assert joined(frame, "response").tolist() == [[0, 1, 0]]
        assert joined(frame, "offset").tolist() == [3, 6, 15]
        assert joined(frame, "weights").tolist() == [1, 2, 5]
        assert joined(frame, "groups").tolist() == [1, 0, 1]
        for name in "values", "codes", "response", "offset", "weights", "groups":
            flags = getattr(blocks_of(frame)[0], name).flags
            assert (flags.c_contiguous, flags.writeable) == (True, True)


@pytest.mark.parametrize(
    ("left", "kind"),
    [
        ("y", "numeric"),
        ("scale(y)", "numeric"),
        ("y > 9", "logical"),
        ("cbind(k, 9 - k)", "matrix"),
    ],
)
def test_kinds_of_response(left, kind):
    assert train(f"{left} ~ x").response.kind == kind


def test_factors_stay_codes():
    design = train("y ~ a * poly(x, 2) + z:a + a:b - 1")
    block, _ = design.encode(TRAINING.to_batches()[0])
    assert (block.values.shape, block.codes.shape) == ((4, 60), (2, 60))
    assert design.layout.dense[0] == -1
    assert design.terms[0].columns == range(3)
    assert design.terms[-1].variables == {"a", "b"}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ log(k)", {}, r"log\(k\) is infinite"),
        ("log(k) ~ x", {}, r"log\(k\) is infinite"),
        ("y ~ offset(1/k)", {}, r"offset\(1/k\) is infinite"),
        ("y ~ I(x * 1e200):I(z * 1e200)", {}, "overflows"),
        ("y ~ x + log(-p)", {}, r"none of the 60 rows is complete: log\(-p\) is missing in 60"),
        ("y ~ factor(a, 'lo')", {}, "only the level 'lo'"),
        ("y ~ x", {"groups": "am"}, "'am' gives the groups, but is missing"),
        ("y ~ x", {"weights": "a"}, "'a' holds text"),
    ],
)
def test_unusable_data(formula, options, message):
    spec = ModelSpec(formula, weights=options.get("weights"))
    with pytest.raises(DataError, match=message):
        learn(spec, read(TRAINING), Threads(2), memory_limit=10**6, groups=options.get("groups"))


def test_a_model_needs_a_response_and_rows():
    with pytest.raises(FormulaError, match="needs a response"):
        learn(ModelSpec("~ x"), read(TRAINING), Threads(1), memory_limit=10**6)
    with pytest.raises(DataError, match="no rows"):
        model_matrix("y ~ x", TRAINING.slice(0, 0))
    with pytest.raises(FormulaError, match="nothing to learn"):
        model_matrix("y ~ poly(x, 2)", TRAINING.slice(0, 0))


def test_placing_refuses_an_unseen_level():
    table = NEW.set_column(NEW.schema.get_field_index("a"), "a", [["new"] * len(NEW)])
    with pytest.raises(DataError, match="column 'a' gives the level 'new'"):
        place(train("y ~ a"), read(table), Threads(2), memory_limit=10**6)


def test_a_huge_design_is_refused_by_name():
    table = {"y": np.arange(3000), "u": np.arange(3000), "v": np.arange(3000)}
    with pytest.raises(FormulaError, match=r"factor\(u\):factor\(v\) alone makes 9,000,000"):
        model_matrix("y ~ factor(u) * factor(v)", table)


def test_many_levels_over_many_batches():
    ids = np.random.default_rng(0).integers(100_000, size=200_000)
    spec = ModelSpec("~ factor(id)")
    with learn(spec, read({"id": ids}), Threads(2), memory_limit=10**8, response=False) as f:
        levels, codes = np.unique(ids, return_inverse=True)
        assert f.design.names[1:] == [f"factor(id){level}" for level in levels[1:]]
        np.testing.assert_array_equal(joined(f, "codes")[0], codes)


def test_thousands_of_terms():
    values = np.arange(6000.0).reshape(2, 3000)
    table = pa.table({f"x{i}": column for i, column in enumerate(values.T)})
    total = " + ".join(table.column_names)
    x = model_matrix(f"~ 0 + {total} + I({total})", table)
    np.testing.assert_array_equal(x.values, np.column_stack([values, values.sum(axis=1)]))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.floats(-1e100, 1e100) | st.sampled_from([0.0, -0.0, 1.0]), min_size=1))
def test_quantiles_by_radix_selection_are_exact(values):
    table = pa.table({"x": [*values, None]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample, "_SORTED_AT_ONCE", 4)
        design = train("~ I(x - max(quantile(x, 0:4 / 4, na.rm = TRUE)))", table, threads=3)
    (found,) = (entry["value"] for entry in design.to_json()["learned"].values())
    index = (len(values) - 1) * np.arange(5) / 4
    low, high = (np.sort(values)[bound(index).astype(int)] for bound in (np.floor, np.ceil))
    assert found == np.where(low == high, low, (1 - index % 1) * low + index % 1 * high).tolist()


def test_scale_keeps_its_digits_far_from_zero():
    x = np.random.default_rng(1).normal(size=150_000)
    found = model_matrix("~ scale(x) - 1", {"x": x + 1e8}).values[:, 0]
    np.testing.assert_allclose(found, (x - x.mean()) / x.std(ddof=1), atol=1e-6)
