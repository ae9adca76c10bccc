"""Runs seeded cases under a cap on memory and time, and prints those that misbehave.

`python -m tests.fuzz.formulas SEED COUNT` runs more than the suite does, as do its neighbours.
"""

import faulthandler
import random
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter

import relfit

MAX_BYTES = 3 << 30
MAX_SECONDS = 20


class Hang(BaseException):
    pass


def _hang(*_):
    raise Hang


def run(make_case, use, warm_up=lambda: None):
    """`make_case(random)` gives a description and an input, which `use` must take or refuse."""
    seed, count = map(int, sys.argv[1:3])
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", relfit.FitWarning)
    warm_up()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    # Processor time, so that a busy machine makes no case look stuck.
    signal.signal(signal.SIGPROF, _hang)
    outcomes, places = Counter(), set()
    for number in range(seed, seed + count):
        description, case = make_case(random.Random(number))
        print(number, ascii(description)[:400], file=sys.stderr, flush=True)
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
        # A loop in a compiled kernel runs no signal handler.
        faulthandler.dump_traceback_later(10 * MAX_SECONDS, exit=True)
        try:
            use(case)
            outcomes["answered"] += 1
        except (Exception, Hang) as error:
            if isinstance(error, relfit.Error) and not isinstance(error.__cause__, MemoryError):
                outcomes["refused"] += 1
                continue
            outcomes["failed"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            last = next((f for f in reversed(frames) if "relfit" in f.filename), frames[-1])
            if (place := f"{last.filename}:{last.lineno}") not in places:
                places.add(place)
                print(
                    f"{number} {ascii(description)[:300]}\n  {error!r:.200}\n  {place}", flush=True
                )
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(*(f"{outcomes[name]} {name}" for name in ("answered", "refused", "failed")), sep=", ")
