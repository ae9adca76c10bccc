import pytest

from relfit import Cluster
from relfit.coding import make_code
from relfit.runtime.tolerant.runtime import TolerantRuntime


@pytest.fixture(scope="package")
def cluster():
    with Cluster(workers=4) as cluster:
        yield cluster


@pytest.fixture
def under(cluster):
    """The same four processes under any scheme, which saves starting Ray for each."""

    def runtime(scheme):
        code = None if scheme == "replicas" else make_code(scheme, n=4, s=1)
        return TolerantRuntime(cluster._scheduler, stragglers=1, code=code)

    return runtime
