"""The cluster's members, and which of them leads."""

import asyncio
from copy import copy
from functools import partial

from raftstore.model import requests
from raftstore.model.api.base import Done, Route
from raftstore.model.api.cluster import ClusterStatus
from raftstore.model.clock import monotonic_ms
from raftstore.model.errors import Conflict, Invalid, OutcomeUnknown
from raftstore.model.facts import fact
from raftstore.node.failures import Retired
from raftstore.node.peers import wire
from raftstore.node.peers.addresses import check_url, split_address
from raftstore.node.questions import ASK_TIMEOUT_S
from raftstore.node.status import cluster_status
from raftstore.operations.core.attempt import Attempt, Plan, admin_operation, operation
from raftstore.operations.core.commit import committed, first_outcome
from raftstore.raft.membership import Member
from raftstore.state.actions import Stale
from raftstore.state.documents import Summary
from raftstore.state.history import Note
from raftstore.state.members import ChangeMember, changed, check_address_is_free, enrolment, no_such_member


class EnrolMember(requests.Write[Summary]):
    """Has no HTTP route: it comes over the peer link, from a node that joins."""

    route = Route("", "", Summary)
    member: Member
    cluster_id: str
    supported_version: int
    may_replace: bool = False


@operation
async def enrol(attempt: Attempt, request: EnrolMember) -> Summary:
    state = attempt.node.state
    if request.cluster_id not in ("", state.summary.cluster_id):
        raise Invalid("That directory holds a node of another cluster. Use an empty directory.")
    if request.may_replace and (old := await attempt.read(partial(attempt.node.predecessor, request.member))):
        await committed(attempt, ChangeMember("remove", old))
    await committed(attempt, enrolment(state, request.member, request.supported_version))
    return await attempt.read(lambda state: copy(state.summary))


@admin_operation
def move_member(attempt: Attempt, request: requests.MoveMember) -> Plan:
    if not (request.url or request.peer):
        raise Invalid("Give `url`, `peer` or both.")
    url = check_url(request.url) if request.url else ""
    if request.peer:
        split_address(request.peer)
    attempt.require_fresh()
    member, own = _member(attempt, request.name), attempt.node.identity
    # A node knows where it is. When two have swapped addresses, one of them has to say so first.
    if request.peer and (member.id, request.peer) != (own.id, own.addresses.peer):
        check_address_is_free(attempt.node.state.summary.members, member.id, request.peer)
    return Plan(ChangeMember("move", Member(member.id, member.name, url=url, peer=request.peer or "")))


@admin_operation
async def remove_member(attempt: Attempt, request: requests.RemoveMember) -> Done:
    attempt.require_fresh()
    node, member = attempt.node, _member(attempt, request.name)
    if request.if_id and request.if_id != str(member.id):
        raise Conflict(f"Another node has joined under the name {member.name} since it was read.")
    removal = ChangeMember("remove", member)
    # The leader checks too, but for a moment it still counts a node that has just died.
    answering = await attempt.peers.reports(wire.AskReport())
    changed(node.state.summary.members, removal, answering, ())
    try:
        done: Done = await committed(attempt, removal)
    except OutcomeUnknown:
        # A node never applies its own removal. It is told of it, and stops.
        if member.id == node.identity.id and isinstance(node.failure, Retired) and node.failure.is_removed:
            return Done(node.state.summary.revision)
        raise
    return done


@admin_operation
async def transfer_leadership(attempt: Attempt, request: requests.TransferLeadership) -> ClusterStatus:
    attempt.require_fresh()
    if (old := attempt.node.view.leader) is None:
        raise Stale
    is_repeat = request.name is None and isinstance(first_outcome(attempt), int)
    if request.name != old.name and not is_repeat:
        new = await _successor(attempt, old, request.name)
        # On record first, since the handover may succeed after this request has given up on it.
        await committed(
            attempt, Note("member.transfer", new.name, fact("member.former_leader", name=old.name))
        )
        if not await attempt.peers.ask(old, wire.HandOver(new.id), bool, ASK_TIMEOUT_S):
            raise Stale
        while (leader := attempt.node.view.leader) is None or leader.id == old.id:
            if monotonic_ms() > attempt.deadline_ms - 1500:
                raise OutcomeUnknown(f"{new.name} has not taken over from {old.name} yet, but it still may.")
            await asyncio.sleep(0.005)
        if request.name and leader.id != new.id:
            raise Stale
    return await cluster_status(attempt.node, attempt.peers, attempt.quota)


async def _successor(attempt: Attempt, old: Member, name: str | None) -> Member:
    """The named voter, or else the one that is furthest along."""
    wanted = attempt.node.view.members.without(old.id).members if name is None else [_member(attempt, name)]
    reports = await attempt.peers.reports(wire.AskReport())
    if running := [member for member in wanted if member.voter and member.id in reports]:
        return max(running, key=lambda member: reports[member.id].last_index)
    if attempt.has_effect:
        raise OutcomeUnknown(f"{old.name} was asked to hand over, but its successor has stopped answering.")
    who = f"{name} is not a running voter" if name else "no other voter is running"
    raise Conflict(f"{old.name} cannot hand over: {who}.", revision=attempt.node.state.summary.revision)


def _member(attempt: Attempt, name: str) -> Member:
    if (member := attempt.node.state.summary.members.named(name)) is None:
        raise no_such_member(name)
    return member
