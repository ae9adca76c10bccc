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
from relfit.recommend.blend import transitions, trends
from relfit.recommend.blend.scoring import rank
from relfit.recommend.blend.state import EVER, HISTORY, LATELY, Model, empty
from relfit.recommend.blend.tuning import tune
from relfit.recommend.ledger import Ledger, admit
from relfit.recommend.ranking import Query, Top
from relfit.recommend.settings import Settings

__all__ = [
    "Model",
    "empty",
    "forget",
    "is_outranked",
    "knows",
    "learn",
    "rank",
    "similar",
    "slots_in",
    "tables",
]


def tables(settings: Settings) -> int:
    return 1


@inline_kernel
def learn(model: Model, ledger: Ledger, top: Top, column: int, user: int, item: int) -> None:
    """Tune the weights on the event while it is still news, and then count it."""
    tune(model, ledger, top, user, item)
    admit(ledger, column, item)
    slot = ledger.homes[item, 1]
    trends.count(model, slot, ledger.sizes[0])
    history = model.history[user]
    for age in range(min(ledger.visits[user], HISTORY)):
        transitions.count(model, history[age], slot, age)
    for age in range(HISTORY - 1, 0, -1):
        history[age] = history[age - 1]
    history[0] = slot
    model.last_visit[user] = trends.clock(model)


@inline_kernel
def knows(model: Model, ledger: Ledger, column: int, user: int) -> bool:
    return user >= 0 and bool(ledger.visits[user] > 0)


@inline_kernel
def is_outranked(model: Model, ledger: Ledger, query: Query, item: int) -> bool:
    """Nothing short of the list itself can tell."""
    return False


def similar(model: Model, ledger: Ledger, item: int) -> tuple[Codes, Floats]:
    """The item's neighbours, by their count beside it over the geometric mean of their own."""
    slot = ledger.homes[item, 1]
    used = model.neighbours[slot] >= 0
    others = model.neighbours[slot, used]
    together = model.links[slot, :LATELY, used].sum(axis=1)
    apart = np.sqrt(model.counts[others, EVER] * model.counts[slot, EVER])
    return ledger.items[0, others], together / apart


def forget(model: Model, user: int) -> None:
    model.history[user] = -1
    model.last_visit[user] = 0


def slots_in(model: Model) -> list[Codes]:
    return [model.history, model.neighbours, model.leaders]
