"""Every formula and every file gives a result or a `relfit.Error`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import relfit
from tests.fuzz.formulas import TABLE


@pytest.mark.parametrize(
    ("module", "count"), [("formulas", 200), ("models", 60), ("saved_files", 300), ("journals", 60)]
)
def test_seeded_cases(module, count):
    done = subprocess.run(
        [sys.executable, "-m", f"tests.fuzz.{module}", "0", str(count)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    tally = re.fullmatch(r"(\d+) answered, (\d+) refused, 0 failed\n", done.stdout)
    assert tally, done.stdout + done.stderr[-2000:]
    assert min(map(int, tally.groups())) > count / 10


def nested(template, depth, inner="x"):
    for _ in range(depth):
        inner = template.replace("@", inner)
    return inner


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (nested("qlogis(@)", 20), "too many parts"),
        (f"I(x %in% c({'1:99999,' * 120} 1))", "too large"),
        (f"cbind({'bs(x, 500),' * 50} x)", "too large"),
        (f"pmin({'x,' * 3000} x)", "at most"),
        (f"factor(x, 1:99999, '{'a' * 200_000}')", "too large"),
        (f"interaction(cut(x, 999), cut(z, 999), sep = '{'a' * 200_000}')", "too large"),
        (f"bs(x, 500):bs(z, 500):I(a == '{'a' * 9000}')", "names"),
    ],
    ids=lambda value: value[:12],
)
def test_a_short_formula_cannot_ask_for_endless_work(term, message):
    with pytest.raises(relfit.Error, match=message):
        relfit.model_matrix(f"y ~ {term}", TABLE)


@pytest.mark.parametrize(
    "term",
    [nested("as.numeric(cut(@, 400))", 3), "ns(as.numeric(cut(x, 400)), 8)"],
)
def test_sql_that_would_grow_exponentially_is_refused(term):
    with pytest.raises(relfit.Error, match="too large for one SQL expression"):
        relfit.lm(f"y ~ {term}", TABLE).to_sql()
