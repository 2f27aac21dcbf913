"""The steps and guards of a rollout, for one change or for a protection that requires them."""

from datetime import timedelta
from typing import Any

from django import forms

from cluster_admin.core.locales import read_number, show_number
from cluster_admin.forms.fields import (
    DurationField,
    NumberField,
    WholeNumberField,
    as_field_error,
    short_input,
)
from raftstore.editing.rollouts import parse_steps, show_steps
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.errors import Invalid
from raftstore.model.times import show_duration

USUAL_ROLLOUT = CanaryOptions(steps=(1, 10, 50, 90), seconds=300)


class RolloutForm(forms.Form):
    steps = forms.CharField(
        widget=short_input(),
        help_text="The percentages of visitors who get the change, one after another. Then everyone gets it.",
    )
    step_lasts = DurationField(label="Each step lasts", required=True)
    by = forms.CharField(
        required=False,
        label="Split by",
        widget=short_input(),
        help_text="An attribute such as tenant. Leave it empty for what a flag declares, or each visitor.",
    )
    min_requests = WholeNumberField(
        label="Requests needed",
        min_value=1,
        help_text="So many must succeed with the change, over all steps.",
    )
    max_slowdown = NumberField(
        label="Slowdown allowed",
        help_text="The change is rolled back if it makes requests this many times as slow.",
    )

    @staticmethod
    def initial_of(options: CanaryOptions) -> dict[str, Any]:
        return {
            "steps": show_steps(options.percents),
            "step_lasts": show_duration(timedelta(seconds=options.seconds)),
            "by": options.by,
            "min_requests": options.min_requests,
            "max_slowdown": show_number(f"{options.max_slowdown:g}"),
        }

    def clean_steps(self) -> tuple[float, ...]:
        """Empty only in a form that does not require them."""
        text = self.cleaned_data["steps"]
        with as_field_error():
            if any("," in word and read_number(word) for word in text.replace(", ", " ").split()):
                raise Invalid("Put a space after each comma between steps. For decimals, use a point: 0.5.")
            return parse_steps(text) if text else ()

    def clean_max_slowdown(self) -> float:
        options = CanaryOptions(max_slowdown=self.cleaned_data["max_slowdown"])
        with as_field_error():
            options.check()
        return options.max_slowdown

    def options(self) -> CanaryOptions:
        given = self.cleaned_data
        return CanaryOptions(
            steps=given["steps"],
            seconds=given["step_lasts"].total_seconds(),
            min_requests=given["min_requests"],
            by=given["by"],
            max_slowdown=given["max_slowdown"],
        )
