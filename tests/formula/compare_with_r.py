"""Compare with R, which must be installed. Run by hand: python -m tests.formula.compare_with_r

python tests/formula/compare_with_r.py random COUNT SEED    random formulas; prints differences
python tests/formula/compare_with_r.py record               formulas.txt to r_answers.jsonl
"""

import json
import random
import re
import sys

import relfit
from tests.formula.formula_table import HERE, ask_r, assert_same_as_r

# Departures from R that docs/formulas.md lists, by the message of whichever side refuses.
ON_PURPOSE = "not allowed in 'poly'|contrasts can be applied only|infinite|nothing to learn from"
NUMBERS = ["x", "z", "p", "xm", "k", "`odd name`"]
CONSTANTS = ["2", "0.5", "3L", "1e5", ".25", "10", "1e-4", "1234.5678", "pi", "1.0", "T"]
FACTORS = [
    *["a", "b", "am", "l", "lm"] * 6,
    *["factor(k)", "as.factor(km)", "factor(km/2)", "factor(km*1)", "factor(lm)", "factor(a)"],
    "relevel(factor(a), ref='mid')",
    "relevel(factor(k), 3)",
    "factor(a, levels=c('mid','lo'))",
    "factor(k, c(5,0,1,7), c('p','q','p','r'))",
    "factor(b, lab=c('U','V'))",
    "factor(km, labels='L')",
    "as.character(k)",
    "C(factor(a), sum)",
    "C(factor(k), helmert, 2)",
    "C(factor(b), base = 2)",
    "ordered(a)",
    "interaction(b, lm)",
    "interaction(a, b, sep='_', lex.order=TRUE)",
]


def number(depth=2):
    if depth == 0 or random.random() < 0.25:
        return random.choice(NUMBERS)
    a, b, c = number(depth - 1), number(depth - 1), random.choice(CONSTANTS)
    function = random.choice(["abs", "floor", "ceiling", "sign", "sin", "tanh", "trunc", "atan"])
    summary = random.choice(["mean", "sd", "median", "min", "max", "var"])
    return random.choice(
        [
            f"{a}{random.choice(['+', ' - ', '*', '/'])}{random.choice([b, c])}",
            f"{c}{random.choice('+-*')}{a}",
            f"{a}{random.choice(['%%', ' %/% '])}{random.choice(['2', '-3', '0.5', '0.1'])}",
            f"{a}{random.choice(['^', '**'])}{random.choice(['2', '-1', '.5', '2^-1'])}",
            f"-{a}",
            f"({a})",
            f"{function}({a})",
            f"{random.choice(['log', 'log2', 'log10', 'log1p', 'sqrt'])}({a})",
            f"log(b={random.choice('235')}, {a})",
            f"round({a}, {random.randint(-1, 2)})",
            f"{random.choice(['pmin', 'pmax'])}({a},{b},{c}{random.choice(['', ',na.rm=T'])})",
            f"ifelse({logical(depth - 1)},{a},{c})",
            f"{a}-{summary}({b},na.rm=TRUE)",
            f"as.numeric({logical(depth - 1)})",
            f"as.integer({a})",
            f"as.numeric(factor({random.choice(['a', 'am', 'km'])}))",
            f"{a}*({logical(depth - 1)})",
        ]
    )


def logical(depth=2):
    simple = ["l", "lm", "a=='lo'", 'am!="it\'s"', "am %in% c(9,NA)", "k%in%1:3", "is.na(xm)"]
    if depth == 0:
        return random.choice([*simple, "a<b", "is.na(am)", "km=='2'"])
    a, b = logical(depth - 1), logical(depth - 1)
    comparison = random.choice(["<", "<=", ">", ">=", "==", "!="])
    compared = f"{number(depth - 1)} {comparison} {random.choice(CONSTANTS)}"
    return random.choice([compared, compared, f"{a}&{b}", f"{a} | {b}", f"!{a}", f"({a})"])


def options(*choices):
    return "".join(f", {choice}" for choice in choices if random.random() < 0.3)


