"""Webhooks, and how far each has been delivered. `raftstore.webhooks` does the sending.

Changes to keys are read from the history, so a write does nothing for a webhook. Other events come from
audit entries. Each waits here as a numbered notice, which names the revision that it follows.
"""

from http import HTTPStatus
from typing import Annotated, ClassVar

from msgspec import Struct, field
from msgspec.structs import replace

from raftstore.model.api.webhooks import WebhookFormat, WebhookState
from raftstore.model.errors import NotFound, TooLarge
from raftstore.model.facts import fact
from raftstore.model.keys import is_under
from raftstore.model.limits import MAX_WEBHOOK_NOTICES, MAX_WEBHOOKS
from raftstore.model.since import Since
from raftstore.state import versions
from raftstore.state.actions import Action, Stale
from raftstore.state.documents import AuditEvent, AuditRow, Signature
from raftstore.state.state import State, Table

# The type of event, by audit action. Applying depends on this, so a new one needs a new cluster version.
EVENT_TYPES = {
    "proposal.create": "proposal.created",
    "proposal.approve": "proposal.approved",
    "proposal.apply": "proposal.applied",
    "proposal.accept": "proposal.accepted",
    "proposal.outdate": "proposal.outdated",
    "proposal.reject": "proposal.rejected",
    "proposal.delete": "proposal.deleted",
    "key.emergency": "keys.emergency",
    "protection.put": "protection.changed",
    "protection.delete": "protection.removed",
    "schedule.fail": "schedule.failed",
    "schedule.pause": "schedule.paused",
    "schedule.resume": "schedule.resumed",
    "canary.start": "canary.started",
    "canary.step": "canary.advanced",
    "canary.promoted": "canary.promoted",
    "canary.rolled_back": "canary.rolled_back",
    "canary.inconclusive": "canary.inconclusive",
}
# The cluster's status warns of a webhook that has failed so often in a row, which takes about a minute.
WARN_AT_FAILURES = 7
# Notices are kept in memory, and an entry about a schema holds all of its text.
MAX_NOTICE_DETAIL_CHARS = 4000


class WebhookCursor(Struct, frozen=True, array_like=True):
    """The last revision and the last notice that a webhook is done with."""

    revision: int
    notice: int

    def furthest(self, other: "WebhookCursor") -> "WebhookCursor":
        return WebhookCursor(max(self.revision, other.revision), max(self.notice, other.notice))


class DeliveryRecord(Struct, frozen=True):
    """One attempt: the status of its reply, or else why there was none. It holds nothing of the URL."""

    time_ms: int
    type: str
    status: int = 0
    error: str = ""

    @property
    def is_delivered(self) -> bool:
        return 200 <= self.status < 300

    def describe(self) -> str:
        if self.error:
            return self.error
        advice = " Redirects are not followed." if 300 <= self.status < 400 else ""
        return f"The receiver answered {self.status}.{advice}"


class DroppedEvents(Struct, frozen=True):
    """The administrator's change at log index `stamp` has dropped events between these two revisions."""

    after: int
    through: int
    stamp: int


class DeliveryProgress(Struct, frozen=True):
    """`failures` counts the attempts since the last delivery. Word of `dropped` is the next to be sent."""

    cursor: WebhookCursor
    last: DeliveryRecord | None = None
    failures: int = 0
    dropped: Annotated[DroppedEvents | None, Since(3)] = None

    @property
    def is_gone(self) -> bool:
        return bool(self.failures and self.last and self.last.status == HTTPStatus.GONE)


class WebhookRecord(Struct, frozen=True):
    """`destination` is the encrypted URL and signing secret. Only the cluster with `cluster_id` sends to it.

    `created` and `stamp` are the log indexes of its first and last change by an administrator.
    """

    destination: bytes = field(name="sealed")
    prefix: str
    format: WebhookFormat
    cluster_id: str
    created: int
    stamp: int
    progress: DeliveryProgress
    audit: Annotated[bool, Since(3)] = False

    def state_in(self, state: State) -> WebhookState:
        if self.cluster_id != state.summary.cluster_id:
            return "paused"
        if self.progress.is_gone:
            return "gone"
        return "failing" if self.progress.failures else "active"

    def is_on(self, state: State) -> bool:
        return self.state_in(state) in ("active", "failing")


