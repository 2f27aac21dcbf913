"""Secret values, and the cluster secret that protects them."""

import asyncio
from copy import copy

from msgspec import Raw

from raftstore.model import requests
from raftstore.model.api.base import NewSecret
from raftstore.model.api.secrets import KeyNames
from raftstore.model.clock import monotonic_ms
from raftstore.model.errors import Conflict, Unavailable
from raftstore.model.facts import fact
from raftstore.model.keys import overlap
from raftstore.node.peers import wire
from raftstore.node.questions import ASK_TIMEOUT_S, NodeReport
from raftstore.node.secrets.vault import ClusterSecret, new_secret
from raftstore.operations.core.attempt import Attempt, Plan, admin_operation, operation
from raftstore.operations.core.commit import committed, is_repeat
from raftstore.operations.core.paging import keys_after, take_page
from raftstore.operations.reads import find, item_of, matching_keys
from raftstore.state import secrets
from raftstore.state.history import Note
from raftstore.storage.directory import Secret


@operation
async def reveal(attempt: Attempt, request: requests.Reveal) -> Plan:
    key = attempt.principal.readable_key(request.key)
    attempt.principal.require(attempt.principal.rights.sees_secrets, "secrets")
    found = await find(attempt, key, request.revision)
    item = item_of(attempt, found)
    item.raw = Raw(attempt.decrypted(key, found[1].value))
    attempt.receipt_key = b""  # each showing is on record
    return Plan(Note("secret.reveal", key, fact("revision", revision=item.revision)), reply=item)


@operation
async def list_secrets(attempt: Attempt, request: requests.ListSecrets) -> KeyNames:
    visible = attempt.principal.visible(request.prefix)

    marks, prefixes = await attempt.read(
        lambda state: (dict(state[secrets.MARKS]), secrets.secret_prefixes(state))
    )
    by_schema = await matching_keys(
        attempt, overlap(visible, prefixes), request, lambda key: secrets.is_secret(attempt.node.state, key)
    )
    marked = await keys_after(
        (key for key, until in marks.items() if until == secrets.FOREVER), visible, request
    )
    secret = sorted({*by_schema[: request.limit + 1], *marked})
    return KeyNames(*take_page(secret, request.limit, len, str))


@admin_operation
async def rotate_secret(attempt: Attempt, request: requests.RotateSecret) -> NewSecret:
    node, peers = attempt.node, attempt.peers
    summary = await attempt.read(lambda state: copy(state.summary))
    if not is_repeat(attempt):
        secret, generation = ClusterSecret(new_secret("rss")), summary.keyring.generation + 1
        offer = wire.OfferSecret(Secret(generation, secret.text))
        try:
            # First a question that changes nothing, so that a refused rotation leaves no secret behind.
            for question, reply in ((wire.AskReport(), NodeReport), (offer, bool)):
                await asyncio.gather(
                    *(peers.ask(member, question, reply, ASK_TIMEOUT_S) for member in summary.members.members)
                )
        except Unavailable as error:
            detail = (
                f"{error.detail} Every member must receive the new secret, so start that member or remove it."
            )
            raise Conflict(detail, revision=summary.revision) from None
        keyring = secret.wrap(generation, node.vault.keys)
        await committed(
            attempt, secrets.SetKeyring(keyring, tuple(member.id for member in summary.members.members))
        )
    keyring = node.state.summary.keyring
    while monotonic_ms() < attempt.deadline_ms - 1000:
        reports = await peers.reports(wire.AskReport())
        if [report.secret_in_force for report in reports.values()] == [keyring.fingerprint] * len(
            peers.members
        ):
            break
        await asyncio.sleep(0.1)
    return NewSecret(node.keychain.named_by(keyring).text)
