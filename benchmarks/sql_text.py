"""examples/word2vec.sql beside gensim, and examples/lda.sql beside tomotopy.

python benchmarks/sql_text.py word2vec|lda TEXT.gz [THREADS]

Each side starts from tokens, and its time covers all from the first draw to the trained model.
"""

import sys
import warnings

import numpy as np
from common import print_table, timed

import relfit

import corpus  # isort: skip
import lda  # isort: skip
import word2vec  # isort: skip

HELD_OUT = """
    CREATE TABLE held_out AS
    SELECT a.word AS centre, b.word AS context
    FROM tokens a, range(-5, 6) shifts(shift), tokens b
    WHERE a.doc % 20 = 0 AND shift != 0 AND b.id = a.id + shift AND b.doc = a.doc
    ORDER BY hash(a.id, shift) LIMIT 50000;
    DELETE FROM tokens WHERE doc % 20 = 0;
    FROM held_out
"""


def documents(db):
    lists = db.sql("SELECT list(word::TEXT ORDER BY id) FROM tokens GROUP BY doc ORDER BY doc")
    return lists[0].to_pylist()


def vectors(db, version):
    column = db.sql(f"SELECT vec FROM {version} ORDER BY word")["vec"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), -1)


def loss(centres, contexts, pairs, negatives):
    """The mean loss of a true pair and its five negatives."""
    own = centres[pairs["centre"].to_numpy()]
    total = np.logaddexp(0, -np.vecdot(own, contexts[pairs["context"].to_numpy()])).mean()
    return total + sum(np.logaddexp(0, np.vecdot(own, contexts[x])).mean() for x in negatives)


def compare_word2vec(path, threads, dimensions, epochs):
    from gensim.models import Word2Vec

    with relfit.connect(threads=threads) as db:
        corpus.load(db, path)
        pairs, texts = db.sql(HELD_OUT), documents(db)
        weights = db.sql("SELECT pow(n, 0.75) FROM vocabulary ORDER BY word")[0].to_numpy()
        last = word2vec.define(db, dimensions=dimensions, epochs=epochs)
        db.sql("SELECT count(*) FROM U[2]")  # Loads the compiled loops.
        own, _ = timed(db.sql, f"MATERIALIZE U[{last}], V[{last}]")
        centres, contexts = vectors(db, f"U[{last}]"), vectors(db, f"V[{last}]")
    random = np.random.default_rng(0)
    random.shuffle(texts)  # gensim reads in order, and does worse if the order is by date.
    negatives = random.choice(len(weights), (5, len(pairs)), p=weights / weights.sum())
    own_loss = loss(centres, contexts, pairs, negatives)

    model = Word2Vec(vector_size=dimensions, sg=1, negative=5, min_count=1, workers=threads)
    model.build_vocab(texts)
    peer, _ = timed(model.train, texts, total_examples=len(texts), epochs=epochs)
    words = [int(text) for text in model.wv.index_to_key]
    centres, contexts = np.zeros((2, len(weights), dimensions), np.float32)
    centres[words], contexts[words] = model.wv.vectors, model.syn1neg
    peer_loss = loss(centres, contexts, pairs, negatives)
    return f"{dimensions:,} ({epochs})", *_figures(own, peer, own_loss, peer_loss)


def compare_lda(path, threads, topics, sweeps):
    import tomotopy

    with relfit.connect(threads=threads) as db:
        corpus.load(db, path, skip_top=50)
        texts, last = documents(db), sweeps * lda.SLICES
        lda.define(db, topics)
        db.sql("SELECT count(*) FROM drawn[1]")  # Loads the compiled loops.
        own, _ = timed(db.sql, f"MATERIALIZE ND[{last}], NW[{last}], NK[{last}]")
        likelihood = db.sql(f"FROM likelihood[{last}]")[0][0].as_py()

    model = tomotopy.LDAModel(k=topics, alpha=0.1, eta=0.01, seed=0)
    model.optim_interval = 0
    warnings.filterwarnings("ignore", "The training result may differ")
    for text in texts:
        model.add_doc(text)
    peer, _ = timed(model.train, sweeps, workers=threads)
    return f"{topics:,} ({sweeps})", *_figures(own, peer, likelihood, model.ll_per_word)


def _figures(own, peer, own_quality, peer_quality):
    gap = abs(own_quality) / abs(peer_quality) - 1
    times = f"{own:.1f}", f"{peer:.1f}", f"{own / peer:.2f}"
    return *times, f"{own_quality:.3f}", f"{peer_quality:.3f}", f"{gap:+.1%}"


def main(program, path, threads="2"):
    if program == "word2vec":
        compare, cases = compare_word2vec, [(100, 2), (1000, 1)]
        first, peer, quality = "dimensions (epochs)", "gensim", "held-out loss"
    else:
        compare, cases = compare_lda, [(20, 100), (100, 50), (1000, 20)]
        first, peer, quality = "topics (sweeps)", "tomotopy", "log-likelihood a token"
    header = [first, "relfit, s", f"{peer}, s", "ratio", quality, f"{peer}'s", "worse by"]
    print_table(header, (compare(path, int(threads), *case) for case in cases))


if __name__ == "__main__":
    main(*sys.argv[1:])
