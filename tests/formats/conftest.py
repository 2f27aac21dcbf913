import pytest


@pytest.fixture
def limited(shared_cluster, store, prefix):
    """Writes under the prefix alone, and may not see secrets."""
    return shared_cluster.client(store.create_token(prefix, write=[prefix]))
