"""The default model: what follows the user's last items, blended with what is popular now.

    score(i) = popular(i) + follows(i) · (steady + rising · popular(i) / ever(i))

`popular` comes from an item's shares of the events under eight half-lives (`trends`), and `ever`
is its share of all events. `follows` mixes the counts of the item beside each of the user's last
eight (`transitions`, `scoring`). Every weight is learned from the model's own lists (`tuning`).

An item's score needs the ids of all its user's events, and no other item's score. So the workers
of a row would list the same items together as apart, and they keep their tables as one.
"""

import numpy as np

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import inline_kernel
from relfit.recommend.rankers.blend import scoring, transitions, trends, tuning
from relfit.recommend.rankers.blend.state import EVER, BlendState, new_state
from relfit.recommend.rankers.blend.weights import HISTORY
from relfit.recommend.rankers.candidates import TopN
from relfit.recommend.rankers.interface import Ranker
from relfit.recommend.state.interactions import InteractionIndex, assign_slot


@inline_kernel
def learn(
    state: BlendState, index: InteractionIndex, top: TopN, column: int, user: int, item: int
) -> None:
    """Tune the weights on the event before the counts include it, and then count it."""
    tuning.tune(state, index, top, user, item)
    assign_slot(index, column, item)
    slot = index.locations[item, 1]
    trends.count(state, slot, index.table_sizes[0])
    history = state.history[user]
    for age in range(min(index.user_events[user], HISTORY)):
        transitions.count(state, history[age], slot, age)
    for age in range(HISTORY - 1, 0, -1):
        history[age] = history[age - 1]
    history[0] = slot
    state.last_event[user] = trends.event_count(state)


def similar(state: BlendState, index: InteractionIndex, item: int) -> tuple[Codes, Floats]:
    """The item's neighbours j, scored by co-occurrences(item, j) / √(events(item) · events(j))."""
    slot = index.locations[item, 1]
    used = state.neighbours[slot] >= 0
    others = state.neighbours[slot, used]
    together = state.links[slot, : transitions.RECENT, used].sum(axis=1)
    apart = np.sqrt(state.counts[others, EVER] * state.counts[slot, EVER])
    return index.slot_items[0, others], together / apart


def forget(state: BlendState, user: int) -> None:
    state.history[user] = -1
    state.last_event[user] = 0


BLEND = Ranker(
    learn=learn,
    score_candidates=scoring.score_candidates,
    state_type=BlendState,
    new_state=new_state,
    similar=similar,
    forget=forget,
    slot_arrays=lambda state: [state.history, state.neighbours, state.leaders],
)
