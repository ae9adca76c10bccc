"""What reading holds counts against memory_limit."""

import pickle
import threading

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import relfit
from relfit import system
from relfit.formula import reading
from relfit.io import arrow
from relfit.io.parquet.bundles import SharedBundles
from relfit.io.row_numbers import Numbered
from relfit.runtime import Threads

ROWS = 3_000


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    columns = {f"x{j}": random.normal(size=ROWS) for j in range(40)}
    columns["gaps"] = pa.array(random.normal(size=ROWS), mask=random.random(ROWS) < 0.1)
    return pa.table(columns | {"kind": random.choice(["a", "b", "c"], ROWS)})


@pytest.fixture
def path(table, tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "MAX_ROWS", 300)
    parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=2_000)
    return tmp_path / "rows.parquet"


@pytest.mark.parametrize("lean", [False, True])
def test_a_row_group_gives_the_same_rows_from_memory_or_a_spool(table, path, lean):
    parts = pickle.loads(pickle.dumps(Numbered(relfit.read(path))._parts(None, 4, lean)))
    assert all(bool(part.shared) != lean for part in parts)
    *columns, numbers = pa.Table.from_batches(x for part in parts for x in part.batches()).columns
    assert [x.to_pylist() for x in columns] == [x.to_pylist() for x in table.columns]
    assert numbers.to_pylist() == list(range(1, ROWS + 1))


def test_bundles_whose_batches_end_at_different_rows(table):
    shared, steps = SharedBundles(["x0", "x1"], 1, spooled=False), {"x0": 700, "x1": 1_100}
    shared.decode(lambda names: table.select(names).to_batches(steps[names[0]]))
    assert pa.Table.from_batches(shared.batches(300)).equals(table.select(["x0", "x1"]))


def test_reading_takes_from_the_limit_then_goes_lean_and_then_takes_turns(path, monkeypatch):
    monkeypatch.setattr(reading, "_FREE_BYTES", 0)
    source, first = relfit.read(path), threading.Lock()

    def load(index, part, buffer):
        return bool(part.shared), buffer._budget

    def placed(limit, load=load):
        with reading.place_rows(source, source.names, load, Threads(2), limit) as rows:
            return rows.gather(lambda state: state)[0]

    def alone(index, part, buffer):
        assert first.acquire(blocking=False)
        list(part.batches())
        first.release()

    whole, budget = placed(10_000_000)
    held = 10_000_000 - 2 * budget
    assert whole
    assert held > 8 * 42 * ROWS
    assert not placed(held - 10)[0]
    assert placed(1) == (False, 0)
    placed(1, alone)


def test_a_reader_of_several_row_groups_is_charged_for_three(table, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_FREE_BYTES", 0)
    monkeypatch.setattr(reading, "MAX_ROWS", 300)

    def load(index, part, buffer):
        return buffer._budget

    def budget(groups):
        path = tmp_path / f"{groups}.parquet"
        parquet.write_table(pa.concat_tables([table] * groups), path, ROWS)
        source = relfit.read(path)
        with reading.place_rows(source, source.names, load, Threads(1), 10**9) as rows:
            return rows.gather(lambda state: state)[0]

    assert budget(1) - budget(3) == 2 * 8 * 42 * ROWS
    assert budget(3) == budget(9)


def test_a_lean_fit_is_the_same(path, monkeypatch):
    expected = relfit.lm("x0 ~ .", path).coef
    monkeypatch.setattr(reading, "_FREE_BYTES", 0)
    assert relfit.lm("x0 ~ .", path, memory_limit=1).coef == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("limit", "is_short"), [(1, True), ("1GB", False)])
def test_freed_memory_is_given_back_only_once_rows_spill(path, monkeypatch, limit, is_short):
    calls = []
    monkeypatch.setattr(system, "release_freed_memory", lambda: calls.append(1))
    relfit.lm("x0 ~ x1", path, memory_limit=limit)
    assert bool(calls) == is_short
