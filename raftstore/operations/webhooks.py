"""Webhooks, which only administrators manage. No reply, error or audit entry holds a URL."""

import asyncio
import secrets
from datetime import UTC, datetime
from functools import partial
from math import inf

from raftstore.model import requests
from raftstore.model.api.base import Done, NewSecret
from raftstore.model.api.webhooks import Delivery, WebhookItem, Webhooks, WebhookState
from raftstore.model.clock import monotonic_ms, to_datetime
from raftstore.model.errors import Invalid
from raftstore.model.keys import check_prefix
from raftstore.model.names import check_name
from raftstore.operations.core.attempt import Attempt, Lookup, Plan, admin_operation
from raftstore.operations.core.commit import committed, signature
from raftstore.operations.naming import has_keys
from raftstore.state import versions
from raftstore.state.actions import ABSENT, check_if_version
from raftstore.state.history import Note
from raftstore.state.state import State
from raftstore.state.webhooks import (
    WEBHOOKS,
    DeliveryRecord,
    RemoveWebhook,
    RestartWebhook,
    SetWebhook,
    WebhookRecord,
    find,
)
from raftstore.webhooks.payloads import body_of
from raftstore.webhooks.posting import Destination, Poster, message_id
from raftstore.webhooks.shapes import AuthoredData

# Of a request's time, a delivery that it waits for leaves this much for the reply.
MARGIN_S = 0.5
# A receiver that hangs holds up the end of its webhook for no longer.
ENDED_TIMEOUT_S = 2
# A working webhook is at most about a second and a half behind.
COMPACTION_WAIT_MS = 2500


@admin_operation
def list_webhooks(attempt: Attempt, request: requests.ListWebhooks) -> Lookup:
    return Lookup(lambda state: [_item(name, state) for name in sorted(state[WEBHOOKS])], Webhooks)


@admin_operation
def get_webhook(attempt: Attempt, request: requests.GetWebhook) -> Lookup:
    return Lookup(partial(_item, request.name))


@admin_operation
async def put_webhook(attempt: Attempt, request: requests.PutWebhook) -> NewSecret:
    name, to = check_name(request.name), Destination.new(request.url)
    prefix = await _checked_prefix(attempt, request.prefix, request.audit)
    stamp = _checked_stamp(attempt.node.state, name, request.if_version)
    # The first reply's secret cannot be shown again, so a repeat replaces the webhook, and gets a new one.
    attempt.receipt_key = b""
    destination = to.encrypted(attempt.node.vault, name)
    old = attempt.node.state[WEBHOOKS].get(name)
    await committed(attempt, SetWebhook(name, stamp, destination, prefix, request.format, request.audit))
    if old and Destination.decrypted(attempt.node.vault, name, old.destination).url != to.url:
        await _tell_ended(attempt, name, old)
    return NewSecret(to.secret)


@admin_operation
async def change_webhook(attempt: Attempt, request: requests.ChangeWebhook) -> Plan:
    state, name = attempt.node.state, request.name
    old = find(state, name)
    _checked_stamp(state, name, request.if_version)
    if not old.is_on(state) and state.summary.version < versions.WEBHOOKS_HEAR_OF_GAPS:
        raise versions.upgrade_pending(versions.WEBHOOKS_HEAR_OF_GAPS)  # it would be switched on
    audit = old.audit if request.audit is None else request.audit
    prefix = old.prefix if request.prefix is None else request.prefix
    prefix = await _checked_prefix(attempt, prefix, audit)
    return Plan(SetWebhook(name, old.stamp, old.destination, prefix, request.format or old.format, audit))


@admin_operation
async def delete_webhook(attempt: Attempt, request: requests.DeleteWebhook) -> Done:
    state, name = attempt.node.state, request.name
    old = find(state, name)
    done: Done = await committed(
        attempt, RemoveWebhook(name, _checked_stamp(state, name, request.if_version))
    )
    await _tell_ended(attempt, name, old)
    return done


@admin_operation
def resume_webhook(attempt: Attempt, request: requests.ResumeWebhook) -> Plan:
    find(attempt.node.state, request.name)
    return Plan(RestartWebhook(request.name, request.skip))


