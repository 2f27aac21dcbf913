"""The forms that go with any change, and the reader's time zone."""

from zoneinfo import available_timezones

from django import forms

from cluster_admin.display.wording import when
from cluster_admin.forms.fields import DurationField, MomentField
from raftstore.editing.plans import timed
from raftstore.model import requests
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.limits import MAX_COMMENT_CHARS
from raftstore.model.times import show_duration


class CommentForm(forms.Form):
    comment = forms.CharField(
        required=False,
        max_length=MAX_COMMENT_CHARS,
        help_text="Give your reason, for others to read later.",
    )


class TimingForm(forms.Form):
    lasts = DurationField(
        label="Only for",
        help_text="The previous value is then restored. Leave it empty for a permanent change.",
    )
    apply_at = MomentField("Leave it empty to apply the change now.", label="Start at")

    @property
    def is_scheduled(self) -> bool:
        return self.is_valid() and bool(self.cleaned_data["apply_at"])

    def timed(self, request: requests.PutKey) -> requests.PutKey:
        lasts, apply_at = self.cleaned_data["lasts"], self.cleaned_data["apply_at"]
        return timed(request, ttl_s=lasts.total_seconds() if lasts else None, apply_at=apply_at)

    def describe(self, edit: FlagEdit | None = None) -> str:
        lasts, apply_at = self.cleaned_data["lasts"], self.cleaned_data["apply_at"]
        effect = f"changes only this: {edit.describe()}" if edit else "replaces the value at that time"
        start = f"This is scheduled for {when(apply_at)}, and {effect}." if apply_at else ""
        end = f" After {show_duration(lasts)}, the previous value is restored." if lasts else ""
        return (start + end).strip()


class ZoneForm(forms.Form):
    zone = forms.ChoiceField(
        required=False,
        label="Time zone",
        choices=lambda: [("", "Automatic"), *((name, name) for name in sorted(available_timezones()))],
        help_text="Used for the times that you see and enter. It applies to this browser only.",
    )
