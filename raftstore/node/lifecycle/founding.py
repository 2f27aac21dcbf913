"""The four ways in which a data directory gets a node: a new cluster, a join, a restore and a recovery."""

import secrets
import shutil
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from raftstore.model.errors import Invalid
from raftstore.model.names import check_node_name
from raftstore.node.lifecycle.origin import Origin
from raftstore.node.peers import wire
from raftstore.node.peers.operator import ask_node
from raftstore.node.vault import ClusterSecret
from raftstore.raft.membership import Member, Membership
from raftstore.state.accounts import AccountRecord, SetAccount
from raftstore.state.documents import Summary
from raftstore.state.state import State
from raftstore.storage import database
from raftstore.storage.backup import read_backup
from raftstore.storage.checkpoint import SqliteCheckpoint
from raftstore.storage.directory import Addresses, DataDirectory, NodeIdentity, Secret


def new_identity(name: str, addresses: Addresses) -> NodeIdentity:
    return NodeIdentity(_new_id(), check_node_name(name), addresses)


def member_of(identity: NodeIdentity, *, voter: bool = False) -> Member:
    return Member(identity.id, identity.name, voter, identity.addresses.url, identity.addresses.peer)


def init(
    homes: dict[Path, NodeIdentity], secret: ClusterSecret, label: str, accounts: dict[str, AccountRecord]
) -> Summary:
    """A new cluster whose voters are these nodes. Each starts from the same checkpoint."""
    state = State(Summary("", label, Membership(), secret.wrap(1)))
    creations = [SetAccount(name, account, 0, "create") for name, account in accounts.items()]
    _origin(homes.values()).found(state, creations)
    first = None
    for path, identity in homes.items():
        with DataDirectory(path).create() as directory:
            _lay_out(directory, state, secret, first)
            directory.save_identity(replace(identity, version=state.summary.version))
        first = directory.database
    return state.summary


def join(path: Path, identity: NodeIdentity, secret: ClusterSecret, through: str) -> Summary:
    """The node's id is on disk before it enrols, so a repeat enrols the same member."""
    directory = DataDirectory(path)
    if directory.is_node:
        return _join_again(directory, identity, secret, through)
    with directory if directory.joining else directory.create():
        if earlier := directory.joining:
            identity = replace(identity, id=earlier.id)
        directory.save_joining(identity)
        cluster = _enrol(identity, secret, through)
        # An empty state. The leader sends a snapshot once the node runs.
        empty = Summary(cluster.cluster_id, cluster.label, cluster.members, cluster.keyring)
        _lay_out(directory, State(empty), secret)
        directory.save_identity(replace(identity, version=cluster.version))
    return cluster


def _join_again(
    directory: DataDirectory, identity: NodeIdentity, secret: ClusterSecret, through: str
) -> Summary:
    """Needs the lock only to change the node's addresses, so a provisioning script may repeat it freely."""
    stored = directory.identity
    if stored.name != identity.name:
        raise Invalid(f"{directory.path} already holds the node {stored.name}. Use an empty directory.")
    directory.check_not_retired()
    with database.reading(directory.database) as db:
        cluster_id = database.read_summary(db).cluster_id
    if identity.addresses == stored.addresses:
        return _enrol(stored, secret, through, cluster_id)
    with directory:
        moved = replace(stored, addresses=identity.addresses)
        cluster = _enrol(moved, secret, through, cluster_id)
        directory.save_identity(moved)
    return cluster


def _enrol(identity: NodeIdentity, secret: ClusterSecret, through: str, cluster_id: str = "") -> Summary:
    cluster: Summary = ask_node(through, secret, wire.Enrol(member_of(identity), cluster_id), Summary)
    if (member := cluster.members.get(identity.id)) and member.name != identity.name:
        raise Invalid(f"An earlier raft_join enrolled this directory as {member.name}. Give that name.")
    if cluster.keyring.fingerprint != secret.fingerprint:
        raise Invalid("The cluster secret has just been rotated. Run raft_join again with the new one.")
    return cluster


def check_backup(backup: Path, secret: ClusterSecret | None) -> State:
    state = read_backup(backup)
    if secret and secret.fingerprint != state.summary.keyring.fingerprint:
        raise Invalid(f"{backup} was made under another cluster secret. Put that one in RAFTSTORE_SECRET.")
    return state


def restore(backup: Path, path: Path, identity: NodeIdentity, secret: ClusterSecret) -> Summary:
    state = check_backup(backup, secret)
    _origin([identity]).restore(state)
    with DataDirectory(path).create() as directory:
        _lay_out(directory, state, secret, backup)
        directory.save_identity(replace(identity, version=state.summary.version))
    return state.summary


def recover(directory: DataDirectory) -> tuple[Summary, str | None]:
    """Also returns any damage to the log, which is then set aside."""
    identity = directory.identity
    with closing(SqliteCheckpoint(directory.database)) as checkpoint:
        state = checkpoint.load()
        if state.summary.position.index == 0:
            raise Invalid(f"{identity.name} never caught up, so it holds no data. Recover another node.")
        damage = _origin([identity]).recover(state, directory.wal())
        directory.update_identity(version=state.summary.version)
        checkpoint.save(*state.take_delta())
    if damage:
        directory.wal_folder.path.rename(directory.path / f"wal-damaged-{state.summary.cluster_id}")
        directory.wal().create()
    directory.retire(None)
    return state.summary, damage


def _origin(voters: Iterable[NodeIdentity]) -> Origin:
    members = Membership(tuple(member_of(identity, voter=True) for identity in voters))
    return Origin(_new_id(), members, time.time_ns() // 1_000_000)


def _lay_out(
    directory: DataDirectory, state: State, secret: ClusterSecret, copy_of: Path | None = None
) -> None:
    shutil.rmtree(directory.wal_folder.path, ignore_errors=True)  # of a join that was cut short
    directory.save_secrets([Secret(state.summary.keyring.generation, secret.text)])
    directory.wal().create()
    with closing(SqliteCheckpoint(directory.database, create=True)) as checkpoint:
        if copy_of:
            checkpoint.overwrite(copy_of)
        checkpoint.save(*state.take_delta())


def _new_id() -> str:
    return secrets.token_hex(8)
