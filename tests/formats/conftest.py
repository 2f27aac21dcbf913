import json

import pytest

from raftstore.formats import plan_import


@pytest.fixture
def limited(shared_cluster, store, prefix):
    """Writes under the prefix alone, and may not see secrets."""
    return shared_cluster.client(store.create_token(prefix, write=[prefix]))


@pytest.fixture
def plan(store, prefix):
    def plan(content, *, name="app.json", store=store, **options):
        text = content if isinstance(content, str) else json.dumps(content)
        return plan_import(store, text.encode(), name=name, **{"prefix": prefix} | options)

    return plan


@pytest.fixture
def stored(store, prefix):
    return lambda: {item.key.removeprefix(f"{prefix}/"): item.value for item in store.list(prefix).items}
