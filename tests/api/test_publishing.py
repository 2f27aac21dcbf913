"""The right to publish schemas gives no way to a secret."""

from datetime import datetime

import pytest

from raftstore.client import Conflict, Forbidden
from raftstore.model.requests import PutKey
from raftstore.model.values import encode_value
from tests.api.lanes import later

SECRET = {"type": "string", "writeOnly": True}


@pytest.fixture
def admin(node):
    with node.cluster.client() as client:
        yield client


@pytest.fixture
def publisher(node, admin, prefix):
    with node.cluster.client(token=admin.create_token(prefix, publish=[prefix])) as client:
        yield client


@pytest.mark.parametrize("where", ["value", "scheduled", "way back"])
def test_a_right_guess_at_a_secret_looks_like_a_wrong_one(admin, publisher, prefix, where):
    key = f"{prefix}/key"
    if where == "scheduled":
        admin.call(
            PutKey(encode_value("hunter2"), key, secret=True, apply_at=datetime.fromisoformat(later(600)))
        )
    else:
        admin.put(key, "hunter2", secret=True)
    if where == "way back":
        admin.put(key, "other", secret=False, ttl=600)

    refusals = set()
    for guess in ("^(h|other)", "^(x|other)"):
        with pytest.raises(Forbidden, match="secrets permission") as refused:
            publisher.set_schema(prefix, {"pattern": guess})
        refusals.add(refused.value.detail)

    assert len(refusals) == 1


def test_a_secrets_schema_can_be_reworded_but_not_ended(admin, publisher, prefix):
    key = f"{prefix}/key"
    publisher.set_schema(key, SECRET)
    admin.put(key, "hunter2")

    publisher.set_schema(key, SECRET | {"description": "From the bank"})

    with pytest.raises(Forbidden, match="administrator"):
        publisher.set_schema(key, {"type": "string"})
    with pytest.raises(Forbidden, match="administrator"):
        publisher.delete_schema(key)
    assert not publisher.get(key).raw


def test_a_publisher_is_told_of_a_plain_value_that_does_not_fit(admin, publisher, prefix):
    admin.put(f"{prefix}/size", "many")

    with pytest.raises(Conflict, match="size"):
        publisher.set_schema(f"{prefix}/size", {"type": "integer"})
