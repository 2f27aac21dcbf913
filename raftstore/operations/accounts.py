"""Tokens and users."""

import asyncio
import secrets
from typing import Any

from django.contrib.auth.hashers import PBKDF2PasswordHasher, check_password, make_password
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from msgspec.structs import replace

from raftstore.model import replies, requests
from raftstore.model.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from raftstore.model.keys import check_prefix, outermost
from raftstore.model.limits import MAX_PREFIXES, MAX_TTL_S
from raftstore.model.names import check_name, check_text
from raftstore.model.rights import Rights
from raftstore.node.vault import new_secret
from raftstore.operations.attempt import Attempt, operation, to_datetime, to_ms
from raftstore.operations.principal import token_proof
from raftstore.state.commands import SetAccount
from raftstore.state.documents import AccountRecord


def token_account(token: str, rights: Rights, expires_ms: int | None = None) -> AccountRecord:
    return AccountRecord(token_proof(token), rights, expires_ms=expires_ms)


def user_account(password: str, rights: Rights) -> AccountRecord:
    """Slow on purpose. The hasher is named, since a host project running `raft_init` may use another."""
    try:
        validate_password(check_text("password", password))
    except ValidationError as error:
        raise Invalid(" ".join(error.messages)) from None
    return AccountRecord(make_password(password, hasher=PBKDF2PasswordHasher()), rights, epoch=_new_epoch())


@operation
async def who_am_i(attempt: Attempt, request: requests.WhoAmI) -> replies.Identity:
    await attempt.revision()
    return replies.Identity(attempt.principal.author, attempt.principal.rights)


@operation
async def list_tokens(attempt: Attempt, request: requests.ListTokens) -> replies.Accounts:
    return await _list(attempt, "token:")


@operation
async def list_users(attempt: Attempt, request: requests.ListUsers) -> replies.Accounts:
    return await _list(attempt, "user:")


@operation
async def create_token(attempt: Attempt, request: requests.CreateToken) -> replies.NewToken:
    attempt.principal.require_admin()
    expires_ms = to_ms(request.expires_at) if request.expires_at else None
    if expires_ms is not None and not 0 < expires_ms - attempt.node.thread.wall_ms() <= 10 * MAX_TTL_S * 1000:
        raise Invalid("`expires_at` must be in the future, by at most a hundred years.")
    token = new_secret("rst")
    account = token_account(token, _rights(request), expires_ms)
    # The first reply's token cannot be shown again, so a repeat must count as another request.
    attempt.fingerprint = secrets.token_bytes(16)
    await _create(attempt, "token", request.name, account)
    return replies.NewToken(token)


@operation
async def revoke_token(attempt: Attempt, request: requests.RevokeToken) -> replies.Done:
    attempt.principal.require_admin()
    name, old = await _existing(attempt, "token", request.name)
    return await attempt.do(SetAccount(name, None, old.stamp, "revoke"))


@operation
async def create_user(attempt: Attempt, request: requests.CreateUser) -> replies.Done:
    attempt.principal.require_admin()
    account = await asyncio.to_thread(user_account, request.password, _rights(request))
    return await _create(attempt, "user", request.name, account)


@operation
async def update_user(attempt: Attempt, request: requests.UpdateUser) -> replies.Done:
    attempt.principal.require_admin()
    rights = _rights(request)
    name, old = await _existing(attempt, "user", request.name)
    new = replace(
        old, rights=rights, active=request.active, epoch=old.epoch if request.active else _new_epoch()
    )
    return await attempt.do(SetAccount(name, new, old.stamp, "update"))


@operation
async def delete_user(attempt: Attempt, request: requests.DeleteUser) -> replies.Done:
    attempt.principal.require_admin()
    name, old = await _existing(attempt, "user", request.name)
    return await attempt.do(SetAccount(name, None, old.stamp, "delete"))


@operation
async def set_password(attempt: Attempt, request: requests.SetPassword) -> replies.Done:
    if request.old_password is None or request.name != attempt.credentials.user:
        attempt.principal.require_admin()
    name, old = await _existing(attempt, "user", request.name)
    if request.old_password is not None and not await asyncio.to_thread(
        check_password, request.old_password, old.proof
    ):
        raise Forbidden("The old password is wrong.")
    new = await asyncio.to_thread(user_account, request.password, old.rights)
    return await attempt.do(SetAccount(name, replace(new, active=old.active), old.stamp, "password"))


@operation
async def end_sessions(attempt: Attempt, request: requests.EndSessions) -> replies.Done:
    if request.name != attempt.credentials.user:
        attempt.principal.require_admin()
    name, old = await _existing(attempt, "user", request.name)
    return await attempt.do(SetAccount(name, replace(old, epoch=_new_epoch()), old.stamp, "logout"))


async def _list(attempt: Attempt, kind: str) -> replies.Accounts:
    attempt.principal.require_admin()
    accounts = await attempt.read(lambda state: dict(state.accounts))
    return replies.Accounts(
        [
            replies.AccountInfo(
                name.removeprefix(kind),
                account.rights,
                account.is_valid(attempt.node.thread.wall_ms()),
                to_datetime(account.created_ms),
                None if account.expires_ms is None else to_datetime(account.expires_ms),
            )
            for name, account in sorted(accounts.items())
            if name.startswith(kind)
        ]
    )


async def _create(attempt: Attempt, kind: str, name: str, account: AccountRecord) -> replies.Done:
    author = f"{kind}:{check_name(name)}"
    if await attempt.read(lambda state: author in state.accounts):
        detail = f"There is already a {kind} named {name!r}. Remove it first, or choose another name."
        raise Conflict(detail, revision=attempt.node.state.summary.revision)
    return await attempt.do(SetAccount(author, account, 0, "create"))


async def _existing(attempt: Attempt, kind: str, name: str) -> tuple[str, AccountRecord]:
    author = f"{kind}:{name}"
    if (account := await attempt.read(lambda state: state.accounts.get(author))) is None:
        raise NotFound(f"There is no {kind} named {name!r}.")
    return author, account


def _rights(grant: requests.Grant[Any]) -> Rights:
    if len(grant.read) + len(grant.write) > MAX_PREFIXES:
        raise TooLarge(f"Rights name at most {MAX_PREFIXES} prefixes.")
    read, write = (tuple(outermost(map(check_prefix, scope))) for scope in (grant.read, grant.write))
    return Rights(read, write, grant.secrets, grant.backup, grant.admin)


def _new_epoch() -> str:
    return secrets.token_hex(8)
