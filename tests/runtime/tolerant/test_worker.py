import pickle
import threading
from functools import partial

import numpy as np
import pytest

from relfit.errors import ClusterError
from relfit.runtime.tolerant.messages import (
    OpenTables,
    PartitionTask,
    Reply,
    WorkerCall,
    weighted_sum,
)
from relfit.runtime.tolerant.worker import WorkerState
from tests.runtime import toys

WORKER = WorkerState()
SEEN = []


def run(number, function=None, **options):
    pickled = {0: pickle.dumps(function)} if function else {}
    return WORKER.run(
        WorkerCall(number, 0, 0, 1, OpenTables(), PartitionTask((0,)), pickled, **options)
    )


@pytest.fixture(autouse=True)
def loaded():
    WORKER.__init__()
    run(1, loaders={0: (pickle.dumps(partial(toys.load, 0)), 10**6)}, updates={0: []})


def cancel_midway(part):
    for block in part.buffer:
        SEEN.append(block)
        WORKER.cancel(2)


def raise_what_cannot_travel(part):
    raise ValueError("locked", threading.Lock())


def test_a_cancelled_call_stops_at_the_next_block_and_harms_no_later_call():
    assert run(2, cancel_midway) == Reply(0)
    assert len(SEEN) == 1
    toys.check(pickle.loads(run(3, toys.totals).result)[0], 1)


def test_a_cancellation_may_overtake_its_call():
    WORKER.cancel(2)
    assert run(2, toys.totals) == Reply(0)


def test_old_news_of_closed_tables_frees_no_newer_one():
    WORKER.keep_only(OpenTables(0, frozenset()))
    assert run(2, toys.totals).result
    WORKER.keep_only(OpenTables(1, frozenset()))
    assert run(3, toys.totals).failure


def test_an_exception_that_cannot_be_pickled_arrives_as_text():
    error = pickle.loads(run(2, raise_what_cannot_travel).failure.error)
    assert isinstance(error, ClusterError)
    assert "ValueError: ('locked'" in str(error)


def test_sums_are_encoded_in_new_arrays_of_double_precision():
    part = {"x": np.ones(2, dtype=np.float32)}
    assert weighted_sum([(1, part), (1, part)])["x"].tolist() == [2, 2]
    assert weighted_sum([(1 / 3, part)])["x"].tolist() == [1 / 3, 1 / 3]
    assert part["x"].tolist() == [1, 1]
