"""The forms for tokens, and for the users of the nodes' admin."""

from typing import Any

import msgspec
from django import forms

from cluster_admin.forms.fields import (
    MomentField,
    NameField,
    TextField,
    as_field_error,
    read_items,
    show_items,
)
from raftstore.model.api.accounts import AccountInfo
from raftstore.model.keys import check_prefix

EVERY_KEY = "/"


class PrefixesField(TextField):
    def __init__(self, label: str, meaning: str = "") -> None:
        super().__init__(
            rows=2, label=label, help_text=f"Enter one prefix per line, or / for everything. {meaning}"
        )

    def prepare_value(self, value: Any) -> Any:
        return show_items(prefix or EVERY_KEY for prefix in value) if isinstance(value, tuple) else value

    def clean(self, value: Any) -> tuple[str, ...]:
        with as_field_error():
            return tuple(map(check_prefix, read_items(super().clean(value))))


class RightsForm(forms.Form):
    read = PrefixesField("May read")
    write = PrefixesField("May write", "Includes permission to read.")
    publish = PrefixesField("May publish schemas", "Includes permission to read.")
    report = PrefixesField("May report on rollouts", "Only such applications can promote a required rollout.")
    approve = PrefixesField("May approve", "A token can only approve on behalf of a named person.")
    emergency = forms.BooleanField(required=False, label="May skip approval in an emergency")
    lock = PrefixesField("May use locks", "These prefixes apply to lock names, not to keys.")
    secrets = forms.BooleanField(required=False, label="May see secret values")
    backup = forms.BooleanField(required=False, label="May download backups")
    admin = forms.BooleanField(
        required=False,
        label="Administrator",
        help_text="May do everything. For a token, approving and skipping approval are still separate.",
    )


class TokenForm(RightsForm):
    field_order = ["name", "owner"]
    name = NameField(help_text="The history shows this name as the author of the token's changes.")
    owner = forms.CharField(
        required=False,
        help_text=(
            "The username of the person who holds the token. They cannot approve what it proposes. If it is "
            "empty, that is you, unless the token may approve. For a CI job, enter a name such as “ci”."
        ),
    )
    expires_at = MomentField("Leave it empty for a token that does not expire.", max_years=100)
    # When the newest token was made as the form was opened. A later one may be this form's own.
    newest = forms.FloatField(widget=forms.HiddenInput)


class PasswordForm(forms.Form):
    password = forms.CharField(
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Use at least 8 characters. Common passwords are not accepted.",
    )
    password_again = forms.CharField(
        strip=False, widget=forms.PasswordInput({"autocomplete": "new-password"})
    )

    def clean(self) -> None:
        again = self.cleaned_data.pop("password_again", None)
        if not self.errors and again != self.cleaned_data["password"]:
            self.add_error("password_again", "The two passwords do not match.")


class NewUserForm(PasswordForm, RightsForm):
    field_order = ["name", "password", "password_again"]
    name = NameField(label="Username")


class SetPasswordForm(PasswordForm):
    if_version = forms.CharField(widget=forms.HiddenInput)


class UserForm(RightsForm):
    field_order = ["active"]
    active = forms.BooleanField(
        required=False, help_text="Untick this to log the user out and block their login."
    )
    if_version = forms.CharField(widget=forms.HiddenInput)
    # The fields as they were first shown, to tell what the person has changed.
    seen = forms.JSONField(widget=forms.HiddenInput)

    def clean_seen(self) -> dict[str, Any]:
        return dict(seen) if isinstance(seen := self.cleaned_data["seen"], dict) else {}


def user_form(user: AccountInfo, typed: dict[str, Any]) -> UserForm:
    """The form for the user as they are now, with what was `typed` on top."""
    stored = {"active": user.active, **msgspec.structs.asdict(user.rights)}
    return UserForm(initial=stored | typed | {"if_version": user.version, "seen": stored})
