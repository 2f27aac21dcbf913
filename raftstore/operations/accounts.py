"""Tokens and users."""

import asyncio
import secrets
from collections.abc import Awaitable
from hashlib import sha256
from typing import Any

import msgspec
from django.contrib.auth.hashers import PBKDF2PasswordHasher, check_password, make_password
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from msgspec.structs import replace

from raftstore.model import requests
from raftstore.model.api.accounts import AccountInfo, Accounts, Grant, NewToken, People, Person
from raftstore.model.api.base import Done
from raftstore.model.clock import to_datetime, to_ms, wall_ms
from raftstore.model.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from raftstore.model.keys import check_prefix, outermost
from raftstore.model.limits import MAX_NAME_CHARS, MAX_PREFIXES, MAX_TTL_S
from raftstore.model.names import check_name, check_text
from raftstore.model.rights import Rights
from raftstore.node.backups import revocations
from raftstore.node.secrets.vault import new_secret
from raftstore.operations.core.attempt import Attempt, Lookup, Plan, admin_operation, operation
from raftstore.operations.core.commit import committed
from raftstore.operations.core.paging import page_of_names
from raftstore.operations.core.principal import token_proof
from raftstore.operations.naming import check_granted
from raftstore.state.accounts import ACCOUNTS, AccountRecord, SetAccount
from raftstore.state.actions import check_if_version
from raftstore.state.follow_up import UpdatePeople, waiting_signatures
from raftstore.state.people import name_of
from raftstore.state.versions import PEOPLE_HAVE_IDENTITIES, stored_fields


def token_account(token: str, rights: Rights, expires_ms: int | None = None) -> AccountRecord:
    return AccountRecord(token_proof(token), rights, expires_ms=expires_ms)


def user_account(name: str, password: str, rights: Rights) -> AccountRecord:
    """Slow on purpose. The hasher is named, since a host project running `raft_init` may use another."""
    check_new_password(name, password)
    return AccountRecord(make_password(password, hasher=PBKDF2PasswordHasher()), rights, epoch=_new_epoch())


def check_new_password(name: str, password: str) -> None:
    if password.strip().casefold() == name.casefold():
        raise Invalid("The password is the same as the user name. Choose another.", field="password")
    try:
        validate_password(check_text("password", password))
    except ValidationError as error:
        raise Invalid(" ".join(error.messages), field="password") from None


@operation
def who_am_i(attempt: Attempt, request: requests.WhoAmI) -> Lookup:
    return Lookup(attempt.identity)


@admin_operation
async def list_tokens(attempt: Attempt, request: requests.ListTokens) -> Accounts:
    return await _list(attempt, request, "token:")


@admin_operation
async def list_users(attempt: Attempt, request: requests.ListUsers) -> Accounts:
    return await _list(attempt, request, "user:")


@admin_operation
async def create_token(attempt: Attempt, request: requests.CreateToken) -> Plan:
    expires_ms = to_ms(request.expires_at) if request.expires_at else None
    if expires_ms is not None and not 0 < expires_ms - wall_ms() <= 10 * MAX_TTL_S * 1000:
        raise Invalid(
            "`expires_at` must be in the future, and at most a hundred years ahead.", field="expires_at"
        )
    token = new_secret("rst")
    account = token_account(token, await _rights(attempt, request), expires_ms)
    account = replace(account, owner=_checked_owner(request.owner) or _creator(attempt, account.rights))
    # The first reply's token cannot be shown again, so a repeat must count as another request.
    attempt.fingerprint = secrets.token_bytes(16)
    return Plan(_creation(attempt, "token", request.name, account), reply=NewToken(token))


@admin_operation
def revoke_token(attempt: Attempt, request: requests.RevokeToken) -> Awaitable[Done]:
    name, old = _existing(attempt, "token", request.name, request.if_version)
    return _change(attempt, name, old, None, "revoke")


@operation
async def list_people(attempt: Attempt, request: requests.ListPeople) -> People:
    signatures = await attempt.read(lambda state: list(waiting_signatures(state)))
    own = {
        (by.person, by.person_id) for by in signatures if by.author == attempt.principal.author and by.person
    }
    return People([Person(*each) for each in sorted(own)])


@operation
def recheck_people(attempt: Attempt, request: requests.RecheckPeople) -> Plan:
    if (
        attempt.principal.person
        or not attempt.principal.account.rights.writable + attempt.principal.rights.approve
    ):
        raise Forbidden(
            "Only a token that may write or approve can recheck its people, and not on behalf of one."
        )
    for person in request.people:
        if not check_text("person's name", person.name, 2 * MAX_NAME_CHARS):
            raise Invalid("Each person needs a name.")
        check_text("person's id", person.id, MAX_NAME_CHARS)
    return Plan(UpdatePeople(request.people))


@admin_operation
async def create_user(attempt: Attempt, request: requests.CreateUser) -> Plan:
    rights = await _rights(attempt, request)
    account = await asyncio.to_thread(user_account, request.name, request.password, rights)
    return Plan(_creation(attempt, "user", request.name, account))


