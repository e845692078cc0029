import pytest
from distributed import Client

from tests.support import local_cluster


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client
