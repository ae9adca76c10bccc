"""The kinds of event that a model knows, such as a view or a purchase, and what each weighs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relfit.arguments import number
from relfit.arrays import Floats, Mask
from relfit.errors import DataError, FitError, some_of

_MAX_KINDS = 100
_MAX_WEIGHT = 1e9


@dataclass(frozen=True)
class EventKinds:
    """A kind's code is its position in `weights`. With none, every event has the code 0."""

    weights: dict[str, float]
    seen: list[str]

    def scaled_weights(self) -> Floats:
        """Each weight as a share of the greatest, and no lower than −1."""
        weights = np.array(list(self.weights.values()) or [1.0])
        return np.asarray(np.maximum(weights / weights.max(), -1.0))

    def marks_seen(self) -> Mask:
        return np.array([name in self.seen for name in self.weights] or [True])

    def arguments(self) -> dict[str, Any]:
        if not self.weights:
            return {}
        return {"weights": dict(self.weights), "seen_kinds": list(self.seen)}


def checked_kinds(weights: Any, seen: Any) -> EventKinds:
    """Unless `seen` names them, the heaviest kinds and the negative ones make an item seen."""
    if weights is None:
        if seen is not None:
            raise FitError("seen_kinds needs weights, which name the kinds")
        return EventKinds({}, [])
    is_mapping = isinstance(weights, Mapping) and 0 < len(weights) <= _MAX_KINDS
    if not is_mapping or not all(isinstance(name, str) and name for name in weights):
        raise FitError(
            f"weights must map up to {_MAX_KINDS} names to numbers, such as "
            f"{{'view': 1, 'purchase': 4}}, not {weights!r:.80}"
        )
    within = (-_MAX_WEIGHT, _MAX_WEIGHT)
    own = {str(k): number(f"the weight of {k!r}", weights[k], within) for k in sorted(weights)}
    if (greatest := max(own.values())) <= 0:
        raise FitError("weights needs a kind with a positive weight, or nothing could be learned")
    if seen is None:
        return EventKinds(own, [name for name, x in own.items() if x == greatest or x < 0])
    if isinstance(seen, str) or not isinstance(seen, Iterable):
        raise FitError(f"seen_kinds must be a list of kinds, not {seen!r:.80}")
    return EventKinds(own, sorted({str(checked_kind(name, own)) for name in seen}))


def checked_kind(given: Any, known: Collection[str]) -> str | None:
    """An event's kind, which it must have if, and only if, the model knows some."""
    if given is None and not known:
        return None
    if isinstance(given, str) and given in known:
        return given
    if not known:
        raise DataError(
            f"the kind {given!r:.80} is unknown, since this recommender has no kinds. Make one "
            "with weights= or --weights"
        )
    problem = "the kind is missing" if given is None else f"the kind {given!r:.80} is unknown"
    raise DataError(f"{problem}. The kinds are {some_of(known, _MAX_KINDS)}")
