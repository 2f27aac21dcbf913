"""Writing keys. Every route that writes a value works out its operation with `plan_put`."""

from collections.abc import Awaitable
from contextlib import suppress
from math import ceil

from msgspec.structs import replace

from raftstore.model import requests
from raftstore.model.api.base import Accepted
from raftstore.model.clock import to_ms, wall_ms
from raftstore.model.errors import Invalid, Refusals, SchemaViolation, TooLarge
from raftstore.model.flags.edits import FlagEdit, edited, edited_way_back, keeps_timer
from raftstore.model.flags.rules import is_switched_off
from raftstore.model.keys import outermost, prefixes_of
from raftstore.model.limits import KIB, MAX_KEYS_PER_REVISION, MAX_PREFIXES, MAX_TTL_S, MAX_VALUE_BYTES
from raftstore.model.schemas import marks_of
from raftstore.model.values import check_value
from raftstore.model.wording import joined
from raftstore.operations.canary_plans import changed_ops, plan_canary
from raftstore.operations.core.attempt import Attempt, Plan, operation
from raftstore.operations.flag_rules import check_effect, check_rules, with_declared_split
from raftstore.operations.imports import earlier_proposal, plan_bases, propose_once
from raftstore.operations.naming import check_new_keys, misspelt_secret
from raftstore.operations.preconditions import check_tags
from raftstore.operations.validation import (
    MAX_INLINE_COST,
    MAX_PLAN_COST,
    Postponed,
    Rule,
    cost_of,
    rules_for,
    validate,
    validate_postponed,
)
from raftstore.operations.workers import warn_of_readers
from raftstore.state import canaries, secrets, versions
from raftstore.state.documents import Expiry, KeyOp
from raftstore.state.keys import WriteKeys, too_many_keys
from raftstore.state.keyspace import overhead_of_key
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.schedules import Schedule
from raftstore.state.schemas import SCHEMAS, is_declared
from raftstore.state.state import State, overhead_of_document

# More than this is checked on another thread, so that small requests do not wait behind it.
INLINE_BYTES = 32 * KIB
# So many keys can be switched off in one write, however full the cluster is.
MAX_SWITCHES = 20
# More than any one operation counts against a quota, with its key, its comment and all overheads.
MOST_BYTES_PER_OP = 2 * MAX_VALUE_BYTES


@operation
def put_key(attempt: Attempt, request: requests.PutKey) -> Plan:
    key, state = attempt.principal.writable_key(request.key), attempt.node.state
    if (planned_at := check_tags(state, key, request)) and (request.canary or request.apply_at):
        request = replace(request, if_revision=state.keys.revision_of(key))
    stamp, revision = state.summary.schemas_stamp, request.if_revision
    if bool(value := request.value or b"") == bool(request.edit):
        raise Invalid("The request needs either a `value` or, for a flag, an `edit`.")
    if len(value) > INLINE_BYTES:
        attempt.may_block()
    ttl_ms = None if request.ttl is None else ceil(request.ttl * 1000)
    if edit := request.edit:
        _check_edit(attempt, request, edit)
        write = plan_edit(attempt, key, edit, request.secret, ttl_ms=ttl_ms, is_later=bool(request.apply_at))
    else:
        value = with_declared_split(attempt, key, check_value(value))
        write = WriteKeys([plan_put(attempt, key, value, _asked(state, key, request.secret))], stamp)
    if planned_at and not request.canary:
        write = replace(write, planned_at=planned_at)
    [op] = ops = write.ops
    hint = _warning(attempt, write)
    if ttl_ms and write.expiries:
        hint = joined(hint, f"{key!r} stays off for longer, until its other temporary change ends.")
    is_later = request.apply_at is not None or request.canary is not None
    check_room(attempt, ops, is_kept_aside=is_later, is_temporary=ttl_ms is not None)
    warning = joined(_secrecy_warning(attempt, ops), hint) if op.secret else hint
    if request.canary:
        if request.ttl or request.apply_at:
            raise Invalid(
                "`canary` cannot be combined with `ttl` or `apply_at`. A canary starts immediately, and its "
                "value is permanent. Leave one of them out."
            )
        return plan_canary(attempt, write, request.canary, warning, revision)
    if request.apply_at:
        if not 0 <= (due_ms := to_ms(request.apply_at)) <= wall_ms() + MAX_TTL_S * 1000:
            raise Invalid("`apply_at` must be after 1970, and at most ten years ahead.")
        return Plan(Schedule(op, stamp, due_ms, ttl_ms, revision, edit), warning)
    if revision is not None:
        write = replace(write, key_checks=((key, revision),))
    return Plan(write if ttl_ms is None else replace(write, ttl_ms=ttl_ms), warning)


