"""From the counts and the weights to a user's list."""

import numpy as np

from relfit.kernels.jit import inline_kernel
from relfit.recommend.blend import transitions, trends
from relfit.recommend.blend.state import (
    BEFORE,
    BY_ABSENCE,
    BY_AGE,
    BY_EVIDENCE,
    BY_KIND,
    EVER,
    HISTORY,
    KINDS,
    LATELY,
    LATER,
    NEIGHBOURS,
    NEXT,
    RISING,
    STEADY,
    STEPS,
    Model,
    Singles,
)
from relfit.recommend.ledger import Ledger
from relfit.recommend.ranking import Query, Top, offer

# Added to an item's events, so that the neighbours of a rare item are not taken for certain.
_PRIOR_EVENTS = 8.0


@inline_kernel
def rank(model: Model, ledger: Ledger, top: Top, query: Query) -> None:
    """Offer the neighbours of the user's last items and the leaders or, if too few, all items.

    A stranger gets plain shares. The weights suit users whose own latest items are left out, and
    would show a stranger those of the last visitor.
    """
    follows, slots = model.scratch_follows, model.scratch_slots
    count = _gather(model, query.user)
    for slot in model.leaders:
        slots[count] = slot
        count += slot >= 0 and follows[slot] == 0
    everything = False
    while True:
        trends.appraise(model, count)
        bar, plain = -np.inf, model.scratch_shares[trends.fittest(model)]
        for k in range(count):
            slot = slots[k]
            popular = model.scratch_popular[k] if query.user >= 0 else plain[k]
            score = popular + follows[slot] * worth(model, k)
            follows[slot] = 0
            if score >= bar:
                bar = offer(top, ledger, query, ledger.items[0, slot], score)
        if everything or bar > -np.inf:
            return
        count, everything = _others(model, ledger, count), True


@inline_kernel
def worth(model: Model, candidate: int) -> float:
    """What a candidate's `follows` is multiplied by."""
    rise = model.scratch_popular[candidate] / model.scratch_shares[EVER, candidate]
    return float(model.weights[STEADY] + model.weights[RISING] * rise)


@inline_kernel
def _gather(model: Model, user: int) -> int:
    """Fill `scratch_follows`, make candidates of the items that have any, and give their number."""
    follows, slots, weights = model.scratch_follows, model.scratch_slots, model.weights
    totals, count = model.scratch_popular, 0
    for age in range(HISTORY if user >= 0 else 0):
        source = model.history[user, age]
        if source < 0:
            break
        neighbours, links, events = (
            model.neighbours[source],
            model.links[source],
            model.counts[source, EVER],
        )
        trust = trust_in(model, user, age)[0]
        for place in range(NEIGHBOURS):
            amounts, total = evidence(links, place, events), np.float32(0)
            for kind in range(KINDS):
                total += np.float32(weights[BY_KIND + kind]) * amounts[kind]
            totals[place] = total
        for place in range(NEIGHBOURS):
            slot = neighbours[place]
            if slot < 0:
                break
            slots[count] = slot
            count += follows[slot] == 0
            follows[slot] += trust * totals[place]
    return count


@inline_kernel
def _others(model: Model, ledger: Ledger, count: int) -> int:
    """Make candidates of exactly the items that are not, and give their number."""
    marks, slots, others = model.scratch_follows, model.scratch_slots, 0
    for k in range(count):
        marks[slots[k]] = 1
    for slot in range(ledger.sizes[0]):
        slots[others] = slot
        others += marks[slot] == 0
        marks[slot] = 0
    return others


@inline_kernel
def evidence(links: Singles, place: int, events: float) -> tuple[np.float32, ...]:
    """A link's counts, and what they hold beyond one meeting, which may be chance.

    The count of late is scaled up to all the `events` of the link's item.
    """
    following, later, before = links[NEXT, place], links[LATER, place], links[BEFORE, place]
    lately = links[LATELY, place] * np.float32(1 + events / transitions.SPAN)
    repeated = max(following + later + before - np.float32(1), np.float32(0))
    return following, later, before, lately, repeated


@inline_kernel
def trust_in(model: Model, user: int, age: int) -> tuple[float, int, int]:
    """What a count beside an item of the history is worth, and two of the weights in that."""
    events = model.counts[model.history[user, age], EVER]
    by_evidence = BY_EVIDENCE + _step(events)
    by_absence = BY_ABSENCE + _step(trends.clock(model) - model.last_visit[user] + 1.0)
    weight = model.weights[BY_AGE + age] * model.weights[by_evidence] * model.weights[by_absence]
    return weight / (events + _PRIOR_EVENTS), by_evidence, by_absence


@inline_kernel
def _step(amount: float) -> int:
    """The power of 4 that an amount has reached."""
    step = 0
    while step < STEPS - 1 and amount >= 4 << 2 * step:
        step += 1
    return step