def variable():
    x, n = random.choice(NUMBERS), random.randint
    breaks = ["3", "5", "c(-Inf,0,2.5,Inf)", "c(0,1,3,2000,1e4)", "seq(-4,12,by=2.5)", "0:5"]
    breaks.append(f"quantile({x},seq(0,1,length.out=4),na.rm=T)")
    ends = random.choice(["c(-1,4)", "c(0.5,11)"])
    special = [
        f"I({number()})",
        f"I({number(3)})",
        f"I({logical()})",
        f"({logical(1)})",
        f"ifelse({logical(1)}, 'yes', {random.choice(['am', 'NA', 'a', 'b'])})",
        f"factor(round({x}*{random.choice(NUMBERS)}) %% 3/10)",
        f"cut({x}, {random.choice(breaks)}{options('right=F', 'include.l=TRUE', 'dig.lab=5')})",
        f"cut({x}, 3, labels={random.choice(['FALSE', 'c(3,1,2)'])})",
        f"scale({x}{options('center=' + random.choice('F2'), 'scale=' + random.choice('F3'))})",
        f"poly({x}, {random.choice(['', 'degree=', 'degree = '])}{n(1, 4)}{options('raw=TRUE')})",
        f"poly(x, p, degree={n(1, 3)}{options('raw=TRUE')})",
        f"bs({x}, df={n(3, 8)}{options(f'degree={n(1, 4)}', 'int=TRUE', 'Boundary=' + ends)})",
        f"bs(pmin(k, 3), df={n(4, 12)}, degree={n(1, 3)})",
        f"bs({x}, knots=c({n(0, 3)}, {n(2, 4)}){options(f'degree={n(1, 2)}', 'intercept=T')})",
        f"splines::ns({x}, {n(1, 7)}{options('intercept=TRUE', 'B=' + ends)})",
        f"ns({x}, knots=c({n(0, 3)}, {n(2, 6)}){options('intercept=T')})",
        f"cbind({x}, {random.choice(['', 'w='])}{number(1)})",
        f"offset({number(1)})",
    ]
    return random.choice(random.choice([NUMBERS, FACTORS, FACTORS, special, special]))


def terms(depth):
    if depth == 0 or random.random() < 0.15:
        return random.choice(["0", "1", "-1", "y"]) if random.random() < 0.08 else variable()
    left, right = terms(depth - 1), terms(depth - 1)
    operator = random.choice([*"++++**::/-", " %in% "])
    return random.choice(
        [f"{left}{operator}{right}"] * 4 + [f"({left}{operator}{right})", f"({left}+{right})^2"]
    )


def formula():
    response = random.choice(["y ~"] * 6 + ["log(p) ~", "cbind(k, km) ~", "am ~", "lm ~", "~"])
    dot = ". - am + " if random.random() < 0.04 else ""
    right = terms(random.choice([0, 1, 2, 2, 3]))
    return f"{response} {dot}{right}{random.choice(['', '', '', ' - 1'])}"


def compare(count, seed):
    random.seed(seed)
    tally = dict.fromkeys(["same", "both refuse", "only R refuses", "different"], 0)
    for answer in ask_r([formula() for _ in range(count)]):
        refused = "error" in answer
        try:
            assert_same_as_r(answer)
            outcome, detail = "same", ""
        except relfit.Error as error:
            outcome, detail = "both refuse" if refused else "different", str(error)
        except (AssertionError, KeyError) as error:
            outcome = "only R refuses" if refused else "different"
            detail = answer.get("error", str(error))
        tally[outcome] += 1
        if outcome in ("only R refuses", "different") and not re.search(ON_PURPOSE, detail):
            print(f"{outcome}: {answer['formula']}\n    {' '.join(detail.split())[:400]}")
    print(tally)


def record():
    answers = ask_r((HERE / "formulas.txt").read_text().splitlines())
    lines = [json.dumps(answer, separators=(",", ":")) + "\n" for answer in answers]
    (HERE / "r_answers.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record()
    else:
        compare(int(sys.argv[2]), int(sys.argv[3]))