def plan_edit(
    attempt: Attempt, key: str, edit: FlagEdit, secret: bool | None, *, ttl_ms: int | None, is_later: bool
) -> WriteKeys:
    """Applies an edit to a flag as it is now. If the flag changes first, the write is planned again."""
    attempt.require_fresh()
    attempt.may_block()
    state = attempt.node.state
    stamp, revision = state.summary.schemas_stamp, state.summary.revision
    marks, record = marks_of(state[SCHEMAS].get(key)), state.keys.records.get(key)

    def plain(value: bytes | None) -> bytes | None:
        return value and attempt.decrypted(key, value)

    def put(value: bytes, secret: bool | None) -> KeyOp:
        return plan_put(attempt, key, check_value(value), secret)

    current = plain(record.value if record else None)
    op = put(edited(key, current, marks, edit), secret)
    expiries: tuple[Expiry, ...] = ()
    if not is_later and (temporary := state[TEMPORARIES].get(key)):
        way_back, delay_ms = temporary.way_back, wall_ms() + ttl_ms - temporary.due_ms if ttl_ms else None
        before, is_short_off = plain(way_back.value), edit.op == "off" and (delay_ms or 0) < 0
        if is_short_off and keeps_timer(current, before, marks, edit):  # a kill switch is never refused
            expiries = (Expiry(temporary.due_ms, way_back),)
        elif value := edited_way_back(key, current, before, marks, edit, delay_ms):
            expiries = (Expiry(temporary.due_ms, put(value, way_back.is_encrypted or secret)),)
    # Naming someone holds on both sides of a canary. If it cannot, the write ends it, as any other does.
    tried = None
    if not is_later and edit.names_people and secret is None and (canary := canaries.running(state, key)):
        if ttl_ms:
            raise Invalid(
                f"{key!r} is being rolled out, and a temporary change would end that. Make this change "
                "without a time limit, or cancel the rollout first."
            )
        new = canary.ops[canary.keys.index(key)]
        with suppress(Invalid, SchemaViolation, TooLarge):
            if new.secret is not False:
                tried = canary.id, put(edited(key, plain(new.value), marks, edit), new.secret)
    if secret or secrets.is_secret(state, key):  # the log takes the edit in clear, and needs only its kind
        edit = FlagEdit(edit.op)
    return WriteKeys([op], stamp, planned_at=(key, revision), expiries=expiries, edit=edit, tried=tried)


def _check_edit(attempt: Attempt, request: requests.PutKey, edit: FlagEdit) -> None:
    state = attempt.node.state
    edit.check()
    if request.propose and state.summary.version < 3:  # its proposal would hold only the result
        raise versions.upgrade_pending(3)
    if request.secret or secrets.is_secret(state, request.key):
        if request.propose or request.apply_at:
            raise Invalid("An edit that waits is stored in clear. For a secret key, give its whole value.")
        # The outcome of any other edit tells something about the rules.
        attempt.principal.require(edit.op == "off" or attempt.principal.rights.sees_secrets, "secrets")


def _warning(attempt: Attempt, write: WriteKeys) -> str | None:
    ops = write.ops
    return joined(check_new_keys(attempt, ops), check_rules(attempt, ops), check_effect(attempt, write))


@operation
def delete_key(attempt: Attempt, request: requests.DeleteKey) -> Plan | Awaitable[Plan]:
    key = attempt.principal.writable_key(request.key)
    checks = () if request.if_revision is None else ((key, request.if_revision),)
    stamp = attempt.node.state.summary.schemas_stamp
    planned_at = check_tags(attempt.node.state, key, request)
    write = WriteKeys([KeyOp(key, None)], stamp, checks, must_exist=True, planned_at=planned_at)
    return warn_of_readers(attempt, Plan(write))


