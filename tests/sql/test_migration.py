"""A rule that 0.1.0 stored gives what it gave then."""

import gzip

import pytest

import relfit
from tests.sql import old_rules
from tests.sql.reading import plan, rows, value


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.duckdb").write_bytes(gzip.decompress(old_rules.SAMPLE.read_bytes()))
    return tmp_path / "rules.duckdb"


def check(db, rule):
    expected = value(db, "SELECT answer FROM answers WHERE rule = $rule", rule=rule)
    assert old_rules.answer(db, rule) == expected


def texts(db):
    return [text for (text,) in rows(db, "SELECT statement FROM relfit_store.rules ORDER BY rule")]


def test_each_rule_keeps_its_meaning_and_is_rewritten_once(path):
    with relfit.connect(path) as db:
        for rule in old_rules.UNIONS + old_rules.PATHS + old_rules.TYPED:
            check(db, rule)
        db.sql("CREATE TABLE new[0] AS FROM UNION S[0...1]")
        migrated = texts(db)
    with relfit.connect(path) as db:
        for rule in old_rules.UNIONS + old_rules.PATHS + old_rules.TYPED:
            check(db, rule)
        assert texts(db) == migrated
        assert f"CREATE TABLE R2[i] AS {old_rules.UNIONS[2]}" in migrated
        assert rows(db, "FROM new[0]") == [(1, 2), (4, 3)]
        assert "1 of them materialised" in plan(db, "EXPLAIN FROM V[3]")


def test_a_rewriting_that_is_rolled_back_is_made_again(path):
    with relfit.connect(path) as db:
        before = texts(db)
        db.sql("BEGIN; CREATE TABLE copy AS FROM V[5]; INSERT INTO copy FROM V[1]")
        assert texts(db) != before
        assert value(db, "SELECT count(*) FROM copy") == 6
        db.sql("ROLLBACK")
        assert texts(db) == before
        check(db, old_rules.TYPED[0])


def test_a_macro_that_compares_tensors_is_refused_until_it_casts_them(path):
    with relfit.connect(path) as db:
        with pytest.raises(relfit.SqlError, match="a macro that compares tensors"):
            check(db, old_rules.WITH_A_MACRO)
        db.sql("CREATE OR REPLACE MACRO less(a, b) AS a::DOUBLE[] < b::DOUBLE[]")
        check(db, old_rules.WITH_A_MACRO)
