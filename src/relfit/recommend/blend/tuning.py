"""How the blend learns its weights from its own hits.

Before an event is counted, the model lists the user's best 30 items. If the event's item is among
them, the weights take one AdaGrad step, on a log scale, up the log of

    score(item)^sharpness / Σ score(listed)^sharpness.

Only the head of the list enters, since only the head is ever shown.
"""

import math

from relfit.recommend.blend import scoring, trends
from relfit.recommend.blend.state import (
    BELIEF,
    BY_AGE,
    BY_HALF_LIFE,
    BY_KIND,
    HISTORY,
    KINDS,
    NEIGHBOURS,
    RATES,
    RISING,
    SHARPNESS,
    STEADY,
    TIMELY,
    TOTAL,
    WEIGHTS,
    Model,
)
from relfit.recommend.blend.trends import EVER
from relfit.recommend.compiling import inner_kernel
from relfit.recommend.ledger import Ledger
from relfit.recommend.ranking import EVERY_COLUMN, Query, Top, allowed, clear, holds

SHORTLIST = 30
_STEP = 0.3
_MEMORY = 0.9998  # of squared gradients, so that the weights never stop adapting
_FLOOR = 0.1
_WIDEST = 1e4
# Once the weights have had this many events, a sample is enough to keep them up to date.
_SETTLED = 1 << 17
_SPARSEST = 8


@inner_kernel
def tune(model: Model, ledger: Ledger, top: Top, user: int, item: int) -> None:
    clock, query = trends.clock(model), Query(user, SHORTLIST, EVERY_COLUMN, False)
    if clock % min(1 + clock // _SETTLED, _SPARSEST):
        return
    if ledger.homes[item, 1] < 0 or not allowed(ledger, query, item):
        return
    clear(top, SHORTLIST)
    count = scoring.gather(model, user)
    scoring.offer_all(model, ledger, top, query, count)
    if not holds(top, SHORTLIST, item):
        scoring.release(model, count)
        return
    _through_scores(model, ledger, top, item)
    scoring.release(model, count)
    _through_links(model, ledger, top, user)
    _climb(model)


@inner_kernel
def _through_scores(model: Model, ledger: Ledger, top: Top, item: int) -> None:
    """The gradient for the weights outside `follows`. That for `follows` replaces each score."""
    weights, gradient, factors = (
        model.weights,
        model.scratch_gradient,
        trends.mix(model, model.scratch_factors),
    )
    clocks, sharpness, total = model.clocks, weights[SHARPNESS], 0.0
    for place in range(SHORTLIST):
        total += top.scores[place] ** sharpness if top.items[place] >= 0 else 0
    for place in range(SHORTLIST):
        if top.items[place] < 0:
            continue
        slot, score = ledger.homes[top.items[place], 1], top.scores[place]
        surprise = (top.items[place] == item) - score**sharpness / total
        gradient[SHARPNESS] += surprise * sharpness * math.log(score)
        slope, follows = surprise * sharpness / score, model.scratch[slot]
        rising = weights[RISING] * trends.clock(model) / model.counts[slot, EVER]
        popular = trends.popular(model.counts, factors, slot)
        gradient[STEADY] += slope * follows * weights[STEADY]
        gradient[RISING] += slope * follows * rising * popular
        for rate in range(RATES):
            part = slope * (1 + follows * rising) * model.counts[slot, rate] / clocks[TOTAL, rate]
            gradient[BY_HALF_LIFE + rate] += part * weights[BY_HALF_LIFE + rate]
            gradient[TIMELY] += part * weights[TIMELY] * clocks[BELIEF, rate]
        top.scores[place] = slope * (weights[STEADY] + rising * popular)


@inner_kernel
def _through_links(model: Model, ledger: Ledger, top: Top, user: int) -> None:
    """The gradient for the weights inside `follows`."""
    weights, gradient, slopes = model.weights, model.scratch_gradient, model.scratch
    for place in range(SHORTLIST):
        if top.items[place] >= 0:
            slopes[ledger.homes[top.items[place], 1]] = top.scores[place]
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
            amounts = scoring.evidence(links, place)
            for kind in range(KINDS):
                part = slope * trust * weights[BY_KIND + kind] * amounts[kind]
                for weight in (BY_KIND + kind, BY_AGE + age, by_evidence, by_absence):
                    gradient[weight] += part
    for place in range(SHORTLIST):
        if top.items[place] >= 0:
            slopes[ledger.homes[top.items[place], 1]] = 0


@inner_kernel
def _climb(model: Model) -> None:
    weights, squares, gradient = model.weights, model.squares, model.scratch_gradient
    for weight in range(WEIGHTS):
        if gradient[weight]:
            squares[weight] = _MEMORY * squares[weight] + gradient[weight] ** 2
            step = _STEP * gradient[weight] / math.sqrt(squares[weight] + _FLOOR)
            weights[weight] = min(max(weights[weight] * math.exp(step), 1 / _WIDEST), _WIDEST)
            gradient[weight] = 0
    weights[SHARPNESS] = min(max(weights[SHARPNESS], 0.25), 4.0)
