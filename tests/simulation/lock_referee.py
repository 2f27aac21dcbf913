"""Holds each committed entry to the promises of locks."""

from raftstore.model.errors import Conflict
from raftstore.state import locks
from raftstore.state.keys import WriteKeys
from tests.simulation.world import check

LOCK_ACTIONS = (locks.TakeLock, locks.WithdrawFromLock, locks.ExtendLock, locks.FreeLock, locks.ExpireLocks)


class LockReferee:
    def __init__(self, cluster, before=None):
        self._world, self._state = cluster.world, cluster.ledger.state
        self._last_token = before._last_token if before else 0
        # The holders that were refused for good.
        self.refused = set()
        # By token: until when its holder counts on it.
        self._trusted_until_ms = {}
        self._remember()
        check(not any(lease.token for lease in self._leases.values()), "a restore drops all grants")
        if before:
            check(self._state.summary.lock_token > self._last_token, "a restore moves past every token")
        cluster.ledger.observers.append(self._on_committed)

    def on_told(self, name, token, until_ms):
        self._trusted_until_ms[token] = until_ms
        if self._world.now_ms < until_ms:
            lease = self._state[locks.LEASES].get(name)
            check(
                lease and lease.token == token, f"a holder is told only of a grant that stands, not {token}"
            )

    def on_left(self, token):
        del self._trusted_until_ms[token]

    def _remember(self):
        state = self._state
        self._leases, self._revision = dict(state[locks.LEASES]), state.summary.revision
        self._waiters, self._setback_ms = dict(state[locks.WAITERS]), state.summary.setback_ms

    def _on_committed(self, action, outcome):
        leases = self._state[locks.LEASES]
        if isinstance(action, LOCK_ACTIONS):
            check(self._state.summary.revision == self._revision, "locks make no revision")
        old = isinstance(action, locks.TakeLock) and self._leases.get(action.name)
        if old and old.claimant.holder == action.claimant.holder:
            self._world.reach("an acquire is repeated")
            check(outcome == old.token, "a repeated acquire gets its own grant")
        if isinstance(action, WriteKeys):
            for name, token in action.lock_checks:
                if name not in leases or leases[name].token != token:
                    self._world.reach("a write is fenced off")
                    check(not isinstance(outcome, int), "a write under a grant that has ended is refused")
                else:
                    check(not isinstance(outcome, Conflict), "a write under a grant that stands is taken")
        for name, old in self._leases.items():
            if name not in leases or leases[name].token != old.token:
                self._check_end(name, old, action)
        for name, new in leases.items():
            if name not in self._leases or self._leases[name].token != new.token:
                self._check_grant(name, new, action)
        for name, waiter in self._state[locks.WAITERS].items():
            check(self._waiters.get(name, waiter).place == waiter.place, "a waiter keeps its place")
        self._remember()

    def _check_end(self, name, lease, action):
        if isinstance(action, locks.ExpireLocks):
            self._world.reach("a lease runs out")
        elif isinstance(action, locks.FreeLock | locks.WithdrawFromLock):
            check(action.holder == lease.claimant.holder, "only its holder releases a lock")
        else:
            check(False, f"{name} is never granted while it is held")
        is_trusted = self._world.now_ms < self._trusted_until_ms.get(lease.token, 0)
        check(not is_trusted, f"grant {lease.token} lasts while its holder counts on it")

    def _check_grant(self, name, lease, action):
        check(lease.token > self._last_token, f"tokens only grow, and {lease.token} > {self._last_token}")
        self._last_token, summary = lease.token, self._state.summary
        # By the clock of the remembered waiters, since this very entry may have set the time back.
        now_ms = summary.time_ms + summary.setback_ms - self._setback_ms
        check(lease.claimant.holder not in self.refused, "a waiter that was refused is granted nothing")
        if not isinstance(action, locks.TakeLock):
            self._world.reach("a lock is handed over")
            line = [each for each in self._waiters.values() if each.lock == name and each.due_ms > now_ms]
            first = min(line, key=lambda waiter: waiter.place, default=None)
            check(first and first.claimant == lease.claimant, "a lock goes to the first who still waits")
