import uuid

import pytest

from tests.cluster.harness import Cluster


@pytest.fixture
def cluster(tmp_path):
    """Three nodes for this test alone, to be broken at will."""
    with Cluster(tmp_path) as cluster:
        yield cluster.form(3)


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """Three nodes that many tests use. They keep to their own `prefix`, and break nothing."""
    with Cluster(tmp_path_factory.mktemp("shared")) as cluster:
        yield cluster.form(3)


@pytest.fixture(scope="session")
def store(shared_cluster):
    return shared_cluster.client()


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex[:10]}"
