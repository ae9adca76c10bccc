"""The ranking models, by the name that `Recommender(model=...)` takes."""

from typing import Any

from relfit.arguments import choice, whole
from relfit.errors import FitError
from relfit.recommend.rankers.blend import BLEND
from relfit.recommend.rankers.disgd import DISGD
from relfit.recommend.rankers.interface import Ranker
from relfit.recommend.state.kinds import checked_kinds
from relfit.recommend.state.settings import RecommenderSettings

RANKERS: dict[str, Ranker[Any]] = {"blend": BLEND, "disgd": DISGD}

_MAX_SPLITS = 256
_MAX_EXTRA = 1024


def checked_settings(
    model: Any,
    splits: Any,
    extra: Any,
    seed: Any,
    weights: Any = None,
    seen_kinds: Any = None,
    **given: Any,
) -> RecommenderSettings:
    """Settings from a user's arguments. A ranker's option that is None takes its default."""
    options = RANKERS[choice("model", model, RANKERS)].options
    splits, extra = whole("splits", splits, 1, _MAX_SPLITS), whole("extra", extra, 0, _MAX_EXTRA)
    seed = whole("seed", seed, 0, 2**64 - 1)
    given = {name: value for name, value in given.items() if value is not None}
    if foreign := [name for name in given if name not in options]:
        owners = " or ".join(repr(name) for name in RANKERS if foreign[0] in RANKERS[name].options)
        raise FitError(f"{foreign[0]} is an option of the model {owners}, not of {model!r}")
    own = {name: check(name, given.get(name, usual)) for name, (usual, check) in options.items()}
    return RecommenderSettings(model, splits, extra, seed, checked_kinds(weights, seen_kinds), own)