@admin_operation
async def update_user(attempt: Attempt, request: requests.UpdateUser) -> Done:
    name, old = _existing(attempt, "user", request.name, request.if_version)
    rights = await _rights(attempt, request, held=old.rights.readable)
    new = replace(
        old, rights=rights, active=request.active, epoch=old.epoch if request.active else _new_epoch()
    )
    return await _change(attempt, name, old, new, "update")


@admin_operation
def delete_user(attempt: Attempt, request: requests.DeleteUser) -> Awaitable[Done]:
    name, old = _existing(attempt, "user", request.name, request.if_version)
    return _change(attempt, name, old, None, "delete")


@operation
def set_password(attempt: Attempt, request: requests.SetPassword) -> Awaitable[Done]:
    if request.old_password is None or request.name != attempt.credentials.user:
        attempt.principal.require_admin()
    attempt.require_fresh()  # or a wrong password would be hashed twice
    name, old = _existing(attempt, "user", request.name, request.if_version)
    attempt.may_block()
    if request.old_password is not None and not check_password(request.old_password, old.proof):
        raise Forbidden("The old password is wrong.", field="old_password")
    new = user_account(request.name, request.password, old.rights)
    return _change(attempt, name, old, replace(new, active=old.active), "password")


@operation
def end_sessions(attempt: Attempt, request: requests.EndSessions) -> Awaitable[Done]:
    if request.name != attempt.credentials.user:
        attempt.principal.require_admin()
    name, old = _existing(attempt, "user", request.name)
    return _change(attempt, name, old, replace(old, epoch=_new_epoch()), "logout")


async def _list(attempt: Attempt, request: requests.PagedOnRequest[Accounts], kind: str) -> Accounts:
    accounts = await attempt.read(lambda state: dict(state[ACCOUNTS]))
    own = {name.removeprefix(kind): account for name, account in accounts.items() if name.startswith(kind)}
    names, following = page_of_names(sorted(own), request)
    return Accounts(
        [
            AccountInfo(
                name,
                (account := own[name]).rights,
                account.is_valid(wall_ms()),
                to_datetime(account.created_ms),
                None if account.expires_ms is None else to_datetime(account.expires_ms),
                _version_of(account),
                account.owner,
            )
            for name in names
        ],
        following,
    )


def _creation(attempt: Attempt, kind: str, name: str, account: AccountRecord) -> SetAccount:
    author, state = f"{kind}:{check_name(name)}", attempt.node.state
    if author in state[ACCOUNTS]:
        detail = f"There is already a {kind} named {name!r}. Remove it first, or choose another name."
        raise Conflict(detail, revision=state.summary.revision, field="name")
    return SetAccount(author, account, 0, "create")


async def _change(
    attempt: Attempt, name: str, old: AccountRecord, new: AccountRecord | None, verb: str
) -> Done:
    done: Done = await committed(attempt, SetAccount(name, new, old.stamp, verb))
    if location := attempt.node.backup_location:
        await revocations.record(location, attempt.node.state, name, old.created)
    return done


def _existing(
    attempt: Attempt, kind: str, name: str, if_version: str | None = None
) -> tuple[str, AccountRecord]:
    """The check holds when the command is applied too, since that is stale if the account has changed."""
    author = f"{kind}:{name}"
    if (account := attempt.node.state[ACCOUNTS].get(author)) is None:
        raise NotFound(f"There is no {kind} named {name!r}.")
    check_if_version(f"The {kind} {name!r}", if_version or None, _version_of(account))
    return author, account


def _version_of(account: AccountRecord) -> str:
    """Unlike its stamp, this stays the same when the user logs out, and when a release adds a permission."""
    held = msgspec.structs.asdict(account.rights)
    rights = {
        field.name: held[field.name]
        for field in stored_fields(Rights)
        if field.since.version <= 2 or held[field.name]
    }
    return sha256(msgspec.json.encode((account.created, rights, account.active))).hexdigest()[:16]


async def _rights(attempt: Attempt, grant: Grant[Any], held: tuple[str, ...] = ()) -> Rights:
    """What the account has `held` so far can be kept, however it is spelt."""
    asked = Rights(**{name: getattr(grant, name) for name in Rights.__struct_fields__})
    scopes = asked.scopes
    if sum(map(len, scopes.values())) > MAX_PREFIXES:
        raise TooLarge(f"Permissions can list at most {MAX_PREFIXES} prefixes in total.")
    for field, scope in scopes.items():
        try:
            for prefix in scope:
                if prefix not in held:
                    await check_granted(attempt, prefix)
        except Invalid as error:
            raise Invalid(error.detail, field=field) from None
    return replace(
        asked, **{name: tuple(outermost(map(check_prefix, scope))) for name, scope in scopes.items()}
    )


def _creator(attempt: Attempt, rights: Rights) -> str:
    """The default owner, since they are shown the token. One that may approve serves many named people."""
    if rights.approve or not rights.writable or attempt.node.state.summary.version < PEOPLE_HAVE_IDENTITIES:
        return ""
    return name_of(attempt.principal.signature) or attempt.principal.account.owner


def _checked_owner(owner: str) -> str:
    if not check_text("owner", owner, 2 * MAX_NAME_CHARS).isprintable() or owner != owner.strip():
        raise Invalid(
            "Give the owner's name as they log in, with no space at the start or end.", field="owner"
        )
    return owner


def _new_epoch() -> str:
    return secrets.token_hex(8)
