"""The programs in examples/, at small sizes."""

import importlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.special import gammaln, log_softmax

import relfit
from tests.sql.reading import plan, rows, value

EXAMPLES = Path(__file__).parents[2] / "examples"
SIZES = [5, 7, 6, 5]
TWINS = json.loads((Path(__file__).parents[1] / "reference/training.json").read_text())


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def problem(example):
    random = np.random.default_rng(1)
    layers = example("network").initial_layers(SIZES, np.float64)
    layers = [(w, random.normal(size=len(b))) for w, b in layers]
    return layers, random.normal(size=(8, 5)), np.eye(5)[random.integers(5, size=8)]


def scores(layers, inputs):
    for j, (w, b) in enumerate(layers):
        inputs = (np.maximum(inputs, 0) if j else inputs) @ w + b
    return inputs


def layers_at(db, step):
    def layer(j):
        blocks = rows(db, f"SELECT ROW, MAT FROM W[{step}][{j}] ORDER BY ROW, COL")
        bands = [np.hstack([m for row, m in blocks if row == r]) for r in range(blocks[-1][0] + 1)]
        return np.vstack(bands), np.hstack(
            [b for (b,) in rows(db, f"SELECT VEC FROM B[{step}][{j}] ORDER BY COL")]
        )

    return [layer(j) for j in range(1, len(SIZES))]


def test_the_networks_gradients_match_finite_differences(db, example, problem):
    layers, inputs, targets = problem
    example("network").define(db, *problem, batch=8, block=3, rate=1.0)

    def loss():
        return -(targets * log_softmax(scores(layers, inputs), axis=1)).sum() / 8

    assert value(db, "FROM loss[0]") == pytest.approx(loss())
    for before, after in zip(layers, layers_at(db, 1), strict=True):
        for old, new in zip(before, after, strict=True):
            for at in np.ndindex(old.shape):
                kept, losses = old[at], []
                for step in (1e-6, -1e-6):
                    old[at] = kept + step
                    losses.append(loss())
                old[at] = kept
                assert kept - new[at] == pytest.approx((losses[0] - losses[1]) / 2e-6, abs=1e-6)


def test_the_network_does_not_depend_on_blocks_the_engine_or_who_derives_it(example, problem):
    def trained(block, settings="", **options):
        with relfit.connect(threads=1) as db:
            example("network").define(db, *problem, batch=4, block=block, rate=0.1, **options)
            db.sql(f"{settings}; MATERIALIZE W[8][1...3], B[8][1...3]")
            return np.concatenate([x.ravel() for layer in layers_at(db, 8) for x in layer])

    whole = trained(100, "SET arrays = false")
    for block in (1, 3):
        np.testing.assert_allclose(trained(block), whole, atol=1e-12)
    np.testing.assert_allclose(trained(3, by_hand=True), whole, atol=1e-12)


def test_the_loss_spans_blocks_even_with_huge_scores(db, example, problem):
    layers, inputs, targets = problem
    example("network").define(db, layers, inputs * 500, targets, batch=8, block=2, rate=0.1)
    logs = log_softmax(scores(layers, inputs * 500), axis=1)
    assert value(db, "FROM loss[0]") == pytest.approx(-(targets * logs).sum() / 8)
    found = rows(db, "SELECT VEC FROM GRADIENT(loss[0], B[0][3]) ORDER BY COL")
    expected = (np.exp(logs) - targets).mean(axis=0)
    np.testing.assert_allclose(np.hstack([block for (block,) in found]), expected, atol=1e-9)


def test_the_network_learns(example, tmp_path, capsys):
    random = np.random.default_rng(0)
    labels = random.integers(10, size=600)
    pixels = np.eye(10)[labels] * 200 + random.integers(50, size=(600, 10))
    columns = {"pixels": list(pixels), "label": labels, "split": ["train"] * 512 + ["test"] * 88}
    parquet.write_table(pa.table(columns), tmp_path / "digits.parquet")
    example("network").main(tmp_path / "digits.parquet", 40)
    assert capsys.readouterr().out == "accuracy after 40 steps: 100.0%\n"


@pytest.fixture
def text(tmp_path):
    """Each line has words of one of three subjects, which share their first letter."""
    random = np.random.default_rng(0)
    lines = (
        " ".join(f"{'abc'[k % 3]}{n}" for n in random.integers(10, size=30)) for k in range(150)
    )
    (tmp_path / "text.txt").write_text("\n".join(lines))
    return tmp_path / "text.txt"


