"""A recommender beside a journal whose entries are changed, and still have their checksums."""

import json
import tempfile
import zlib
from pathlib import Path

import relfit
from relfit import store
from tests.fuzz import harness
from tests.fuzz.saved_files import TESTS, ask_recommender, changed_json

MODEL = TESTS / "samples/disgd-shop-2.relfit"
JOURNALS = sorted(TESTS.glob("samples/shop-*.journal"))


def make_case(random):
    sample, position = random.choice(JOURNALS), relfit.load(MODEL).stats()["position"]
    entries = [json.loads(line[9:]) for line in sample.read_bytes().splitlines()]
    for k, entry in enumerate(entries):
        entry["position"] = position + k
    at = random.randrange(len(entries))
    entries[at] = changed_json(random, entries[at])
    texts = (json.dumps(entry).encode() for entry in entries)
    return entries[at], b"".join(b"%08x %b\n" % (zlib.crc32(text), text) for text in texts)


def use(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(MODEL.read_bytes())
        store.journal_of(path).write_bytes(content)
        ask_recommender(relfit.load(path))


if __name__ == "__main__":
    harness.run(make_case, use)
