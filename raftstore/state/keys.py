"""Applies what changes keys: writes, temporary changes and scheduled ones."""

from collections.abc import Iterator
from itertools import islice
from sys import intern

from msgspec.structs import replace

from raftstore.model.errors import Compacted, Conflict, NotFound, StoreError, TooLarge
from raftstore.model.keys import spans
from raftstore.model.limits import MAX_KEYS_PER_REVISION
from raftstore.state.commands import FinishTemporary, Stale, WriteKeys
from raftstore.state.documents import (
    FOREVER,
    PLACE_BITS,
    KeyOp,
    Record,
    Scheduled,
    Signature,
    Summary,
    Temporary,
)
from raftstore.state.state import State

MAX_TIMERS_PER_ENTRY = 1000
ROW_OVERHEAD_BYTES = 300


def apply_write(state: State, write: WriteKeys, by: Signature) -> int:
    for key, revision in write.key_checks:
        check_key_revision(state, key, revision)
    for prefix, revision in write.prefix_checks:
        check_unchanged(state, prefix, revision)
    if write.planned_at and state.keys.last_change(write.planned_at[0]) > write.planned_at[1]:
        raise Stale
    ops = write.ops
    if write.clear:
        cleared = islice(state.keys.within(spans(write.clear)), MAX_KEYS_PER_REVISION + 1)
        ops = list(({key: KeyOp(key, None) for key in cleared} | {op.key: op for op in ops}).values())
    ops = [op for op in ops if op.value is not None or op.key in state.keys.records]
    if len(ops) > MAX_KEYS_PER_REVISION:
        raise too_many_keys()
    if write.must_exist and not ops:
        raise no_such_key(write.ops[0].key)
    return commit(state, ops, by, write.ttl_ms)


def too_many_keys() -> TooLarge:
    return TooLarge(
        f"One revision changes at most {MAX_KEYS_PER_REVISION:,} keys. Split the change, as --batches does."
    )


def no_such_key(key: str) -> NotFound:
    return NotFound(f"There is no key {key!r}.")


def check_key_revision(state: State, key: str, expected: int | None) -> None:
    if expected is not None and (current := state.keys.revision_of(key)) != expected:
        found = f"is at revision {current}" if current else "does not exist"
        wanted = f"revision {expected}" if expected else "no such key"
        raise Conflict(
            f"The key {key!r} {found}, but the request expects {wanted}.", key=key, revision=current
        )


def check_continuous(summary: Summary, after: int) -> int:
    """Refuses a revision since which not every change is known."""
    if after < summary.floor_revision:
        raise Compacted(
            f"What followed revision {after} is lost to a compaction or a restore. Read the keys again.",
            oldest_revision=max(summary.oldest_revision, summary.floor_revision),
        )
    return after


def check_unchanged(state: State, prefix: str, after: int) -> None:
    if after >= state.summary.revision:
        return
    if (latest := state.keys.last_change(prefix)) > after:
        raise Conflict(
            f"Keys under {prefix!r} changed at revision {latest}, after {after}.",
            prefix=prefix,
            revision=latest,
        )
    check_continuous(state.summary, after)


def commit(state: State, ops: list[KeyOp], by: Signature, ttl_ms: int | None = None) -> int:
    """Makes the operations one revision, if there are any. Returns the revision that the state is then at."""
    summary, delta = state.summary, state.delta
    if not ops:
        return summary.revision
    revision = summary.revision = summary.revision + 1
    row_id, author, comment, time_ms = revision << PLACE_BITS, intern(by.author), by.comment, summary.time_ms
    for op in ops:
        key, value = op.key, op.value
        if ttl_ms is not None:
            state.set(state.temporaries, key, Temporary(time_ms + ttl_ms, _way_back(state, key), by))
        elif key in state.temporaries:
            state.set(state.temporaries, key, None)
        if op.secret is not None and op.secret != state.is_secret(key):
            state.set(state.secret_until, key, FOREVER if op.secret else revision)
        if value is None:
            state.keys.delete(key, revision)
        else:
            state.keys.put(key, Record(value, revision, time_ms, author))
            delta.size_bytes += len(value)
        delta.rows.append((row_id, key, value, author, by.person, time_ms, comment))
        row_id, comment = row_id + 1, ""
    delta.size_bytes += len(ops) * ROW_OVERHEAD_BYTES
    return revision


def end_temporary(state: State, end: FinishTemporary, by: Signature) -> int:
    if (temporary := state.temporaries.get(end.key)) is None:
        raise NotFound(f"The key {end.key!r} has no temporary change.")
    check_key_revision(state, end.key, end.if_revision)
    if not end.keep:
        return commit(state, [temporary.way_back], by)
    state.set(state.temporaries, end.key, None)
    return state.summary.revision


def fire_timers(state: State) -> None:
    for _ in range(MAX_TIMERS_PER_ENTRY):
        if not state.timers or state.timers[0][0] > state.summary.time_ms:
            return
        _, kind, name = state.timers[0]
        if kind == state.temporaries.kind:
            temporary = state.temporaries[name]
            commit(state, [temporary.way_back], replace(temporary.by, comment="A temporary change ended"))
        else:
            _fire_scheduled(state, name, state.scheduled[name])


def sealed_by_timers(state: State, time_ms: int) -> Iterator[str]:
    """The keys that the timers due by then make secret."""
    for _, kind, name in state.timers.irange(maximum=(time_ms + 1, "", "")):
        op = state.temporaries[name].way_back if kind == state.temporaries.kind else state.scheduled[name].op
        if op.secret:
            yield op.key


def _fire_scheduled(state: State, name: str, change: Scheduled) -> None:
    try:
        _check_still_allowed(state, change)
        check_key_revision(state, change.op.key, change.if_revision)
    except StoreError as error:
        state.set(state.scheduled, name, replace(change, failure=error.detail))
    else:
        state.set(state.scheduled, name, None)
        commit(state, [change.op], change.by, change.ttl_ms)


def _check_still_allowed(state: State, change: Scheduled) -> None:
    author, op = change.by.author, change.op
    if not change.by.stamp:
        return
    account = state.accounts.get(author)
    if account is None or account.created > change.by.stamp or not account.is_valid(state.summary.time_ms):
        raise StoreError(f"{author} has been revoked, deactivated or has expired.")
    if not account.rights.may_write(op.key) or (op.secret is False and not account.rights.sees_secrets):
        raise StoreError(f"{author} no longer has the right to make this change to {op.key!r}.")


def _way_back(state: State, key: str) -> KeyOp:
    """What the key held before its first temporary change."""
    earlier, record = state.temporaries.get(key), state.keys.records.get(key)
    way_back = earlier.way_back if earlier else KeyOp(key, record.value if record else None)
    return replace(way_back, secret=True) if state.is_secret(key) else way_back
