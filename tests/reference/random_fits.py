"""Compare random models with R's. Run by hand: python -m tests.reference.random_fits COUNT SEED

Run it from the folder tests. It needs what generate.R needs, and prints each difference.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from tests.reference import runner

NUMBERS = ["x", "z", "age", "value", "gap", "year", "months", "one", "log(value)", "I(x^2)"]
NUMBERS += ["poly(age, 2)", "ns(value, 3)", "bs(x, df = 4)", "scale(z)", "pmax(age, 40)"]
FACTORS = ["region", "cover", "urban", "factor(w)", "I(x > 0)", "cut(age, c(0, 30, 55, 99))"]
MODELS = [
    ("score", "gaussian", None),
    ("cost", "gaussian", "log"),
    ("lapsed", "binomial", None),
    ("status", "binomial", "probit"),
    ("lapsed", "binomial", "cloglog"),
    ("cbind(wins + 1, trials - wins)", "binomial", None),
    ("cbind(wins, trials - wins)", "quasibinomial", None),
    ("claims", "poisson", None),
    ("visits", "poisson", "sqrt"),
    ("spread", "quasipoisson", None),
    ("cost", "Gamma", None),
    ("cost", "Gamma", "log"),
    ("cost", "inverse.gaussian", "log"),
]
# Where R warns, it has not reached a finite optimum, and its numbers are no reference.
SCRIPT = """
source("answers.R")
folder <- commandArgs(TRUE)
attempt <- function(case) tryCatch({
  data <- read_table(file.path(folder, "data", case$data))
  if (case$kind == "glm") fit_glm(case, data)
  answered(case, folder)
}, warning = function(w) NULL, error = function(e) NULL)
cases <- fromJSON(file.path(folder, "cases.json"), simplifyDataFrame = FALSE)
write_cases(Filter(Negate(is.null), lapply(cases, attempt)), folder)
"""


def random_case(rng, number):
    def term():
        picked = rng.sample(NUMBERS + FACTORS * 2, rng.choice([1, 1, 1, 2, 2]))
        return rng.choice([":", " * ", " * ", " / "]).join(picked)

    response, family, link = rng.choice(MODELS)
    right = " + ".join(term() for _ in range(rng.randint(1, 3)))
    right += " - 1" * (rng.random() < 0.15)
    right += " + offset(log(exposure) / 100)" * (rng.random() < 0.25)
    case = {"id": number, "kind": "glm", "data": "policies.csv", "family": family}
    case |= {"formula": f"{response} ~ {right}", **({"link": link} if link else {})}
    if rng.random() < 0.3:
        case["weights"] = rng.choice(["w", "w0"])
    if family in ("gaussian", "binomial", "poisson") and not link and rng.random() < 0.5:
        case |= {"kind": "glmnet", "alpha": rng.choice([0, 0.3, 0.9])}
        case |= {"lambda": rng.choice([0.1, 0.02]), "standardize": rng.random() < 0.7}
    return case


def main(count, seed):
    rng, outcomes = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(runner.OURS / "data", folder / "data")
        (folder / "cases.json").write_text(json.dumps([random_case(rng, i) for i in range(count)]))
        (folder / "answer.R").write_text(SCRIPT)
        subprocess.run(["Rscript", folder / "answer.R", folder], cwd=runner.OURS, check=True)
        warnings.simplefilter("error")
        for case in runner.cases(folder):
            try:
                runner.check(case)
                outcomes["equal"] += 1
            except Exception as error:
                outcomes[type(error).__name__] += 1
                shown = {k: v for k, v in case.items() if k not in ("expect", "data")}
                print(shown, " ".join(str(error).split())[:400], sep="\n    ")
    print(dict(outcomes), f"of {count}; R refused or warned about the rest")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
