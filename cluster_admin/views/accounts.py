"""Tokens, and the users of the nodes' admin. Both have the same rights."""

from collections.abc import Iterator
from typing import Any

import msgspec
from django.http import HttpResponse
from msgspec.structs import replace

from cluster_admin.core.page import PageRequest
from cluster_admin.display.stopped import changes_of, naming_stopped_changes
from cluster_admin.display.wording import when
from cluster_admin.forms.accounts import NewUserForm, SetPasswordForm, TokenForm, UserForm, user_form
from cluster_admin.views.review import Plan, confirm
from raftstore.model import errors, requests
from raftstore.model.api.accounts import AccountInfo
from raftstore.model.limits import DEFAULT_PAGE_ITEMS


def tokens(page: PageRequest) -> HttpResponse:
    found = page.rows_of(requests.ListTokens())
    return page.render("accounts", "Tokens", items=found.items, following=found.next, is_tokens=True)


def add_token(page: PageRequest) -> HttpResponse:
    known, back = {token.name: token for token in page.tokens()}, page.url("token_changelist")
    form = page.form(TokenForm, newest=max((t.created_at.timestamp() for t in known.values()), default=0))

    def act(data: dict[str, Any]) -> HttpResponse:
        newest, title = data.pop("newest"), f"The token “{data['name']}”"
        if (made := known.get(data["name"])) and made.created_at.timestamp() > newest:
            note = f"It was created on {when(made.created_at)}. Its value is shown only once."
            revoke_url = page.url("token_delete", name=made.name)
            return page.render("shown_once", title, note=note, revoke_url=revoke_url, back=back)
        token = page.write(requests.CreateToken(**data)).token
        note = "Copy the token now. The cluster does not store it, so it cannot be shown again."
        return page.render("shown_once", title, note=note, secret=token, back=back)

    return page.form_page("Add token", form, act, back, button="Create")


def revoke_token(page: PageRequest) -> HttpResponse:
    name = page.param("name")

    def plan() -> Plan:
        token = _named(page, requests.ListTokens(), "token")
        note = "Every application or script that uses it loses access at once. This cannot be undone."
        request = requests.RevokeToken(name, if_version=token.version)
        return Plan(
            f"Revoke the token “{name}”?",
            request,
            "Revoke",
            [_about(token), note, *changes_of(page, f"token:{name}")],
            is_dangerous=True,
        )

    return confirm(page, plan, lambda _: f"The token “{name}” is revoked.", page.url("token_changelist"))


def users(page: PageRequest) -> HttpResponse:
    found = page.rows_of(requests.ListUsers())
    return page.render("accounts", "Node users", items=found.items, following=found.next)


def add_user(page: PageRequest) -> HttpResponse:
    def act(data: dict[str, Any]) -> str:
        page.write(requests.CreateUser(**data))
        return f"The user “{data['name']}” can log in on every node."

    return page.form_page("Add user", page.form(NewUserForm), act, page.url("account_changelist"))


def change_user(page: PageRequest) -> HttpResponse:
    name, back = page.param("name"), page.url("account_changelist")
    form = page.form(UserForm) if page.is_post else user_form(_named(page, requests.ListUsers(), "user"), {})

    def act(data: dict[str, Any]) -> str:
        nonlocal form
        seen = data.pop("seen")
        if not (data["admin"] and data["active"]):
            _refuse_lock_out(page, name)
        try:
            with naming_stopped_changes(page):
                page.write(requests.UpdateUser(name, **data))
        except errors.Conflict:
            now = _named(page, requests.ListUsers(), "user")
            sent = msgspec.json.decode(msgspec.json.encode(data))
            form = user_form(
                now, {field: data[field] for field in seen if sent.get(field, seen[field]) != seen[field]}
            )
            raise errors.Conflict(
                f"The user changed after you opened this page. {_about(now)} The form now shows that "
                "change together with yours. Check it, and save again."
            ) from None
        return f"The user “{name}” is saved."

    if not page.is_post:
        active = form.fields["active"]
        active.help_text = " ".join([str(active.help_text), *changes_of(page, f"user:{name}")])
    return page.submit(form, act, back) or page.render(
        "form",
        f"Change the user “{name}”",
        form=form,
        button="Save",
        back=back,
        tools={"Set password": page.url("account_password", name=name)},
        delete_url=page.url("account_delete", name=name),
    )


def set_password(page: PageRequest) -> HttpResponse:
    user, back = _named(page, requests.ListUsers(), "user"), page.url("account_changelist")

    def act(data: dict[str, Any]) -> str:
        page.data["if_version"] = user.version
        page.write(requests.SetPassword(name=user.name, **data))
        return f"“{user.name}” has a new password, and is logged out on every node."

    form = page.form(SetPasswordForm, if_version=user.version)
    return page.form_page(f"Set the password of “{user.name}”", form, act, back)


def delete_user(page: PageRequest) -> HttpResponse:
    name = page.param("name")
    _refuse_lock_out(page, name)

    def plan() -> Plan:
        user = _named(page, requests.ListUsers(), "user")
        notes = [_about(user), "They are logged out on every node. The history keeps their name."]
        notes += changes_of(page, f"user:{name}")
        request = requests.DeleteUser(name, if_version=user.version)
        return Plan(f"Delete the user “{name}”?", request, "Delete", notes, is_dangerous=True)

    return confirm(page, plan, lambda _: f"The user “{name}” is deleted.", page.url("account_changelist"))


def _named(page: PageRequest, request: requests.ListTokens | requests.ListUsers, kind: str) -> AccountInfo:
    accounts: Iterator[AccountInfo] = page.each(replace(request, limit=DEFAULT_PAGE_ITEMS))
    for account in accounts:
        if account.name == page.param("name"):
            return account
    raise errors.NotFound(f"There is no {kind} named “{page.param('name')}”.")


def _about(account: AccountInfo) -> str:
    state = "active" if account.active else "inactive"
    created, permissions = when(account.created_at), account.rights.describe()
    return f"The account was created on {created}, and is {state}. Permissions: {permissions}."


def _refuse_lock_out(page: PageRequest, name: str) -> None:
    if page.backend.is_node and name == page.username:
        raise errors.Invalid("That would lock you out. Ask another administrator to do it.")
