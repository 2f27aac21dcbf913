"""The forms that narrow the history and the audit log."""

from datetime import datetime

from django import forms

from cluster_admin.display.audit import KINDS
from cluster_admin.forms.fields import WholeNumberField, period_field, prefix_field
from raftstore.model.limits import MAX_REVISION


class RecordFilterForm(forms.Form):
    """Narrows a list of past events to a person and a time."""

    author = forms.CharField(required=False, label="Person or token")
    at = period_field("At", "14:02")
    since = period_field("From", "yesterday 9:00")
    until = period_field("To", "2h ago")

    def clean(self) -> None:
        times = {} if self.errors else self.times()
        if len(times) == 2 and times["since"] > times["until"]:
            raise forms.ValidationError("The period ends before it begins. Check At, From and To.")

    def times(self) -> dict[str, datetime]:
        """`since` and `until`, as far as they are given."""
        at, since, until = (self.cleaned_data[name] for name in ("at", "since", "until"))
        bounds = {
            "since": max((period.first for period in (at, since) if period), default=None),
            "until": min((period.last for period in (at, until) if period), default=None),
        }
        return {name: moment for name, moment in bounds.items() if moment}


class HistoryFilterForm(RecordFilterForm):
    field_order = ["prefix", "author", "at", "since", "until"]
    prefix = prefix_field(label="Key or folder")
    revision = WholeNumberField(required=False, min_value=0, max_value=MAX_REVISION)
    key = forms.CharField(required=False, strip=False, widget=forms.HiddenInput)


class AuditFilterForm(RecordFilterForm):
    field_order = ["action", "subject"]
    action = forms.ChoiceField(required=False, label="Kind", choices={"": "All"} | KINDS)
    subject = forms.CharField(required=False, label="Key or name")
