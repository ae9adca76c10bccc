"""The blend's arrays. A user or an item takes a fixed number of bytes."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relfit.arrays import Codes, Floats, Mask
from relfit.recommend.rankers.blend import weights
from relfit.recommend.rankers.blend.weights import BUCKETS, FEATURES, HISTORY, RATES
from relfit.recommend.state.history import KEPT
from relfit.recommend.state.interactions import Counts, InteractionIndex
from relfit.recommend.state.settings import Capacity, RecommenderSettings

Floats32 = NDArray[np.float32]

NEIGHBOURS = 64
LINK_ROWS = 5  # see `transitions`
LEADERS = 256  # the most popular items, which are candidates for every list
# In events, so that no unit of time matters. A mix of two stands for any half-life between them.
HALF_LIVES = np.array([2.0**4, 2.0**6, 2.0**8, 2.0**10, 2.0**12, 2.0**14, 2.0**17, np.inf])
EVER = RATES - 1  # the infinite half-life
SKETCH = 256
SKETCHES = 2  # of an item's users, and of where it lies in their histories
TASTES = 3
FANS = 128  # an item's last users, whose histories `similarity` reads
SHORTLIST = 48  # the candidates that are re-ranked
MODES = 2  # lists without the user's seen items, and with them
MAX_LINES = 256  # a larger basket is learned in parts
TIME_LEVELS, TIME_SAMPLES = 22, 4
SCORE_BINS = 128
_SPARE = 64  # candidates beyond the slots: for a sample of the leaders, and for a SIMD register

# The rows of `decay`: what an event adds to a count, the sum of the counts, the odds that all
# items' shares have just changed, and the recent log-likelihood of the events under the shares.
UNIT, TOTAL, ALARM, LOG_LIKELIHOOD = range(4)
# The columns of `facts`: the users who have chosen the item, the times that they chose it again,
# the clock when it was first chosen, and 1 / the length of each sketch.
SUPPORTERS, REPEATS, BIRTH, INVERSE_NORMS = range(4)
# The rows of a shortlist after its FEATURES: the score before and after re-ranking, and two parts.
BASE, FINAL, FOLLOWS, OWN = range(FEATURES, FEATURES + 4)
# The columns of `sources`, the items that `follows` starts from: the slot, and two buckets.
SLOT, AGE, ABSENCE = range(3)
# The fields of `basket`: its user, or -1 if none is open, its lines, and the baskets so far.
USER, LINES, BASKETS = range(3)
# The columns of `line_weights`: the extremes of the line's weights and of those that have counted
# lately, and whether the user had chosen the item, and had seen it, before the basket.
HIGH, LOW, COUNTED_HIGH, COUNTED_LOW, WAS_CHOSEN, WAS_SEEN = range(6)
# The rows of `scratch_habits`: see `context.recall`.
NET, SLOW, FAST, LAST, POSITION, COMPANY = range(6)


class BlendState(NamedTuple):
    """Items are slots here, and -1 is none. A candidate is a position in `scratch_slots`."""

    last_event: Annotated[Counts, "model.last_visit"]  # (users,): the clock then, unless late
    loads: Annotated[Floats32, "model.loads"]  # (users,): their events, decayed by the clock
    load_clocks: Annotated[Counts, "model.load_clocks"]  # (users,): up to which that has decayed
    leanings: Annotated[Floats32, "model.leanings"]  # (users, FEATURES): see `reranker`
    counts: Annotated[Floats, "model.counts"]  # (slots, RATES): decayed counts, times the UNIT
    decay: Annotated[Floats, "model.clocks"]  # (4, RATES)
    past_times: Annotated[Floats, "model.past_times"]  # (TIME_LEVELS, TIME_SAMPLES): see `trends`
    leaders: Annotated[Codes, "model.leaders"]  # (LEADERS,), in no order
    is_leader: Annotated[Mask, "model.leading"]  # (slots,)
    neighbours: Annotated[Codes, "model.neighbours"]  # (slots, NEIGHBOURS)
    links: Annotated[Floats32, "model.links"]  # (slots, LINK_ROWS, NEIGHBOURS)
    facts: Annotated[Floats32, "model.facts"]  # (slots, 3 + SKETCHES)
    sketches: Annotated[NDArray[np.int8], "model.sketches"]  # (slots, SKETCHES, SKETCH)
    fans: Annotated[Codes, "model.fans"]  # (slots, FANS): a ring of users
    fan_counts: Annotated[Counts, "model.fan_counts"]  # (slots,)
    repeats: Annotated[Floats, "model.repeats"]  # (MODES, 2): decayed counts of repeats, and of all
    weights: Annotated[Floats, "model.weights"]
    squared_gradients: Annotated[Floats, "model.squares"]  # by weight: a decayed sum, for AdaGrad
    nets: Annotated[Floats32, "model.nets"]  # (MODES, weights.NET_SIZE)
    net_squares: Annotated[Floats32, "model.net_squares"]

    basket: Annotated[Counts, "basket.fields"]  # the open basket: see `baskets`
    basket_time: Annotated[Floats, "basket.time"]  # (1,)
    line_slots: Annotated[Codes, "basket.slots"]  # (MAX_LINES,), by `history.basket_order`
    line_orders: Annotated[Counts, "basket.orders"]
    line_weights: Annotated[Floats32, "basket.weights"]  # (MAX_LINES, 6)
    earlier: Annotated[
        Codes, "basket.earlier"
    ]  # (HISTORY, 2): the user's slots before it, and gaps
    earlier_weights: Annotated[Floats32, "basket.earlier_weights"]
    trial_slots: Annotated[Codes, "trial.slots"]  # (MODES, SHORTLIST): the lists before the basket
    trial_rows: Annotated[Floats32, "trial.rows"]  # (MODES, FEATURES + 4, SHORTLIST)
    trial_sources: Annotated[Codes, "trial.sources"]  # (HISTORY, 3)
    trial_amounts: Annotated[Floats32, "trial.amounts"]  # (HISTORY,): each source's weight

    draft_slots: Codes  # As those of the trial, for the last list that was made.
    draft_rows: Floats32
    draft_sources: Codes
    draft_amounts: Floats32
    drafted: Counts  # (3,): its user and mode, and the index's revision if it can be used again
    scratch_slots: Codes  # (candidates,)
    scratch_places: Codes  # (slots,): 1 + a position in some list. All zero between calls
    scratch_next: Codes  # (candidates,)
    scratch_found: Codes  # (candidates,)
    scratch_keys: Counts  # (candidates,)
    scratch_bins: Codes  # (SCORE_BINS,)
    scratch_chosen: Codes  # (SHORTLIST + 1,): candidates
    scratch_parts: Floats32  # (3, candidates): the score, follows and own
    scratch_links: Floats32  # (HISTORY, 3, NEIGHBOURS): see `scoring._add_neighbours`
    scratch_recalled: Codes  # (KEPT,): the slots of the user's items
    scratch_habits: Floats32  # (6, KEPT)
    scratch_tastes: Floats32  # (TASTES, SKETCH)
    scratch_rounded: NDArray[np.int16]  # (TASTES, SKETCH)
    scratch_hidden: Floats32  # (weights.UNITS + 2, SHORTLIST)
    scratch_deltas: Floats32  # (SHORTLIST · weights.UNITS,)
    scratch_square: Floats  # (RATES²,)
    scratch_counts: Floats  # (RATES, candidates)
    scratch_shares: Floats32  # (RATES, candidates)
    scratch_longer: Floats32  # (RATES, candidates): the estimate from the longer half-lives
    scratch_estimates: Floats32  # (candidates,)
    scratch_popular: Floats32  # (candidates,)
    scratch_gradient: Floats  # by weight: all zero between calls
    scratch_net_gradient: Floats32


def new_state(settings: RecommenderSettings, row: int, capacity: Capacity) -> BlendState:
    decay = np.zeros((4, RATES))
    decay[UNIT] = 1
    users, slots, candidates = capacity.users, capacity.slots, capacity.slots + _SPARE

    def floats(*shape: int) -> Floats32:
        return np.zeros(shape, np.float32)

    def codes(*shape: int, value: int = 0) -> Codes:
        return np.full(shape, value, np.int32) if value else np.zeros(shape, np.int32)

    return BlendState(
        last_event=np.zeros(users, np.int64),
        loads=floats(users),
        load_clocks=np.zeros(users, np.int64),
        leanings=floats(users, FEATURES),
        counts=np.zeros((slots, RATES)),
        decay=decay,
        past_times=np.full((TIME_LEVELS, TIME_SAMPLES), -np.inf),
        leaders=codes(LEADERS, value=-1),
        is_leader=np.zeros(slots, np.bool_),
        neighbours=codes(slots, NEIGHBOURS, value=-1),
        links=floats(slots, LINK_ROWS, NEIGHBOURS),
        facts=floats(slots, 3 + SKETCHES),
        sketches=np.zeros((slots, SKETCHES, SKETCH), np.int8),
        fans=codes(slots, FANS),
        fan_counts=np.zeros(slots, np.int64),
        repeats=np.zeros((MODES, 2)),
        weights=weights.initial(),
        squared_gradients=np.zeros(weights.SIZE),
        nets=np.tile(weights.initial_net(), (MODES, 1)),
        net_squares=floats(MODES, weights.NET_SIZE),
        basket=np.array([-1, 0, 0], np.int64),
        basket_time=np.zeros(1),
        line_slots=codes(MAX_LINES, value=-1),
        line_orders=np.zeros(MAX_LINES, np.int64),
        line_weights=floats(MAX_LINES, 6),
        earlier=codes(HISTORY, 2, value=-1),
        earlier_weights=floats(HISTORY),
        trial_slots=codes(MODES, SHORTLIST, value=-1),
        trial_rows=floats(MODES, FEATURES + 4, SHORTLIST),
        trial_sources=codes(HISTORY, 3, value=-1),
        trial_amounts=floats(HISTORY),
        draft_slots=codes(SHORTLIST, value=-1),
        draft_rows=floats(FEATURES + 4, SHORTLIST),
        draft_sources=codes(HISTORY, 3, value=-1),
        draft_amounts=floats(HISTORY),
        drafted=np.zeros(3, np.int64),
        scratch_slots=codes(candidates),
        scratch_places=codes(slots),
        scratch_next=codes(candidates),
        scratch_found=codes(candidates),
        scratch_keys=np.zeros(candidates, np.int64),
        scratch_bins=codes(SCORE_BINS),
        scratch_chosen=codes(SHORTLIST + 1),
        scratch_parts=floats(3, candidates),
        scratch_links=floats(HISTORY, 3, NEIGHBOURS),
        scratch_recalled=codes(KEPT),
        scratch_habits=floats(6, KEPT),
        scratch_tastes=floats(TASTES, SKETCH),
        scratch_rounded=np.zeros((TASTES, SKETCH), np.int16),
        scratch_hidden=floats(weights.UNITS + 2, SHORTLIST),
        scratch_deltas=floats(SHORTLIST * weights.UNITS),
        scratch_square=np.zeros(RATES**2),
        scratch_counts=np.zeros((RATES, candidates)),
        scratch_shares=floats(RATES, candidates),
        scratch_longer=floats(RATES, candidates),
        scratch_estimates=floats(candidates),
        scratch_popular=floats(candidates),
        scratch_gradient=np.zeros(weights.SIZE),
        scratch_net_gradient=floats(weights.NET_SIZE),
    )


def ranges(state: BlendState, index: InteractionIndex) -> list[tuple[Any, int, int]]:
    users, slots, lines = len(state.loads), int(index.table_sizes[0]), int(state.basket[LINES])
    sources = state.trial_sources[state.trial_sources[:, SLOT] >= 0]
    of_slots = state.neighbours, state.leaders, state.earlier[:, 0], state.trial_slots
    return [(own, -1, slots) for own in (*of_slots, state.trial_sources[:, SLOT])] + [
        (state.line_slots[:lines], 0, slots),
        (state.basket[USER], 0 if lines else -1, users),
        (state.basket[LINES], 0, MAX_LINES + 1),
        (state.basket[BASKETS], 0, 2**62),
        (sources[:, AGE], 0, HISTORY),
        (sources[:, ABSENCE], 0, BUCKETS),
        (state.fans, 0, max(users, 1)),
        (state.fan_counts, 0, 2**62),
    ]
