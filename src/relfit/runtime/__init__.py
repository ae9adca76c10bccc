"""Where work runs: on threads, or on Ray.

Algorithms see only `interface`. `threads` implements it in this process. `tolerant` implements it
on workers that may be slow, frozen or dead, and `ray` starts those workers and talks to them.
"""

from relfit.runtime.interface import Keyed, Placed, Runtime, Sums
from relfit.runtime.memory import format_size, parse_size
from relfit.runtime.spill import SpillBuffer
from relfit.runtime.threads import Threads

__all__ = [
    "Keyed",
    "Placed",
    "Runtime",
    "SpillBuffer",
    "Sums",
    "Threads",
    "format_size",
    "parse_size",
]