@operation
def txn(attempt: Attempt, request: requests.Txn) -> Plan | Awaitable[Plan | Accepted]:
    if not request.ops:
        raise Invalid("A transaction needs at least one operation in `ops`.")
    if max(len(request.ops), len(request.checks)) > MAX_KEYS_PER_REVISION:
        raise too_many_keys()
    size_bytes = sum(len(op.value) for op in request.ops if isinstance(op, requests.Put))
    if size_bytes + 200 * (len(request.ops) + len(request.checks)) > INLINE_BYTES:
        attempt.may_block()
    write = _plan_txn(attempt, request)
    if request.canary:
        write = replace(write, ops=changed_ops(attempt, write))
    check_room(attempt, write.ops, is_kept_aside=request.canary is not None)
    hint = _warning(attempt, write)
    warning = joined(_secrecy_warning(attempt, write.ops), hint)
    plan = plan_canary(attempt, write, request.canary, warning) if request.canary else Plan(write, warning)
    is_proposed_import = request.propose and request.imported and not request.dry_run
    if is_proposed_import and (earlier := earlier_proposal(attempt, plan)):
        return propose_once(attempt, plan, earlier)
    return plan if request.canary else warn_of_readers(attempt, plan)


def plan_put(
    attempt: Attempt,
    key: str,
    value: bytes,
    secret: bool | None,
    later: Postponed | None = None,
    origin: int | None = None,
) -> KeyOp:
    """Checks a value against the key's schemas, and encrypts it if it is secret. Safe on any thread.

    A plan of many values passes `later` to have the costly checks made together, by `validate_postponed`.
    `origin` is the id of the change that the value is copied from.
    """
    state = attempt.node.state
    if (is_secret := secrets.is_secret(state, key)) or secret is not None:
        secret = _plan_secrecy(attempt, key, secret, is_secret)
    if state[SCHEMAS] and (rules := rules_for(state, key)):
        attempt.check_cost += cost_of(rules, value)
        if attempt.check_cost > MAX_INLINE_COST:
            attempt.may_block()
            if later is not None and attempt.check_cost > MAX_PLAN_COST:
                rules = [Rule(rule.text) for rule in rules]
        validate(rules, key, value, is_secret=is_secret or bool(secret), later=later)
    if secret or (is_secret and secret is None):
        value = attempt.node.vault.encrypt(key, value, origin)
    return KeyOp(key, value, secret)


def _asked(state: State, key: str, secret: bool | None) -> bool | None:
    """A slip in a secret's name asks for secrecy, unless the caller says otherwise."""
    return True if secret is None and misspelt_secret(state, key) else secret


def _plan_secrecy(attempt: Attempt, key: str, asked: bool | None, is_secret: bool) -> bool | None:
    """How the write marks its key, given what the caller has asked for."""
    state, principal = attempt.node.state, attempt.principal
    if asked is False and not principal.rights.sees_secrets:
        principal.require(not is_secret, "secrets")
        return None
    if asked is False and secrets.is_write_only(state, key):
        detail = f"The key {key!r} must stay secret, because its schema has 'writeOnly'."
        raise SchemaViolation(detail, key=key, place="", rule="writeOnly")
    if asked and not is_secret and is_declared(state, key):
        detail = (
            f"The application declares {key!r} as not secret, so it could not read a secret value. First "
            "declare it with secret=True and publish the schema."
        )
        raise SchemaViolation(detail, key=key, place="", rule="writeOnly")
    return True if asked is None and not secrets.is_marked(state, key) else asked


def check_room(
    attempt: Attempt, ops: list[KeyOp], *, is_kept_aside: bool = False, is_temporary: bool = False
) -> None:
    """Deletes always have room, as does switching something off now.

    A timer or a proposal keeps a second value, and the comment.
    """
    state, request = attempt.node.state, attempt.request
    if attempt.quota.room_bytes(state, attempt.peers) > len(ops) * MOST_BYTES_PER_OP:
        return
    is_kept_aside = is_kept_aside or (isinstance(request, requests.Reviewable) and request.propose)
    if not is_kept_aside and len(ops) <= MAX_SWITCHES and all(_switches_off(attempt, op) for op in ops):
        return
    is_kept_aside |= is_temporary
    written_bytes = freed_bytes = key_overhead = document_overhead = 0
    for op in ops:
        old = state.keys.records.get(op.key)
        if op.value is not None:
            written_bytes += len(op.key) + len(op.value)
            key_overhead += 0 if old else overhead_of_key(op.key)
        if old and not is_kept_aside:
            freed_bytes += len(op.key) + len(old.value)
        if is_kept_aside or (op.secret and op.key not in state[secrets.MARKS]):
            document_overhead += overhead_of_document(op.key)
    if is_kept_aside and isinstance(request, requests.Write):
        written_bytes += len(request.comment)
    if written_bytes:
        growth_bytes = written_bytes - freed_bytes
        attempt.quota.check(
            state, attempt.peers, written_bytes, growth_bytes, key_overhead, document_overhead
        )


