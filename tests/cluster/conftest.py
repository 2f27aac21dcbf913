import pytest

from tests.cluster.harness import Cluster


@pytest.fixture(scope="module")
def timing():
    """Patient, so that a busy machine does not change the leader under a test that is not about elections."""
    return ("--election-ms", 500)


@pytest.fixture(scope="module")
def _three(tmp_path_factory, timing):
    with Cluster(tmp_path_factory.mktemp("three"), timing, has_faults=True) as cluster:
        yield cluster.found(3)


@pytest.fixture
def three(_three):
    """Three nodes that a module's tests break in turn. Each test finds them healthy."""
    for node in _three.running:
        node.inject()
        node.thaw()
    return _three.heal()
