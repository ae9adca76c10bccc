from pathlib import Path

import pandas as pd
import pytest

POLICIES = Path(__file__).parent / "reference" / "data" / "policies.csv"


@pytest.fixture
def policies_csv():
    return POLICIES


@pytest.fixture
def policies():
    return pd.read_csv(POLICIES)