@admin_operation
async def test_webhook(attempt: Attempt, request: requests.TestWebhook) -> Delivery:
    webhook = await attempt.read(lambda state: find(state, request.name))
    attempt.receipt_key = b""  # each sending is on record
    await committed(attempt, Note("webhook.test", request.name))
    return _delivery(await _send_now(attempt, request.name, webhook, "webhook.test"))


async def let_webhooks_pass(attempt: Attempt, oldest_revision: int) -> str | None:
    """Gives working webhooks a moment before a compaction. Returns a warning if it will overtake any."""
    until_ms = min(monotonic_ms() + COMPACTION_WAIT_MS, attempt.deadline_ms - 1000)

    def behind(state: State) -> dict[str, WebhookState]:
        floor = min(oldest_revision, state.summary.revision) - 1
        return {
            name: webhook.state_in(state)
            for name, webhook in state[WEBHOOKS].items()
            if max(webhook.progress.cursor.revision, state.summary.floor_revision) < floor
        }

    while "active" in (found := await attempt.read(behind)).values() and monotonic_ms() < until_ms:
        await asyncio.sleep(0.05)
    if not found:
        return None
    return (
        "These webhooks had not delivered the compacted changes, and will get the event `events.lost` "
        f"instead: {', '.join(map(repr, sorted(found)))}."
    )


async def _tell_ended(attempt: Attempt, name: str, old: WebhookRecord) -> None:
    """A restored copy stays silent, and so does a repeated request, which has ended nothing."""
    state = attempt.node.state
    present = state[WEBHOOKS].get(name)
    if old.is_on(state) and not (present and present.stamp == old.stamp):
        await _send_now(attempt, name, old, "webhook.ended", ENDED_TIMEOUT_S)


async def _send_now(
    attempt: Attempt, name: str, webhook: WebhookRecord, type: str, max_s: float = inf
) -> DeliveryRecord:
    """This node sends it once, apart from the webhook's queue."""
    node, by = attempt.node, signature(attempt)
    data = AuthoredData(author=by.author, on_behalf_of=by.person, comment=by.comment, at=datetime.now(UTC))
    left_s = (attempt.deadline_ms - monotonic_ms()) / 1000 - MARGIN_S
    async with Poster() as poster:
        posted = await poster.post(
            Destination.decrypted(node.vault, name, webhook.destination),
            message_id(node.state.summary.cluster_id, webhook.created, f"t{secrets.token_hex(8)}"),
            type,
            body_of(node.state, webhook.format, type, data),
            min(max(left_s, MARGIN_S), max_s),
        )
    return posted.record


async def _checked_prefix(attempt: Attempt, text: str, audit: bool) -> str:
    prefix = check_prefix(text)
    if prefix and audit:
        raise Invalid("The audit log is about every key, so a webhook for it has no prefix.", field="prefix")
    if ("*" in prefix or "," in prefix) and not await has_keys(attempt, prefix):
        problem = "A webhook takes one prefix, without wildcards, and covers every key under it."
        raise Invalid(f"{prefix!r} would match nothing. {problem}", field="prefix")
    return prefix


def _checked_stamp(state: State, name: str, if_version: str | None) -> int:
    old = state[WEBHOOKS].get(name)
    check_if_version(f"The webhook {name!r}", if_version, str(old.stamp) if old else ABSENT, field="name")
    return old.stamp if old else 0


def _item(name: str, state: State) -> WebhookItem:
    webhook = find(state, name)
    progress, condition = webhook.progress, webhook.state_in(state)
    if condition == "active" and progress.last and not progress.last.is_delivered:
        condition = "failing"  # resuming clears the count of failures, but proves nothing about the receiver
    return WebhookItem(
        name=name,
        prefix=webhook.prefix,
        format=webhook.format,
        state=condition,
        revision=progress.cursor.revision,
        failures=progress.failures,
        last=_delivery(progress.last) if progress.last else None,
        version=str(webhook.stamp),
        audit=webhook.audit,
    )


def _delivery(record: DeliveryRecord) -> Delivery:
    return Delivery(
        record.is_delivered,
        record.status or None,
        record.describe(),
        record.type,
        to_datetime(record.time_ms),
    )
