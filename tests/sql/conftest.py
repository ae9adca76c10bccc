import pytest

import relfit
from relfit.tensor.backends import batches, looping, tracing


@pytest.fixture
def db():
    with relfit.connect(threads=1) as connection:
        yield connection


@pytest.fixture(params=["arrays", "duckdb"])
def either_db(request, db):
    """A connection on each of the two engines."""
    db.sql(f"SET arrays = {request.param == 'arrays'}")
    return db


@pytest.fixture
def loops_for_every_size(monkeypatch):
    """Compile a loop wherever one can be used, however few the rows."""
    monkeypatch.setattr(batches, "WORTH_COMPILING", 1)
    monkeypatch.setattr(tracing, "WORTH_COMPILING", 1)
    monkeypatch.setattr(looping, "WORTH_A_THREAD", 64)
    monkeypatch.setattr(looping, "_NEAR_ELEMENTS", 20)
