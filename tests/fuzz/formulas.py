"""Formulas from the grammar, with any value in any place, and known ones with slips in them."""

import datetime
import re
import tempfile
from pathlib import Path

import pyarrow as pa

import relfit
from relfit.formula.functions import FUNCTIONS
from tests.formula.formula_table import HERE, make_table
from tests.fuzz import harness

ROWS = 24
DAYS = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=41 * i) for i in range(ROWS)]
TABLE = pa.table(
    make_table(ROWS, seed=3).to_pydict()
    | {
        "day": [moment.date() for moment in DAYS],
        "at": DAYS,
        "v": [[i % 5, i % 3 - 0.5] for i in range(ROWS)],
        "none": pa.nulls(ROWS),
        "one": [1] * ROWS,
        "huge": [(-10.0) ** (13 * i) for i in range(ROWS)],
        "f": pa.array(["2", "1", "3"] * (ROWS // 3)).dictionary_encode(),
    }
)
COLUMNS = [f"`{name}`" for name in TABLE.column_names] + ["x", "p", "k", "a"] * 4
CONSTANTS = """
    0 1 2 3 -1 0.5 25 500 1e5 1e308 1e-320 1e999 0x10 3L 99999999999999999999L TRUE FALSE T NA NaN
    Inf -Inf NULL NA_character_ NA_integer_ pi '' 'lo' 'mid' '2' '2024-01-05' '\\u00e9' "it's" c()
    c(1,2) c(0,1,5) c(NA,1) c(-Inf,0,Inf) c('lo','Hi') c(1,1) 1:3 1:99999 c(1e308,-1e308) .
    as.Date('2024-01-09')
""".split()  # noqa: SIM905
OPERATORS = "+ - * / ^ : %in% %% %/% == != < >= & |".split()  # noqa: SIM905
DEBRIS = [*"()~,=`'\"\\#\n\0$[{é\ud800", "::", "%o%", "...", "1e", "((((", "))))"]
KNOWN = (HERE / "formulas.txt").read_text().splitlines()


def expression(random, depth):
    draw = random.random()
    if depth == 0 or draw < 0.2:
        return random.choice(COLUMNS if random.random() < 0.7 else CONSTANTS)
    if draw < 0.4:
        left, right = expression(random, depth - 1), expression(random, depth - 1)
        return f"({left} {random.choice(OPERATORS)} {right})"
    if draw < 0.45:
        return random.choice("-!+") + expression(random, depth - 1)
    # Functions with more parameters have more ways to go wrong.
    parameters = {name: entry.parameters.split() for name, entry in FUNCTIONS.items()}
    [name] = random.choices(list(parameters), list(map(len, parameters.values())))
    arguments = [expression(random, depth - 1)]
    for parameter in parameters[name][1:]:
        if random.random() < 1.3 / len(parameters[name]) or name == "ifelse":
            value = random.choice(CONSTANTS) if random.random() < 0.7 else expression(random, 1)
            arguments.append(value if parameter == "..." else f"{parameter} = {value}")
    return f"{name}({', '.join(arguments)})"


def slipped(random):
    tokens = re.findall(r"[\w.]+|\S", random.choice(KNOWN))
    for _ in range(random.randint(1, 2)):
        at = random.randrange(len(tokens))
        like = [CONSTANTS, COLUMNS] if tokens[at][:1].isalnum() else [OPERATORS]
        tokens[at] = random.choice(random.choice([*like * 3, DEBRIS, list(FUNCTIONS), [""]]))
    return "".join(tokens)


def make_case(random):
    if random.random() < 0.3:
        formula = slipped(random)
    else:
        left = "y" if random.random() < 0.85 else expression(random, 2)
        beside = random.choice(["", "", "", " * a", " : x - 1", " + v"])
        formula = f"{left} ~ {expression(random, random.randint(1, 3))}{beside}"
    return formula, formula


def use(formula):
    if len(relfit.model_matrix(formula, TABLE).names) > 200:
        return
    relfit.RFormula(formula).fit(TABLE).transform(TABLE)
    with tempfile.TemporaryDirectory() as folder:
        relfit.glm(formula, TABLE, threads=1).save(Path(folder, "model"))
        try:
            model = relfit.load(Path(folder, "model"))
        except relfit.Error as error:
            raise AssertionError(f"a saved model must load: {error}") from None
    model.summary()
    model.predict(TABLE)
    model.to_sql()


if __name__ == "__main__":
    harness.run(make_case, use)
