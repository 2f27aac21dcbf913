"""The four ways in which a data directory gets a node: a new cluster, a join, a restore and a recovery."""

import asyncio
import secrets
import shutil
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from raftstore.model.clock import wall_ms
from raftstore.model.errors import Invalid
from raftstore.model.names import check_node_name
from raftstore.node.backups import revocations
from raftstore.node.backups.location import Location
from raftstore.node.lifecycle.origin import Charter, Origin
from raftstore.node.peers import wire
from raftstore.node.peers.operator import ask_node
from raftstore.node.secrets.vault import ClusterSecret
from raftstore.raft.membership import Member, Membership
from raftstore.state.accounts import AccountRecord, SetAccount
from raftstore.state.backups import RESTORES, Restore
from raftstore.state.documents import Keyring, Summary
from raftstore.state.state import State
from raftstore.storage import database
from raftstore.storage.backup import read_backup
from raftstore.storage.checkpoint import Checkpoint
from raftstore.storage.directory import Addresses, DataDirectory, NodeIdentity, Secret


def new_identity(name: str, addresses: Addresses) -> NodeIdentity:
    return NodeIdentity(_new_id(), check_node_name(name), addresses)


def member_of(identity: NodeIdentity, *, voter: bool = False) -> Member:
    return Member(identity.id, identity.name, voter, identity.addresses.url, identity.addresses.peer)


def draft_charter(
    secret: ClusterSecret, label: str, accounts: dict[str, AccountRecord], voters: Membership
) -> Charter:
    return Charter(_origin(voters), label, secret.wrap(1), accounts)


def init(
    homes: dict[Path, NodeIdentity], secret: ClusterSecret, label: str, accounts: dict[str, AccountRecord]
) -> str:
    """A new cluster whose voters are these nodes. Returns its id."""
    charter = draft_charter(secret, label, accounts, _voters(*homes.values()))
    for path, identity in homes.items():
        with DataDirectory(path).create() as directory:
            become_founder(directory, identity, secret, charter)
    return charter.origin.cluster_id


def become_founder(
    directory: DataDirectory, identity: NodeIdentity, secret: ClusterSecret, charter: Charter
) -> None:
    _lay_out(directory, charter.first_state(), secret)
    has_moved = member_of(identity, voter=True) not in charter.origin.members.members
    directory.save_identity(replace(identity, has_moved=has_moved, version=charter.origin.version))


def become_learner(
    directory: DataDirectory, identity: NodeIdentity, secret: ClusterSecret, cluster: Summary
) -> None:
    """With an empty state. The leader sends a snapshot once the node runs."""
    empty = Summary(cluster.cluster_id, cluster.label, cluster.members, cluster.keyring)
    _lay_out(directory, State(empty), secret)
    directory.save_identity(replace(identity, version=cluster.version))


def check_secret(keyring: Keyring, secret: ClusterSecret) -> None:
    if keyring.fingerprint != secret.fingerprint:
        raise Invalid("The cluster secret has just changed. Put the current one in RAFTSTORE_SECRET.")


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
        become_learner(directory, identity, secret, cluster)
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
    check_secret(cluster.keyring, secret)
    return cluster


def check_backup(backup: Path, secret: ClusterSecret | None) -> State:
    state = read_backup(backup)
    if secret and secret.fingerprint != state.summary.keyring.fingerprint:
        raise Invalid(f"{backup} was made under another cluster secret. Put that one in RAFTSTORE_SECRET.")
    return state


def restore(
    backup: Path, path: Path, identity: NodeIdentity, secret: ClusterSecret, location: Location | None = None
) -> Summary:
    state = check_backup(backup, secret)
    revoked = asyncio.run(revocations.since(location, state)) if location else []
    _origin(_voters(identity)).restore(state, revoked)
    with DataDirectory(path).create() as directory:
        _lay_out(directory, state, secret, backup)
        directory.save_identity(replace(identity, version=state.summary.version))
    return state.summary


def restore_unattended(
    directory: DataDirectory,
    identity: NodeIdentity,
    secret: ClusterSecret,
    state: State,
    backup: Path,
    backup_ms: int,
    revoked: list[SetAccount],
) -> None:
    """`state` is the checked backup's. The restore stays on record until an administrator confirms it."""
    lost_id, record = state.summary.cluster_id, Restore(backup_ms, state.summary.revision)
    _origin(_voters(identity)).restore(state, revoked)
    state.set(RESTORES, lost_id, record)
    state.summary.last_backup_ms = backup_ms
    _lay_out(directory, state, secret, backup)
    directory.save_identity(replace(identity, version=state.summary.version))


def recover(directory: DataDirectory) -> tuple[Summary, str | None]:
    """Also returns any damage to the log, which is then set aside."""
    identity = directory.identity
    with closing(Checkpoint(directory.database)) as checkpoint:
        state = checkpoint.load()
        if state.summary.position.index == 0:
            raise Invalid(f"{identity.name} never caught up, so it holds no data. Recover another node.")
        damage = _origin(_voters(identity)).recover(state, directory.wal())
        directory.update_identity(version=state.summary.version)
        checkpoint.save(*state.take_delta())
    if damage:
        directory.wal_folder.path.rename(directory.path / f"wal-damaged-{state.summary.cluster_id}")
        directory.wal().create()
    directory.retire(None)
    return state.summary, damage


def _voters(*identities: NodeIdentity) -> Membership:
    return Membership(tuple(member_of(identity, voter=True) for identity in identities))


def _origin(voters: Membership) -> Origin:
    return Origin(_new_id(), voters, wall_ms())


def _lay_out(
    directory: DataDirectory, state: State, secret: ClusterSecret, copy_of: Path | None = None
) -> None:
    # What an attempt that was cut short has left.
    shutil.rmtree(directory.wal_folder.path, ignore_errors=True)
    for leftover in directory.path.glob(f"{directory.database.name}*"):
        leftover.unlink()
    directory.save_secrets([Secret(state.summary.keyring.generation, secret.text)])
    directory.wal().create()
    with closing(Checkpoint(directory.database, create=True)) as checkpoint:
        if copy_of:
            checkpoint.overwrite(copy_of)
        checkpoint.save(*state.take_delta())


def _new_id() -> str:
    return secrets.token_hex(8)
