"""A recommender's calls reach the workers that hold its user's shard, and no others."""

from contextlib import closing

import pytest

import relfit
from relfit.runtime.tolerant.runtime import TolerantRuntime
from relfit.runtime.tolerant.scheduler import Scheduler
from tests.runtime.tolerant.simulated import SimulatedTransport

EVENTS = [(user, (user + step) % 9) for step in range(4) for user in range(20)]


@pytest.fixture
def calls():
    return []


@pytest.fixture
def transport(calls):
    with closing(SimulatedTransport("abcd", lambda call: calls.append(call) or 0.01)) as transport:
        yield transport


def trained(transport, stragglers):
    cluster = TolerantRuntime(Scheduler(transport, timeout=30), stragglers=stragglers, code=None)
    pair = [relfit.Recommender(model="disgd", extra=3, cluster=each) for each in (None, cluster)]
    for recommender in pair:
        recommender.learn_many(EVENTS)
    return pair


@pytest.mark.parametrize("stragglers", [0, 1, 2])
def test_a_question_is_one_call_and_an_event_one_for_each_replica(transport, calls, stragglers):
    here, there = trained(transport, stragglers)
    asked = set()
    for user in range(20):
        calls.clear()
        for recommender in here, there:
            recommender.learn_one(user, 0)
        assert there.recommend(user, 1) == here.recommend(user, 1)
        *updates, question = calls
        assert len({call.worker for call in updates}) == len(updates) == stragglers + 1
        assert len(question.task.partitions) == 1
        assert {call.task.partitions for call in calls} == {question.task.partitions}
        asked.add(question.worker)
    assert asked == {0, 1, 2, 3}


def test_a_batch_of_one_users_events_is_one_call_for_each_replica(transport, calls):
    here, there = trained(transport, stragglers=1)
    calls.clear()
    for recommender in here, there:
        recommender.learn_many([(3, item) for item in range(9)])
    assert len(calls) == 2
    assert there.stats() == here.stats()


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_a_replica_answers_for_a_lost_owner(transport, fault):
    here, there = trained(transport, stragglers=1)
    getattr(transport, fault)(2)
    for user in range(20):
        for recommender in here, there:
            recommender.learn_one(user, 0)
            recommender.learn_many([(user, 1), (user + 1, 2)])
        assert there.recommend(user, 3) == here.recommend(user, 3)
    assert there.stats() == here.stats()
