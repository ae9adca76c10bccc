"""Exported SQL matches text as `predict` does, whatever the column and the session."""

import unicodedata

import numpy as np
import pandas as pd
import psycopg
import pytest

import relfit
from relfit.formula import Design
from tests.export.databases import Database, changed, model_of, predictions
from tests.servers import psql

LEVELS = ["a", "A", "é", "e", "b", "a ", "ß", "ss", ""]
UNSEEN = ["B", "É", "b ", " b", "è", None]
ODD = ["it's; --", "back\\slash\\", "\\'", '"q"', "5% %s ? :x", "{a}", "😀", "😁", "a\r\nb", "日本"]
TERMS = "~ g + I(g == 'a') + I(g %in% c('e', 'ss'))"
MEMBERS = "~ I(g == 'a') + I(g != 'b') + I(g %in% c('é', 'ss')) + is.na(g)"
LOOSE = "(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"


@pytest.mark.parametrize(
    ("db", "kind", "setting"),
    [
        ("duckdb", "TEXT COLLATE NOCASE", None),
        ("duckdb", "TEXT COLLATE NOACCENT", None),
        ("duckdb", "TEXT", "SET default_collation = 'nocase.noaccent'"),
        ("duckdb", f"ENUM {tuple(LEVELS + UNSEEN[:-1])}", None),
        ("sqlite", "TEXT COLLATE NOCASE", None),
        ("sqlite", "TEXT COLLATE RTRIM", None),
        ("sqlite", "TEXT", "PRAGMA encoding = 'UTF-16'"),
        ("postgres", "citext", "CREATE EXTENSION citext"),
        ("postgres", "TEXT COLLATE loose", f"CREATE COLLATION loose {LOOSE}"),
        ("postgres", "grade", f"CREATE TYPE grade AS ENUM {tuple(LEVELS + UNSEEN[:-1])}"),
        ("postgres", "CHAR(4)", None),
        ("mysql", "TEXT", None),
        ("mysql", "VARCHAR(4) COLLATE utf8mb4_bin", None),
        ("mysql", "VARCHAR(4) COLLATE utf8mb4_unicode_ci", None),
        ("mysql", "VARCHAR(4) CHARACTER SET latin1", None),
        ("mysql", "VARCHAR(4) CHARACTER SET utf16", None),
        ("mysql", "CHAR(4)", None),
    ],
    indirect=["db"],
)
def test_collations_and_types_do_not_count(db, kind, setting):
    db.run(*filter(None, [setting]))
    texts = LEVELS + UNSEEN
    db.load({"g": texts}, g=kind)
    if kind == "CHAR(4)":
        texts = [text and text.rstrip() for text in texts]
    for formula in (TERMS, MEMBERS):
        model = model_of(formula, {"g": LEVELS})
        db.check(model, predictions(model, {"g": texts}), formula)


@pytest.mark.parametrize(
    ("db", "setting"),
    [
        ("duckdb", "SELECT 1"),
        ("sqlite", "SELECT 1"),
        ("postgres", "SET standard_conforming_strings = on"),
        ("postgres", "SET standard_conforming_strings = off"),
        ("postgres", "SET client_encoding = LATIN1"),
        ("mysql", "SET sql_mode = ''"),
        ("mysql", "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI,TRADITIONAL'"),
        ("mysql", "SET NAMES latin1"),
    ],
    indirect=["db"],
)
def test_odd_characters_stay_text_in_any_session(db, setting):
    levels = [*ODD, "a", "a\0", "a\0b"]
    texts = [x for x in [*levels, "😂", "back"] if db.name != "postgres" or "\0" not in x]
    model = model_of("~ g", {"g": levels})
    db.load({"g": texts})
    db.run(setting)
    db.check(model, predictions(model, {"g": texts}))


