"""Applies one committed entry to the state. Each action makes its checks before it changes anything."""

from msgspec.structs import replace

from raftstore.model.errors import Conflict, NotFound, StoreError
from raftstore.raft.log import Entry
from raftstore.state import commands
from raftstore.state import keys as writes
from raftstore.state.commands import Command, Stale, decode_command
from raftstore.state.documents import SEALED, KeyOp, Receipt, Scheduled, Signature
from raftstore.state.state import State

RECEIPT_MS = 600_000
# Past this many receipts, those older than a minute make room.
CROWDED_RECEIPTS = 100_000
CROWDED_RECEIPT_MS = 60_000

VALUE_ACTIONS = (commands.WriteKeys, commands.Schedule)
# A revision, or for a scheduled change its id.
Outcome = int | StoreError | Stale


def apply(state: State, index: int, entry: Entry) -> Outcome:
    """The caller moves `summary.position`, once for all the entries that it applies together."""
    summary = state.summary
    if entry.time_ms > summary.time_ms:
        summary.time_ms = entry.time_ms
        _forget_old_receipts(state)
    if entry.members is not None:
        summary.removed += tuple(old.id for old in summary.members.members if not entry.members.get(old.id))
        summary.members = entry.members
    if not entry.data:
        return summary.revision
    command = decode_command(entry.data)
    if command.receipt_key and (first := recall(state, command.receipt_key, command.fingerprint)) is not None:
        return first
    # A membership has taken effect already. Its leader checked the guards before appending it.
    if entry.members is None and is_stale(state, command):
        return Stale()
    outcome: Outcome
    try:
        outcome = _perform(state, index, command)
    except Stale:
        return Stale()
    except StoreError as error:
        outcome = error.with_traceback(None)
    if command.receipt_key:
        kept = outcome if isinstance(outcome, int) else outcome.to_problem()
        state.remember(Receipt(index, command.receipt_key, command.fingerprint, summary.time_ms, kept))
    return outcome


def recall(state: State, receipt_key: bytes, fingerprint: bytes) -> int | StoreError | None:
    """The outcome of the first command with this idempotency key, if there was one."""
    if (receipt := state.receipts.get(receipt_key)) is None:
        return None
    if receipt.fingerprint != fingerprint:
        return Conflict(
            "This Idempotency-Key was used for another request, or to create a token. Use a new one.",
            revision=state.summary.revision,
        )
    return receipt.outcome if isinstance(receipt.outcome, int) else StoreError.from_problem(receipt.outcome)


def is_stale(state: State, command: Command) -> bool:
    """Whether the account, the schemas or the secrecy that the command was worked out under have changed."""
    if command.by.stamp:
        account = state.accounts.get(command.by.author)
        if account is None or account.stamp != command.by.stamp:
            return True
    action = command.action
    if not isinstance(action, VALUE_ACTIONS):
        return False
    if action.schemas_stamp != state.summary.schemas_stamp:
        return True
    for op in ops_of(action) if state.secret_until else ():
        if (
            op.secret is None
            and op.value is not None
            and op.value.startswith(SEALED) != state.is_secret(op.key)
        ):
            return True
    return False


def ops_of(action: commands.WriteKeys | commands.Schedule) -> list[KeyOp]:
    return action.ops if isinstance(action, commands.WriteKeys) else [action.op]


def no_such_scheduled(name: str) -> NotFound:
    return NotFound(f"There is no scheduled change {name[:40]!r}. It may have been applied.")


def no_such_schema(prefix: str) -> NotFound:
    return NotFound(f"There is no schema for {prefix!r}.")


