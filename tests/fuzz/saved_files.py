"""The samples with changed bytes, and with changed contents inside a sound archive."""

import io
import json
import math
import sys
import tempfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from pyarrow import csv

import relfit
from tests.fuzz import harness

TESTS = Path(__file__).parent.parent
SAMPLES = sorted(TESTS.glob(f"samples/{''.join(sys.argv[3:4])}*.relfit"))
POLICIES = csv.read_csv(TESTS / "reference/data/policies.csv").slice(0, 30)
PATIENTS = csv.read_csv(TESTS / "reference/data/survival/lung.csv").slice(0, 30)
NUMBERS = [0, 1, 2, -1, -2, 3, 7, 100, 255, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]
FLOATS = [*NUMBERS, 0.5, 1e-320, 1e38, 1e308, -1e308, math.inf, -math.inf, math.nan]
VALUES = [*FLOATS, 10**400, None, True, False, "", "x", "\ud800", "1", [], [1], ["a"], [[]], {}]
WORDS = ["text", "factor", "matrix", "date", "logical", "other", "gaussian", "inverse", "disgd"]
TYPES = ["f4", ">f8", "c16", "i1", "i8", "u8", "?", "U3", "S1", "M8[s]", "V8"]


def changed_json(random, value):
    """The value, changed in one place."""
    if isinstance(value, dict | list) and value and random.random() < 0.93:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        [key] = random.choices(keys, [len(repr(value[key])) ** 0.5 for key in keys])
        if random.random() < 0.05:
            del value[key]
        else:
            value[key] = changed_json(random, value[key])
        return value
    if isinstance(value, list) and random.random() < 0.5:
        return random.choice([value[::-1], value * 2, value[:1], value[:1] * len(value)])
    return random.choice({str: WORDS, int: NUMBERS, float: FLOATS}.get(type(value), []) + VALUES)


def changed_array(random, content):
    array, draw = np.load(io.BytesIO(content)), random.random()
    header = None
    if draw < 0.65 and array.size:
        value = random.choice(FLOATS if array.dtype.kind == "f" else NUMBERS)
        place = random.choice([slice(None), 0, random.randrange(array.size)])
        with np.errstate(all="ignore"):
            array.reshape(-1)[place] = np.array(value).astype(array.dtype)
    elif draw < 0.75:
        array = np.zeros_like(array, random.choice(TYPES))
    elif draw < 0.9:
        array = random.choice(
            [array[:0], array[1:], array.T, array[None], array[::-1], array.sum()]
        )
    else:
        shape = random.choice([(2**40,), (2**31, 0), (0, 2**33), (1, 10**9), (-1,)])
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
    written = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(written, header)
    else:
        np.save(written, array)
    return written.getvalue()


def make_case(random):
    sample = random.choice(SAMPLES)
    if random.random() < 0.15:
        content = bytearray(sample.read_bytes())
        for _ in range(random.randint(1, 3)):
            at = random.randrange(random.choice([len(content), 300]))
            content[-at - 1 : -at or None] = random.randbytes(random.choice([0, 1, 1, 1, 4]))
        return f"{sample.name}: bytes", bytes(content)
    with zipfile.ZipFile(sample) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    share = 0.7 if sample.name.startswith("glm") else 0.15
    name = "relfit.json" if random.random() < share else random.choice(list(members)[1:])
    if name == "relfit.json":
        members[name] = json.dumps(changed_json(random, json.loads(members[name])))
    elif name in ("users.npy", "items.npy"):
        ids = changed_json(random, json.loads(np.load(io.BytesIO(members[name])).tobytes()))
        np.save(written := io.BytesIO(), np.frombuffer(json.dumps(ids).encode(), np.uint8))
        members[name] = written.getvalue()
    else:
        members[name] = changed_array(random, members[name])
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return f"{sample.name}: {name}", packed.getvalue()


def use(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(content)
        loaded = relfit.load(path)
        repr(loaded).encode()
        (ask_recommender if isinstance(loaded, relfit.Recommender) else ask_regression)(loaded)
        loaded.save(path)


def ask_regression(model):
    if isinstance(model, relfit.LambdaPath):
        model.summary().encode()
        model = model.model()
    model.summary().encode()
    model.tidy()
    if isinstance(model, relfit.CoxModel):
        ask_cox(model)
        return
    model.predict(POLICIES)
    model.to_sql().encode()
    if hasattr(model, "classes"):
        model.predict(POLICIES, type="class")
        return
    model.residuals(POLICIES)
    with suppress(relfit.Error):
        model.predict_se(POLICIES)
        model.confint()
        model.vcov()


def ask_cox(model):
    model.predict(PATIENTS)
    model.to_sql().encode()
    with suppress(relfit.Error):
        model.baseline_hazard(centered=False)
        model.survival(PATIENTS, [0, 100, 2000])
        model.confint()


def ask_recommender(recommender):
    kinds = [*recommender._grid.settings.kinds.weights] or [None]
    users, items = ["ann", "bob", 3, "new"], ["tea", "jam", 7, "cake", "new", "newer"]
    for turn in range(12):
        recommender.recommend(users[turn % 4], seen=turn % 3 == 0)
        recommender.learn_one(users[turn % 4], items[turn % 6], kind=kinds[turn % len(kinds)])


def warm_up():
    # A coefficient of 1e308 is a number like any other, though its square overflows.
    warnings.simplefilter("ignore", RuntimeWarning)
    for sample in SAMPLES:
        use(sample.read_bytes())


if __name__ == "__main__":
    harness.run(make_case, use, warm_up)