def now_secret(state: State) -> str:
    """The warning for a change that makes plain values secret."""
    is_soon = state.summary.version >= versions.PLAIN_VALUES_ARE_ENCRYPTED
    when = "" if is_soon else f" once they all run {versions.RELEASES[versions.PLAIN_VALUES_ARE_ENCRYPTED]}"
    return (
        f"Once a key is secret, its earlier values are masked, and the nodes encrypt them{when}. Earlier "
        "backups still hold them in clear, so change any that are still valid."
    )


def _secrecy_warning(attempt: Attempt, ops: list[KeyOp]) -> str | None:
    state = attempt.node.state
    if not (keys := [op.key for op in ops if op.secret and not secrets.is_secret(state, op.key)]):
        return None
    attempt.require_fresh()
    return now_secret(state) if any(key in state.keys.records for key in keys) else None


def _switches_off(attempt: Attempt, op: KeyOp) -> bool:
    """It cannot be repeated to fill the disk, since switching on again needs room, as do undeclared keys."""
    if not (op.value and is_switched_off(op.value)):
        return False
    state = attempt.node.state
    # Deletes always have room, so the two could alternate without end.
    if op.key in state.keys.deleted and attempt.quota.is_overdrawn(attempt.peers):
        return False
    old = state.keys.records.get(op.key)
    return not is_switched_off(old.value) if old else marks_of(state[SCHEMAS].get(op.key)).is_declared


def _plan_txn(attempt: Attempt, request: requests.Txn) -> WriteKeys:
    """Later operations win over earlier ones, so they are taken from the last."""
    principal, stamp = attempt.principal, attempt.node.state.summary.schemas_stamp
    imported = plan_bases(attempt, request.imported, request.file_id)
    ops: dict[str, KeyOp] = {}
    cleared: set[str] = set()
    later: Postponed = {}
    refusals = Refusals()
    # Secrecy stays on, also when a later put in the same transaction replaces the one that asks for it.
    marked = {
        op.key: op.secret for op in request.ops if isinstance(op, requests.Put) and op.secret is not None
    }
    for given in reversed(request.ops):
        if isinstance(given, requests.Put):
            key = principal.writable_key(given.key)
            try:
                value = with_declared_split(attempt, key, _checked(key, given))
                op = plan_put(attempt, key, value, _asked(attempt.node.state, key, marked.get(key)), later)
            except SchemaViolation as error:
                refusals.add(error)
                continue
        elif (given.key is None) == (given.prefix is None):
            raise Invalid("A delete operation needs either `key` or `prefix`, but not both.")
        elif given.key is not None:
            op = KeyOp(principal.writable_key(given.key), None)
        else:
            cleared.add(principal.writable_prefix(given.prefix or ""))
            continue
        if not cleared or cleared.isdisjoint(prefixes_of(op.key)):
            ops.setdefault(op.key, op)
    validate_postponed(later, refusals)
    key_checks, prefix_checks, lock_checks = [], [], []
    for check in request.checks:
        match check:
            case requests.Check(key=str(key), revision=int(revision), prefix=None, lock=None, token=None):
                key_checks.append((principal.readable_key(key), revision))
            case requests.Check(prefix=str(prefix), revision=int(revision), key=None, lock=None, token=None):
                prefix_checks.append((principal.readable_prefix(prefix), revision))
            case requests.Check(lock=str(name), token=int(token), key=None, prefix=None, revision=None):
                lock_checks.append((principal.lockable(name), token))
            case _:
                raise Invalid(
                    "A check needs `key` and `revision`, or `prefix` and `revision`, or `lock` and `token`."
                )
    if max(len(cleared), len(prefix_checks)) > MAX_PREFIXES:
        raise TooLarge(
            f"A transaction can check at most {MAX_PREFIXES} prefixes, and delete at most {MAX_PREFIXES}."
        )
    # The earliest revision of each prefix is the only one that can fail first.
    earliest = dict(sorted(prefix_checks, key=lambda check: -check[1]))
    return WriteKeys(
        list(reversed(ops.values())),
        stamp,
        tuple(key_checks),
        tuple(earliest.items()),
        tuple(outermost(cleared)),
        lock_checks=tuple(lock_checks),
        imported=imported,
    )


def _checked(key: str, put: requests.Put) -> bytes:
    try:
        return check_value(put.value)
    except (Invalid, TooLarge) as error:
        raise type(error)(f"For the key {key!r}: {error.detail}", key=key) from None
