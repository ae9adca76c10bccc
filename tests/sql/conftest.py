import pytest

import relfit
from relfit.tensor.backends import batches, looping, tracing
from relfit.tensor.cpu import generated


@pytest.fixture(autouse=True)
def _loops_kept_with_the_tests(request, monkeypatch, tmp_path_factory):
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir("loops") if cache else tmp_path_factory.getbasetemp()
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))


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
    """Run each generated loop, but as Python: compiling hundreds would take minutes."""

    def interpreted(source, reorders=False):
        exec(source, names := {})
        names["fetch"] = lambda *place: None
        return names["loop"]

    monkeypatch.setattr(generated, "compiled", interpreted)
    monkeypatch.setattr(batches, "WORTH_COMPILING", 1)
    monkeypatch.setattr(tracing, "WORTH_COMPILING", 1)
    monkeypatch.setattr(looping, "WORTH_A_THREAD", 64)
    monkeypatch.setattr(looping, "_NEAR_ELEMENTS", 20)
