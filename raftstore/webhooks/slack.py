"""An event as a message for Slack's incoming webhooks: a few sentences, in which users' text stays text."""

import html
import re
from typing import Any

from msgspec import Raw

from raftstore.model.api.base import Difference
from raftstore.model.names import blank_unprintable
from raftstore.model.wording import some_of
from raftstore.webhooks.shapes import AuditData, AuthoredData, ChangesData, GapData, Payload

LISTED_CHANGES = 5
MAX_VALUE_CHARS = 80
MAX_TEXT_CHARS = 500
SENTENCES = {
    "proposal.created": "{who} asks for approval of a change to {subject}",
    "proposal.approved": "{who} approved a change to {subject}, which needs further approval",
    "proposal.applied": "{who} approved a change to {subject}, and it was applied",
    "proposal.accepted": "{who} approved a change to {subject}, which has not taken full effect yet",
    "proposal.outdated": "A proposed change to {subject} can no longer be approved",
    "proposal.rejected": "{who} rejected a change to {subject}",
    "proposal.deleted": "{who} deleted a proposed change to {subject}",
    "keys.emergency": "{who} made an emergency change to {subject}, without approval",
    "protection.changed": "{who} set the protection of {subject}",
    "protection.removed": "{who} removed the protection of {subject}",
    "schedule.failed": "The change to {subject} that {who} scheduled has failed",
    "schedule.paused": "A scheduled change to {subject} was paused by a change that {who} made",
    "schedule.resumed": "{who} resumed a scheduled change to {subject}",
    "canary.started": "{who} started a canary of {subject}",
    "canary.advanced": "The canary of {subject} moved to its next step",
    "canary.promoted": "The canary of {subject} was promoted",
    "canary.rolled_back": "The canary of {subject} was rolled back",
    "canary.inconclusive": "The canary of {subject} was inconclusive, so the old value stays",
    "webhook.test": "{who} sent this message to test a webhook of raftstore.",
    "webhook.ended": "{who} deleted this webhook or gave it another URL, so no more messages will come.",
}
CAUSES = {"scheduled": "It was scheduled.", "ended": "This ends a temporary change."}
# Slack takes these for text once the brackets are escaped, but services that copy its format do not.
_MENTION = re.compile(r"@(?=(?:all|channel|everyone|here)\b)", re.IGNORECASE)


def message(payload: Payload) -> dict[str, Any]:
    """None of our own words is markup, so formatting is switched off, and the whole text is escaped."""
    lines = _lines(payload)
    if payload.label:
        lines[0] = f"[{payload.label}] {lines[0]}"
    text = "\n".join(map(blank_unprintable, lines))
    text = _MENTION.sub("@\u200b", html.escape(text, quote=False))
    return {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


def _lines(payload: Payload) -> list[str]:
    data = payload.data
    if isinstance(data, GapData):
        span = f"between revisions {data.after_revision} and {data.through_revision}"
        return [f"Some messages about changes {span} may be missing. {data.reason}"]
    if isinstance(data, ChangesData):
        lines = _changes(data)
    elif isinstance(data, AuditData):
        wording = SENTENCES.get(payload.type, "Audit log: {action} of {subject}, by {who}")
        subject = some_of(data.keys, LISTED_CHANGES) or data.subject or "every key"
        sentence = wording.format(who=_who(data), action=data.action, subject=subject)
        detail = _clipped(data.detail.removesuffix("."), MAX_TEXT_CHARS)
        lines = [f"{sentence} ({detail})." if detail else f"{sentence}."]
    else:
        lines = [SENTENCES[payload.type].format(who=_who(data))]
    return [*lines, f"Comment: “{_clipped(data.comment, MAX_TEXT_CHARS)}”"] if data.comment else lines


def _changes(data: ChangesData) -> list[str]:
    count = len(data.changes) + data.omitted
    what = _change(data.changes[0]) if count == 1 else f"changed {count:,} keys"
    sentences = [
        f"{_who(data)} {what} (revision {data.revision}).",
        CAUSES.get(data.cause, ""),
        f"Approved by {', '.join(data.approved_by)}." if data.approved_by else "",
        "It was an emergency." if data.is_emergency else "",
    ]
    lines = [" ".join(filter(None, sentences))]
    if count > 1:
        lines += [f"• {_change(change)}" for change in data.changes[:LISTED_CHANGES]]
    return [*lines, f"• and {count - LISTED_CHANGES:,} more"] if count > LISTED_CHANGES else lines


def _change(change: Difference) -> str:
    key = f"the secret {change.key}" if change.secret else change.key
    if change.op == "delete":
        return f"deleted {key}"
    verb = "set" if change.created else "changed"
    if change.secret or not change.raw:
        return f"{verb} {key}"
    before = f" from {_value(change.raw_previous)}" if change.raw_previous else ""
    return f"{verb} {key}{before} to {_value(change.raw)}"


def _who(data: AuthoredData) -> str:
    author = data.author.removeprefix("user:")
    return f"{data.on_behalf_of} (via {author})" if data.on_behalf_of else author


def _value(raw: Raw) -> str:
    return _clipped(bytes(raw).decode(), MAX_VALUE_CHARS)


def _clipped(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[:max_chars] + "…"
