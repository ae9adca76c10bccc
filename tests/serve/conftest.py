import pytest

import relfit
from tests.serve.serving import served


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A recommender that starts empty. Tests may add to it."""
    path = tmp_path_factory.mktemp("shop") / "shop.relfit"
    relfit.Recommender(splits=2, extra=1).save(path)
    with served(path) as client:
        client.path = path
        yield client


@pytest.fixture(scope="session")
def tariff(tmp_path_factory):
    """A regression with markup in a name and in a level, as `client.model`."""
    data = {
        "claims": [0, 1, 3, 2, 1, 4, 2, 0, 5],
        "<b>age</b>": [20, 30, 45, 52, 28, 61, 39, 24, 70],
        "zone": ["7", "south<img src=x>", "north"] * 3,
        "new": [True, False, False, True, True, False, False, True, True],
    }
    model = relfit.glm("claims ~ log(`<b>age</b>`) + zone + new", data, family="poisson")
    path = tmp_path_factory.mktemp("tariff") / "tariff.relfit"
    model.save(path)
    with served(path) as client:
        client.model, client.path = model, path
        yield client