class Notice(Struct, frozen=True):
    """`recipients` are webhooks, by their `created`. Some get their own `subjects`, under their prefix.

    `keys` are those of a rollout that has several.
    """

    revision: int
    entry: AuditRow
    recipients: tuple[int, ...]
    subjects: Annotated[dict[int, str], Since(3)] = {}
    keys: Annotated[tuple[str, ...], Since(3)] = ()


WEBHOOKS = Table("webhook", WebhookRecord)
# By number, with no gap, up to `Summary.last_notice`.
NOTICES = Table("webhook-notice", Notice)


class SetWebhook(Action, frozen=True, tag="SetWebhook"):
    """Replaces the version with that `stamp` (0: there is none), and keeps its backlog."""

    since_version: ClassVar[int] = 2

    name: str
    stamp: int
    destination: bytes
    prefix: str
    format: WebhookFormat
    audit: Annotated[bool, Since(3)] = False

    def apply(self, state: State, index: int, by: Signature) -> None:
        old = state[WEBHOOKS].get(self.name)
        if (old.stamp if old else 0) != self.stamp:
            raise Stale
        if old is None and len(state[WEBHOOKS]) >= MAX_WEBHOOKS:
            raise TooLarge(f"A cluster has at most {MAX_WEBHOOKS} webhooks. Delete one first.")
        keeps_all = state.summary.version >= versions.WEBHOOKS_HEAR_OF_GAPS
        progress, cluster_id = DeliveryProgress(_latest(state)), state.summary.cluster_id
        if old and (keeps_all or old.is_on(state)):
            progress = DeliveryProgress(old.progress.cursor, dropped=old.progress.dropped)
        if old and keeps_all:
            if old.destination == self.destination:  # a change of its options alone resumes nothing
                progress, cluster_id = old.progress, old.cluster_id
            if self._drop_unwanted(state, old):
                progress = _with_dropped(state, progress, index)
        created = old.created if old else index
        new = WebhookRecord(
            self.destination, self.prefix, self.format, cluster_id, created, index, progress, self.audit
        )
        _store(state, self.name, new)
        audit = fact("webhook.audit") if self.audit else None
        state.audit(
            by, "webhook.put", self.name, fact("webhook.scope", audit, format=self.format, prefix=self.prefix)
        )

    def _drop_unwanted(self, state: State, old: WebhookRecord) -> bool:
        """New options apply to the backlog too. Says whether that may cost it an event."""
        cursor, is_narrower = old.progress.cursor, not is_under(old.prefix, self.prefix)
        has_dropped = is_narrower and state.may_have_changed(old.prefix, cursor.revision)
        has_dropped |= old.audit and not self.audit  # the entry about this very change, for one
        for name, notice in list(state[NOTICES].items()):
            if int(name) <= cursor.notice or old.created not in notice.recipients:
                continue
            subject = notice.subjects.get(old.created, notice.entry[1])
            if not (self.audit or _concerns(self.prefix, notice.entry[0], subject)):
                others = tuple(each for each in notice.recipients if each != old.created)
                state.set(NOTICES, name, replace(notice, recipients=others))
                has_dropped = True
        return has_dropped


class RemoveWebhook(Action, frozen=True, tag="RemoveWebhook"):
    since_version: ClassVar[int] = 2

    name: str
    stamp: int

    def apply(self, state: State, index: int, by: Signature) -> None:
        if find(state, self.name).stamp != self.stamp:
            raise Stale
        _store(state, self.name, None)
        state.audit(by, "webhook.delete", self.name)


class RestartWebhook(Action, frozen=True, tag="RestartWebhook"):
    """Has this cluster send to it at once. With `skip`, it goes on with the next change."""

    since_version: ClassVar[int] = 2

    name: str
    skip: bool = False

    def apply(self, state: State, index: int, by: Signature) -> None:
        old = find(state, self.name)
        progress = replace(old.progress, failures=0)
        if self.skip and progress.cursor != _latest(state):
            progress = replace(_with_dropped(state, progress, index), cursor=_latest(state))
        new = replace(old, cluster_id=state.summary.cluster_id, stamp=index, progress=progress)
        _store(state, self.name, new)
        state.audit(by, "webhook.resume", self.name, fact("webhook.skipped") if self.skip else None)


