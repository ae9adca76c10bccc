"""A rule that 0.1.0 stored gives what it gave then."""

import gzip

import pytest

import relfit
from tests.sql import old_rules
from tests.sql.reading import rows, value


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
        for rule in old_rules.UNIONS + old_rules.PATHS:
            check(db, rule)
        db.sql("CREATE TABLE new[0] AS FROM UNION S[0...1]")
        migrated = texts(db)
    with relfit.connect(path) as db:
        for rule in old_rules.UNIONS + old_rules.PATHS:
            check(db, rule)
        assert texts(db) == migrated
        assert f"CREATE TABLE R2[i] AS {old_rules.UNIONS[2]}" in migrated
        assert rows(db, "FROM new[0]") == [(1, 2), (4, 3)]
