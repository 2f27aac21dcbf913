"""Locks, and jobs that run once in a period."""

import secrets
from collections.abc import Callable, Iterable
from functools import partial
from heapq import nsmallest
from math import ceil
from typing import Any

from raftstore.model.api import locks as model
from raftstore.model.clock import monotonic_ms, to_datetime
from raftstore.model.errors import Conflict, Invalid, Overloaded, QuotaExceeded, Unavailable
from raftstore.model.keys import check_new_key, check_prefix, covered_by, overlap
from raftstore.model.limits import MAX_LOCK_CLAIMS, MAX_LOCK_CLAIMS_PER_ACCOUNT, MAX_LOCK_WAITERS, MAX_TTL_S
from raftstore.node.node import awaitable
from raftstore.operations.core.attempt import Attempt, Lookup, Plan, admin_operation, operation
from raftstore.operations.core.paging import take_page
from raftstore.state import locks
from raftstore.state.commands import Command
from raftstore.state.documents import Signature
from raftstore.state.once import PERIODS, FinishRun, ResetPeriod, TakePeriod, TakeRun
from raftstore.state.state import State

# Of a request's time, this much is kept for withdrawing it.
WITHDRAWAL_MS = 400
# A place in line outlasts the wait by this much: for the withdrawal, or with `stay` for the repeat.
PLACE_KEPT_MS = {False: WITHDRAWAL_MS, True: 3000}
MAX_LISTED = 1000


@operation
async def acquire_lock(attempt: Attempt, request: model.AcquireLock) -> model.LockGrant:
    principal, node, closed = attempt.principal, attempt.node, attempt.credentials.closed
    name = check_new_key(principal.lockable(request.name))
    if request.stay and not (request.holder or attempt.receipt_key):
        raise Invalid(
            "`stay` needs an Idempotency-Key or a `holder`, so that the next request can keep this one's "
            "place in the queue."
        )
    if closed and closed.done():
        raise Unavailable("The connection closed.")
    holder = request.holder or attempt.receipt_key.hex() or secrets.token_hex(16)
    _check_lock_room(attempt, name, holder, waits=request.wait > 0 or request.stay)

    now_ms = monotonic_ms()
    wait_ms = max(min(request.wait * 1000, attempt.deadline_ms - WITHDRAWAL_MS - now_ms), 0)
    patience_ms = ceil(wait_ms) + PLACE_KEPT_MS[request.stay] if wait_ms or request.stay else 0
    who = principal.author, principal.person, attempt.credentials.host
    claimant = locks.Claimant(holder, secrets.randbits(62) + 1, ceil(request.ttl * 1000), *who)
    # It has no receipt: the holder makes a repeat safe, and an old answer could name a grant that has ended.
    command = Command(
        locks.TakeLock(name, claimant, patience_ms), Signature(principal.author, principal.account.stamp)
    )
    ask = partial(node.acquire, command, now_ms + wait_ms, attempt.deadline_ms, request.stay, closed)
    try:
        return model.LockGrant(holder, await awaitable(ask))
    except Conflict:
        attempt.is_fresh = True
        raise


@operation
def renew_lock(attempt: Attempt, request: model.RenewLock) -> Plan:
    return Plan(locks.ExtendLock(attempt.principal.lockable(request.name), request.holder))


@operation
def release_lock(attempt: Attempt, request: model.ReleaseLock) -> Plan:
    name = attempt.principal.lockable(request.name)
    if request.force:
        attempt.principal.require_admin()
        return Plan(locks.BreakLock(name, request.token))
    if request.holder is None or request.token is not None:
        raise Invalid(
            "Give the `holder` that the lock was granted to. `token` can only be used with `force`."
        )
    return Plan(locks.FreeLock(name, request.holder))


@operation
def list_locks(attempt: Attempt, request: model.ListLocks) -> Lookup:
    return _listing(attempt, request, lambda state: state[locks.LEASES], _item, model.LockPage)


