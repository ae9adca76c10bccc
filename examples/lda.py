"""Find topics with lda.sql in a text of one document a line: python examples/lda.py TEXT"""

import sys
from pathlib import Path

import corpus

import relfit

SLICES = 16
TOP_WORDS = """
    EXECUTE (FOR topic IN 0...$topics - 1:
        SELECT max_by(text, NW.n[topic + 1], 8) AS words
        FROM NW[$step] JOIN vocabulary USING (word))
"""


def define(db, topics):
    words = db.sql("SELECT count(*) AS n FROM vocabulary")["n"][0].as_py()
    params = {"topics": topics, "words": words, "slices": SLICES, "alpha": 0.1, "beta": 0.01}
    db.sql(Path(__file__).with_suffix(".sql").read_text(), params)


def main(path, topics=20, sweeps=100, skip_top=50):
    params = {"topics": topics, "step": sweeps * SLICES}
    with relfit.connect() as db:
        corpus.load(db, path, skip_top=skip_top)
        define(db, topics)
        db.sql("MATERIALIZE NW[$step], likelihood[$step]", params)
        for row in db.sql(TOP_WORDS, params).to_pylist():
            print(f"{row['topic']:3}  {' '.join(row['words'])}")
        likelihood = db.sql("SELECT * FROM likelihood[$step]", params)["per_token"][0]
        print(f"log-likelihood a token: {likelihood.as_py():.3f}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
