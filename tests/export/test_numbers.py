"""Exported SQL gives what `predict` gives, for every function and link, on any number."""

import itertools
import math
import os
import random
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import relfit
from relfit.formula import operations
from relfit.formula.sql import functions
from relfit.regression.likelihoods.links import LINKS
from tests.export.databases import changed, model_of, predictions
from tests.formula.formula_table import ANSWERS, NEW, TRAINING

FORMULAS = [a["formula"] for a in ANSWERS if "error" not in a and "a < b" not in a["formula"]]
SIZES = [1e-300, 1e-170, 1e-9, 0.1, 0.5, 1, 2, 2.5, 3, 40, 999, 1e17, 1e170, 1e308, math.inf]
EXTREMES = [None, math.nan, 0.0, *(float(side * size) for size in SIZES for side in (1, -1))]
UNARY = [
    *(f"{name}(@)" for name in operations.MATHEMATICS if name != "atan2"),
    *("log(@)", "(-@)", "(!@)", "is.na(@)", "plogis(@)", "qlogis(@)", "as.integer(@)"),
    *("round(@)", "round(@, 2)", "round(@, -1)", "findInterval(@, c(-1, 2))", "(@ %in% c(1, Inf))"),
    *(
        "(@^2)",
        "(@^3)",
        "(@^0.3)",
        "(@^-1)",
        "(@^0)",
        "(2^@)",
        "(1 / @)",
        "(@ %% 3)",
        "(@ %/% 0.1)",
    ),
    *("(@ * 1e200)", "(@ / 1e200)", "(@ * 0.25)", "(@ - 3)", "pmin(@, 5)", "pmax(@, -1)"),
    "cut(@, c(-Inf, 0, 2, Inf), labels = FALSE)",
]
BINARY = [
    *(
        f"(@ {operator} #)"
        for operator in ["+", "-", "*", "/", "^", "%%", "%/%", "<", "==", "&", "|"]
    ),
    *("pmin(@, #)", "pmax(@, #, na.rm = TRUE)", "atan2(@, #)", "ifelse(@ > 1, @, #)", "log(@, #)"),
]
# Every term is finite on these, so a design can be learned from them.
PLAIN = {"x": [0.25, 0.5, 0.75], "z": [0.5, 0.25, 0.75]}


@dataclass(eq=False)
class Rows:
    """Rows for every database. Models and their predictions are worked out once, for all four."""

    rows: list[dict]
    answers: dict = field(default_factory=dict)

    def load(self, db):
        """Returns a function that checks a model there. `make` must give the same for one key."""
        held = [db.holds(row) for row in self.rows]
        table = pa.Table.from_pylist(self.rows)
        db.load(table.filter(held))

        def check(make, *key, **tolerance):
            if (make, key) not in self.answers:
                self.answers[make, key] = (model := make(*key)), predictions(model, table)
            model, expected = self.answers[make, key]
            db.check(model, expected[held], str(key), **tolerance)

        return check


SINGLES = Rows([{"x": x} for x in EXTREMES])
PAIRS = Rows([{"x": x, "z": z} for x, z in itertools.product([*EXTREMES, 1.8], repeat=2)])
ETAS = Rows([{"x": x} for x in [*EXTREMES, *np.arange(-40, 40, 0.37), -745, 709, 710]])


def random_model(formula):
    model = model_of(formula, TRAINING)
    model._result.beta[2::5] = np.nan
    return model


def test_every_operation_has_sql():
    assert functions.OPERATIONS.keys() == operations.OPERATIONS.keys()


@cache
def strange_rows():
    strange = [
        {"a": "unseen", "k": 4},
        {"x": np.nan, "xm": np.nan},
        {"x": 0.0, "p": 0.0},
        {"x": -np.inf, "p": np.inf},
        dict.fromkeys(["x", "z", "p", "a", "b", "l", "k"]),
    ]
    new = NEW.to_pylist()
    return Rows([*TRAINING.to_pylist()[:25], *new, *(new[0] | row for row in strange)])


def test_every_formula_that_is_compared_with_r(db):
    check = strange_rows().load(db)
    for formula in FORMULAS:
        check(random_model, formula, atol=1e-9)


def term_alone(term):
    return changed(model_of(f"~ 0 + as.numeric({term})", PLAIN), beta=np.ones(1))


def check_term(check, term):
    # The arctangent tells an infinity from NaN, and shows its sign.
    for whole in (term, f"atan({term})"):
        check(term_alone, whole)


def test_functions_of_extreme_numbers(db):
    check = SINGLES.load(db)
    for template in UNARY:
        check_term(check, template.replace("@", "x"))


def probit_of(term):
    return model_of(f"~ {term}", PLAIN, "probit")


def test_nested_terms_that_people_write(db):
    terms = [
        *("cut(x / z, c(-Inf, 0.7, Inf))", "pmin(pmax(x / z, 0.1), 5)", "ns(log(x / z + 1), 2)"),
        *("plogis(2 * x - z / 3)", "I(plogis(x * z) > 0.54)", "I(1 / (1 + x / (1 + z)))"),
        *("sqrt((x - 1)^2 + (z - 2)^2)", "pmin(x / (z / 100)^2, 60)", "round(exp(-exp(-x)), 2)"),
        *("ifelse(is.na(x / z), 0, log1p(abs(x / z)))", "pmin(1 / round(x - 2), 5)"),
    ]
    check = PAIRS.load(db)
    for term in terms:
        check(probit_of, term)


