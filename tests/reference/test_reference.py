"""R's own results. RELFIT_REFERENCE may name another folder in the same layout."""

import os
from pathlib import Path

import pytest

from relfit.regression.matrix import operator
from tests.reference import runner

CASES = runner.cases(Path(os.environ.get("RELFIT_REFERENCE", runner.OURS)))


def each(*kinds):
    chosen = [case for case in CASES if case["kind"] in kinds]
    return pytest.mark.parametrize("case", chosen, ids=[case["id"] for case in chosen])


@each("matrix", "glm", "glmnet", "path", "after")
def test_equals_r(case):
    runner.check(case)


@each("glm", "glmnet", "after")
def test_equals_r_on_the_path_of_a_large_table(case, monkeypatch):
    """Compiled kernels, several partitions, and every block on disk."""
    monkeypatch.setattr(operator, "NUMBA_MIN_ROWS", 0)
    runner.check(case, threads=3, memory_limit=1)


@each("glmnet")
def test_lbfgs_equals_glmnet(case):
    runner.check(case, solver="lbfgs")
