"""The table that formulas are compared on, and the comparison with R's answers."""

import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa

from relfit.formula import ModelSpec, learn
from relfit.io import read
from relfit.runtime import Threads

HERE = Path(__file__).parent
OPTIONS = {"memory_limit": 10**8, "response": False}


def make_table(rows, seed, spread=1.0):
    """Numbers, counts with ties, factors and logicals. Columns ending in m have gaps."""
    random = np.random.RandomState(seed)

    def pick(values):
        return [values[i] for i in random.randint(len(values), size=rows)]

    def gaps(values):
        return [None if random.rand() < 0.1 else value for value in values]

    def normal(mean, sd):
        return np.round(random.normal(mean, sd * spread, rows), 3).tolist()

    return pa.table(
        {
            "y": normal(10, 3),
            "x": normal(0, 2),
            "z": normal(2000, 30),
            "p": np.round(random.gamma(2, 2 * spread, rows) + 0.1, 2).tolist(),
            "xm": gaps(normal(1, 1)),
            "k": pick([0, 0, 1, 2, 3, 5, 10, 12]),
            "km": gaps(pick([-1, 2, 100000])),
            "a": pick(["lo", "mid", "Hi"]),
            "b": pick(["u", "v"]),
            "am": gaps(pick(["it's", 'a "b"', "10", "9"])),
            "l": pick([True, False]),
            "lm": gaps(pick([True, False])),
            "odd name": normal(5, 1),
        }
    )


TRAINING = make_table(60, seed=1)
NEW = make_table(12, seed=2, spread=2.0)
ANSWERS = [json.loads(line) for line in (HERE / "r_answers.jsonl").read_text().splitlines()]


def ask_r(formulas):
    """R's answer for each formula: see `model_matrix.R`."""
    question = {"formulas": formulas, "training": TRAINING.to_pydict(), "new": NEW.to_pydict()}
    script = ["Rscript", str(HERE / "model_matrix.R")]
    run = subprocess.run(
        script, input=json.dumps(question), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(run.stdout)


def train(formula, data=TRAINING, threads=1):
    with learn(ModelSpec(formula), read(data), Threads(threads), **OPTIONS) as frame:
        return frame.design


def dense(frame):
    buffers = frame.placed.gather(list)
    return np.vstack([frame.design.layout.matrix(block) for buffer in buffers for block in buffer])


def fingerprint(matrix):
    """A weighted sum of each column, in which every row counts differently."""
    return np.sqrt(np.arange(1, len(matrix) + 1)) @ matrix


def assert_same_as_r(answer, threads=1):
    with learn(ModelSpec(answer["formula"]), read(TRAINING), Threads(threads), **OPTIONS) as frame:
        design, matrix = frame.design, dense(frame)
    assert design.names == answer["names"], [
        pair for pair in itertools.zip_longest(design.names, answer["names"]) if pair[0] != pair[1]
    ]
    assert [term.label for term in design.terms] == answer["terms"]
    _assert_close(matrix, answer["training"])
    if "new" in answer:
        design = type(design).from_json(json.loads(json.dumps(design.to_json())))
        _assert_close(design.layout.matrix(design.encode(NEW.to_batches()[0])[0]), answer["new"])


def _assert_close(matrix, expected):
    assert len(matrix) == expected["rows"], (len(matrix), expected["rows"])
    tolerance = 1e-9 * fingerprint(np.abs(matrix)) + 1e-11
    errors = np.abs(fingerprint(matrix) - expected["sums"])
    assert (errors <= tolerance).all(), (fingerprint(matrix), expected["sums"])
