"""Reads a text of one document a line, for word2vec.py and lda.py."""

import gzip
from pathlib import Path


def load(db, path, *, min_count=5, skip_top=0):
    """Make the tables vocabulary (word, text, n) and tokens (id, doc, word), numbered from 0.

    Words seen fewer than `min_count` times are left out, and so are the `skip_top` commonest.
    """
    content = Path(path).read_bytes()
    lines = (
        (gzip.decompress(content) if str(path).endswith(".gz") else content).decode().splitlines()
    )
    db.register("lines", {"doc": range(len(lines)), "line": lines})
    db.sql(
        """
        CREATE TEMP VIEW spelled AS
        SELECT doc, unnest(texts) AS text, generate_subscripts(texts, 1) AS place
        FROM (SELECT doc, string_split(line, ' ') AS texts FROM lines);

        CREATE TABLE vocabulary AS
        SELECT row_number() OVER (ORDER BY count(*) DESC, text) - 1 - $skip_top AS word,
               text, count(*) AS n
        FROM spelled WHERE text != '' GROUP BY text HAVING n >= $min_count QUALIFY word >= 0;

        CREATE TABLE tokens AS
        SELECT row_number() OVER (ORDER BY doc, place) - 1 AS id, doc, word
        FROM spelled JOIN vocabulary USING (text) ORDER BY id;
        """,
        {"min_count": min_count, "skip_top": skip_top},
    )
