import signal
from pathlib import Path

import pandas as pd
import pytest

POLICIES = Path(__file__).parent / "reference" / "data" / "policies.csv"

# A shell's background job starts with Ctrl-C ignored, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def policies_csv():
    return POLICIES


@pytest.fixture
def policies():
    return pd.read_csv(POLICIES)