def test_word2vec_finds_words_of_the_same_subject(example, text, capsys):
    example("word2vec").main(text, "a0", "b1", dimensions=8, epochs=12, tokens_a_step=1000)
    lines = capsys.readouterr().out.splitlines()
    assert [[word[0] for word in line.split()] for line in lines] == [["a"] * 6, ["b"] * 6]


def test_word2vec_gives_the_vectors_of_its_hand_written_form(example, text):
    def trained(by_hand):
        with relfit.connect(threads=1) as db:
            example("corpus").load(db, text)
            options = {"dimensions": 8, "epochs": 3, "tokens_a_step": 1000, "by_hand": by_hand}
            last = example("word2vec").define(db, **options)
            return rows(
                db, f"SELECT U.vec, V.vec FROM U[{last}] JOIN V[{last}] USING (word) ORDER BY word"
            )

    np.testing.assert_allclose(trained(False), trained(True), atol=1e-5)  # They have 32 bits.


def test_lda_finds_the_subjects(example, text, capsys):
    example("lda").main(text, topics=3, sweeps=15, skip_top=0)
    topics = capsys.readouterr().out.splitlines()[:3]
    assert sorted("".join({word[0] for word in line.split()[1:]}) for line in topics) == list("abc")


def test_ldas_counts_and_likelihood_follow_from_its_draws(db, example, text):
    example("corpus").load(db, text)
    example("lda").define(db, 4)
    by_doc, by_word = np.zeros((150, 4)), np.zeros((30, 4))
    for doc, word, topic in rows(db, "SELECT doc, word, new FROM UNION drawn[16...31]"):
        by_doc[doc, topic] += 1
        by_word[word, topic] += 1
    assert [n for (n,) in rows(db, "SELECT n FROM ND[32] ORDER BY doc")] == by_doc.tolist()
    assert [n for (n,) in rows(db, "SELECT n FROM NW[32] ORDER BY word")] == by_word.tolist()

    def evidence(counts, prior):
        whole = prior * counts.shape[1]
        each = (gammaln(counts + prior) - gammaln(prior)).sum()
        return each + (gammaln(whole) - gammaln(counts.sum(1) + whole)).sum()

    expected = (evidence(by_doc, 0.1) + evidence(by_word.T, 0.01)) / 4500
    assert value(db, "FROM likelihood[32]") == pytest.approx(expected)
    assert "sparse scatter-add" in plan(db, "EXPLAIN FROM NW[2]")


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("kmeans", 200, {"dimensions": 3, "k": 4, "steps": 4}),
        ("mixture", 60, {"dimensions": 2, "k": 3, "steps": 4}),
        ("als", 600, {"factors": 3, "steps": 4}),
        ("pagerank", 300, {}),
        ("hmm", 7, {"length": 9, "states": 3, "symbols": 4}),
        ("attention", 3, {"tokens": 5, "width": 6, "heads": 2}),
        ("convolution", 3, {"side": 6, "channels": 2}),
        ("graph_convolution", 200, {"width": 3}),
    ],
)
def test_a_program_gives_what_its_twin_gives(db, example, name, size, options):
    twins = example("twins")
    problem = twins.PROGRAMS[name](np.random.default_rng(0), size, **options)
    for found, expected in zip(twins.in_sql(db, name, problem), problem.twin(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", TWINS)
def test_a_model_has_the_losses_of_its_twin_in_pytorch(db, example, name):
    training, expected = example("training"), TWINS[name]["losses"]
    problem = training.problem(name, float, **TWINS[name]["sizes"])
    found = training.in_sql(db, name, *problem, len(expected) - 1)
    np.testing.assert_allclose(found, expected, rtol=1e-8)
    assert found[-1] < found[0]


def test_shortest_paths(db):
    found = rows(db, (EXAMPLES / "shortest_paths.sql").read_text())
    assert [km for _, km, _ in found] == [0, 7, 9, 11, 20, 20]
    assert ("Eton", 20, "Aston > Cliff > Ford > Eton") in found


def test_edit_distance(db):
    script = (EXAMPLES / "edit_distance.sql").read_text()
    assert value(db, script, a="intention", b="execution", m=9, n=9) == 5