def _perform(state: State, index: int, command: Command) -> int:
    summary, by = state.summary, command.by
    match action := command.action:
        case commands.WriteKeys():
            return writes.apply_write(state, action, by)
        case commands.Schedule(op, _, due_ms, ttl_ms, if_revision):
            # Whatever the key is by then, a value that was written as a secret stays one.
            op = replace(op, secret=True) if op.value and op.value.startswith(SEALED) else op
            state.set(state.scheduled, str(index), Scheduled(due_ms, op, ttl_ms, if_revision, by))
            summary.schedule_stamp = index
            _audit(state, by, "schedule.create", op.key, f"id {index}")
            return index
        case commands.Unschedule(name):
            if (change := state.scheduled.get(name)) is None:
                raise no_such_scheduled(name)
            state.set(state.scheduled, name, None)
            _audit(state, by, "schedule.cancel", change.op.key, f"id {name}")
        case commands.FinishTemporary():
            writes.end_temporary(state, action, by)
            _audit(state, by, "temporary.keep" if action.keep else "temporary.end", action.key)
        case commands.FireTimers():
            writes.fire_timers(state)
        case commands.SetSchema():
            _set_schema(state, index, action, by)
        case commands.SetAccount():
            _set_account(state, index, action, by)
        case commands.SetKeyring(keyring, holders):
            if any(member.id not in holders for member in summary.members.members):
                raise Stale
            if keyring.generation != summary.keyring.generation + 1:
                raise Conflict("The cluster secret was rotated meanwhile.", revision=summary.revision)
            summary.keyring = keyring
            _audit(state, by, "secret.rotate", "cluster")
        case commands.CompactHistory(oldest_revision):
            summary.oldest_revision = max(summary.oldest_revision, min(oldest_revision, summary.revision))
            summary.floor_revision = max(summary.floor_revision, summary.oldest_revision - 1)
            state.keys.forget_deletions(summary.floor_revision)
            _audit(state, by, "history.compact", f"before revision {summary.oldest_revision}")
            return summary.oldest_revision
        case commands.ChangeMember(verb, member):
            _audit(state, by, f"member.{verb}", member.name, f"{member.url} {member.peer}".strip())
        case commands.Note(name, subject, detail):
            _audit(state, by, name, subject, detail)
    return summary.revision


def _set_schema(state: State, index: int, action: commands.SetSchema, by: Signature) -> None:
    if action.schema is None and action.prefix not in state.schemas:
        raise no_such_schema(action.prefix)
    if action.schema is not None and (
        action.schedule_stamp != state.summary.schedule_stamp
        or state.keys.last_change(action.prefix) > action.revision
    ):
        raise Stale
    # In this order, a planner on another thread that reads the new stamp also reads the new schema.
    state.set(state.schemas, action.prefix, action.schema)
    state.summary.schemas_stamp = index
    verb = "schema.put" if action.schema else "schema.delete"
    _audit(state, by, verb, action.prefix, (action.schema or b"").decode())


def _set_account(state: State, index: int, action: commands.SetAccount, by: Signature) -> None:
    old, new = state.accounts.get(action.name), action.account
    if (old.stamp if old else 0) != action.stamp:
        raise Stale
    detail = ""
    if new is not None:
        created, created_ms = (old.created, old.created_ms) if old else (index, state.summary.time_ms)
        new = replace(new, stamp=index, created=created, created_ms=created_ms)
        detail = new.rights.describe() if new.active else "deactivated"
    state.set(state.accounts, action.name, new)
    kind, _, name = action.name.partition(":")
    _audit(state, by, f"{kind}.{action.verb}", name, detail)


def _audit(state: State, by: Signature, action: str, subject: str, detail: str = "") -> None:
    state.delta.audit.append(
        (action, subject, detail, by.author, by.person, state.summary.time_ms, by.comment)
    )


def _forget_old_receipts(state: State) -> None:
    order = state.receipt_order
    while order:
        keep_ms = CROWDED_RECEIPT_MS if len(order) > CROWDED_RECEIPTS else RECEIPT_MS
        if state.summary.time_ms - order[0].time_ms <= keep_ms:
            return
        receipt = order.popleft()
        del state.receipts[receipt.key]
        state.summary.first_receipt = receipt.index + 1
