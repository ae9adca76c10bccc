import subprocess
import tempfile
from pathlib import Path

import pyarrow as pa

import relfit
from relfit.recommend.rankers import RANKERS

MODELS = list(RANKERS)


def pairs(stream):
    return list(zip(stream["user"].tolist(), stream["item"].tolist(), strict=True))


def part(stream, start, stop=None):
    return {name: column[start:stop] for name, column in stream.items()}


def one_by_one(events, **options):
    rec = relfit.Recommender(**options)
    for user, item in events:
        rec.learn_one(user, item)
    return rec


def items(listed):
    return [item for item, _ in listed]


def saved_bytes(rec):
    with tempfile.TemporaryDirectory() as folder:
        rec.save(Path(folder, "model"))
        return Path(folder, "model").read_bytes()


def state(rec):
    """All that a model has learned, without its positions in sources."""
    arrays = rec._snapshot().arrays
    return {name: (array.shape, array.tobytes()) for name, array in arrays.items()}


def untimed(rec):
    """The state less the users' histories and the times, which still tells the events' order."""
    timed = "time", "times", "latest", "orders", "chains", "entries"
    return {name: own for name, own in state(rec).items() if not name.endswith(timed)}


def served_recall(rec, events, n=10):
    """Merged recall, measured from outside."""
    known, hits = set(), []
    for user, item in events:
        if user in known:
            hits.append(item in items(rec.recommend(user, n)))
        known.add(user)
        rec.learn_one(user, item)
    return sum(hits) / len(hits)


def table(events):
    return pa.table(list(zip(*events, strict=True)), names=["user", "item"])


def kill_twice(command, checkpoint, events):
    """Kill each run as soon as it has saved, which must be part of the way through."""
    reached = 0
    for _ in range(2):
        before = checkpoint.stat().st_mtime_ns if reached else 0
        with subprocess.Popen(command) as process:
            while not (checkpoint.exists() and checkpoint.stat().st_mtime_ns > before):
                assert process.poll() is None
            process.kill()
        earlier, reached = reached, relfit.load(checkpoint).stats()["events"]
        assert earlier < reached < events
