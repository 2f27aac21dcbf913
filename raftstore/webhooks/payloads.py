"""The body of a delivery. It is made anew for each attempt, since a key may have become secret meanwhile."""

from datetime import UTC, datetime

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from raftstore.model.api.base import Difference
from raftstore.model.api.webhooks import WebhookFormat
from raftstore.model.clock import to_datetime
from raftstore.model.facts import Fact, Text, describe
from raftstore.model.keys import is_under
from raftstore.model.limits import KIB, MAX_WEBHOOK_VALUE_BYTES
from raftstore.node.secrets.masking import past_difference
from raftstore.state.state import State
from raftstore.state.webhooks import Notice, WebhookRecord
from raftstore.webhooks import slack
from raftstore.webhooks.events import Gap, KeyChanges, WebhookEvent
from raftstore.webhooks.shapes import AuditData, ChangesData, GapData, Payload, PayloadData

# For a receiver that has found the whole event too large.
BRIEF_CHANGES = 20
# For an event's changes. With the rest of the body, that is within the default Django limit of 2.5 MiB.
MAX_CHANGES_BYTES = MAX_WEBHOOK_VALUE_BYTES + 256 * KIB


def data_of(state: State, webhook: WebhookRecord, event: WebhookEvent, is_brief: bool) -> PayloadData:
    match content := event.content:
        case KeyChanges():
            return _changes(state, content, is_brief)
        case Notice():
            action, subject, detail, author, person, time_ms, comment = content.entry
            return AuditData(
                action=action,
                subject=_subject_under(webhook.prefix, content.subjects.get(webhook.created, subject)),
                detail=describe(_detail_under(webhook.prefix, detail)),
                id=_id_of(action, detail),
                keys=[key for key in content.keys if is_under(key, webhook.prefix)],
                revision=content.revision,
                author=author,
                on_behalf_of=person,
                comment=comment,
                at=to_datetime(time_ms),
            )
        case Gap():
            return GapData(content.after, content.through, content.reason, datetime.now(UTC))


def body_of(state: State, format: WebhookFormat, type: str, data: PayloadData) -> bytes:
    payload = Payload(type, data.at, state.summary.cluster_id, state.summary.label, data)
    return msgspec.json.encode(slack.message(payload) if format == "slack" else payload)


def _changes(state: State, changes: KeyChanges, is_brief: bool) -> ChangesData:
    first, note = changes.steps[0], changes.note
    steps = changes.steps[:BRIEF_CHANGES] if is_brief else changes.steps
    whole = [past_difference(state, step, None) for step in steps]
    listed = list(map(_without_values, whole)) if is_brief else _fitted(whole)
    return ChangesData(
        revision=changes.revision,
        author=first.author,
        comment=changes.comment,
        at=to_datetime(first.time_ms),
        changes=listed,
        on_behalf_of=first.person,
        cause=note.cause,
        approved_by=note.approved_by,
        is_emergency=note.is_emergency,
        is_abridged=is_brief or listed != whole or b"" in (steps[-1].value, steps[-1].previous),
        omitted=len(changes.steps) - len(listed),
    )


def _fitted(changes: list[Difference]) -> list[Difference]:
    """As many keys as fit, and then as many of their values."""
    listed, room_bytes = list[Difference](), MAX_CHANGES_BYTES
    for bare in map(_without_values, changes):
        if (room_bytes := room_bytes - _size_of(bare)) < 0:
            return listed
        listed.append(bare)
    for place, change in enumerate(changes):
        if (room_bytes := room_bytes - _size_of(change) + _size_of(listed[place])) < 0:
            break
        listed[place] = change
    return listed


def _without_values(change: Difference) -> Difference:
    return replace(change, raw=UNSET, raw_previous=UNSET)


def _size_of(change: Difference) -> int:
    return len(msgspec.json.encode(change)) + len(",")


def _subject_under(prefix: str, subject: str) -> str:
    """Before cluster version 3, a notice had one subject for all webhooks."""
    return subject if is_under(subject, prefix) or is_under(prefix, subject) else prefix


def _detail_under(prefix: str, detail: Text) -> Text:
    """Leaves out the facts about keys that are not the webhook's."""
    if not isinstance(detail, Fact):
        return detail
    if not is_under(detail.values.get("key", prefix), prefix):
        return ""
    parts = (_detail_under(prefix, part) for part in detail.parts)
    return replace(detail, parts=tuple(part for part in parts if isinstance(part, Fact)))


def _id_of(action: str, detail: Text) -> int | None:
    """Of the proposal or the scheduled change that an audit entry is about."""
    if not action.startswith(("proposal.", "schedule.")):
        return None
    # Before cluster version 3, such an entry's detail was a text that starts with "id 12".
    return detail.values.get("id") if isinstance(detail, Fact) else int(detail.split()[1])
