"""Where work runs: one small interface, on threads or on Ray.

`interface` is what an algorithm sees, and `threads` and `cluster` are its two runtimes. A cluster
works in three ways: `sums` over rows, `keyed` state, and as a `team`. All three run as rounds of
`scheduling`, over the processes of `workers`.
"""

from relfit.cluster.cluster import Cluster
from relfit.cluster.interface import Keyed, Placed, Runtime, Sums
from relfit.cluster.memory import format_size, parse_size
from relfit.cluster.shelf import Shelf
from relfit.cluster.threads import Threads

__all__ = [
    "Cluster",
    "Keyed",
    "Placed",
    "Runtime",
    "Shelf",
    "Sums",
    "Threads",
    "format_size",
    "parse_size",
]
