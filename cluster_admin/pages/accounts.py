"""Tokens, and the users of the nodes' admin. Both have the same rights."""

from typing import Any

import msgspec
from django import forms
from django.http import HttpResponse

from cluster_admin.pages.editing import MomentField
from cluster_admin.pages.editors import TextField
from cluster_admin.pages.page_request import PageRequest
from raftstore.model import errors, requests
from raftstore.model.limits import MAX_NAME_CHARS

EVERY_KEY = "/"


class PrefixesField(TextField):
    def __init__(self, label: str, meaning: str = "") -> None:
        super().__init__(
            rows=2, label=label, help_text=f"One prefix on each line, or / for every key. {meaning}"
        )

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(prefix or EVERY_KEY for prefix in value) if isinstance(value, tuple) else value

    def clean(self, value: Any) -> tuple[str, ...]:
        return tuple(line.strip() for line in super().clean(value).split("\n") if line.strip())


class RightsForm(forms.Form):
    read = PrefixesField("May read")
    write = PrefixesField("May write", "Writing includes reading.")
    secrets = forms.BooleanField(required=False, label="May see secret values")
    backup = forms.BooleanField(required=False, label="May download backups")
    admin = forms.BooleanField(required=False, label="Administrator", help_text="May do everything.")


class TokenForm(RightsForm):
    field_order = ["name"]
    name = forms.CharField(max_length=MAX_NAME_CHARS, help_text="The history shows it as the author.")
    expires_at = MomentField("Leave it empty for a token that does not expire.")


class PasswordForm(forms.Form):
    password = forms.CharField(
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="At least 8 characters, and not a common one.",
    )
    password_again = forms.CharField(
        strip=False, widget=forms.PasswordInput({"autocomplete": "new-password"})
    )

    def clean(self) -> None:
        again = self.cleaned_data.pop("password_again", None)
        if not self.errors and again != self.cleaned_data["password"]:
            self.add_error("password_again", "The two passwords differ.")


class NewUserForm(PasswordForm, RightsForm):
    field_order = ["name", "password", "password_again"]
    name = forms.CharField(max_length=MAX_NAME_CHARS, label="Username")


class UserForm(RightsForm):
    field_order = ["active"]
    active = forms.BooleanField(required=False, help_text="Unticking it ends their sessions on every node.")


def tokens(visit: PageRequest) -> HttpResponse:
    return visit.render("accounts", "Tokens", items=visit.call(requests.ListTokens()).items, is_tokens=True)


def add_token(visit: PageRequest) -> HttpResponse:
    form, back = visit.form(TokenForm), visit.url("token_changelist")
    if form.is_valid():
        try:
            token = visit.write(requests.CreateToken(**form.cleaned_data)).token
        except errors.StoreError as error:
            visit.fail(error)
        else:
            note = "Copy it now. The cluster keeps only its hash, so it cannot be shown again."
            title = f"The token “{form.cleaned_data['name']}”"
            return visit.render("shown_once", title, note=note, secret=token, back=back)
    return visit.render("form", "Add token", form=form, button="Create", back=back)


def revoke_token(visit: PageRequest) -> HttpResponse:
    name = visit.param("name")

    def act(data: dict[str, Any]) -> str:
        visit.write(requests.RevokeToken(name, comment=data["comment"]))
        return f"The token “{name}” is revoked."

    note = "Whatever uses it is refused from now on, and its watches end. This cannot be undone."
    return visit.confirm(
        f"Revoke the token “{name}”?", lambda: [note], "Revoke", act, visit.url("token_changelist")
    )


def users(visit: PageRequest) -> HttpResponse:
    return visit.render("accounts", "Node users", items=visit.call(requests.ListUsers()).items)


def add_user(visit: PageRequest) -> HttpResponse:
    def act(data: dict[str, Any]) -> str:
        visit.write(requests.CreateUser(**data))
        return f"The user “{data['name']}” can log in on every node."

    form, back = visit.form(NewUserForm), visit.url("account_changelist")
    return visit.submit(form, act, back) or visit.render(
        "form", "Add user", form=form, button="Save", back=back
    )


def change_user(visit: PageRequest) -> HttpResponse:
    name, back = visit.param("name"), visit.url("account_changelist")
    user = next((user for user in visit.call(requests.ListUsers()).items if user.name == name), None)
    if user is None:
        raise errors.NotFound(f"There is no user named {name!r}.")

    def act(data: dict[str, Any]) -> str:
        if not (data["admin"] and data["active"]):
            _refuse_lock_out(visit, name)
        visit.write(requests.UpdateUser(name, **data))
        return f"The user “{name}” is saved."

    form = visit.form(UserForm, active=user.active, **msgspec.structs.asdict(user.rights))
    return visit.submit(form, act, back) or visit.render(
        "form",
        f"Change the user “{name}”",
        form=form,
        button="Save",
        back=back,
        tools={"Set password": visit.url("account_password", name=name)},
        delete_url=visit.url("account_delete", name=name),
    )


def set_password(visit: PageRequest) -> HttpResponse:
    name, back = visit.param("name"), visit.url("account_changelist")

    def act(data: dict[str, Any]) -> str:
        visit.write(requests.SetPassword(data["password"], name))
        return f"“{name}” has a new password, and is logged out on every node."

    form = visit.form(PasswordForm)
    return visit.submit(form, act, back) or visit.render(
        "form", f"Set the password of “{name}”", form=form, button="Save", back=back
    )


def delete_user(visit: PageRequest) -> HttpResponse:
    name = visit.param("name")

    def act(data: dict[str, Any]) -> str:
        _refuse_lock_out(visit, name)
        visit.write(requests.DeleteUser(name, comment=data["comment"]))
        return f"The user “{name}” is deleted."

    note = "They are logged out on every node. The history keeps their name."
    return visit.confirm(
        f"Delete the user “{name}”?", lambda: [note], "Delete", act, visit.url("account_changelist")
    )


def _refuse_lock_out(visit: PageRequest, name: str) -> None:
    if visit.gate.is_node and name == visit.request.user.get_username():
        raise errors.Invalid("That would lock you out. Another administrator can do it.")
