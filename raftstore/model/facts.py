"""What the state records in place of a sentence, and how readers word it.

A code and the names of its values are stored, so they never change. The wording may change at any time.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from string import Formatter
from typing import Any

from msgspec import Struct, convert

from raftstore.model.flags.edits import FlagEdit
from raftstore.model.rights import Rights
from raftstore.model.times import show_duration
from raftstore.model.wording import counted, some_of


class Fact(Struct, frozen=True, omit_defaults=True):
    """A code with its values. `parts` are further facts, which are worded after it."""

    code: str
    values: dict[str, Any] = {}
    parts: tuple["Fact", ...] = ()


# A string is somebody's own text, or a sentence that was stored before cluster version 3.
Text = str | Fact


def fact(code: str, /, *parts: Fact | None, **values: Any) -> Fact:
    """Parts that are None are left out."""
    return Fact(code, values, tuple(part for part in parts if part))


def _revision_mismatch(key: str, found: int, expected: int) -> str:
    present = f"is at revision {found}" if found else "does not exist"
    wanted = f"revision {expected}" if expected else "no such key"
    return f"The key {key!r} {present}, but the request expects {wanted}."


def _canary_steps(steps: list[float], duration_ms: int, min_requests: int) -> str:
    shares = ", ".join(f"{percent:g}%" for percent in steps)
    return (
        f"It is rolled out in steps of {shares}, for {show_duration(timedelta(milliseconds=duration_ms))} "
        f"each, and kept if {min_requests:,} requests use it without harm."
    )


def _protection(approvals: int, comment_required: bool, rollout: dict[str, Any] | None = None) -> str:
    needs = [counted(approvals, "approval")] if approvals or not (comment_required or rollout) else []
    if comment_required:
        needs.append("a comment")
    if rollout:
        needs.append(_required_rollout(**rollout))
    return " and ".join(needs)


def _required_rollout(
    steps: list[float], seconds: float, min_requests: int, max_slowdown: float, by: str
) -> str:
    shares, split = ", ".join(f"{step:g}%" for step in steps), f" by {by}" if by else ""
    return (
        f"a rollout to {shares}{split}, for {show_duration(timedelta(seconds=seconds))} each, with "
        f"{counted(min_requests, 'request')} and a slowdown of at most {max_slowdown:g} times"
    )


def _no_longer_secret(key: str, others: int) -> str:
    more = f" with {counted(others, 'more key')}" if others else ""
    return f"The key {key!r}{more} will no longer be secret."


# Each is a format string, or a function of the values. `_FactFormatter` adds three format specs.
WORDING: dict[str, str | Callable[..., str]] = {
    "all": "",
    "id": "id {id}",
    "revision": "revision {revision}",
    "keys.all": "",
    "keys.others": "with {count:#more key}",
    "key.revision_mismatch": _revision_mismatch,
    "key.no_longer_secret": _no_longer_secret,
    "temporary.ttl": "It is temporary, for {ttl_ms:duration}.",
    "temporary.deadlines_kept": "Temporary values keep their deadlines.",
    "temporary.kept": "The temporary value becomes permanent.",
    "temporary.ends": "The temporary value of {key!r} ends at {due_ms:time}.",
    "temporary.replaced": "The value of {key!r} is temporary now, until {due_ms:time}.",
    "schedule.cancelled": "The scheduled change was cancelled.",
    "flag.edit": lambda **edit: (
        f"It changes only this, in the rules as they are then: {FlagEdit(**edit).describe()}."
    ),
    "schedule.due": "It is scheduled for {due_ms:time}.",
    "schedule.resumed": "It resumes the scheduled change {id}.",
    "schedule.unvalidated": "A setting that it depends on may differ. Resuming it validates it again.",
    "schedule.failed": "id {id} -",
    "account.rights": lambda **rights: convert(rights, Rights).describe(),
    "account.deactivated": "deactivated",
    "account.gone": "{author} has been revoked, deactivated or has expired.",
    "account.not_allowed": "{author} no longer has the right to make this change to {key!r}.",
    "account.owner": "(owned by {owner})",
    "person.not_allowed": "{person} no longer has permission.",
    "approval.lapsed": "Someone who approved it no longer has permission.",
    "proposal.keys_changed": "Its keys have changed since it was made.",
    "proposal.deadline_passed": "The temporary value of {key!r}, which it restores, has run out of time.",
    "proposal.condition_failed": "One of its conditions no longer holds.",
    "proposal.switched_off": "The flag has been switched off since it was made.",
    "flag.became_secret": "The flag has become secret, and a secret takes no waiting edits.",
    "proposal.replaced": "It was proposed again, as proposal {id}.",
    "protection": _protection,
    "cluster.restored": "The cluster was restored or recovered, so it cannot know if this was stopped.",
    "history.with_audit": "with the audit log",
    "lock.holder": "held by {author} with token {token}",
    "member.former_leader": "from {name}",
    "webhook.scope": lambda format, prefix: f"{format}, for {prefix or 'every key'}",
    "webhook.audit": "with the whole audit log",
    "webhook.skipped": "without the events that waited",
    "webhook.gone": "The receiver answered 410.",
    "canary.terms": (
        "It is tried on {percent:g}% of visitors for {duration_ms:duration}, and kept if {min_requests:,} "
        "requests use it without harm."
    ),
    "canary.steps": _canary_steps,
    "canary.not_allowed": "{author} no longer has the right to make this change.",
    "canary.split": "It is split by {by}.",
    "canary.max_slowdown": "Requests may be up to {times:g} times as slow.",
    "canary.step": "Step {step} of {steps} gives the new value to {percent:g}%.",
    "canary.skips_verdict": "It promotes a running canary without waiting for its verdict.",
    "canary.replaced": "Another canary took its place.",
    "canary.stopped": "{by} rolled it back.",
    "canary.promoted_early": "{by} promoted it before its verdict.",
    "canary.unapproved": "The key became protected while it ran, and nobody has approved the new value.",
    "canary.too_fast": "A protection now requires a more careful rollout. Start it again with that one.",
    "canary.key_changed": "The key was changed at revision {revision}.",
    "canary.unreadable": "An application ({author}) does not accept the new value.",
    "canary.fails_more": "The new value fails more often.",
    "canary.in_doubt": "Too few requests were made to rule out harm.",
    "canary.failed_visitors": (
        "{new:,} of the {total:,} visitors whose requests failed had the new value, which only {percent:g}% "
        "were given."
    ),
    "canary.visitors_of_steps": (
        "{new:,} of the {total:,} visitors whose requests failed had the new value. Chance would explain "
        "about {expected:,.1f}."
    ),
    "canary.crashed": "{workers:#worker} died while using the new value.",
    "canary.cause": "The latest failure with the new value was {cause}.",
    "canary.reporters": lambda authors: f"The reports came from {some_of(authors, most=10)}.",
    "canary.reported": "The application itself reported failures.",
    "canary.slower": "The new value makes requests slower.",
    "canary.times": (
        "In {view!r}, {share}% of visitors wait {new_ms:,.0f} ms or more with the new value, and "
        "{old_ms:,.0f} ms or more with the old one."
    ),
    "canary.harms_all": (
        "At {percent:g}%, visitors as a whole fared worse than in the earlier steps. The new value may "
        "overload something that they share, or the cause may be unrelated."
    ),
    "canary.all_fail": "{share:.1%} of requests failed, against {earlier:.1%} before.",
    "canary.all_slow": "{share:.0%} of requests were slow, against {earlier:.0%} before.",
    "canary.unaccepted": "The build {build!r} is running, but has not said whether it accepts the new value.",
    "canary.silent": "{silent:,} of {workers:,} workers stopped reporting, and may have crashed.",
    "canary.too_few": "Too few requests succeeded with the new value: {good:,} of the {needed:,} needed.",
    "canary.unpermitted": (
        "Another {requests:,} were reported by tokens without the report permission, which cannot promote a "
        "required rollout. Give the application a token with that permission."
    ),
    "canary.unread": (
        "No request was counted. Check that requests read this key, that the application uses "
        "ConfigMiddleware, and that visitors have any attribute that the rollout is split by."
    ),
    "canary.harmless": "{requests:,} requests used the new value, with no sign of harm.",
}


def describe(text: Text, zone: tzinfo | None = UTC) -> str:
    """Words a fact, with its times in `zone`. None is this machine's zone."""
    if isinstance(text, str):
        return text
    wording = WORDING[text.code]
    own = wording(**text.values) if callable(wording) else _FactFormatter(zone).format(wording, **text.values)
    return " ".join(filter(None, [own, *(describe(part, zone) for part in text.parts)]))


def is_known(recorded: Fact) -> bool:
    """Whether this release can word it. A client may be older than its cluster."""
    return recorded.code in WORDING and all(map(is_known, recorded.parts))


class _FactFormatter(Formatter):
    """`time` and `duration` take milliseconds. `#noun` counts that noun."""

    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec == "time":
            return f"{datetime.fromtimestamp(value // 1000, UTC).astimezone(self._zone):%Y-%m-%d %H:%M:%S %Z}"
        if format_spec == "duration":
            return show_duration(timedelta(milliseconds=value))
        if format_spec.startswith("#"):
            return counted(value, format_spec[1:])
        return format(value, format_spec)
