"""The default model: candidates by trends, transitions and habits, and then a learned re-ranker.

    score(i) = popular(i) + follows(i) · (steady + rising · popular(i) / ever(i)) + own(i)

`popular` comes from an item's shares of the events under eight half-lives (`trends`), and `ever`
is its share of all events. `follows` mixes the counts of the item beside each of the user's last
eight (`transitions`), and `own` is its share of the user's own events (`context`). The best by that
score (`scoring`) are ordered by a small network (`features`, `reranker`). Every weight is learned
from the model's own lists (`tuning`), a basket at a time (`baskets`).

An item's score needs the ids of all its user's events, and no other item's score. So the workers
of a row would list the same items together as apart, and they keep their tables as one.
"""

from relfit.kernels.linking import link
from relfit.recommend.rankers.blend import baskets, features, listing, similarity, trends, tuning
from relfit.recommend.rankers.blend.state import BlendState, new_state, ranges
from relfit.recommend.rankers.candidates import ListRequest, new_heap
from relfit.recommend.rankers.interface import Ranker
from relfit.recommend.state.catalog import NO_FILTER
from relfit.recommend.state.interactions import Interaction, InteractionIndex


def link_kernels(state: BlendState, index: InteractionIndex) -> None:
    request = ListRequest(0, 0, 0, False, NO_FILTER)
    link(trends.estimate_popularity, state, 0)
    link(features.describe, state, index, 0, 0, 0, 0)
    link(listing.draft, state, index, request)
    link(listing.score_candidates, state, index, new_heap(0), request)
    link(tuning.tune, state, 0.0)
    link(baskets.close, state, index)
    link(baskets.learn, state, index, Interaction(0, 0, 0, 0, 0, 0.0))


BLEND = Ranker(
    learn=baskets.learn,
    adopt=baskets.adopt,
    score_candidates=listing.score_candidates,
    state_type=BlendState,
    new_state=new_state,
    similar=similarity.similar,
    forget=baskets.forget,
    ranges=ranges,
    link_kernels=link_kernels,
)
