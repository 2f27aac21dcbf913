import pytest

from tests.admin.visitor import Visitor


@pytest.fixture(scope="session")
def admin(shared_cluster):
    """The first administrator, logged in at a node of the shared cluster."""
    visitor = Visitor(shared_cluster.nodes[-1].url)
    visitor.log_in(shared_cluster.username, shared_cluster.password)
    return visitor
