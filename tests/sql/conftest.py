import pytest

import relfit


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
