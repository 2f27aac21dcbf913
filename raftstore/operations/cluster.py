"""Running the cluster: its status, members, leader, secret and backups."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from copy import copy

from raftstore.model import replies, requests
from raftstore.model.backups import with_digest
from raftstore.model.errors import Conflict, Invalid, OutcomeUnknown, QuotaExceeded, Unavailable
from raftstore.model.status import ClusterStatus
from raftstore.node.driver.host import Retired
from raftstore.node.driver.members import changed, no_such_member
from raftstore.node.peers import wire
from raftstore.node.peers.addresses import check_url, split_address
from raftstore.node.peers.questions import NodeReport
from raftstore.node.status import cluster_status
from raftstore.node.thread import monotonic_ms
from raftstore.node.vault import ClusterSecret, new_secret
from raftstore.operations.attempt import Attempt, Stream, operation
from raftstore.raft.membership import Member
from raftstore.state.commands import ChangeMember, Note, SetKeyring, Stale
from raftstore.state.documents import Summary
from raftstore.state.machine import recall
from raftstore.storage.backup import open_backup
from raftstore.storage.directory import Secret

ASK_TIMEOUT_S = 1.5


class EnrolMember(requests.Write[Summary]):
    """Has no HTTP route: it comes over the peer link, from `raft_join`."""

    route = requests.Route("", "", Summary)
    member: Member
    cluster_id: str


@operation
async def get_cluster(attempt: Attempt, request: requests.GetCluster) -> ClusterStatus:
    status = await cluster_status(attempt.node, attempt.peers, attempt.quota, activity=request.activity)
    if not attempt.principal.is_current(attempt.node.state):
        raise Stale
    return status


@operation
async def enrol(attempt: Attempt, request: EnrolMember) -> Summary:
    if request.cluster_id not in ("", attempt.node.state.summary.cluster_id):
        raise Invalid("That directory holds a node of another cluster. Use an empty directory.")
    await attempt.propose(ChangeMember("add", request.member))
    return await attempt.read(lambda state: copy(state.summary))


@operation
async def move_member(attempt: Attempt, request: requests.MoveMember) -> replies.Done:
    attempt.principal.require_admin()
    if not (request.url or request.peer):
        raise Invalid("Give `url`, `peer` or both.")
    url = check_url(request.url) if request.url else ""
    if request.peer:
        split_address(request.peer)
    member = await _member(attempt, request.name)
    return await attempt.do(
        ChangeMember("move", Member(member.id, member.name, url=url, peer=request.peer or ""))
    )


@operation
async def remove_member(attempt: Attempt, request: requests.RemoveMember) -> replies.Done:
    attempt.principal.require_admin()
    member = await _member(attempt, request.name)
    removal = ChangeMember("remove", member)
    # The leader checks too, but for a moment it still counts a node that has just died.
    answering = await attempt.peers.reports(wire.AskReport())
    changed(attempt.node.state.summary.members, removal, answering, ())
    try:
        return await attempt.do(removal)
    except OutcomeUnknown:
        # A node never applies its own removal. It is told of it, and stops.
        failure = attempt.node.thread.failure
        if member.id == attempt.node.identity.id and isinstance(failure, Retired) and failure.is_removed:
            return replies.Done(attempt.node.state.summary.revision)
        raise


@operation
async def transfer_leadership(attempt: Attempt, request: requests.TransferLeadership) -> ClusterStatus:
    attempt.principal.require_admin()
    raft, revision = attempt.node.driver.raft, await attempt.revision()
    target = None if request.name is None else await _member(attempt, request.name)
    if (old := raft.log.members.get(raft.leader)) is None:
        raise Stale
    if target is None or target.id != old.id:
        if not await attempt.peers.ask(
            old, wire.HandOver(target.id if target else None), bool, ASK_TIMEOUT_S
        ):
            who = f"{target.name} is not a running voter" if target else "no other voter is running"
            raise Conflict(f"{old.name} cannot hand over: {who}.", revision=revision)
        while (new := raft.log.members.get(raft.leader)) is None or new.id == old.id:
            if monotonic_ms() > attempt.deadline_ms - 1500:
                raise Unavailable(f"Nobody took over from {old.name}. See raft_status.")
            await asyncio.sleep(0.005)
        if target and new.id != target.id:
            raise Stale
        await attempt.propose(Note("member.transfer", new.name, f"from {old.name}"))
    return await cluster_status(attempt.node, attempt.peers, attempt.quota)


@operation
async def rotate_secret(attempt: Attempt, request: requests.RotateSecret) -> replies.NewSecret:
    attempt.principal.require_admin()
    node, peers = attempt.node, attempt.peers
    summary = await attempt.read(lambda state: copy(state.summary))
    if recall(node.state, attempt.receipt_key, attempt.fingerprint) is None:
        secret, generation = ClusterSecret(new_secret("rss")), summary.keyring.generation + 1
        offer = wire.OfferSecret(Secret(generation, secret.text))
        try:
            # First a question that changes nothing, so that a refused rotation leaves no secret behind.
            for question, reply in ((wire.AskReport(), NodeReport), (offer, bool)):
                await asyncio.gather(
                    *(peers.ask(member, question, reply, ASK_TIMEOUT_S) for member in summary.members.members)
                )
        except Unavailable as error:
            detail = f"{error.detail} Every member must take the new secret: start that one, or remove it."
            raise Conflict(detail, revision=summary.revision) from None
        keyring = secret.wrap(generation, node.vault.keys)
        await attempt.propose(SetKeyring(keyring, tuple(member.id for member in summary.members.members)))
    keyring = node.state.summary.keyring
    while monotonic_ms() < attempt.deadline_ms - 1000:
        reports = await peers.reports(wire.AskReport())
        if [report.secret_in_force for report in reports.values()] == [keyring.fingerprint] * len(
            peers.members
        ):
            break
        await asyncio.sleep(0.1)
    return replies.NewSecret(node.thread.keychain.named_by(keyring).text)


@operation
async def backup(attempt: Attempt, request: requests.Backup) -> Stream:
    attempt.principal.require(attempt.principal.rights.backs_up, "backup")
    await attempt.revision()
    await attempt.node.saved(attempt.deadline_ms)
    space = attempt.peers.space
    # The copy lies beside the database, and must leave the WAL room to grow.
    if space.free_bytes - space.database_bytes < attempt.quota.reserve_bytes // 2:
        raise QuotaExceeded(
            f"{attempt.node.identity.name} has no room for a copy of its database. Use another node."
        )
    try:
        file, size_bytes = await asyncio.to_thread(open_backup, attempt.node.directory.database)
    except OSError as error:
        raise QuotaExceeded(f"{attempt.node.identity.name} {error.strerror}. Use another node.") from None
    with suppress(Unavailable, OutcomeUnknown, Stale):  # a backup matters most when the cluster is failing
        await attempt.node.propose(
            attempt.command(Note("cluster.backup", attempt.node.identity.name)), monotonic_ms() + 1000
        )

    async def chunks() -> AsyncGenerator[bytes, None]:
        source = with_digest(file)
        while chunk := await asyncio.to_thread(next, source, b""):
            yield chunk

    return Stream(chunks(), {"Content-Type": request.route.reply, "Content-Length": str(size_bytes)})


async def _member(attempt: Attempt, name: str) -> Member:
    if (member := await attempt.read(lambda state: state.summary.members.named(name))) is None:
        raise no_such_member(name)
    return member
