"""What a connection can be told, by `connect` or by `SET`."""

from dataclasses import dataclass
from numbers import Integral

from relfit.errors import SqlError

FRAMES = ("greedy", "each", "one")


@dataclass(frozen=True)
class Settings:
    """`arrays`, `fusion`, `replay` and `frames` change how fast an answer comes, not the answer."""

    seed: int = 0
    threads: int = 1
    max_versions: int = 1_000_000
    check_values: bool = False
    arrays: bool = True
    fusion: bool = True
    replay: bool = True
    frames: str = "greedy"
    spread_from: int | None = None
    """The bytes from which a column of tensors goes to the workers, or None for the defaults."""

    def __post_init__(self) -> None:
        for name, least in (("seed", 0), ("threads", 1), ("max_versions", 1), ("spread_from", 0)):
            if (value := getattr(self, name)) is None and name == "spread_from":
                continue
            if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
                raise SqlError(f"{name} must be a whole number, {least} or more, not {value!r}")
            object.__setattr__(self, name, int(value))
        for name in ("check_values", "arrays", "fusion", "replay"):
            if not isinstance(value := getattr(self, name), bool):
                raise SqlError(f"{name} must be true or false, not {value!r}")
        if self.frames not in FRAMES:
            raise SqlError(f"frames must be 'greedy', 'each' or 'one', not {self.frames!r}")
