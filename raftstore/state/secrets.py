"""The one rule for which values are secret, and the keys that encrypt them.

A key is secret if a write has marked it so, or a schema over it is `writeOnly`. Every value that it has held
is then secret too. When its secrecy ends, the values from before that moment stay secret.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b

from raftstore.model.errors import Conflict
from raftstore.model.keys import prefixes_of
from raftstore.raft.membership import NodeId
from raftstore.state import versions
from raftstore.state.actions import Action, Stale
from raftstore.state.documents import ENCRYPTED, KeyOp, Keyring, Signature
from raftstore.state.state import Index, State, Table

FOREVER = 2**62
NAME_HASH_BYTES = 8

# By key: its values from before this revision are secret.
MARKS = Table("secret", int)
# What a compaction leaves of the marks of deleted secrets. Its one document joins their names' sorted hashes.
RETIRED = Table("secret-retired", bytes)
# The same as `MARKS` by prefix, where a `writeOnly` schema has been.
PREFIX_MARKS = Table("secret-prefix", int)
# The prefixes whose schemas are `writeOnly`.
WRITE_ONLY = Index[bool]()
# The keys and prefixes whose plain values have yet to be encrypted, each with the revision since which.
UNENCRYPTED = Table("unencrypted", int)

# Encrypted values, each under the `digest` of the plain one. For a value that ends a secrecy, the reverse.
Ciphertexts = Mapping[bytes, bytes]
# Is given a key and a value. Encrypts a plain value, and decrypts an encrypted one.
Convert = Callable[[str, bytes], bytes]


def is_secret(state: State, key: str) -> bool:
    """Whether the key's present value, and its next one, are secret."""
    if not (until := _secret_until(state, key)):
        return False
    record = state.keys.records.get(key)
    return until == FOREVER or (record is not None and record.revision < until)


def was_secret(state: State, key: str, revision: int) -> bool:
    """Whether the value that the key got at that revision is secret."""
    return revision < _secret_until(state, key)


def will_be_secret(state: State, op: KeyOp) -> bool:
    """Whether the operation's value is secret once it is written."""
    if op.secret is None:
        return is_secret(state, op.key)
    return op.secret or is_write_only(state, op.key)


def must_be_hidden(state: State, op: KeyOp) -> bool:
    """Whether a value that waits for a timer is secret until then."""
    return bool(op.secret) or op.is_encrypted or is_secret(state, op.key)


def stays_hidden(state: State, op: KeyOp, revision: int) -> bool:
    """Whether a value that was proposed at that revision is secret, whatever has become of it."""
    return op.secret or op.is_encrypted or was_secret(state, op.key, revision)


def is_marked(state: State, key: str) -> bool:
    return state[MARKS].get(key) == FOREVER


def is_write_only(state: State, key: str) -> bool:
    prefixes = state[WRITE_ONLY]
    return bool(prefixes) and any(prefix in prefixes for prefix in prefixes_of(key))


def secret_prefixes(state: State) -> list[str]:
    """Outside these, only a key in `MARKS` or `RETIRED` can be secret."""
    return [*state[WRITE_ONLY], *state[PREFIX_MARKS]]


def is_secret_to_apply(state: State, key: str) -> bool:
    return is_secret(state, key) if _schemas_count(state) else is_marked(state, key)


def is_outdated(state: State, ops: Sequence[KeyOp]) -> bool:
    """Whether a value is encrypted, or is not, for a secrecy that its key no longer has."""
    has_marks = bool(state[MARKS]) or bool(state[RETIRED])
    if has_marks or ((bool(state[WRITE_ONLY]) or state[PREFIX_MARKS]) and _schemas_count(state)):
        for op in ops:
            if (
                op.secret is None
                and op.value is not None
                and op.is_encrypted != is_secret_to_apply(state, op.key)
            ):
                return True
    return False


def mark(state: State, key: str, secret: bool, revision: int) -> None:
    if secret != is_marked(state, key) or _is_retired(state, key):
        state.set(MARKS, key, FOREVER if secret else revision)
        if secret:
            encrypt_later(state, key)


def retire(state: State, keys: Sequence[str]) -> None:
    """Frees the marks of deleted keys of which no value is left. Those that are secret stay so."""
    joined = state[RETIRED].get("", b"")
    hashes = {joined[start : start + NAME_HASH_BYTES] for start in range(0, len(joined), NAME_HASH_BYTES)}
    for key in keys:
        if is_marked(state, key):
            hashes.add(_name_hash(key))
        else:
            hashes.discard(_name_hash(key))
        state.set(MARKS, key, None)
    state.set(RETIRED, "", b"".join(sorted(hashes)) or None)


def encrypt_later(state: State, prefix: str) -> None:
    if state.summary.version >= versions.PLAIN_VALUES_ARE_ENCRYPTED and prefix not in state[UNENCRYPTED]:
        state.set(UNENCRYPTED, prefix, state.summary.revision)


