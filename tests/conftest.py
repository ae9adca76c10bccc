import gc
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest

POLICIES = Path(__file__).parent / "reference" / "data" / "policies.csv"

# A shell's background job starts with Ctrl-C ignored, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where tests/sql computes its tensors")


def pytest_collection_modifyitems(items):
    """R goes first: it is long, and compiles little.

    Otherwise both processes begin in tests/cli, and each compiles the same kernels.
    """
    items.sort(key=lambda item: not item.nodeid.startswith("tests/r/"))


def pytest_runtest_setup(item):
    if sys.platform == "win32" and "cluster" in item.fixturenames:
        pytest.skip("a cluster needs Linux or macOS")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the half a million objects that last for the whole run."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def policies_csv():
    return POLICIES


@pytest.fixture
def policies():
    return pd.read_csv(POLICIES)