class RecordDeliveries(Action, frozen=True, tag="RecordDeliveries"):
    """The leader's report for all webhooks: each one's name, stamp and progress."""

    since_version: ClassVar[int] = 2

    reports: list[tuple[str, int, DeliveryProgress]]

    def apply(self, state: State, index: int, by: Signature) -> None:
        for name, stamp, progress in self.reports:
            old = state[WEBHOOKS].get(name)
            if not (old and old.stamp == stamp and old.is_on(state)):
                continue
            # A former leader's report may come late.
            if progress.cursor.furthest(old.progress.cursor) == progress.cursor:
                _store(state, name, replace(old, progress=progress))
                if progress.is_gone:
                    state.audit(by, "webhook.gone", name, fact("webhook.gone"))


def find(state: State, name: str) -> WebhookRecord:
    if (webhook := state[WEBHOOKS].get(name)) is None:
        raise NotFound(f"There is no webhook named {name[:40]!r}.")
    return webhook


def first_notice(state: State) -> int:
    """The number of the oldest that is kept, or else of the next."""
    return state.summary.last_notice - len(state[NOTICES]) + 1


def keep_notices(state: State) -> None:
    """Turns the audit entries of the entry that was just applied into notices."""
    for event in state.audit_events:
        subjects = {
            webhook.created: subject
            for webhook in sorted(state[WEBHOOKS].values(), key=lambda webhook: webhook.created)
            if (subject := _subject_for(webhook, event)) is not None
        }
        if subjects:
            number = state.summary.last_notice = state.summary.last_notice + 1
            state.set(NOTICES, str(number), _notice(event, subjects))
            _drop_notices(state, through=number - MAX_WEBHOOK_NOTICES)
    state.audit_events.clear()


def webhook_warnings(state: State) -> list[str]:
    """One for each that needs an administrator. Any thread may ask, since a copy is made in one step."""
    found = []
    for name, webhook in sorted(state[WEBHOOKS].copy().items()):
        condition, progress = webhook.state_in(state), webhook.progress
        if condition == "paused":
            found.append(
                f"The webhook {name!r} is paused, since this cluster was restored or recovered. Resume it if "
                "this cluster replaces the original, and delete it if this is a copy."
            )
        elif condition == "gone":
            found.append(
                f"The webhook {name!r} is off, since its receiver answered 410. Replace or delete it."
            )
        elif progress.last and progress.failures >= WARN_AT_FAILURES:
            found.append(f"The webhook {name!r} keeps failing. {progress.last.describe()}")
    return found


def _latest(state: State) -> WebhookCursor:
    return WebhookCursor(state.summary.revision, state.summary.last_notice)


def _store(state: State, name: str, webhook: WebhookRecord | None) -> None:
    state.set(WEBHOOKS, name, webhook)
    cursors = (each.progress.cursor.notice for each in state[WEBHOOKS].values())
    _drop_notices(state, through=min(cursors, default=state.summary.last_notice))


def _drop_notices(state: State, through: int) -> None:
    for number in range(first_notice(state), through + 1):
        state.set(NOTICES, str(number), None)


def _with_dropped(state: State, progress: DeliveryProgress, index: int) -> DeliveryProgress:
    after = progress.dropped.after if progress.dropped else progress.cursor.revision
    return replace(progress, dropped=DroppedEvents(after, state.summary.revision, index))


def _notice(event: AuditEvent, subjects: dict[int, str]) -> Notice:
    entry = event.entry
    action, subject, detail = entry[:3]
    if action not in EVENT_TYPES and isinstance(detail, str) and len(detail) > MAX_NOTICE_DETAIL_CHARS:
        entry = (action, subject, detail[:MAX_NOTICE_DETAIL_CHARS] + "…", *entry[3:])
    own = {recipient: each for recipient, each in subjects.items() if each != subject}
    keys = tuple(event.keys) if action.startswith("canary.") and len(event.keys) > 1 else ()
    return Notice(event.revision, entry, tuple(subjects), own, keys)


def _subject_for(webhook: WebhookRecord, event: AuditEvent) -> str | None:
    """None if the entry is no event for this webhook."""
    action, subject = event.entry[:2]
    if webhook.audit:
        return subject
    return next((key for key in event.keys if _concerns(webhook.prefix, action, key)), None)


def _concerns(prefix: str, action: str, subject: str) -> bool:
    is_above = action.startswith("protection.") and is_under(prefix, subject)
    return action in EVENT_TYPES and (is_above or is_under(subject, prefix))
