"""An import in two steps: work out the difference, then write it unless the keys have changed since."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import msgspec
from msgspec import Raw

from raftstore.formats.conversion import as_flag_edit, is_flag_edit, other_rules
from raftstore.formats.drift import Changed, LastImport, fingerprint
from raftstore.formats.mapping import converted, find_keys, scope_of
from raftstore.formats.reading import Contents, parse_layers
from raftstore.formats.refusals import listed, naming_file
from raftstore.formats.stored import StoredKeys
from raftstore.model.api.base import Accepted, Difference
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.api.imports import NOT_IN_FILE, Fingerprints, RecordImport
from raftstore.model.errors import Conflict, Invalid, Refusals, StoreError, TooLarge
from raftstore.model.keys import check_prefix
from raftstore.model.limits import KIB, MAX_BODY_BYTES, MAX_KEYS_PER_REVISION, MIB
from raftstore.model.requests import Check, Delete, Put, Txn
from raftstore.model.schemas import SchemaSet
from raftstore.store.interface import Store

# Leaves room in a request for the comment and the check of a prefix.
MAX_BATCH_BYTES = MAX_BODY_BYTES - 32 * KIB

MISSING = "These secrets are masked in the file and missing from the store: {}. Set them separately."
KEPT = (
    "These keys were changed by other means since the last import, and are kept as they are: {}. "
    "Bring the changes into the file, or force the import to undo them."
)
KEPT_SECRETS = (
    "These secrets were changed by other means since the last import, and are kept as they are: {}. "
    "Their values cannot be compared with the file's here. To write the file's, force the import."
)
OTHER_RULES = "These flags keep rules that are not in the file: {}. To replace them, give the whole value."
DRIFTED = "These keys were changed by other means since the last import: {}."
MATCHES_FOR_A_TIME = (
    "These keys have the file's value only until their temporary change ends: {}. "
    "To make it permanent, keep the temporary change, or force the import."
)
BOTH_CHANGED = (
    "Since the last import, these keys have changed both in the file and by other means: {}. "
    "Give them the same value on both sides."
)
ALSO_FORCED = "Forcing the import would also undo the changes to {}."
TEMPORARY = (
    "The import would overwrite the temporary change of {}. "
    "Wait until it ends, or choose to overwrite temporary changes."
)


@dataclass(slots=True)
class ImportPlan:
    """The difference between a file and the store at `revision`.

    `masked` are the keys that the file holds only as a mask, and `missing` those of them that the store
    lacks. `drifted` were changed by other means since the last import, and `kept` are left as they are.
    `notes` are sentences for the person who imports. The fields after them are for `apply_import`, and hold
    secrets in the clear.
    """

    name: str
    revision: int
    differences: list[Difference] = field(default_factory=list)
    unchanged: int = 0
    masked: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    drifted: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ops: list[Put | Delete] = field(default_factory=list, repr=False)
    key_revisions: dict[str, int] = field(default_factory=dict, repr=False)
    pruned_prefix: str | None = None
    fingerprints: Fingerprints = field(default_factory=dict, repr=False)
    file_id: str = ""

    def add(self, op: Put | Delete, current: StoredKeys) -> None:
        self.ops.append(op)
        self.differences.append(difference := current.difference(op))
        item = current.items.get(difference.key)
        self.key_revisions[difference.key] = item.revision if item else 0

    def note(self, text: str, keys: Collection[str]) -> None:
        """Adds the text, with the keys in place of `{}`, if there are any."""
        if keys:
            self.notes.append(text.format(listed(sorted(keys))))


def plan_import(
    store: Store,
    data: bytes,
    *,
    name: str,
    format: str | None = None,
    prefix: str = "",
    prune: bool = False,
    force: bool = False,
    lowercase: bool = False,
    secret_globs: Sequence[str] = (),
    secret_keys: Collection[str] = (),
    profiles: Sequence[str] = (),
    revision: int | None = None,
    declared: SchemaSet | None = None,
    base_files: Sequence[tuple[str, bytes]] = (),
) -> ImportPlan:
    """Writes nothing. With the `revision` of an earlier plan, it makes that plan again.

    `secret_keys` are stored as secrets if the file has them. Each of `secret_globs` must match a key.
    `declared` has the schemas of a project's settings, which stand in for those that are not published.
    `base_files` are the names and contents of files that this one overrides.
    """
    prefix = check_prefix(prefix)
    parsed = parse_layers(files := [*base_files, (name, data)], format, profiles)
    with naming_file(label := " + ".join(each for each, _ in files)):
        if prune and not prefix:
            raise Invalid("Pruning needs a prefix, so that it cannot empty the whole store.", option="prefix")
        if prune and not parsed.layers[0]:
            raise Invalid(f"The file holds no keys, so pruning would delete all of {prefix!r}.")
        scope = prefix if prune else scope_of(parsed, prefix, lowercase)
        current = StoredKeys(store, scope, revision)
        if declared:
            current.schemas = declared | current.schemas
        last = LastImport(store, scope, current.revision, name)
        contents = find_keys(parsed, prefix, lowercase, current.items, current.schemas, last.bases)
        values = converted(contents, current.lasting(), current.schemas, (refusals := Refusals()).add)
        refusals.check()
        named = {*contents.values, *contents.masked}
        secret = matching("secret", secret_globs, named, prefix)
        secret.update(secret_keys, parsed.secret_keys(prefix, lowercase))
        current.look_up_secrecy(values)
        ops: dict[str, Put | Delete] = {
            key: Put(key, current.as_stored(key, value), key in secret or None)
            for key, value in values.items()
        }
        plan = ImportPlan(label, current.revision, notes=list(parsed.notes), file_id=last.file_id)
        _note_left_alone(plan, contents, values, current)
        if prune:
            plan.pruned_prefix = prefix
            ops |= {key: Delete(key) for key in current.items.keys() - named if not current.items[key].secret}
            plan.fingerprints = dict.fromkeys(sorted(last.bases.keys() - named - current.items.keys()))
        _settle_drift(plan, _merge(plan, ops, contents.values, current, last, force), current, force)
        return plan


def _note_left_alone(
    plan: ImportPlan, contents: Contents, values: dict[str, Raw], current: StoredKeys
) -> None:
    """The secrets that the file masks, and the rules of flags that it only switches."""
    plan.masked = contents.masked
    plan.missing = [key for key in contents.masked if key not in current.items]
    plan.note(MISSING, plan.missing)
    edits = (key for key in values if is_flag_edit(contents.values[key], current.schemas.of(key)))
    plan.note(OTHER_RULES, [key for key in edits if other_rules(values[key])])


def _merge(
    plan: ImportPlan,
    ops: dict[str, Put | Delete],
    written: dict[str, Raw],
    current: StoredKeys,
    last: LastImport,
    force: bool,
) -> dict[Changed, list[str]]:
    """Adds to the plan what each key needs. Returns the keys that differ, by who has changed them."""
    changed: dict[Changed, list[str]] = defaultdict(list)
    for key, op in sorted(ops.items()):
        item, is_temporary = current.items.get(key), key in current.temporary
        value, is_secret = (op.value, op.secret) if isinstance(op, Put) else (None, None)
        in_file = fingerprint(value, written[key]) if value else NOT_IN_FILE
        is_held = current.holds(key, value) and not (force and is_temporary)
        if item and is_held and (item.secret or not is_secret):
            plan.unchanged += 1
            plan.key_revisions[key] = item.revision
            # After a temporary change has ended, the file's value is still to be written.
            if not (is_temporary or last.knows(item, in_file)):
                plan.fingerprints[key] = in_file
            continue
        is_edit = key in written and is_flag_edit(written[key], current.schemas.of(key))
        as_edit = as_flag_edit(item, current.schemas.of(key).marks) if item and is_edit else None
        changed[who := last.who_changed(key, in_file, item, as_edit)].append(key)
        if force or who in ("file", "both"):
            plan.add(op, current)
            if in_file or key in last.bases:  # so pruning needs no room
                plan.fingerprints[key] = in_file
        else:
            plan.kept.append(key)
            if key not in last.bases:
                plan.fingerprints[key] = NOT_IN_FILE
    return changed


def _settle_drift(
    plan: ImportPlan, changed: dict[Changed, list[str]], current: StoredKeys, force: bool
) -> None:
    """Names the keys that were changed by other means. Without `force`, it refuses to undo such a change."""
    plan.drifted = sorted([*changed["store"], *changed["both"], *changed["unknown"]])
    if force:
        plan.note(DRIFTED, plan.drifted)
    else:
        _refuse_overwriting(plan, changed["both"], current.temporary)
        plan.note(KEPT, changed["store"])
        plan.note(KEPT_SECRETS, changed["unknown"])
        plan.note(MATCHES_FOR_A_TIME, current.temporary.keys() & plan.key_revisions.keys())


def _refuse_overwriting(plan: ImportPlan, conflicts: list[str], temporary: Collection[str]) -> None:
    running = [difference.key for difference in plan.differences if difference.key in temporary]
    lasting = [key for key in conflicts if key not in temporary]
    reasons = [
        text.format(", ".join(map(repr, keys)))
        for text, keys in ((BOTH_CHANGED, lasting), (TEMPORARY, running), (ALSO_FORCED, plan.kept))
        if keys
    ]
    if keys := lasting + running:
        raise Conflict(" ".join(reasons), key=keys[0], keys=keys, option="force")


def matching(purpose: str, globs: Sequence[str], keys: Collection[str], prefix: str) -> set[str]:
    """A glob matches a whole key, or what follows the prefix. In any case, since a miss leaks a secret."""
    found: set[str] = set()
    for glob in globs:
        fits = re.compile(fnmatch.translate(glob), re.IGNORECASE).match
        matches = {key for key in keys if fits(key) or fits(key.removeprefix(f"{prefix}/"))}
        if not matches:
            raise Invalid(f"The {purpose} pattern {glob!r} matches no key. Correct it, or leave it out.")
        found |= matches
    return found


def preview_import(
    store: Store,
    plan: ImportPlan,
    *,
    comment: str = "",
    batches: bool = False,
    canary: CanaryOptions | None = None,
) -> None:
    """A dry run of the very transactions that `apply_import` sends. It raises what that would."""
    with naming_file(plan.name):
        for txn in transactions(plan, comment, batches, canary):
            try:
                _note(plan, store.preview(txn).warning)
            except StoreError as error:
                raise _stopped(error, 0, len(plan.ops)) from None


def apply_import(
    store: Store,
    plan: ImportPlan,
    *,
    comment: str = "",
    batches: bool = False,
    canary: CanaryOptions | None = None,
    idempotency_key: str | None = None,
) -> int:
    """The revision that holds the file or, with `canary`, the id of the rollout.

    A plan without differences makes no revision, and starts no rollout. It only has the file remembered.
    """
    revision, written, unrecorded = plan.revision, 0, dict(plan.fingerprints)
    with naming_file(plan.name):
        for number, txn in enumerate(transactions(plan, comment, batches, canary)):
            if plan.pruned_prefix is not None:
                txn.checks = [Check(prefix=plan.pruned_prefix, revision=revision)]  # after the batch before
            key = f"{idempotency_key}/{number}" if idempotency_key and number else idempotency_key
            try:
                done = store.call(txn, idempotency_key=key)
            except StoreError as error:
                raise _stopped(error, written, len(plan.ops)) from None
            _note(plan, done.warning)
            if isinstance(done, Accepted):
                return done.id
            revision, written = done.revision, written + len(txn.ops)
            for recorded in txn.imported:
                del unrecorded[recorded]
        rest = list(unrecorded.items())
        for start in range(0, len(rest), MAX_KEYS_PER_REVISION):
            fingerprints = dict(rest[start : start + MAX_KEYS_PER_REVISION])
            store.call(RecordImport(fingerprints, plan.file_id, comment=comment))
    return revision


def transactions(
    plan: ImportPlan, comment: str, batches: bool, canary: CanaryOptions | None = None
) -> list[Txn]:
    if batches and canary:
        raise Invalid("A rollout is one revision, so it cannot be made in batches.")
    parts = list(_batches(plan))
    if len(parts) > 1 and not batches:
        raise TooLarge(
            f"This changes {len(plan.ops):,} keys, and one revision holds at most "
            f"{MAX_KEYS_PER_REVISION:,} keys and {MAX_BODY_BYTES // MIB} MiB. "
            "Split the change, or make it in batches.",
            option="batches",
        )
    for txn in parts:
        txn.comment, txn.canary, txn.file_id = comment, canary, plan.file_id
        txn.checks.sort(key=attrgetter("key"))  # so that a plan that is made again gives the same request
        if plan.pruned_prefix is not None:
            txn.checks = [Check(prefix=plan.pruned_prefix, revision=plan.revision)]
    return parts


def _note(plan: ImportPlan, warning: str | None) -> None:
    if warning and warning not in plan.notes:
        plan.notes.append(warning)


def _batches(plan: ImportPlan) -> Iterator[Txn]:
    """Each write goes with its key's check and fingerprint. Other keys' go in the last, if it has room."""
    ops = {op.key or "": op for op in plan.ops}
    checked = plan.key_revisions if plan.pruned_prefix is None else {}
    txn, count, size_bytes = Txn([]), 0, 0
    for key in {**ops, **plan.fingerprints, **checked}:
        writes = [ops[key]] if key in ops else []
        checks = [Check(key=key, revision=checked[key])] if key in checked else []
        imported = {key: plan.fingerprints[key]} if key in plan.fingerprints else {}
        key_bytes = len(msgspec.json.encode([*writes, *checks, imported]))
        if count == MAX_KEYS_PER_REVISION or size_bytes + key_bytes > MAX_BATCH_BYTES:
            if not writes:
                break
            yield txn
            txn, count, size_bytes = Txn([]), 0, 0
        txn.ops += writes
        txn.checks += checks
        txn.imported |= imported
        count, size_bytes = count + 1, size_bytes + key_bytes
    if txn.ops:
        yield txn


def _stopped(error: StoreError, written: int, total: int) -> StoreError:
    detail = error.detail
    if isinstance(error, Conflict) and error.facts.keys() & {"key", "prefix"}:
        detail = f"The keys changed after they were compared. {detail} Try again."
    if written:
        detail += f" Earlier batches made {written:,} of the {total:,} changes. Try again for the rest."
    return type(error)(detail, **error.facts)
