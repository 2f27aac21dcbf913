"""Scheduled and temporary changes that wait for their time. `put_key` makes them."""

from typing import Any

from raftstore.model import replies, requests
from raftstore.model.keys import prefixes_of
from raftstore.operations.attempt import Attempt, operation, to_datetime
from raftstore.operations.paging import keys_after, numeric_cursor, op_of, shown, take_page
from raftstore.state import commands
from raftstore.state.documents import KeyOp, Signature
from raftstore.state.machine import no_such_scheduled


@operation
async def list_scheduled(attempt: Attempt, request: requests.ListScheduled) -> replies.ScheduledPage:
    visible, after = set(attempt.principal.visible(request.prefix)), numeric_cursor(request.after, 0)
    changes = await attempt.read(lambda state: dict(state.scheduled))
    ids = sorted(
        int(name) for name, change in changes.items() if not visible.isdisjoint(prefixes_of(change.op.key))
    )
    found = ((id_, changes[str(id_)]) for id_ in ids if id_ > after)
    page, following = take_page(
        found, request.limit, lambda pair: len(pair[1].op.value or b""), lambda pair: pair[0]
    )
    items = [
        replies.ScheduledItem(
            **_pending(attempt, change.op, change.by),
            id=id_,
            apply_at=to_datetime(change.due_ms),
            status="failed" if change.failure else "pending",
            reason=change.failure,
            ttl=change.ttl_ms and change.ttl_ms / 1000,
            if_revision=change.if_revision,
        )
        for id_, change in page
    ]
    return replies.ScheduledPage(items, following)


@operation
async def cancel_scheduled(attempt: Attempt, request: requests.CancelScheduled) -> replies.Done:
    change = await attempt.read(lambda state: state.scheduled.get(request.id))
    if change is None or not attempt.principal.rights.may_read(change.op.key):
        raise no_such_scheduled(request.id)
    attempt.principal.writable_key(change.op.key)
    return await attempt.do(commands.Unschedule(request.id))


@operation
async def list_temporary(attempt: Attempt, request: requests.ListTemporary) -> replies.TemporaryPage:
    visible = attempt.principal.visible(request.prefix)
    changes = await attempt.read(lambda state: dict(state.temporaries))
    keys = keys_after(changes, visible, request.after)
    page, following = take_page(keys, request.limit, lambda key: len(changes[key].way_back.value or b""), str)
    items = [
        replies.TemporaryItem(
            **_pending(attempt, change.way_back, change.by), expires_at=to_datetime(change.due_ms)
        )
        for change in map(changes.__getitem__, page)
    ]
    return replies.TemporaryPage(items, following)


@operation
async def end_temporary(attempt: Attempt, request: requests.EndTemporary) -> replies.Done:
    return await attempt.do(
        commands.FinishTemporary(
            attempt.principal.writable_key(request.key), request.keep, request.if_revision
        )
    )


def is_secret(attempt: Attempt, op: KeyOp) -> bool:
    return bool(op.secret) or attempt.node.state.is_secret(op.key)


def _pending(attempt: Attempt, op: KeyOp, by: Signature) -> dict[str, Any]:
    return {
        "key": op.key,
        "op": op_of(op.value),
        "raw": shown(attempt, op.key, op.value, is_secret(attempt, op)),
        "secret": is_secret(attempt, op),
        "author": by.author,
        "comment": by.comment,
        "on_behalf_of": by.person,
    }
