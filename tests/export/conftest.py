import os
import sqlite3
from contextlib import closing

import duckdb
import psycopg
import pymysql
import pytest

from tests.export.databases import Database
from tests.servers import mariadb, postgres


@pytest.fixture(scope="session")
def postgres_url():
    with postgres() as url:
        yield url


@pytest.fixture(scope="session")
def mysql_login():
    with mariadb() as login:
        # Loading the certificates would take most of each connection's time. MySQL 8 needs TLS.
        yield login | {"ssl_disabled": "RELFIT_MYSQLD" not in os.environ}


@pytest.fixture(params=["duckdb", "sqlite", "postgres", "mysql"])
def db(request):
    """A new session. A test may name the databases, with `indirect=True`."""
    name, server = request.param, request.getfixturevalue
    connect = {
        "duckdb": lambda: duckdb.connect(config={"threads": 1}),
        "sqlite": lambda: sqlite3.connect(":memory:"),
        "postgres": lambda: psycopg.connect(server("postgres_url"), autocommit=True),
        "mysql": lambda: pymysql.connect(**server("mysql_login"), autocommit=True),
    }
    with closing(connect[name]()) as connection:
        yield Database(name, connection.cursor())
