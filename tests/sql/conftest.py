import pytest

import relfit
from relfit.tensor.backends import batches, looping, tracing


@pytest.fixture(autouse=True, scope="module")
def device(request):
    """`--device` is the default of every connection that can have one."""
    name, connect = request.config.getoption("--device"), relfit.connect

    def on_device(*arguments, **options):
        is_sharded = options.get("cluster") or options.get("memory_limit")
        return connect(*arguments, **{"device": "cpu" if is_sharded else name, **options})

    with pytest.MonkeyPatch.context() as patch:
        if name != "cpu":
            patch.setattr(relfit, "connect", on_device)
        yield name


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