@operation
def list_claims(attempt: Attempt, request: model.ListClaims) -> Lookup:
    def names(state: State) -> Iterable[str]:
        return (name for name, taken in state[PERIODS].items() if not taken.is_given_back(state))

    def item(state: State, name: str) -> model.ClaimItem:
        taken = state[PERIODS][name]
        start, end = to_datetime(taken.start_ms), to_datetime(taken.end_ms)
        return model.ClaimItem(name, start, end, taken.author, bool(taken.lock))

    return _listing(attempt, request, names, item, model.ClaimPage)


@operation
def claim_period(attempt: Attempt, request: model.ClaimPeriod) -> Plan:
    name = check_new_key(attempt.principal.lockable(request.name))
    if name not in attempt.node.state[PERIODS]:
        _check_room(attempt)
    return Plan(TakePeriod(name, round(request.every * 1000), request.period))


@operation
def claim_run(attempt: Attempt, request: model.ClaimRun) -> Plan:
    name, job = attempt.principal.lockable(request.name), check_new_key(request.job)
    lock = request.lock and attempt.principal.lockable(request.lock)
    if request.finished:
        return Plan(FinishRun(job, lock))
    if not 0 < request.end - request.start <= MAX_TTL_S + 24 * 3600:
        raise Invalid("`end` must be after `start`, by at most ten years.")
    if job not in attempt.node.state[PERIODS]:
        _check_room(attempt)
    return Plan(TakeRun(name, job, round(request.start * 1000), round(request.end * 1000), lock))


@admin_operation
def reset_claim(attempt: Attempt, request: model.ResetClaim) -> Plan:
    return Plan(ResetPeriod(attempt.principal.lockable(request.name)))


def _listing(
    attempt: Attempt,
    request: model.ListLocks | model.ListClaims,
    names_in: Callable[[State], Iterable[str]],
    item: Callable[[State, str], Any],
    page_type: type[model.LockPage | model.ClaimPage],
) -> Lookup:
    principal, prefix = attempt.principal, check_prefix(request.prefix)
    if not (visible := overlap([prefix], [""] if principal.rights.admin else principal.rights.lock)):
        principal.require(False, "lock")
    limit = min(request.limit, MAX_LISTED)

    def find(state: State) -> list[Any]:
        found = filter(covered_by(visible), names_in(state))
        after = (name for name in found if name > (request.after or ""))
        return [item(state, name) for name in nsmallest(limit + 1, after)]

    return Lookup(
        find, lambda items: page_type(*take_page(items, limit, lambda _: 0, lambda each: each.name))
    )


def _item(state: State, name: str) -> model.LockItem:
    lease = state[locks.LEASES][name]
    return model.LockItem(
        name=name,
        token=lease.token,
        held_by=lease.claimant.author,
        on_behalf_of=lease.claimant.person,
        host=lease.claimant.host,
        since=to_datetime(lease.since_ms),
        ttl=lease.claimant.ttl_ms / 1000,
        waiters=len(state[locks.LINES].get(name, ())),
    )


def _check_lock_room(attempt: Attempt, name: str, holder: str, *, waits: bool) -> None:
    """A repeat adds nothing, and so always has room."""
    state = attempt.node.state
    lease = state[locks.LEASES].get(name)
    if (lease and lease.claimant.holder == holder) or locks.waiter_of(state, name, holder):
        return
    if waits and len(state[locks.LINES].get(name, ())) >= MAX_LOCK_WAITERS:
        raise Overloaded(f"At most {MAX_LOCK_WAITERS:,} callers can wait for one lock. Try again shortly.")
    _check_room(attempt)


def _check_room(attempt: Attempt) -> None:
    state, author = attempt.node.state, attempt.principal.author
    what = "locks, waiters and `once` jobs"
    if state[locks.CLAIMS].get(author, 0) >= MAX_LOCK_CLAIMS_PER_ACCOUNT:
        raise QuotaExceeded(f"{author} has reached its limit of {MAX_LOCK_CLAIMS_PER_ACCOUNT:,} {what}.")
    if len(state[locks.LEASES]) + len(state[locks.WAITERS]) + len(state[PERIODS]) >= MAX_LOCK_CLAIMS:
        raise QuotaExceeded(f"The cluster has reached its limit of {MAX_LOCK_CLAIMS:,} {what}.")
