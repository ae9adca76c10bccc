"""Exported SQL reads each type of column as `predict` reads it."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import relfit
from tests.export.databases import model_of, predictions

NUMBERS = {"x": [1.0, 2.0, 4.0]}
TIMES = [
    dt.datetime(1901, 2, 3, 4, 5, 6),
    dt.datetime(1969, 12, 31, 23, 59, 59, 999_750),
    dt.datetime(1970, 1, 1),
    dt.datetime(2024, 3, 10, 2, 30, 0, 250_000),
    dt.datetime(9999, 12, 31, 12),
]
ZONES = {
    "duckdb": "SET TimeZone = 'America/New_York'",
    "sqlite": "SELECT 1",
    "postgres": "SET TimeZone = 'America/New_York'; SET DateStyle = German",
    "mysql": "SET time_zone = '-05:00'",
}


def seconds_model():
    model = model_of("~ 0 + t", {"t": TIMES})
    model._result.beta[:] = 1
    return model


@pytest.mark.parametrize("db", ["duckdb", "sqlite", "mysql"], indirect=True)
@pytest.mark.parametrize("formula", ["~ x", "~ is.na(x)", "~ pmax(x, 1)", "~ factor(x)"])
def test_text_in_a_column_of_numbers(db, formula):
    cells = {"2": 2, "1.0": 1, " 4 ": 4, "-2.5e-3": -0.0025, "+.5": 0.5, "0": 0}
    cells |= dict.fromkeys(["", " ", "NA", "12 kg", "1,5", "-", ".", "1e", "NaN", None])
    model = model_of(formula, NUMBERS)
    for kind in ["TEXT", "REAL", ""] if db.name == "sqlite" else ["TEXT"]:
        db.load({"x": list(cells)}, x=kind)
        db.check(model, predictions(model, {"x": list(cells.values())}), kind)


@pytest.mark.parametrize("db", ["mysql"], indirect=True)
def test_an_enum_gives_its_label_and_a_bit_its_value(db):
    model = model_of("~ x + z + l", {**NUMBERS, "z": [0, 1, 1], "l": [True, False, True]})
    table = {"x": [10, 20], "z": [0, 1], "l": [True, False]}
    db.load(table | {"x": ["10", "20"]}, x="ENUM('20', '10')", z="BIT(1)", l="BIT(1)")
    db.check(model, model.predict(table))


def test_small_and_exact_types_are_computed_as_doubles(db):
    table = {
        "i": [2**31 - 1, -(2**31), 7, -7],
        "j": [2**63 - 1, -(2**63), 2, 2],
        "f": [float(np.float32(x)) for x in (0.1, 0.3, 3e38, 16777217)],
        "d": [0.35, 0.1, 2.675, -0.5],
    }
    exact = [x if db.name == "sqlite" else Decimal(str(x)) for x in table["d"]]
    db.load(table | {"d": exact}, i="INTEGER", f="FLOAT4", d="DECIMAL(9, 3)")
    terms = "i/j i*i i%/%2 i%%2 abs(i) -j j*j f*f f>0.1 1/d d<=0.35 round(d,2) d%%0.1 (i>0)/3"
    for term in terms.split():
        model = model_of(f"~ 0 + I({term})", table)
        db.check(model, model.predict(table), term)


def test_integers_keep_every_digit(db):
    ids = [2**53 + k for k in range(-1, 5)] + [-(2**63) + 1, 2**63 - 1, 7]
    table = {"id": [*ids, 2**53 + 5, None], "other": [2**53 + 1] * (len(ids) + 2)}
    db.load(table)
    terms = ["factor(id)", "I(id > other)", f"I(id == {2**53 + 1})", f"I(id <= {2**53})"]
    for term in [*terms, f"I(id %in% c(7, {2**53 + 3}))"]:
        model = model_of(f"~ {term}", {name: values[: len(ids)] for name, values in table.items()})
        db.check(model, predictions(model, table), term)


def test_a_level_stands_for_every_number_that_prints_as_it(db):
    model = model_of("~ factor(x)", {"x": [0.3, 1.0, -1e5, 0.0, 1e22]})
    near = [x * (1 + k * 2.0**-53) for x in (0.3, 1.0, -1e5, 1e22) for k in range(-50, 50, 2)]
    db.load(table := {"x": [*near, -0.0, 1e-300, 1e308]})
    db.check(model, predictions(model, table))


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("BOOLEAN", [True, False, None]),
        ("INTEGER", [1, 0, 2]),
        ("DECIMAL(5, 2)", [1.0, 0.0, 0.5]),
        ("TEXT", ["TRUE", "false", "NA"]),
        ("TEXT", ["t", "F", ""]),
        ("TEXT", ["1", "0", "-1"]),
    ],
)
def test_logicals(db, kind, cells):
    model = model_of("~ l + as.numeric(l)", table := {"l": [True, False, None]})
    db.load({"l": cells}, l=kind)
    db.check(model, model.predict(table))


def test_dates_and_timestamps_in_any_time_zone(db):
    table = {"t": [*TIMES, None], "d": [*(t.date() for t in TIMES), None]}
    db.run(ZONES[db.name])
    terms = ["t", "d", "factor(d)", "factor(t)", "as.Date(t)", "I(t >= '1970-01-01')"]
    for stored in (table, {"t": table["d"], "d": table["t"]}):
        db.load(stored)
        for term in terms:
            model = model_of(f"~ 0 + {term}", table)
            db.check(model, predictions(model, stored), term)


@pytest.mark.parametrize(
    ("db", "kind"),
    [
        ("duckdb", "TIMESTAMPTZ"),
        ("duckdb", "TEXT"),
        ("sqlite", "TEXT"),
        ("postgres", "TIMESTAMPTZ"),
    ],
    indirect=["db"],
)
def test_a_timestamp_with_a_zone_is_an_instant(db, kind):
    db.run(ZONES[db.name])
    db.load({"t": ["1970-01-01 01:00:00.5+01:00", "1969-12-31T23:59:00Z", "infinity"]}, t=kind)
    db.check(seconds_model(), [0.5, -60, np.nan])


@pytest.mark.parametrize("db", ["duckdb", "sqlite", "mysql"], indirect=True)
def test_timestamps_as_text(db):
    cells = {"1970-01-02": 86400, "1970-01-01T00:01": 60, "1969-12-31 23:59:59.25": -0.75}
    cells |= dict.fromkeys(["", "NA", "now", "12:00", "2023-02-30", "0000-00-00", "1/2/2024"])
    db.run(ZONES[db.name])
    db.load({"t": list(cells)})
    db.check(seconds_model(), list(cells.values()))


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize("kind", ["", "TEXT"])
def test_unix_times_and_julian_days_in_sqlite(db, kind):
    cells = {1_700_000_000: 1.7e9, -1_000_000_000.5: -1_000_000_000.5, -86400: -86400}
    cells |= {2440588.25: 64800, 2440000.5: -587 * 86400}
    # These may be days since 1970, yyyymmdd and milliseconds.
    cells |= dict.fromkeys([19_000, 20240131, 1_700_000_000_000])
    db.load({"t": list(cells)}, t=kind)
    db.check(seconds_model(), list(cells.values()))


def test_lists(db):
    model = model_of("~ scale(m)", {"m": [[1.0, 2.0], [3.0, 5.0]]})
    if db.name in ("sqlite", "mysql"):
        with pytest.raises(relfit.Error, match=f"'m' it reads lists, which {db.name} does not"):
            model.to_sql(db.name)
        return
    db.load(table := {"m": [[1.0, 7.0], [1.0, None], None, [1.0, 2.0, 3.0]]}, m="FLOAT8[]")
    db.check(model, predictions(model, pa.table(table)))
