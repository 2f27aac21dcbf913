import pytest

from tests.api.lanes import LANES, Api
from tests.cluster.harness import Cluster


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """A cluster of one, whose tests keep to their own `prefix`. None of them may make it log a fault."""
    with Cluster(tmp_path_factory.mktemp("api")) as cluster:
        [node] = cluster.form(1).nodes
        yield node
        assert "Traceback" not in node.log


@pytest.fixture(params=LANES)
def api(request, node):
    return Api(node, request.param)


@pytest.fixture
def fast(node):
    """For what lies wholly behind the lanes, and is too slow to show three times."""
    return Api(node)
