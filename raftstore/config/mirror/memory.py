"""The values that this process reads. Only `Memory` changes them, and it does no I/O.

A read returns `field.value` without a lock. A change takes the lock and withdraws that shortcut from each of
its fields; the next read restores it under the same lock, so that no reader sees half of a transaction. A pin
is handed the old value of each field that changes, and so nothing is ever copied whole.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from hashlib import sha256
from typing import Any, Literal
from weakref import ref

from django.dispatch import Signal

from raftstore.config.fields import UNSHARED, Field, ParsedValue, TargetedField
from raftstore.config.mirror.canaries import Canary, Participant, Sender
from raftstore.config.mirror.loading import LoadedValues
from raftstore.config.mirror.position import ClusterIdentity, ClusterPosition
from raftstore.model.api.base import Valued
from raftstore.model.flags.evaluation import Targeting

Source = Literal["cluster", "survivor", "cache", "defaults", "none"]
PinnedValues = dict[Field, ParsedValue | None]

log = logging.getLogger("raftstore.config")
# Sent with the declaring class as `sender`, the `names` of its changed settings, and the `revision`.
config_changed = Signal()


class Pin:
    """`values` has the fields that changed since `revision`, and None for one that was first loaded since."""

    __slots__ = (
        "__weakref__",
        "began_s",
        "is_held",
        "is_trial",
        "name",
        "participant",
        "request",
        "revision",
        "sender",
        "values",
    )

    def __init__(self) -> None:
        self.is_held = False
        self.values: PinnedValues = {}
        self.revision: int | None = None
        self.request: Any = None
        self.sender: Sender | None = None
        self.participant: Participant | None = None
        # Validators are running, and `values` has every field as it would be after their write.
        self.is_trial = False
        # A canary compares the times of pins that have the same view, or else the same name.
        self.name, self.began_s = "pinned", 0.0


UNPINNED = Pin()
# In a pin's values: it takes part in the field's canary, so the value depends on who is asking.
UNDECIDED = ParsedValue()
current_pin = ContextVar("raftstore_pin", default=UNPINNED)
# Python caches the lookup of a variable that is set, but not that of its default.
current_pin.set(UNPINNED)


class Memory:
    def __init__(self) -> None:
        self.renew_lock()
        self.fields: list[Field] = []
        self.by_key: dict[str, list[Field]] = {}
        self.cluster: ClusterIdentity | None = None
        self.revision: int | None = None
        self.source: Source = "none"
        # The `time.monotonic()` at which the values were last known to be current.
        self.contact_at: float | None = None
        self.problems: dict[Field, str] = {}
        # False until this process has had its chance to reach the cluster. Pins hold from then on.
        self.is_open = False
        # The fields whose canaries this process takes part in, and whether it has loaded the middleware.
        self.canaries: dict[Field, Canary] = {}
        self.serves_requests = False
        # The ids of the canaries that no task need wait for.
        self.known_canaries: set[int] = set()
        self.test_overrides = 0
        # For reports: the revision that last brought a value, and the keys that the override file sets.
        self.changed_revision = 0
        self.overridden: list[str] = []
        self._read: set[Field] = set()
        # Empty until it is needed, and again after each change.
        self._flags_hash = ""
        # Weak, since a streamed body that is never sent is never released. A WeakSet is too slow.
        self._held: set[ref[Pin]] = set()

    def renew_lock(self) -> None:
        # Each request takes the mutex twice, which costs half as much without the condition around it.
        self._mutex = threading.RLock()
        self.lock = threading.Condition(self._mutex)

    @property
    def _pins(self) -> list[Pin]:
        return [pin for weak in self._held.copy() if (pin := weak())]

    @property
    def position(self) -> ClusterPosition | None:
        with self.lock:
            return ClusterPosition(self.cluster, self.revision or 0) if self.cluster else None

    def declare(self, fields: Iterable[Field]) -> None:
        with self.lock:
            self._flags_hash = ""
            for field in fields:
                self.fields.append(field)
                self.by_key.setdefault(field.key, []).append(field)

    def latest(self, field: Field) -> ParsedValue | None:
        with self.lock:
            self._read.add(field)
            if self.is_open and field.current and not field.test_overrides and field not in self.canaries:
                field.value = field.current.value
            return field.current

    def take_reads(self) -> list[str]:
        """The keys read since the last call. Each one's next read takes the slow path, and so is noticed."""
        with self.lock:
            fields, self._read = self._read, set()
            for field in fields:
                field.value = UNSHARED
            return [field.key for field in fields]

    def pinned_revision(self) -> int | None:
        """That of the oldest request or task that does not see the latest change, if there is one."""
        with self.lock:
            oldest = min((pin.revision or 0 for pin in self._pins), default=self.changed_revision)
            return oldest if oldest < self.changed_revision else None

    def take_loaded(self, loaded: LoadedValues, last_good: Mapping[Field, ParsedValue]) -> list[Field]:
        """`last_good` stands in for unusable values. This and the like return the fields that changed."""
        with self.lock:
            for field, parsed in last_good.items():
                field.stored = parsed
            self.cluster, self.revision = loaded.position.cluster, loaded.position.revision
            self.source, self.contact_at = "cluster", loaded.confirmed_at
            return self._store(loaded.values)

    def take_revision(
        self, revision: int, values: Mapping[Field, ParsedValue], confirmed_at: float | None
    ) -> list[Field]:
        with self.lock:
            self.revision = revision
            self.contact_at = max(filter(None, (confirmed_at, self.contact_at)), default=None)
            return self._store(values)

    def take_fallback(self, offer: LoadedValues, source: Source) -> list[Field]:
        with self.lock:
            if (held := self.position) and held.reason_to_refuse(offer.position):
                self.contact_at = offer.confirmed_at  # it only adds fields, so the revision stays
            else:
                self.cluster, self.revision = offer.position.cluster, offer.position.revision
                self.contact_at = max(filter(None, (offer.confirmed_at, self.contact_at)), default=None)
            self.source = source
            self.lock.notify_all()
            return self._store(offer.values)

    def take_override_file(self, values: Mapping[Field, ParsedValue]) -> list[Field]:
        with self.lock:
            for field in self.fields:
                field.from_file = values.get(field)
            self.overridden = sorted({field.key for field in self.fields if field.from_file})
            return self._refresh(self.fields)

    def take_offline_write(self, values: Mapping[Field, ParsedValue]) -> list[Field]:
        with self.lock:
            changed = self._store(values)
            self.renew_pin()
            return changed

    def _store(self, values: Mapping[Field, ParsedValue]) -> list[Field]:
        """A value that cannot be used leaves the last good one in place."""
        if values:
            self.changed_revision = self.revision or 0
        for field, parsed in values.items():
            self._outdate_canary(field)  # an exclusion may leave the stored rules as they are
            if parsed.error and parsed is not field.default:
                self.problems[field] = parsed.error
                if field.stored and not field.stored.error:
                    log.error("%s The last valid value stays in use.", parsed.error)
                    continue
                log.error("%s There is no previous value, so reading the setting will fail.", parsed.error)
            else:
                self.problems.pop(field, None)
            field.stored = parsed
        return self._refresh(values)

    def _refresh(self, fields: Iterable[Field]) -> list[Field]:
        """Puts the fields' layers into effect, and returns those whose value changed."""
        changed = []
        pins = self._pins if self.is_open else []
        for field in fields:
            old, new = field.current, field.from_file or field.stored or field.assumed_default
            if old and new and (old.raw, old.error) == (new.raw, new.error):
                continue
            for pin in pins:
                pin.values.setdefault(field, old)
            field.value, field.current, self._flags_hash = UNSHARED, new, ""
            self._outdate_canary(field)
            if old:
                changed.append(field)
        return changed

    def _outdate_canary(self, field: Field) -> None:
        """It is over, or its values have changed too. Until the leader says, everyone gets the old ones."""
        if canary := self.canaries.get(field):
            self.withdraw_canary(canary)
            canary.report_now.set()

    def assume_defaults(self, defaults: Mapping[Field, ParsedValue]) -> None:
        with self.lock:
            for field, parsed in defaults.items():
                field.assumed_default = parsed
            self._refresh(defaults)
            if self.source == "none":
                self.source = "defaults"

    def begin_test_override(self, values: Mapping[Field, ParsedValue]) -> None:
        with self.lock:
            self.test_overrides += 1
            for field, parsed in values.items():
                field.test_overrides.append(parsed)
                field.value, self._flags_hash = UNSHARED, ""
        self.send_changed(values)

    def end_test_override(self, values: Mapping[Field, ParsedValue]) -> None:
        with self.lock:
            for field, parsed in values.items():
                # Overrides of concurrent tests need not end in the order in which they began.
                stack = field.test_overrides
                stack.pop(max(n for n, other in enumerate(stack) if other is parsed))
            self._flags_hash = ""
        self.send_changed(values)
        with self.lock:
            self.test_overrides -= 1

    def offer_canary(self, canary: Canary, offered: dict[str, Valued]) -> None:
        with self.lock:
            canary.offered = offered
            canary.parse_offer(self.problems)
            # The pins under way may have read a field already, so they keep the present values.
            for pin in self._pins:
                for field, (old, _) in canary.values.items():
                    pin.values.setdefault(field, old)
            for field in canary.values:
                field.value, self.canaries[field] = UNSHARED, canary

    def withdraw_canary(self, canary: Canary) -> None:
        with self.lock:
            canary.offered = {}
            for field in canary.values:
                if self.canaries.get(field) is canary:
                    del self.canaries[field]

    def enter_canary(self, field: Field, pin: Pin) -> None:
        """Settles whether the pin takes part in the field's canary, unless it already has a value."""
        with self.lock:
            if not ((canary := self.canaries.get(field)) and field not in pin.values and pin.is_held):
                return
            if canary.log.is_leased(time.monotonic()) and not (
                pin.sender and pin.sender.took_no_part_in(canary)
            ):
                _participant_of(pin).enter(canary)
                pin.values.update(dict.fromkeys(canary.values, UNDECIDED))
            else:
                pin.values.update({each: old for each, (old, _) in canary.values.items()})

    def choose_side(self, field: Field, pin: Pin, who: object) -> ParsedValue:
        """For a field that is `UNDECIDED` in the pin."""
        assert pin.participant
        identity = pin.participant.identify(field, who)  # it may query the database, so the lock is not held
        with self.lock:
            return pin.participant.join(field, identity)

    def send_changed(self, changed: Iterable[Field]) -> None:
        """Runs the application's receivers, so the lock must not be held."""
        names = defaultdict(set)
        for field in changed:
            names[field.owner].add(field.name)
        for owner, its_names in names.items():
            config_changed.send_robust(owner, names=its_names, revision=self.revision)

    def pin(self, pin: Pin) -> Pin:
        """Holds the pin at the present, also one that was held at an earlier revision."""
        with self._mutex:
            pin.values, pin.revision = {}, self.revision if self.source == "cluster" else None
            self._held.add(ref(pin, self._held.discard))
            pin.is_held = True
            if self.canaries:  # no pin takes part in one that comes later
                pin.began_s = time.monotonic()
            return pin

    def renew_pin(self) -> None:
        """Moves the current request or task on to the present, if it is pinned."""
        with self.lock:
            if (pin := current_pin.get()).is_held:
                self.pin(pin)

    def backfill(self, held: PinnedValues, field: Field, past: Mapping[Field, ParsedValue]) -> None:
        """Gives a pin the past values of fields that were loaded after it. `field` gets one in any case."""
        with self.lock:
            held.update({f: parsed for f, parsed in past.items() if not (parsed.error or f.from_file)})
            held[field] = held[field] or field.current

    def can_differ_by_person(self, pin: Pin) -> bool:
        """Whether any read under the pin could. That cannot be ruled out before a value is loaded."""
        for field in self.fields:
            if field in self.canaries or not self.is_open:
                return True
            overrides = field.test_overrides
            parsed = overrides[-1] if overrides else pin.values.get(field, field.current)
            if parsed is None or (isinstance(parsed.value, Targeting) and parsed.value.needs_context):
                return True
        return False

    def flags_stamp(self, pin: Pin) -> str | None:
        """The same in every process whose flags and canaries are. None if the pin may see others."""
        with self._mutex:
            live = {field for field, each in self.canaries.items() if each.log.is_leased(time.monotonic())}
            for field, parsed in pin.values.items():
                is_past = isinstance(field, TargetedField) and parsed is not field.current
                if parsed is not UNDECIDED and (is_past or field in live):
                    return None
            if not self._flags_hash:
                flags = (field for field in self.fields if isinstance(field, TargetedField))
                values = ((flag.key, [flag.current, *flag.test_overrides][-1]) for flag in flags)
                # Without those that are off, so that a build with a new flag shares the old build's pages.
                listed = sorted({(key, each.raw) for key, each in values if each and each.raw != b"false"})
                self._flags_hash = sha256(repr(listed).encode()).hexdigest()[:16]
            return " ".join([self._flags_hash, *sorted({field.key for field in live})])

    def copy_pin(self, pin: Pin) -> Pin:
        """A pin at the same revision, to be released by itself."""
        with self.lock:
            twin = self.pin(Pin())
            twin.values, twin.revision = pin.values.copy(), pin.revision
            twin.request, twin.participant, twin.name = pin.request, pin.participant, ""
            return twin

    def fail(self, pin: Pin, kind: str, reason: str = "") -> None:
        """Counts the request or task as failed, in the canaries that it takes part in, or goes on to."""
        if pin.participant or (self.canaries and pin.is_held):
            with self.lock:
                _participant_of(pin).fail(kind, pin.name, reason)

    def release(self, pin: Pin) -> None:
        """A task that inherited the pin and outlives it reads the latest values from here on."""
        with self._mutex:
            self._held.discard(ref(pin))
            pin.is_held, pin.values, pin.request = False, {}, None
            if pin.participant:
                pin.participant.end(time.monotonic(), pin.name)

    def open(self) -> None:
        with self.lock:
            if not self.is_open:
                self.is_open = True
                for pin in self._pins:
                    self.pin(pin)

    def close(self) -> None:
        """Sends every read down the slow path, which starts a feed."""
        with self.lock:
            self.is_open, self.canaries, self.known_canaries = False, {}, set()
            for pin in self._pins:
                pin.values = {}
            for field in self.fields:
                field.value = UNSHARED

    def forget(self) -> None:
        with self.lock:
            self.close()
            self.cluster = self.revision = self.contact_at = None
            self.source, self.problems, self.overridden = "none", {}, []
            self._read = set()
            for field in self.fields:
                field.current = field.stored = field.from_file = field.assumed_default = None


def _participant_of(pin: Pin) -> Participant:
    pin.participant = pin.participant or Participant(pin.request, pin.sender, pin.began_s or time.monotonic())
    return pin.participant


memory = Memory()