def test_operators_on_extreme_numbers(db):
    check = PAIRS.load(db)
    for template in BINARY:
        check_term(check, template.replace("@", "x").replace("#", "z"))


def test_the_smallest_doubles_stop_no_query(db):
    tiny = [5e-324, -5e-324, 1e-310, 0.5]
    table = pa.Table.from_pylist([{"x": x, "z": z} for x, z in itertools.product(tiny, repeat=2)])
    db.load(table)
    terms = (
        "exp(x) expm1(x) log1p(x) tanh(x) round(x,-1) I(x/4) I(x^2) x:z poly(x,2) bs(z,degree=2)"
    )
    for link in LINKS:
        model = model_of(
            "~ " + " + ".join(terms.split()), {k: [0, *v] for k, v in PLAIN.items()}, link
        )
        db.check(model, model.predict(table), link)


def line(link, slope):
    return changed(model_of("~ 0 + x", PLAIN, link), beta=np.array([slope], float))


@pytest.mark.parametrize("link", LINKS)
def test_links_from_end_to_end(db, link):
    check = ETAS.load(db)
    for slope in (1, 0.3, -7, 1e170, 1e-170):
        check(line, link, slope, atol=1e-150)


def test_coefficients_of_very_different_sizes(db):
    model = changed(model_of("~ x + z", PLAIN), beta=np.array([1, 2e170, 3e-170]))
    db.load(new := {"x": [1e-170, 0.0, 1.0, 1e300], "z": [1e170, 1e-300, 1e308, 0.0]})
    db.check(model, model.predict(new))


def test_a_poisson_model_far_from_its_data(db, policies):
    model = relfit.glm("claims ~ I(x * 9)", policies, family="poisson")
    db.load(new := {"x": [0.0, -999.0, 999.0, -99999.0, 99999.0]})
    db.check(model, model.predict(new))


def random_term(choice, depth):
    if not depth:
        return choice(["x", "z", "p", "k"])
    first, second = random_term(choice, depth - 1), random_term(choice, choice(range(depth)))
    return choice(choice([UNARY, BINARY])).replace("@", first).replace("#", second)


def random_formula(choice):
    shapes = ["I(@)", "I(@)", "a:I(@)", "I(@):z", "offset(@)", "factor(@ > 1) * l", "a * b"]
    shapes += ["ns(x, 3)", "b:bs(p, 5)", "poly(z, 3)", "scale(k):x", "cut(x, 3)", "factor(k / 10)"]
    terms = [choice(shapes).replace("@", random_term(choice, choice([0, 1, 2]))) for _ in range(3)]
    return "~ " + " + ".join(terms)


@cache
def hostile_rows():
    choice, rows = random.Random(0).choice, []
    hostile = dict.fromkeys("xzp", EXTREMES) | {
        "k": [None, 0, -7, 2**31, 2**53 - 1],
        "a": [None, "", "LO", "lo ", "hi"],
        "l": [None],
    }
    for row in TRAINING.select([*hostile, "b"]).to_pylist() * 2:
        names = [choice(list(hostile)) for _ in range(choice([0, 1, 1, 2]))]
        rows.append(row | {name: choice(hostile[name]) for name in names})
    return Rows(rows)


@cache
def seeded_model(seed, formula, link):
    with suppress(relfit.Error):
        return model_of(formula, TRAINING, link, seed)


def test_random_models_on_hostile_rows(db):
    """RELFIT_SEEDS=2000 tries more."""
    check, checked, count = hostile_rows().load(db), 0, int(os.environ.get("RELFIT_SEEDS", 50))
    for seed in range(count):
        choice = random.Random(seed).choice
        key = seed, random_formula(choice), choice(list(LINKS))
        if seeded_model(*key) is not None:
            check(seeded_model, *key, atol=1e-12)
            checked += 1
    assert checked > count / 2


def test_a_polynomial_of_the_highest_degree_keeps_its_digits(db):
    table = {"x": np.random.default_rng(0).uniform(1990, 2020, 200).tolist()}
    model = model_of("~ poly(x, 25)", table)
    db.load(table)
    db.check(model, model.predict(table), atol=1e-10)


@cache
def long_sum(term):
    model = model_of("~ " + " + ".join(map(term.format, range(1200))), TRAINING)
    return model, model.predict(NEW)


@pytest.mark.parametrize("term", ["I(k + {})", "I({} * x)"])
def test_a_long_sum_stays_shallow(db, term):
    db.load(NEW)
    db.check(*long_sum(term))


def test_calls_with_many_operands(db):
    operands = [f"k + {i}" for i in range(200)]
    formula = f"~ pmin({', '.join(operands)}) + I({' + '.join(operands)}) + I({'x * ' * 8}x)"
    model = model_of(formula, TRAINING)
    db.load(NEW)
    db.check(model, model.predict(NEW))
