"""What a recommender is made with, checked once."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from relfit.arguments import choice, number, whole
from relfit.errors import FitError

_DISGD = {"factors": 10, "learning_rate": 0.05, "regularization": 0.01, "init": "random"}
_MAX_SPLITS = 256
_MAX_EXTRA = 1024
_MAX_FACTORS = 1024


@dataclass(frozen=True)
class Settings:
    """The grid has `splits` columns of items and `splits + extra` rows of users.

    So there are n_i² + w·n_i workers, and a user's row and an item's column meet in exactly one.
    """

    model: str
    splits: int
    extra: int
    seed: int
    factors: int = 0
    learning_rate: float = 0.0
    regularization: float = 0.0
    init: str = ""

    @property
    def rows(self) -> int:
        return self.splits + self.extra

    def arguments(self) -> dict[str, Any]:
        """What `checked` takes to give these settings."""
        own = self.model == "disgd"
        return {name: value for name, value in vars(self).items() if own or name not in _DISGD}


class Room(NamedTuple):
    """How much a row's arrays hold: its users, all items, and the items that one table has met."""

    users: int
    items: int
    slots: int


def checked(model: object, splits: object, extra: object, seed: object, **disgd: Any) -> Settings:
    """Settings from a user's arguments. DISGD's are None where they were not given."""
    common = (
        choice("model", model, ("blend", "disgd")),
        whole("splits", splits, 1, _MAX_SPLITS),
        whole("extra", extra, 0, _MAX_EXTRA),
        whole("seed", seed, 0, 2**64 - 1),
    )
    given = {name: value for name, value in disgd.items() if value is not None}
    if model == "blend":
        if given:
            raise FitError(f"{next(iter(given))} is an option of the model 'disgd', not of 'blend'")
        return Settings(*common)
    given = _DISGD | given
    return Settings(
        *common,
        whole("factors", given["factors"], 1, _MAX_FACTORS),
        number("learning_rate", given["learning_rate"], (0, 1)),
        number("regularization", given["regularization"], (0, 1)),
        choice("init", given["init"], ("random", "shared")),
    )