def exposes(state: State, op: KeyOp) -> bool:
    """Whether it holds in clear a value that is to end its key's secrecy."""
    return op.secret is False and not op.is_encrypted and is_secret(state, op.key)


def note_still_secret(state: State, carried: Sequence[KeyOp]) -> None:
    """An entry that was to end a secrecy has brought a plain value into the log, even if it failed."""
    for op in carried:
        if op.secret is False and exposes(state, op):
            encrypt_later(state, op.key)


def note_decrypted(state: State, index: int, ciphertexts: Ciphertexts) -> None:
    """The same for the leader's own entries, whose change may have been cancelled at the last moment."""
    has_plain = not all(value.startswith(ENCRYPTED) for value in ciphertexts.values())
    if has_plain and state.summary.version >= versions.PLAIN_VALUES_ARE_ENCRYPTED:
        state.summary.encrypted_index = index


def awaits_decryption(state: State, op: KeyOp) -> bool:
    """Whether it ends its key's secrecy, and is encrypted only until it takes effect."""
    has_such_values = state.summary.version >= versions.PLAIN_VALUES_ARE_ENCRYPTED
    return has_such_values and op.secret is False and op.is_encrypted


def check_decrypted(state: State, action: Action) -> None:
    """For the last approval, which was planned as an earlier one if its values are still encrypted."""
    if not action.is_deferred and any(awaits_decryption(state, op) for op in action.carried()):
        raise Stale


def mark_prefix(state: State, prefix: str) -> None:
    """Its schema is about to stop being `writeOnly`."""
    if _schemas_count(state):
        state.set(PREFIX_MARKS, prefix, state.summary.revision + 1)


def needs_conversion(state: State, op: KeyOp) -> bool:
    """Whether a value that has waited is plain and its key now secret, or is encrypted and ends a secrecy."""
    if op.value is None or state.summary.version < versions.TIMERS_ENCRYPT:
        return False
    if op.is_encrypted:
        return awaits_decryption(state, op) and not will_be_secret(state, op)
    return will_be_secret(state, op)


def digest(op: KeyOp) -> bytes:
    return blake2b(b"%b\0%b" % (op.key.encode(), op.value or b""), digest_size=16).digest()


def ciphertexts_for(state: State, op: KeyOp, convert: Convert) -> dict[bytes, bytes]:
    """What an entry has to bring for `as_stored`."""
    return {digest(op): convert(op.key, op.value)} if op.value and needs_conversion(state, op) else {}


def as_stored(state: State, op: KeyOp, ciphertexts: Ciphertexts) -> KeyOp:
    """Apply holds no key, so the entry has to bring the converted value if one is needed."""
    if not needs_conversion(state, op):
        return op
    if (value := ciphertexts.get(digest(op))) is None:
        raise Stale
    return KeyOp(op.key, value, not op.is_encrypted)


class SetKeyring(Action, frozen=True, tag="SetKeyring"):
    """`holders` are the members that have stored the keyring's secret."""

    keyring: Keyring
    holders: tuple[NodeId, ...]

    def apply(self, state: State, index: int, by: Signature) -> None:
        summary = state.summary
        if any(member.id not in self.holders for member in summary.members.members):
            raise Stale
        if self.keyring.generation != summary.keyring.generation + 1:
            raise Conflict("The cluster secret was rotated meanwhile.", revision=summary.revision)
        summary.keyring = self.keyring
        state.audit(by, "secret.rotate", "cluster")


def _schemas_count(state: State) -> bool:
    return state.summary.version >= versions.SCHEMAS_MAKE_SECRET


def _name_hash(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=NAME_HASH_BYTES).digest()


def _is_retired(state: State, key: str) -> bool:
    """A later mark takes precedence."""
    if not (joined := state[RETIRED].get("")) or key in state[MARKS]:
        return False
    wanted, starts = _name_hash(key), range(0, len(joined), NAME_HASH_BYTES)
    place = bisect_left(starts, wanted, key=lambda start: joined[start : start + NAME_HASH_BYTES])
    return joined.startswith(wanted, place * NAME_HASH_BYTES)


def _secret_until(state: State, key: str) -> int:
    until = state[MARKS].get(key, 0)
    if state[RETIRED]:
        record = state.keys.records.get(key)
        # A plain value shows that its key is not retired, which spares most reads the search.
        if (record is None or record.value.startswith(ENCRYPTED)) and _is_retired(state, key):
            return FOREVER
    write_only, former = state[WRITE_ONLY], state[PREFIX_MARKS]
    if write_only or former:
        for prefix in prefixes_of(key):
            until = max(until, FOREVER if prefix in write_only else former.get(prefix, 0))
    return until
