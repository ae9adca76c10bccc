"""Train word2vec.sql on a text of one document a line: python examples/word2vec.py TEXT WORD..."""

import sys
from pathlib import Path

import corpus

import relfit

NEIGHBOURS = """
    WITH unit AS (
        SELECT text, vec / sqrt(inner_product(vec, vec)) AS vec
        FROM U[$step] JOIN vocabulary USING (word)
    )
    SELECT other.text FROM unit AS own, unit AS other
    WHERE own.text = $text AND other.text != $text
    ORDER BY inner_product(own.vec, other.vec) DESC LIMIT 5
"""


def define(db, *, dimensions=100, epochs=1, tokens_a_step=8000, by_hand=False):
    """Give the number of the last step."""
    steps = max(1, db.sql("SELECT count(*) AS n FROM tokens")["n"][0].as_py() // tokens_a_step)
    params = {"dimensions": dimensions, "epochs": epochs, "steps": steps}
    params |= {"window": 5, "negatives": 5, "rate": 0.025}
    db.sql(Path(__file__).with_suffix(".sql").read_text(), params)
    if by_hand:
        db.sql(Path(__file__).with_name("word2vec_by_hand.sql").read_text(), params)
    return steps * epochs


def main(path, *words, **options):
    with relfit.connect() as db:
        corpus.load(db, path)
        last = define(db, **{"epochs": 3} | options)
        db.sql("MATERIALIZE U[$step]", {"step": last})
        for text in words:
            nearest = db.sql(NEIGHBOURS, {"step": last, "text": text})["text"].to_pylist()
            print(f"{text}: {', '.join(nearest)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
