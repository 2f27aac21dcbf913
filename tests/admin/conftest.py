import pytest

from raftstore.model import requests
from tests.admin.host import Host
from tests.admin.visitor import PASSWORD, Visitor


@pytest.fixture(scope="session")
def admin(shared_cluster):
    """The first administrator, logged in at a node of the shared cluster."""
    visitor = Visitor(shared_cluster.nodes[-1].url)
    visitor.log_in(shared_cluster.username, shared_cluster.password)
    return visitor


@pytest.fixture
def person(shared_cluster, store, prefix):
    """Logged in under the name `prefix`, and may write only there."""
    store.call(requests.CreateUser(prefix, PASSWORD, write=(prefix,)))
    visitor = Visitor(shared_cluster.nodes[0].url)
    visitor.log_in(prefix, PASSWORD)
    return visitor


@pytest.fixture(scope="session")
def host_process(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("host")) as host:
        yield host
