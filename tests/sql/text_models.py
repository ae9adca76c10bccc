"""word2vec.sql and lda.sql on a small random text, with tables that are worth sharding at 2 kB."""

from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parent.parent.parent / "examples"
WORDS, WIDTH, LIMIT = 150, 12, 16_000
MODELS = ("word2vec", "lda")


def define(db, model):
    """Returns a query of the trained vectors."""
    random = np.random.default_rng(0)
    words = np.append(np.arange(WORDS), random.zipf(1.3, 450) % WORDS)
    ids = np.arange(len(words))
    db.register("tokens", {"id": ids, "doc": ids // 10, "word": random.permutation(words)})
    db.register("vocabulary", {"word": np.arange(WORDS), "n": np.bincount(words)})
    params = {
        "dimensions": WIDTH,
        "epochs": 2,
        "steps": 2,
        "window": 3,
        "negatives": 2,
        "rate": 0.5,
    }
    if model == "lda":
        params = {"topics": WIDTH, "words": WORDS, "slices": 2, "alpha": 0.1, "beta": 0.01}
    db.sql((EXAMPLES / f"{model}.sql").read_text(), params)
    return f"SELECT {'n FROM NW' if model == 'lda' else 'vec FROM U'}[4] ORDER BY word"


def trained(db, model):
    return np.array(db.sql(define(db, model))[0].to_pylist())
