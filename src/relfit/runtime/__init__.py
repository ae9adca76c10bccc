"""Where work runs: on threads, or on Ray.

Algorithms see only `interface`. `threads` implements it in this process. `tolerant` implements it
on workers that may be slow, frozen or dead, and `ray` starts those workers and talks to them.
"""

from typing import TYPE_CHECKING

from relfit.runtime.interface import Keyed, Placed, Runtime, Sums
from relfit.runtime.memory import format_size, parse_size
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.threads import Threads

if TYPE_CHECKING:
    from relfit.runtime.ray.cluster import Cluster
else:

    def __getattr__(name: str) -> type:
        # Imported on first use, so that a fit on threads does not pay for it.
        if name == "Cluster":
            from relfit.runtime.ray.cluster import Cluster

            return Cluster
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Cluster",
    "Keyed",
    "Placed",
    "Runtime",
    "SpillBuffer",
    "Sums",
    "Threads",
    "format_size",
    "parse_size",
]
