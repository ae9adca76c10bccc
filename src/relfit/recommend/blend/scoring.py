"""From the counts and the weights to a user's list."""

import numpy as np

from relfit.arrays import Floats
from relfit.recommend.blend import trends
from relfit.recommend.blend.state import (
    BY_ABSENCE,
    BY_AGE,
    BY_EVIDENCE,
    BY_KIND,
    HISTORY,
    KINDS,
    NEIGHBOURS,
    RISING,
    STEADY,
    STEPS,
    Model,
)
from relfit.recommend.blend.transitions import BEFORE, LATER, NEXT
from relfit.recommend.blend.trends import EVER
from relfit.recommend.compiling import inner_kernel
from relfit.recommend.ledger import Ledger
from relfit.recommend.ranking import Query, Top, offer

# Added to an item's events, so that the neighbours of a rare item are not taken for certain.
_PRIOR_EVENTS = 8.0


@inner_kernel
def rank(model: Model, ledger: Ledger, top: Top, query: Query) -> None:
    count = gather(model, query.user)
    offer_all(model, ledger, top, query, count)
    release(model, count)


@inner_kernel
def gather(model: Model, user: int) -> int:
    """Put `follows` into the scratch, list the items that have any, and give their number."""
    follows, slots, weights = model.scratch, model.scratch_slots, model.weights
    count = 0
    for age in range(HISTORY if user >= 0 else 0):
        source = model.history[user, age]
        if source < 0:
            break
        trust = trust_in(model, user, age)[0]
        neighbours, links = model.neighbours[source], model.links[source]
        for place in range(NEIGHBOURS):
            slot = neighbours[place]
            if slot < 0:
                break
            amounts, total = evidence(links, place), 0.0
            for kind in range(KINDS):
                total += weights[BY_KIND + kind] * amounts[kind]
            slots[count] = slot
            count += (follows[slot] == 0) & (trust * total > 0)
            follows[slot] += trust * total
    return count


@inner_kernel
def offer_all(model: Model, ledger: Ledger, top: Top, query: Query, count: int) -> None:
    """Offer the leaders and the gathered items. The rest are needed only if too few are allowed."""
    follows, counts, factors = model.scratch, model.counts, trends.mix(model, model.scratch_factors)
    steady, rising = model.weights[STEADY], model.weights[RISING] * trends.clock(model)
    bar = -np.inf
    for slot in model.scratch_slots[:count]:
        popular = trends.popular(counts, factors, slot)
        score = popular + follows[slot] * (steady + rising * popular / counts[slot, EVER])
        if score >= bar:
            bar = offer(top, ledger, query, ledger.items[0, slot], score)
    for slot in model.leaders:
        if slot < 0:
            break
        score = trends.popular(counts, factors, slot)
        if score >= bar and follows[slot] == 0:
            bar = offer(top, ledger, query, ledger.items[0, slot], score)
    for slot in range(ledger.sizes[0] if bar == -np.inf else 0):
        score = trends.popular(counts, factors, slot)
        if score >= bar and follows[slot] == 0 and not model.leading[slot]:
            bar = offer(top, ledger, query, ledger.items[0, slot], score)


@inner_kernel
def release(model: Model, count: int) -> None:
    for slot in model.scratch_slots[:count]:
        model.scratch[slot] = 0


@inner_kernel
def evidence(links: Floats, place: int) -> tuple[np.float32, ...]:
    """A link's three counts, and what they hold beyond one meeting, which may be chance."""
    following, later, before = links[NEXT, place], links[LATER, place], links[BEFORE, place]
    return following, later, before, max(following + later + before - np.float32(1), np.float32(0))


@inner_kernel
def trust_in(model: Model, user: int, age: int) -> tuple[float, int, int]:
    """What a count beside an item of the history is worth, and two of the weights in that."""
    events = model.counts[model.history[user, age], EVER]
    by_evidence = BY_EVIDENCE + _step(events)
    by_absence = BY_ABSENCE + _step(trends.clock(model) - model.last_visit[user] + 1.0)
    weights = model.weights
    trust = (
        weights[BY_AGE + age]
        * weights[by_evidence]
        * weights[by_absence]
        / (events + _PRIOR_EVENTS)
    )
    return trust, by_evidence, by_absence


@inner_kernel
def _step(amount: float) -> int:
    """The power of 4 that an amount has reached."""
    step = 0
    while step < STEPS - 1 and amount >= 4 << 2 * step:
        step += 1
    return step
