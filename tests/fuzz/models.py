"""Absorbed effects, survival and class models, with any expression in any of their places."""

import tempfile
from pathlib import Path

import relfit
from tests.fuzz import harness
from tests.fuzz.formulas import TABLE, expression

# Each @ is an expression. Mostly it is the plain one that follows it, so that the fit gets far.
FORMULAS = {
    "lm": ["@y ~ @x | @a + @f", "y ~ @x * @a | @f : @k", "y ~ @x + C(@a, sum) + ordered(@k)"],
    "glm": ["@k ~ @x + offset(@p) | @a", "@k ~ C(@a, helmert) * @x"],
    "multinom": ["@a ~ @x + @f", "@f ~ @x * @p"],
    "polr": ["ordered(@f) ~ @x + @a", "@a ~ @x + offset(@p)"],
    "coxph": [
        "Surv(@p, @x > 0) ~ @z + strata(@a)",
        "Surv(@p, @p + 1, @k > 1) ~ @x + cluster(@f) + offset(@z)",
    ],
}
OPTIONS = {"subset": "@p > 0.1", "weights": "@p"}


def filled(random, template):
    head, *parts = template.split("@")
    odd = random.randrange(2 * len(parts))
    return head + "".join(
        expression(random, random.randint(0, 2)) + part[1:] if k == odd else part
        for k, part in enumerate(parts)
    )


def make_case(random):
    kind = random.choice(list(FORMULAS))
    options = {name: filled(random, x) for name, x in OPTIONS.items() if random.random() < 0.3}
    if kind == "glm":
        options["family"] = random.choice(["poisson", "quasipoisson"])
    case = kind, filled(random, random.choice(FORMULAS[kind])), options
    return case, case


def use(case):
    kind, formula, options = case
    fitted = getattr(relfit, kind)(formula, TABLE, threads=1, **options)
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(Path(folder, "model"))
        try:
            model = relfit.load(Path(folder, "model"))
        except relfit.Error as error:
            raise AssertionError(f"a saved model must load: {error}") from None
    model.summary()
    model.tidy()
    model.predict(TABLE)
    model.to_sql()


if __name__ == "__main__":
    harness.run(make_case, use)
