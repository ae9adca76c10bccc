"""Names and values equal R's. `compare_with_r.py record` writes R's answers anew."""

import pytest

import relfit
from relfit.formula import model_matrix
from tests.formula.formula_table import ANSWERS, HERE, TRAINING, assert_same_as_r

ACCEPTED = [answer for answer in ANSWERS if "error" not in answer]
REFUSED = [answer["formula"] for answer in ANSWERS if "error" in answer]


def test_every_formula_has_its_answer():
    assert [a["formula"] for a in ANSWERS] == (HERE / "formulas.txt").read_text().splitlines()


@pytest.mark.parametrize("answer", ACCEPTED, ids=lambda answer: answer["formula"])
def test_model_matrix(answer):
    assert_same_as_r(answer, threads=7)


@pytest.mark.parametrize("formula", REFUSED)
def test_what_r_refuses_is_refused(formula):
    with pytest.raises(relfit.Error):
        model_matrix(formula, TRAINING)
