"""A log entry's data: an action with its signature, encoded as the cluster's version demands."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Struct

from raftstore.model.errors import UpgradePending
from raftstore.model.since import Since
from raftstore.state.actions import Action, stored_kinds
from raftstore.state.approvals import ProposalNotes
from raftstore.state.documents import Signature
from raftstore.state.keys import WriteKeys
from raftstore.state.schedules import SCHEDULED
from raftstore.state.state import State
from raftstore.state.versions import LATEST_VERSION, encode_command

if TYPE_CHECKING:
    AnyAction = Action
else:
    AnyAction = reduce(operator.or_, stored_kinds())


class Command(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """`receipt_key` stands for the caller and their idempotency key, and `fingerprint` for the request.

    With `is_proposal` the action is stored for approval. With `approves` it is that proposal's action.
    """

    action: AnyAction
    by: Signature
    receipt_key: bytes = b""
    fingerprint: bytes = b""
    is_proposal: Annotated[bool, Since(2)] = False
    approves: Annotated[str, Since(2)] = ""
    notes: Annotated[ProposalNotes | None, Since(3, is_automatic=True)] = None
    # The command is stale if anything under these prefixes changes after this revision.
    unchanged: Annotated[tuple[tuple[str, ...], int] | None, Since(3, is_automatic=True)] = None
    # The scheduled changes that validators have accepted it with. It is stale unless they all still wait.
    validated_with: Annotated[tuple[str, ...], Since(3, is_automatic=True)] = ()

    def has_lost_guard(self, state: State) -> bool:
        if self.unchanged is None:
            return False
        prefixes, revision = self.unchanged
        changes = map(state[SCHEDULED].get, self.validated_with)
        is_waiting = all(change and change.is_waiting for change in changes)
        return not is_waiting or any(state.may_have_changed(prefix, revision) for prefix in prefixes)


decode_action: Callable[[bytes], Action] = msgspec.msgpack.Decoder(AnyAction).decode
decode_command = msgspec.msgpack.Decoder(Command).decode


def decode_forwarded(data: bytes, version: int) -> Command:
    """Refuses what a node of that version would not understand whole, whoever proposed it."""
    try:
        command = decode_command(data)
    except msgspec.DecodeError as error:
        raise _unknown(version, str(error)) from None
    # Decoding drops an unknown field of a nested document. A write of keys has none, and is spared the check.
    if version == LATEST_VERSION and isinstance(command.action, WriteKeys):
        return command
    # Its proposer may not have heard yet that the version has risen.
    sent = msgspec.msgpack.decode(data)
    if any(msgspec.msgpack.decode(encode_command(command, each)) == sent for each in range(version, 0, -1)):
        return command
    raise _unknown(version, "it has an unknown field")


def _unknown(version: int, reason: str) -> UpgradePending:
    return UpgradePending(f"Cluster version {version} does not know this command: {reason[:200]}.")
