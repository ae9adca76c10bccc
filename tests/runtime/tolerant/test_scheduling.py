"""The real scheduler and workers on a simulated clock, where times are exact."""

import math
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relfit.coding import make_code
from relfit.coding.cyclic import CyclicCode, bch
from relfit.errors import ClusterError, FormulaError
from relfit.runtime.tolerant import history
from relfit.runtime.tolerant.runtime import TolerantRuntime
from relfit.runtime.tolerant.scheduler import Scheduler
from tests.runtime import toys
from tests.runtime.tolerant.simulated import SimulatedTransport

EXACT = toys.SCHEMES[:5]
TRANSPORTS = []


@pytest.fixture(autouse=True)
def _close_spill_files():
    yield
    close_transports()


def close_transports():
    while TRANSPORTS:
        TRANSPORTS.pop().close()


class World:
    """A runtime on which the whole of one worker's share takes a second, times `slowness`."""

    def __init__(self, scheme="replicas", n=4, s=1, code=None):
        self.slowness = [1.0] * n
        self.calls = []
        self.transport = SimulatedTransport("a" * n, self.duration)
        TRANSPORTS.append(self.transport)
        code = code or (None if scheme == "replicas" else make_code(scheme, n=n, s=s))
        self.scheduler = Scheduler(self.transport, timeout=30)
        self.runtime = TolerantRuntime(self.scheduler, stragglers=s, code=code)
        self.count = self.runtime.partitions

    def duration(self, call):
        self.calls.append(call)
        shares = len(call.task.partitions) * len(self.slowness) / self.count
        return shares * self.slowness[call.worker]

    def place(self, loaders=None, memory_limit=10**6):
        return self.runtime.place(loaders or toys.loaders(self.count), memory_limit=memory_limit)

    def time(self, action, *arguments):
        began = self.transport.now()
        action(*arguments)
        return self.transport.now() - began

    def last_round(self, column):
        return self.scheduler.history.table()[column].to_pylist()[-len(self.slowness) :]


@pytest.mark.parametrize("scheme", toys.SCHEMES)
@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_any_workers_but_one_may_be_lost(scheme, fault):
    for lost in (lost for size in range(5) for lost in combinations(range(5), size)):
        world = World(scheme, n=5, s=2)
        placed = world.place()
        placed.update(partial(toys.grow, by=1))
        for worker in lost:
            getattr(world.transport, fault)(worker, after=0.5)
        toys.check(placed.sum(toys.totals), world.count, scale=3)
        assert placed.gather(toys.identify) == [(index, 3) for index in range(world.count)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(toys.SCHEMES), st.sampled_from([(2, 1), (3, 0), (4, 1), (5, 2)]), st.data())
def test_faults_at_any_time_change_no_answer(scheme, size, data):
    close_transports()
    n, s = size
    world = World(scheme, n, s)
    workers, times = st.integers(0, n - 1), st.floats(0, 25)
    world.slowness = data.draw(st.lists(st.sampled_from([1, 1.1, 2, 9]), min_size=n, max_size=n))
    for worker, after in data.draw(st.lists(st.tuples(workers, times), max_size=2)):
        world.transport.kill(worker, after=after)
    for worker, after, seconds in data.draw(st.lists(st.tuples(workers, times, times), max_size=3)):
        world.transport.freeze(worker, after=after, seconds=min(seconds, 9))
    counts = [data.draw(st.integers(1, world.count)) for _ in range(2)]
    tables = [world.place(toys.loaders(count)) for count in counts]
    scales = [1, 1]
    for shift, which in enumerate(data.draw(st.lists(st.integers(0, 1), min_size=4, max_size=8))):
        placed, count = tables[which], counts[which]
        if data.draw(st.booleans()):
            placed.update(partial(toys.grow, by=shift))
            scales[which] = 2 * scales[which] + shift
        sums = placed.sum(partial(toys.totals, shift=shift))
        toys.check(sums, count, scale=scales[which], shift=shift)
    assert placed.gather(toys.identify) == [(index, scales[which]) for index in range(count)]


def test_replicas_give_the_same_bits_whoever_does_the_work():
    world = World(n=5, s=2)
    placed = world.place()
    healthy = placed.sum(toys.totals)["columns"]
    for worker in (3, 0, 1):
        world.transport.freeze(worker)
        assert np.array_equal(placed.sum(toys.totals)["columns"], healthy)


