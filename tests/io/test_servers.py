"""PostgreSQL, against a server on loopback."""

from datetime import date

import pytest

import relfit
from relfit.errors import DataError
from tests import servers


def test_postgres_types(database, values):
    servers.psql(
        database,
        """
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE sales (
            "a"" b" int, price numeric, ok bool, day date, mood mood, wait interval, v numeric[]);
        INSERT INTO sales VALUES
            (1, 1.25e-15, true, '2024-01-05', 'glad', '1 day', '{1, 2.5}'),
            (2, 1e30, NULL, NULL, NULL, NULL, NULL);
        """,
    )
    assert values(database, query="SELECT * FROM sales ORDER BY price DESC; -- all") == {
        'a" b': [2, 1],
        "price": [1e30, 1.25e-15],
        "ok": [None, True],
        "day": [None, date(2024, 1, 5)],
        "mood": [None, "glad"],
        "wait": [None, "1 day"],
        "v": [None, [1.0, 2.5]],
    }


def test_postgres_domains_infinities_and_awkward_names(database, values):
    servers.psql(database, "CREATE DOMAIN birthday AS date; CREATE DOMAIN age AS int")
    query = """
        SELECT '2024-01-05'::birthday AS r, 7::age AS q, 'infinity'::date AS until, 3::oid AS id,
            '-infinity'::timestamptz AS since, 5.5::money AS paid; /* all */
    """
    assert values(database, query=query) == {
        "r": [date(2024, 1, 5)],
        "q": [7],
        "until": [None],
        "id": ["3"],
        "since": [None],
        "paid": [5.5],
    }


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [(servers.PASSWORD, "guess", "password authentication"), ("/postgres", "/shop", "not exist")],
)
def test_postgres_refuses_a_login_with_its_reason(database, right, wrong, message):
    """The pool's own report, half a minute later, would say that it timed out."""
    with pytest.raises(DataError, match=f"FATAL: .*{message}") as caught:
        relfit.read(database.replace(right, wrong), query="SELECT 1")
    assert "timed out" not in str(caught.value)


def test_postgres_many_rows_and_none(database, values):
    query = "SELECT g, 1 / (g - g) AS unused FROM generate_series(1, {}) AS g"
    assert values(database, ["g"], query=query.format(70_000)) == {"g": list(range(1, 70_001))}
    assert values(database, query=query.format(0)) == {"g": [], "unused": []}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (None, "needs a query"),
        ("SELECT * FROM nowhere", '"nowhere" does not exist'),
        ("SELECT 1 / (30000 - g) FROM generate_series(1, 40000) AS g", "division by zero"),
        ("SELECT ARRAY[[1, 2], [3, 4]]", "postgres: array contains too many dimensions"),
        (f"SELECT '{servers.PASSWORD}'::int", "invalid input syntax"),
    ],
)
def test_postgres_errors_keep_the_password(query, message, database, values):
    with pytest.raises(DataError, match=message) as caught:
        values(database, query=query)
    assert servers.PASSWORD not in str(caught.value)


@pytest.mark.parametrize("password", ["hunter2", "hunter2/x", "12/hunter2", "hunter2#"])
def test_postgres_out_of_reach(password):
    pytest.importorskip("connectorx")
    with pytest.raises(DataError, match=r"refused|percent-encoded") as caught:
        relfit.read(f"postgresql://me:{password}@127.0.0.1:{servers.free_port()}/db", query="1")
    assert "hunter2" not in str(caught.value)
