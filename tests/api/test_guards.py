"""Guards on requests that change accounts, schemas and members."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import Raw

from raftstore.model import requests
from raftstore.model.errors import Conflict


def version(store, listing, name):
    return next(account.version for account in store.call(listing).items if account.name == name)


def test_an_account_is_changed_only_at_the_version_that_was_read(store, prefix):
    store.call(requests.CreateUser(prefix, "a long password"))
    seen = version(store, requests.ListUsers(), prefix)
    store.call(requests.EndSessions(prefix))

    store.call(requests.UpdateUser(prefix, active=False, if_version=seen))

    for stale in (
        requests.UpdateUser(prefix, if_version=seen),
        requests.DeleteUser(prefix, if_version=seen),
        requests.SetPassword("another long password", prefix, if_version=seen),
    ):
        with pytest.raises(Conflict):
            store.call(stale)


def test_a_newer_token_of_the_same_name_has_another_version(store, prefix):
    store.create_token(prefix)
    revocation = requests.RevokeToken(prefix, if_version=version(store, requests.ListTokens(), prefix))
    store.call(revocation)
    store.create_token(prefix)

    with pytest.raises(Conflict):
        store.call(revocation)


def test_of_editors_who_race_for_a_schema_only_one_wins(shared_cluster, store, prefix):
    clients, seen = [node.client() for node in shared_cluster.nodes] * 2, "none"

    def edit(client, number):
        try:
            client.call(requests.PutSchema(Raw(b'{"minimum":%d}' % number), prefix, if_version=seen))
        except Conflict:
            return None
        return number

    with ThreadPoolExecutor(len(clients)) as pool:
        for start in (10, 20, 30):
            [winner] = filter(None, pool.map(edit, clients, range(start, start + 10)))
            found = store.call(requests.GetSchema(prefix))
            assert found.schema == {"minimum": winner}
            seen = found.version


def test_a_member_is_removed_only_if_it_is_the_one_that_was_read(store):
    first, second, _ = store.cluster().nodes

    with pytest.raises(Conflict, match="Another node has joined"):
        store.call(requests.RemoveMember(first.name, if_id=second.id))
