import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relfit
from relfit.errors import FormulaError
from relfit.formula import model_matrix
from relfit.formula.deparse import deparse, value_label
from relfit.formula.functions import FUNCTIONS
from relfit.formula.syntax import Literal, Name, parse
from tests.formula.formula_table import TRAINING

QUICK = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@pytest.mark.parametrize(
    ("formula", "message", "at"),
    [
        ("y ~ x +", "ends too soon", ""),
        ("y ~ log(x", r"a \) is missing", ""),
        ("y ~ x z", "backquotes", "z"),
        ("y ~ d$x", "without its table", "$x"),
        ("y ~ x ~ z", "one ~", "~ z"),
        ("y ~ I(a = 'lo')", "has no argument a", "I(a = 'lo')"),
        ("y ~ I(a == 'lo)", "never closed", "'lo)"),
        (r"y ~ I(a == '\d')", "not an escape", r"\d')"),
        ("y + x", "needs a ~", "y + x"),
        ("y ~ x + oddname", "Did you mean 'odd name'", "oddname"),
        ("y ~ x + lgo(p)", "Did you mean 'log'", "lgo(p)"),
        ("y ~ __import__('os')", "unexpected '_'", "__import__('os')"),
        ("y ~ mgcv::ns(x)", "unknown package", "mgcv::ns(x)"),
        ("y ~ x + (1 | a)", "random effects", "1 | a)"),
        ("y ~ I(x + a)", "column 'a' gives text", "+ a)"),
        ("y ~ I(x * c(1, 2))", "vector of 2 values", "* c(1, 2))"),
        ("y ~ I(x:z)", "Multiply columns", ":z)"),
        ("y ~ I(2)", "must use a column", "I(2)"),
        ("y ~ log(.)", "only as a term", ".)"),
        ("y ~ offset(a)", "gives text", "offset(a)"),
        ("y ~ scale(x * 0 + 0.1)", "constant", "scale(x * 0 + 0.1)"),
        ("y ~ as.numeric(am)", "mixes numbers with text", "as.numeric(am)"),
        ("y ~ I(a > 1)", "text with numbers", "> 1)"),
    ],
)
def test_errors_point_into_the_formula(formula, message, at):
    with pytest.raises(FormulaError, match=message) as caught:
        model_matrix(formula, TRAINING)
    assert formula[caught.value.position :] == at


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(" * 5000 + "x" + ")" * 5000, "nests more than"),
        ("-" * 5000 + "x", "nests more than"),
        ("I(" + "x/" * 500 + "x)", "nests too deeply"),
        ("x+" * 200_000 + "x", "longer than"),
        ("(" + "+".join(f"v{i}" for i in range(2000)) + ")^3", "multiplies out"),
        ("/".join(f"v{i}" for i in range(2000)), "may join at most"),
        ("I(k %in% 1:1e12)", "holds at most"),
        ("bs(x, df = 1e9)", "whole number from"),
    ],
    ids=lambda text: text[:20],
)
def test_limits(right, message):
    with pytest.raises(FormulaError, match=message):
        model_matrix("y ~ " + right, TRAINING)


@QUICK
@given(st.text(min_size=1))
def test_any_name_or_text_reads_back(text):
    assert parse("~" + deparse(Name(text))).right.name == text
    assert parse("~" + deparse(Literal("text", text, 0))).right.value == text


@QUICK
@given(st.floats(min_value=0, max_value=1e300))
def test_numbers_read_back_to_15_digits(value):
    assert f"{parse('~' + value_label('numeric', value)).right.value:.14e}" == f"{abs(value):.14e}"


@QUICK
@given(st.lists(st.sampled_from([*"xa01.+-*/:^()!,=<&|`'~ ", "%in%", "log("]), max_size=9))
def test_any_text_gives_a_matrix_or_a_relfit_error(tokens):
    assert_no_crash("y ~ " + "".join(tokens))


ATOMS = ["x", "xm", "k", "a", "lm", "0", "1", "3", "-1", "NA", "Inf", "NULL", "'lo'", "T", "1:3"]
KEYWORDS = [*[""] * 12, "df=", "knots=", "labels=", "levels=", "na.rm=", "B=", "by=", "raw="]


def calls(inner):
    argument = st.tuples(st.sampled_from(KEYWORDS), inner).map("".join)
    arguments = st.lists(argument, max_size=3).map(", ".join)
    operator = st.sampled_from(["+", "^", "%%", "==", "<", "&", ":", "%in%"])
    call = st.builds("{}({})".format, st.sampled_from(sorted(FUNCTIONS)), arguments)
    return call | st.builds("({} {} {})".format, inner, operator, inner)


@QUICK
@given(calls(st.recursive(st.sampled_from(ATOMS), calls, max_leaves=3)))
def test_any_call_gives_a_matrix_or_a_relfit_error(call):
    assert_no_crash(f"y ~ I({call})")


def assert_no_crash(formula):
    with contextlib.suppress(relfit.Error):
        x = model_matrix(formula, TRAINING)
        assert x.values.shape[1] == len(x.names)