def test_a_healthy_round_is_one_call_a_worker_though_speeds_differ():
    world = World(n=6)
    placed = world.place()
    world.slowness = [0.7, 0.9, 1, 1, 1.2, 1.4]
    world.calls.clear()
    assert world.time(placed.sum, toys.totals) == pytest.approx(1.4)
    assert sorted(call.worker for call in world.calls) == list(range(6))
    assert world.last_round("status") == ["on time"] * 6


@pytest.mark.parametrize(("n", "s"), [(2, 1), (3, 1), (6, 1), (6, 2), (16, 1)])
def test_a_frozen_workers_share_is_spread_evenly_over_the_others(n, s):
    world = World(n=n, s=s)
    placed = world.place()
    world.transport.freeze(1)
    assert world.time(placed.sum, toys.totals) < 1.55 + 1 / (n - 1)
    for _ in range(3):
        assert world.time(placed.sum, toys.totals) == pytest.approx(n / (n - 1))
    assert world.last_round("backups") == [int(worker != 1) for worker in range(n)]
    assert world.last_round("status")[1] == "frozen"


def test_a_worker_that_stays_slow_is_waited_for_once_and_trusted_again_when_it_recovers():
    world = World(n=6)
    world.transport._cancelling = 0.01
    placed = world.place()
    world.slowness[4] = 10
    assert world.time(placed.sum, toys.totals) == pytest.approx(1.52 + 0.2)
    for _ in range(3):
        assert world.time(placed.sum, toys.totals) == pytest.approx(1.2)
    world.slowness[4] = 1
    placed.sum(toys.totals)
    world.slowness[4] = 1.3
    world.calls.clear()
    placed.sum(toys.totals)
    assert len(world.calls) == 6


@pytest.mark.parametrize("scheme", EXACT[1:])
def test_a_coded_round_does_not_wait_for_a_slow_worker_or_pile_work_on_it(scheme):
    world = World(scheme)
    placed = world.place()
    world.slowness[2] = 100
    world.calls.clear()
    for _ in range(5):
        assert world.time(placed.sum, toys.totals) == pytest.approx(2)
    assert sum(call.worker == 2 for call in world.calls) <= 1
    assert world.last_round("status")[2] == "late"


def test_a_round_waits_for_one_more_worker_where_rounding_would_be_amplified():
    code = CyclicCode([bch(65, 20)], 20)
    world = World(n=65, s=20, code=code)
    placed = world.place()
    world.slowness[:20] = np.linspace(2, 3, 20)
    sums = placed.sum(toys.totals)
    assert 0 < world.last_round("status").count("late") < 20
    assert sums["count"] == pytest.approx(65, rel=1e-8)


@pytest.mark.parametrize("scheme", ["expander", "ignore"])
def test_only_an_estimate_leaves_out_a_straggler(scheme):
    world = World(scheme, n=8)
    placed = world.place()
    world.slowness[5] = 1.1
    toys.check(exact := placed.sum(toys.totals, exact=False), 8)
    world.transport.freeze(0)
    estimate = placed.sum(toys.totals, exact=False)
    assert placed.approximates
    assert world.last_round("step")[0] == "estimate"
    assert estimate["count"] == pytest.approx(8)
    np.testing.assert_allclose(estimate["columns"], exact["columns"], rtol=0.05)
    toys.check(placed.sum(toys.totals), 8)
    assert not world.place(toys.loaders(7)).approximates


@pytest.mark.parametrize("scheme", EXACT)
def test_exact_schemes_do_not_approximate(scheme):
    world = World(scheme)
    world.transport.freeze(0)
    placed = world.place()
    assert not placed.approximates
    toys.check(placed.sum(toys.totals, exact=False), world.count)


@pytest.mark.parametrize("scheme", toys.SCHEMES)
@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_values_that_are_not_finite_come_through_alone(scheme, value):
    world = World(scheme)
    sums = world.place().sum(partial(toys.overflow, value=value))
    assert not np.isfinite([sums["loss"], sums["both"][0]]).any()
    assert sums["loss"] != -value
    assert sums["both"][1] == pytest.approx(world.count)


