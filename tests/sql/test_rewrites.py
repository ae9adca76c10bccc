"""Each rewrite of plans, on the cases in rewrites.txt.

A case is a rewrite's name, a query, and its plan before and after. To write the plans anew for
review: python -m tests.sql.test_rewrites
"""

from pathlib import Path
from unittest.mock import patch

import pytest

import relfit
from relfit.sql import compiler
from relfit.sql.optimizer import FUSIONS, RELATIONAL
from tests.sql.reading import plan

PATH = Path(__file__).with_name("rewrites.txt")
CASES = [case.split("\n-- before\n") for case in PATH.read_text().strip().split("\n\n")]
REWRITES = {rewrite.__name__: rewrite for rewrite in RELATIONAL + FUSIONS}
FOLLOWS = {"scatter_in_place": ["update_in_place", "count_by_scatter"]}
TABLES = """
    CREATE TABLE A[0] AS SELECT k, 1e0 AS x, ones(2) AS v, ones(2, 2) AS m FROM range(2) t(k);
    CREATE TABLE B[0] AS FROM A[0]"""


def plans(case):
    name, query = case.removeprefix("-- ").split("\n", 1)
    found, earlier = [], [REWRITES[each] for each in FOLLOWS.get(name, [])]
    for rewrites in earlier, [*earlier, REWRITES[name]]:
        with patch.multiple(compiler, RELATIONAL=rewrites, FUSIONS=[]), relfit.connect() as db:
            lines = plan(db, f"{TABLES}; EXPLAIN {query}").partition("the query: 1 version")[2]
            found.append("\n".join(line[2:] for line in lines.splitlines()[1:]))
    return "\n-- after\n".join(found)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0][3:60])
def test_a_rewrite(case):
    assert plans(case[0]) == case[1]


def test_every_rewrite_has_a_case():
    assert {case[0].split()[1] for case in CASES} == REWRITES.keys()


if __name__ == "__main__":
    PATH.write_text("\n".join(f"{case[0]}\n-- before\n{plans(case[0])}\n" for case in CASES))
