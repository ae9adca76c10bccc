"""examples/word2vec.sql beside gensim, and examples/lda.sql beside tomotopy.

Each side starts from tokens, and its time covers all from the first draw to the trained model.
"""

import warnings

import corpus
import lda
import numpy as np
import word2vec

import relfit
from benchmarks import data
from benchmarks.common import THREADS, record, timed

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


def train_vectors(db, dimensions, epochs):
    """Seconds, and the last step."""
    last = word2vec.define(db, dimensions=dimensions, epochs=epochs)
    db.sql("SELECT count(*) FROM U[2]")  # Loads the compiled loops.
    return timed(db.sql, f"MATERIALIZE U[{last}], V[{last}]")[0], last


def train_topics(db, topics, sweeps):
    """Seconds, and the last step."""
    last = sweeps * lda.SLICES
    lda.define(db, topics)
    db.sql("SELECT count(*) FROM drawn[1]")  # Loads the compiled loops.
    return timed(db.sql, f"MATERIALIZE ND[{last}], NW[{last}], NK[{last}]")[0], last


def compare_word2vec(dimensions, epochs):
    from gensim.models import Word2Vec

    with relfit.connect() as db:
        corpus.load(db, data.speeches())
        pairs, texts = db.sql(HELD_OUT), documents(db)
        weights = db.sql("SELECT pow(n, 0.75) FROM vocabulary ORDER BY word")[0].to_numpy()
        own, last = train_vectors(db, dimensions, epochs)
        centres, contexts = vectors(db, f"U[{last}]"), vectors(db, f"V[{last}]")
    random = np.random.default_rng(0)
    random.shuffle(texts)  # gensim reads in order, and does worse if the order is by date.
    negatives = random.choice(len(weights), (5, len(pairs)), p=weights / weights.sum())
    own_loss = loss(centres, contexts, pairs, negatives)

    model = Word2Vec(vector_size=dimensions, sg=1, negative=5, min_count=1, workers=THREADS)
    model.build_vocab(texts)
    peer, _ = timed(model.train, texts, total_examples=len(texts), epochs=epochs)
    words = [int(text) for text in model.wv.index_to_key]
    centres, contexts = np.zeros((2, len(weights), dimensions), np.float32)
    centres[words], contexts[words] = model.wv.vectors, model.syn1neg
    return own, peer, own_loss, loss(centres, contexts, pairs, negatives)


def compare_lda(topics, sweeps):
    import tomotopy

    with relfit.connect() as db:
        corpus.load(db, data.speeches(), skip_top=50)
        texts, (own, last) = documents(db), train_topics(db, topics, sweeps)
        likelihood = db.sql(f"FROM likelihood[{last}]")[0][0].as_py()

    model = tomotopy.LDAModel(k=topics, alpha=0.1, eta=0.01, seed=0)
    model.optim_interval = 0
    warnings.filterwarnings("ignore", "The training result may differ")
    for text in texts:
        model.add_doc(text)
    peer, _ = timed(model.train, sweeps, workers=THREADS)
    return own, peer, likelihood, model.ll_per_word


def _figures(own, peer, own_quality, peer_quality, *, tolerance):
    gap = abs(own_quality) / abs(peer_quality) - 1
    assert gap < tolerance, f"relfit's model is worse by {gap:.1%}"
    times = f"{own:.1f}", f"{peer:.1f}", f"{own / peer:.2f}"
    return *times, f"{own_quality:.3f}", f"{peer_quality:.3f}", f"{gap:+.1%}"


def _header(first, peer, quality):
    return first, "relfit, s", f"{peer}, s", "time ratio", quality, f"{peer}'s", "worse by"


def word_vectors():
    yield _header("dimensions (epochs)", "gensim", "held-out loss")
    for dimensions, epochs in (100, 2), (1000, 1):
        own, peer, *losses = compare_word2vec(dimensions, epochs)
        yield f"{dimensions:,} ({epochs})", *_figures(own, peer, *losses, tolerance=0.03)
        record(f"word2vec {dimensions}", ours=own, peer="gensim", theirs=peer)


def topics():
    yield _header("topics (sweeps)", "tomotopy", "log-likelihood a token")
    for count, sweeps in (20, 100), (100, 50), (1000, 20):
        own, peer, *likelihoods = compare_lda(count, sweeps)
        yield f"{count:,} ({sweeps})", *_figures(own, peer, *likelihoods, tolerance=0.01)
        bound = {}
        if count == 1000:  # With fewer topics, the counts stay in the cache.
            part = "memory bandwidth: reading each token's counts by word"
            bound = {"bound": part, "floor": sweeps * reading_counts(count)}
        record(f"lda {count}", ours=own, peer="tomotopy", theirs=peer, **bound)


def reading_counts(topics):
    """Seconds for all threads to add up the row of each token's word, and to do nothing else."""
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def add_up(counts, words):
        total = np.float32(0)
        for token in numba.prange(len(words)):
            for topic in range(counts.shape[1]):
                total += counts[words[token], topic]
        return total

    with relfit.connect() as db:
        corpus.load(db, data.speeches(), skip_top=50)
        words = db.sql("SELECT word FROM tokens ORDER BY id")[0].to_numpy().astype(np.uint32)
    counts = np.ones((words.max() + 1, topics), np.float32)
    return min(timed(add_up, counts, words)[0] for _ in range(3))
