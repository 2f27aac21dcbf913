"""What imports remember. `raftstore.formats` does the comparing, and a transaction carries the result."""

from collections.abc import Iterable

from msgspec.structs import replace

from raftstore.model import requests
from raftstore.model.api.base import Accepted
from raftstore.model.api.imports import NOT_IN_FILE, Fingerprints, ImportedItem, ImportedPage, Recorded
from raftstore.model.errors import TooLarge
from raftstore.model.keys import check_key
from raftstore.model.limits import MAX_KEYS_PER_REVISION
from raftstore.operations.core.attempt import Attempt, Plan, operation
from raftstore.operations.core.paging import keys_after, take_page
from raftstore.operations.proposal_items import action_of, up_to_date
from raftstore.state.approvals import PROPOSALS, find
from raftstore.state.documents import KeyOp
from raftstore.state.imports import IMPORTED, ImportBase, ImportBases, RecordBases
from raftstore.state.secrets import was_secret
from raftstore.state.state import overhead_of_document


@operation
async def list_imported(attempt: Attempt, request: requests.ListImported) -> ImportedPage:
    visible = attempt.principal.visible(request.prefix)
    bases = await attempt.read(lambda state: dict(state[IMPORTED]))
    keys, following = take_page(await keys_after(bases, visible, request), request.limit, len, str)
    items = [_item_of(attempt, key, bases[key].of_file(request.file_id)) for key in keys]
    return ImportedPage(items, following)


@operation
def record_import(attempt: Attempt, request: requests.RecordImport) -> Plan | Recorded:
    bases = plan_bases(attempt, request.imported, request.file_id)
    if not bases:
        return Recorded(0)
    attempt.quota.check(
        attempt.node.state, attempt.peers, sum(map(len, bases)), 0, 0, 0
    )  # for its audit entry
    return Plan(RecordBases(bases), reply=Recorded(len(bases)))


def plan_bases(attempt: Attempt, fingerprints: Fingerprints, file_id: str) -> ImportBases:
    """A key that an import leaves unchanged needs no permission, so one without it is skipped."""
    if not fingerprints:
        return {}
    if len(fingerprints) > MAX_KEYS_PER_REVISION:
        raise TooLarge(f"`imported` can name at most {MAX_KEYS_PER_REVISION:,} keys.")
    attempt.require_fresh()
    attempt.may_block()
    state, may_write = attempt.node.state, attempt.principal.rights.may_write
    if state.summary.version < RecordBases.since_version:
        return {}
    bases = {
        key: None if fingerprint is None else _base_of(attempt, key, fingerprint, file_id)
        for key, fingerprint in fingerprints.items()
        if may_write(check_key(key))
    }
    if new := [key for key, base in bases.items() if base and key not in state[IMPORTED]]:
        attempt.quota.check(state, attempt.peers, 0, 0, 0, sum(map(overhead_of_document, new)))
    return bases


def earlier_proposal(attempt: Attempt, plan: Plan) -> str | None:
    """The caller's open proposal of the same import, as when a CI job runs twice."""
    by, wanted = attempt.principal.signature, _comparable(attempt, plan.action.carried())
    for name, each in attempt.node.state[PROPOSALS].copy().items():
        if (
            (each.state, each.by.author, each.by.person) == ("open", by.author, by.person)
            and len(each.ops) == len(wanted)
            and _comparable(attempt, each.ops) == wanted
            and getattr(action_of(each), "rollout", None) == getattr(plan.action, "rollout", None)
        ):
            return name
    return None


async def propose_once(attempt: Attempt, plan: Plan, name: str) -> Plan | Accepted:
    """Keeps the earlier proposal with its approvals. One that is outdated, or may differ, is replaced."""
    earlier = await up_to_date(attempt, find(attempt.node.state, name))
    may_differ = not attempt.principal.shows_secrets and any(op.is_encrypted for op in earlier.ops)
    if earlier.state != "open" or may_differ:
        return replace(plan, warning=plan.warning or earlier.warning or None, replaces=name)
    return Accepted(int(name), "The same change was proposed before, so no new proposal was made.")


def _comparable(attempt: Attempt, ops: Iterable[KeyOp]) -> set[KeyOp]:
    """Someone who may not see a secret must not learn that they have guessed it."""
    return {
        KeyOp(op.key, attempt.reveal(op.key, op.value) if attempt.reveal else b"", op.secret)
        if op.value and op.is_encrypted
        else op
        for op in ops
    }


def _base_of(attempt: Attempt, key: str, fingerprint: str, file_id: str) -> ImportBase:
    state = attempt.node.state
    since = earlier.since if (earlier := state[IMPORTED].get(key)) else state.summary.revision
    overridden = earlier.overridden_by(file_id) if earlier else ()
    if fingerprint == NOT_IN_FILE:
        return ImportBase(b"", 0, since, file_id, overridden)
    encrypted = attempt.node.vault.encrypt(_bound_to(key), fingerprint.encode())
    return ImportBase(encrypted, state.keys.revision_of(key), since, file_id, overridden)


def _item_of(attempt: Attempt, key: str, base: ImportBase) -> ImportedItem:
    is_shown = attempt.principal.shows_secrets or not was_secret(attempt.node.state, key, base.revision)
    fingerprint = None if base.fingerprint else NOT_IN_FILE
    if base.fingerprint and is_shown:
        fingerprint = attempt.node.vault.decrypt(_bound_to(key), base.fingerprint).decode()
    return ImportedItem(key, fingerprint, base.revision, base.since, base.file_id)


def _bound_to(key: str) -> str:
    """No key has this name, so the ciphertext can never pass for a value."""
    return f"/imported/{key}"
