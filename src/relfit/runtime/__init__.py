"""Where work runs: one small interface, on threads or on Ray.

`interface` is what an algorithm sees, and `threads` and `cluster` are its two runtimes. A cluster
works in three ways: `sums` over rows, `keyed` state, and as a `group`. All three run as rounds of
`scheduling`, over the processes of `workers`.
"""

from relfit.runtime.cluster import Cluster
from relfit.runtime.interface import Keyed, Placed, Runtime, Sums
from relfit.runtime.memory import format_size, parse_size
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.threads import Threads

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