@pytest.mark.parametrize("scheme", toys.SCHEMES)
@pytest.mark.parametrize("slow", range(4))
def test_the_earliest_partitions_error_is_raised(scheme, slow):
    world = World(scheme)
    world.slowness[slow] = 1.3
    bad = {1, 3, 4, 8}
    with pytest.raises(FormulaError, match="bad part 1\n"):
        world.place([partial(toys.load_or_reject, index, bad) for index in range(world.count)])
    placed = world.place()
    for action in (placed.sum, placed.gather):
        with pytest.raises(FormulaError, match="bad part 1\n") as caught:
            action(partial(toys.reject, which=bad))
        assert caught.value.position == 2
    toys.check(placed.sum(toys.totals), world.count)
    with pytest.raises(FormulaError, match="bad part 1\n"):
        placed.update(partial(toys.reject, which=bad))
    with pytest.raises(ClusterError, match="closed"):
        placed.sum(toys.totals)


def test_a_replaced_worker_gets_its_partitions_back():
    world = World()
    placed = world.place()
    placed.update(partial(toys.grow, by=1))
    world.transport.kill(2)
    for _ in range(6):
        placed.sum(toys.totals)
    world.transport.freeze(0)
    world.calls.clear()
    toys.check(placed.sum(toys.totals), 12, scale=3)
    assert world.last_round("backups") == [0, 1, 1, 1]
    assert all(call.functions for call in world.calls)


def test_a_source_that_is_gone_matters_only_once_the_copies_are(tmp_path):
    (source := tmp_path / "rows").touch()
    world = World()
    placed = world.place([partial(toys.load_file, index, source) for index in range(12)])
    source.unlink()
    world.transport.kill(0)
    for _ in range(8):
        toys.check(placed.sum(toys.totals), 12)
    world.transport.kill(1)
    with pytest.raises(FileNotFoundError):
        placed.sum(toys.totals)


@pytest.mark.parametrize("scheme", toys.SCHEMES)
def test_when_nobody_answers_the_error_comes_at_the_deadline_and_names_them(scheme):
    world = World(scheme, n=2)
    placed = world.place()
    for worker in range(2):
        world.transport.freeze(worker, seconds=50)
    began = world.transport.now()
    with pytest.raises(
        ClusterError, match=r"30 seconds: worker 0 \(pid 0 on simulated\), worker 1"
    ):
        placed.sum(toys.totals)
    assert world.transport.now() - began == pytest.approx(32)
    toys.check(placed.sum(partial(toys.totals, shift=1)), 2, shift=1)


def test_long_work_is_not_taken_for_silence():
    world = World(n=2, s=0)
    world.slowness = [1, 1000]
    assert world.time(world.place().sum, toys.totals) == pytest.approx(1000)


@pytest.mark.parametrize("scheme", toys.SCHEMES)
@pytest.mark.parametrize("in_loader", [False, True])
@pytest.mark.parametrize(("n", "s"), [(2, 1), (3, 0), (9, 2)])
def test_work_that_kills_every_worker_ends_in_an_error(scheme, in_loader, n, s):
    world = World(scheme, n, s)

    def deadly(call):
        if 1 in call.task.partitions and (in_loader or call.functions):
            world.transport.kill(call.worker, after=0.1)
        assert world.transport.now() < 1000
        return 1

    world.transport._duration = deadly
    with pytest.raises(ClusterError, match=r"die again and again .* worker \d \(pid"):
        world.place().sum(toys.totals)


@pytest.mark.parametrize("scheme", toys.SCHEMES)
def test_the_memory_limit_covers_all_of_a_workers_copies_and_closing_frees_them(scheme):
    world = World(scheme)
    placed = world.place(memory_limit=2000)
    world.transport.freeze(0)
    world.transport.freeze(1)
    toys.check(placed.sum(toys.totals), world.count)
    for state in world.transport.states:
        assert 0 < sum(buffer._held for buffer in state._buffers.values()) <= 2000
    placed.close()
    assert not any(state._buffers or state._states for state in world.transport.states)


def test_history_is_bounded_and_plotted(monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.setattr(history, "MAX_ROWS", 20)
    world = World()
    assert world.scheduler.history.table().num_rows == 0
    pyplot.close(world.scheduler.history.plot())
    placed = world.place()
    world.transport.freeze(3)
    for _ in range(9):
        placed.sum(toys.totals)
    assert world.scheduler.history.table()["round"].unique().to_pylist() == [6, 7, 8, 9, 10]
    figure = world.scheduler.history.plot()
    pyplot.close(figure)
    labels = [text.get_text() for text in figure.legends[0].texts]
    drawn = dict(zip(labels, figure.axes[1].collections, strict=True))
    assert len(drawn["on time"].get_paths()) == 3
    (frozen,) = drawn["frozen"].get_paths()
    np.testing.assert_allclose(frozen.get_extents(), [[5.5, 2.55], [10.5, 3.45]])