@pytest.mark.parametrize(
    "name", ['x"; DROP TABLE t; --', "a`b", "c\\", "{x}", "größe", "5%s", "select"]
)
def test_odd_column_names(db, name):
    table = {name: [1.0, 2.0, 4.0], f"{name} 2": ["u", "v", "u"]}
    model = model_of("~ .", table)
    db.load(table)
    db.check(model, model.predict(table))


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_postgres_database_that_is_not_in_utf8(postgres_url, encoding):
    psql(
        postgres_url,
        f"CREATE DATABASE {encoding} ENCODING {encoding} LOCALE 'C' TEMPLATE template0",
    )
    model = model_of("~ g + I(g == h)", {"g": ["Malmö", "日本"], "h": ["Malmö", "x"]})
    url = postgres_url.removesuffix("postgres") + encoding.lower()
    with psycopg.connect(url, client_encoding="UTF8") as connection:
        db = Database("postgres", connection.cursor())
        db.load(table := {"g": ["Malmö", "Malmö", "Malmo"], "h": ["Malmö", "é", "é"]})
        db.check(model, predictions(model, table))


def test_a_missing_column_is_an_error(db):
    db.load({"z": [1.0]})
    for values in ([1.0, 2.0], ["other", "absent"]):
        with pytest.raises(Exception, match="absent"):
            db.score(model_of("~ absent", {"absent": values}))


def test_composed_and_decomposed_spellings_are_one_level(db):
    levels = ["Malmö", "Việt", "서울", "Århus", "Malmo"]
    mixed = ["Vie\u0302\u0323t", "Vi\u00ea\u0323t", "Vi\u1eb9\u0302t", "\u212brhus", "Vi\u00eat"]
    texts = [*levels, *(unicodedata.normalize("NFD", level) for level in levels), *mixed]
    table = {"g": texts, "h": texts, "x": [float(i) for i in range(len(texts))]}
    training = {"g": levels * 5, "h": sorted(levels * 5), "x": list(range(25))}
    db.load(table)
    for formula in ("~ g", "~ g:h + g:x", "~ I(g == 'Malmö') + I(g %in% c('Việt', 'x'))"):
        model = model_of(formula, training)
        db.check(model, predictions(model, table), formula)


def test_a_model_with_both_spellings_as_levels_keeps_them_apart(db):
    model = model_of("~ g", {"g": ["1", "2", "3"]})
    saved = model._result.design.to_json() | {
        "version": 1,
        "levels": {"g": ["ö", "o\u0308", "e\u0301"]},
    }
    model = changed(model, design=Design.from_json(saved))
    db.load(table := {"g": ["ö", "o\u0308", "e\u0301", "é", "o"]})
    expected = predictions(model, table)
    assert len(set(expected[:4])) == 3
    db.check(model, expected)


def test_two_columns_are_compared_exactly(db):
    pairs = [
        ("a", "a"),
        ("a", "A"),
        ("a", "a "),
        ("é", "e"),
        ("é", "ö"),
        ("é", "e\u0301"),
        ("a", None),
    ]
    table = dict(zip("gh", map(list, zip(*pairs, strict=True)), strict=True))
    model = model_of("~ I(g == h)", table)
    expected = model.predict(table)
    if db.name in ("sqlite", "mysql"):
        expected[-2] = np.nan
    db.load(table)
    db.check(model, expected)


def test_text_as_a_number_need_not_have_been_seen(db):
    model = model_of("~ as.numeric(as.character(g))", {"g": ["1", "2.5", "many"]})
    db.load(
        table := {
            "g": ["1", "77", "-1e3", " .5", "many", "1_0", "", "1e999", "1e-999", "nan", None]
        }
    )
    db.check(model, model.predict(table))


@pytest.mark.parametrize("values", [[1.0, 2.0], [0.5, 1e5], [False, True]], ids=str)
def test_a_categorical_of_numbers_scores_from_any_spelling(db, values, tmp_path):
    plain = pd.DataFrame({"y": [1, 2, 3, 5], "q": values * 2})
    model = relfit.lm("y ~ q", plain.astype({"q": "category"}))
    plain.to_csv(tmp_path / "plain.csv")
    db.load({"q": values})
    for scores in model.predict(plain), model.predict(tmp_path / "plain.csv"):
        db.check(model, scores[:2])
    db.check(model, [2, 3.5])


@pytest.mark.parametrize("kind", ["BIGINT", "DOUBLE PRECISION", "DECIMAL(9, 2)"])
def test_levels_that_are_numerals_match_a_column_of_numbers(db, kind):
    model = model_of("~ g", {"g": ["1", "20", "0.5", "4+"]})
    db.load(table := {"g": [1, 20, 2] if kind == "BIGINT" else [1, 20, 0.5, 2]}, g=kind)
    db.check(model, predictions(model, table))
