"""Setting and reading protections. `commit` and the state machine enforce them."""

from raftstore.model import requests
from raftstore.model.api.approvals import ProtectionItem, Protections
from raftstore.model.keys import check_prefix, overlap
from raftstore.operations.core.attempt import Attempt, Plan, admin_operation, operation
from raftstore.operations.core.paging import page_of_names
from raftstore.operations.naming import check_granted, has_keys
from raftstore.state.protections import PROTECTIONS, ProtectionRecord, SetProtection, no_such_protection
from raftstore.state.schemas import described_under


@operation
async def list_protections(attempt: Attempt, request: requests.ListProtections) -> Protections:
    visible = attempt.principal.visible(request.prefix)
    found = await attempt.read(lambda state: dict(state[PROTECTIONS]))
    prefixes, following = page_of_names((each for each in sorted(found) if overlap([each], visible)), request)
    return Protections([protection_item(prefix, found[prefix]) for prefix in prefixes], following)


@operation
async def get_protection(attempt: Attempt, request: requests.GetProtection) -> ProtectionItem:
    prefix = check_prefix(request.prefix)
    is_visible = bool(attempt.principal.visible(prefix))
    if not (is_visible and (protection := await attempt.read(lambda state: state[PROTECTIONS].get(prefix)))):
        raise no_such_protection(prefix)
    return protection_item(prefix, protection)


@admin_operation
async def put_protection(attempt: Attempt, request: requests.PutProtection) -> Plan:
    await check_granted(attempt, request.prefix)
    if request.rollout:
        request.rollout.check()
    protection = ProtectionRecord(request.approvals, request.comment_required, request.rollout)
    prefix, warning = check_prefix(request.prefix), None
    if not (request.approvals or request.comment_required or request.rollout):
        warning = "This protection has no effect, because it needs no approval, comment or rollout."
    elif prefix and not (
        await has_keys(attempt, prefix)
        or await attempt.read(lambda state: any(described_under(state, [prefix])))
    ):
        warning = f"There is no key or setting under {prefix!r} yet. Check the spelling."
    return Plan(SetProtection(prefix, protection, request.if_version), warning)


@admin_operation
def delete_protection(attempt: Attempt, request: requests.DeleteProtection) -> Plan:
    return Plan(SetProtection(check_prefix(request.prefix), None, request.if_version))


def protection_item(prefix: str, protection: ProtectionRecord) -> ProtectionItem:
    return ProtectionItem(
        prefix, protection.approvals, protection.comment_required, protection.version, protection.rollout
    )
