"""How the blend learns its weights from its own hits.

Before an event is counted, the model lists the user's best 30 items. If the event's item is among
them, the weights take one AdaGrad step, on a log scale, up the log of

    score(item)^sharpness / Σ score(listed)^sharpness.

Only the head of the list enters, since only the head is ever shown. A slope is the derivative of
that log by a score or by a part of one.
"""

import math

from relfit.kernels.jit import inline_kernel
from relfit.recommend.blend import scoring, trends
from relfit.recommend.blend.state import (
    ALARM,
    BY_AGE,
    BY_KIND,
    EVER,
    HISTORY,
    KINDS,
    NEIGHBOURS,
    PULL,
    PULL_DOWN,
    PULL_UP,
    RATES,
    RISING,
    SHARPNESS,
    STALENESS,
    STEADY,
    WEIGHTS,
    Model,
)
from relfit.recommend.ledger import Ledger
from relfit.recommend.ranking import EVERY_COLUMN, Query, Top, allowed, clear, finish, holds

SHORTLIST = 30
_STEP = 0.4
_MEMORY = 0.9998  # of squared gradients, so that the weights never stop adapting
_FLOOR = 0.1
_WIDEST = 1e4
# Once the weights have had this many events, a sample is enough to keep them up to date.
_SETTLED = 1 << 17
_SPARSEST = 8


@inline_kernel
def tune(model: Model, ledger: Ledger, top: Top, user: int, item: int) -> None:
    clock, query = trends.clock(model), Query(user, SHORTLIST, EVERY_COLUMN, False)
    if clock % min(1 + clock // _SETTLED, _SPARSEST):
        return
    if ledger.homes[item, 1] < 0 or not allowed(ledger, query, item):
        return
    clear(top, SHORTLIST)
    scoring.rank(model, ledger, top, query)
    if holds(top, SHORTLIST, item):
        differentiate(model, ledger, top, finish(top, SHORTLIST), user, item)
        _climb(model)


@inline_kernel
def differentiate(model: Model, ledger: Ledger, top: Top, count: int, user: int, item: int) -> None:
    """Fill `scratch_gradient`, given a list of `count` items that has this one."""
    weights, gradient, slots = model.weights, model.scratch_gradient, model.scratch_slots
    sharpness, total = weights[SHARPNESS], 0.0
    for k in range(count):
        slots[k] = ledger.homes[top.items[k], 1]
        total += top.scores[k] ** sharpness
    trends.appraise(model, count)
    for k in range(count):
        score, popular, worth = top.scores[k], model.scratch_popular[k], scoring.worth(model, k)
        surprise = sharpness * ((top.items[k] == item) - score**sharpness / total)
        slope, follows = surprise / score, (score - popular) / worth
        rising = follows * (worth - weights[STEADY])
        gradient[SHARPNESS] += surprise * math.log(score)
        gradient[STEADY] += slope * follows * weights[STEADY]
        gradient[RISING] += slope * rising
        _through_trends(model, k, slope * (1 + rising / popular))
        model.scratch_follows[slots[k]] = slope * worth
    _through_links(model, user)
    for k in range(count):
        model.scratch_follows[slots[k]] = 0


@inline_kernel
def _through_trends(model: Model, k: int, slope: float) -> None:
    """Back through `trends.appraise`, from the slope of one candidate's `popular`."""
    weights, gradient = model.weights, model.scratch_gradient
    shares, kept = model.scratch_shares[:, k], model.scratch_popular[k] / model.scratch_estimates[k]
    for rate in range(RATES):
        gradient[STALENESS + rate] -= slope * kept**2 * weights[STALENESS + rate] * shares[rate]
    slope *= kept * (2 - kept)
    for rate in range(EVER):
        share, longer = shares[rate], model.scratch_longer[rate, k]
        more = (PULL_UP if share > longer else PULL_DOWN) + rate
        clear = weights[more] * trends.clearness(share, longer, trends.events_under(model, rate))
        left = 1 / (1 + weights[PULL + rate] + model.clocks[ALARM, rate] + clear)
        gap = share - longer
        gradient[PULL + rate] += slope * left**2 * gap * weights[PULL + rate]
        gradient[more] += slope * left**2 * gap * clear
        slope *= left - left**2 * clear * (4 + 2 * gap / (share + longer))


@inline_kernel
def _through_links(model: Model, user: int) -> None:
    """Back through `follows`, whose slopes stand in its place in the scratch."""
    weights, gradient, slopes = model.weights, model.scratch_gradient, model.scratch_follows
    for age in range(HISTORY):
        source = model.history[user, age]
        if source < 0:
            break
        trust, by_evidence, by_absence = scoring.trust_in(model, user, age)
        neighbours, links = model.neighbours[source], model.links[source]
        for place in range(NEIGHBOURS):
            slope = slopes[neighbours[place]] if neighbours[place] >= 0 else 0.0
            if slope == 0:
                continue
            amounts = scoring.evidence(links, place, model.counts[source, EVER])
            for kind in range(KINDS):
                part = slope * trust * weights[BY_KIND + kind] * amounts[kind]
                for weight in (BY_KIND + kind, BY_AGE + age, by_evidence, by_absence):
                    gradient[weight] += part


@inline_kernel
def _climb(model: Model) -> None:
    weights, squares, gradient = model.weights, model.squares, model.scratch_gradient
    for weight in range(WEIGHTS):
        if gradient[weight]:
            squares[weight] = _MEMORY * squares[weight] + gradient[weight] ** 2
            step = _STEP * gradient[weight] / math.sqrt(squares[weight] + _FLOOR)
            weights[weight] = min(max(weights[weight] * math.exp(step), 1 / _WIDEST), _WIDEST)
            gradient[weight] = 0
    weights[SHARPNESS] = min(max(weights[SHARPNESS], 0.25), 4.0)
