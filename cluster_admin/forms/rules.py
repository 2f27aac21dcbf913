"""The forms of the rules editor. Each is checked only when the rules are tried or reviewed."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain
from typing import Any

from django import forms
from django.http import QueryDict
from msgspec import Raw

from cluster_admin.core.locales import read_number, show_number
from cluster_admin.display.rules import OPERATOR_WORDS, conditions_of, taken_before
from cluster_admin.forms.editors import Editor
from cluster_admin.forms.editors.basic import PERCENT, NumberEditor
from cluster_admin.forms.fields import AS_TYPED, QUOTED, TextField, as_field_error, read_percent
from raftstore.editing.flags import split_values
from raftstore.model.errors import Invalid
from raftstore.model.flags.conditions import MOMENT_PATTERN, VERSION_PATTERN, operators_of
from raftstore.model.flags.context import YES_OR_NO, Context
from raftstore.model.flags.rules import StoredRule

# Applications of 0.2.0 know `not_in`, and not `exists`.
_WITHOUT_VALUES: dict[str, tuple[str, Any]] = {
    "present": ("not_in", []),
    "missing": ("exists", False),
    "ignore_case": ("ignore_case", True),
}
_NUMERIC = ("<", "<=", ">", ">=")
MAX_TRIED_ATTRIBUTES = 100
REST = "rest"


class ValueForm(forms.Form):
    """One plain value, with the inputs of its type."""

    def __init__(self, data: QueryDict | None, prefix: str, editor: Editor, value: Raw, name: str) -> None:
        super().__init__(data, prefix=prefix, initial=editor.show(bytes(value)))
        self._editor, self._controls = editor, editor.fields()
        self._controls["value"].label = name
        self.fields |= self._controls

    @property
    def controls(self) -> list[forms.BoundField]:
        return [self[name] for name in self._controls]

    def value(self) -> Raw:
        with as_field_error("value"):
            return Raw(self._editor.parse(self.cleaned_data))


class RuleForm(ValueForm):
    percent = PERCENT.fields()["value"]
    by = forms.CharField(required=False, label="Split by", widget=forms.TextInput({"list": "attributes"}))

    def __init__(
        self,
        data: QueryDict | None,
        slot: int,
        editor: Editor,
        rule: StoredRule,
        row_count: int,
        taken: float = 0,
    ) -> None:
        """`slot` names its inputs, and stays the same when rules are moved.

        A stored percentage counts from 0. The input has the rule's own share, which starts at `taken`.
        """
        super().__init__(data, f"r{slot}", editor, rule.value, "They get")
        self.slot, self.row_count = slot, row_count
        percent = self.fields["percent"]
        percent.label = "Share (%)"
        percent.help_text = f"A percentage, or “{REST}”. Leave it empty for everyone."
        percent.widget.attrs |= {"placeholder": "everyone", "inputmode": "text"}
        self.initial.update(percent=_share(rule.percent, taken), by=rule.by)
        for row in range(row_count):
            names = forms.TextInput({"list": "attributes", "placeholder": "such as country", **AS_TYPED})
            self.fields |= {
                f"attribute{row}": forms.CharField(required=False, label="Attribute", widget=names),
                f"operator{row}": forms.ChoiceField(required=False, label="Operator", choices=OPERATOR_WORDS),
                f"values{row}": TextField(rows=1, label="Values"),
            }
        for row, (attribute, operator, operands) in enumerate(conditions_of(rule)):
            values = show_number(operands[0]) if _is_numeric(operator, operands) else _joined(operands)
            shown = {"attribute": attribute, "operator": operator, "values": values}
            self.initial.update({f"{name}{row}": text for name, text in shown.items()})

    @property
    def rows(self) -> list[list[forms.BoundField]]:
        return [
            [self[f"{n}{row}"] for n in ("attribute", "operator", "values")] for row in range(self.row_count)
        ]

    @property
    def attributes(self) -> list[str]:
        names = [*(f"attribute{row}" for row in range(self.row_count)), "by"]
        return [text for name in names if (text := self._text(name).strip())]

    @property
    def folded_name(self) -> str:
        return self.add_prefix("folded")

    @property
    def folded(self) -> str:
        """All its inputs, as the value of one."""
        return json.dumps({self.add_prefix(name): self._text(name) for name in self.fields})

    @property
    def summary(self) -> str:
        """Whom it matches, as typed. It need not be valid."""
        conditions = [
            f"{name} {OPERATOR_WORDS.get(self._text(f'operator{row}'), 'is')} {self._text(f'values{row}')}"
            for row in range(self.row_count)
            if (name := self._text(f"attribute{row}"))
        ]
        typed = self._text("percent")
        share = {"": "Everyone", REST: "The rest of everyone"}.get(typed, f"{typed}% of everyone")
        return " whose ".join(filter(None, [share, " and ".join(conditions)]))

    def _text(self, name: str) -> str:
        value = self.data.get(self.add_prefix(name)) if self.is_bound else self.initial.get(name)
        return "" if value is None else str(value)

    def rule(self, earlier: list[StoredRule]) -> StoredRule:
        data, when = self.cleaned_data, dict[str, Any]()
        for row in range(self.row_count):
            attribute, operands = data[f"attribute{row}"], split_values(data[f"values{row}"])
            if operands and data[f"operator{row}"] in _NUMERIC:
                operands = [data[f"values{row}"]]  # a comma is part of the number
            if operands and not attribute:
                raise forms.ValidationError({f"attribute{row}": "Enter the attribute to compare."})
            if attribute:
                with as_field_error(f"values{row}"):
                    _check_separators(data[f"values{row}"])
                    _add_condition(when, attribute, data[f"operator{row}"] or "in", operands)
        if not (when or data["percent"]):
            raise forms.ValidationError(
                {"percent": f"Add a condition or a percentage. Use “{REST}” for everyone."}
            )
        rule = StoredRule(when=when, value=self.value())
        if data["percent"]:
            rule = StoredRule(when=when, by=data["by"] or self.initial["by"], value=rule.value)
            with as_field_error("percent"):
                rule.percent = _percent(data["percent"], taken_before(earlier, rule))
        return rule


class PersonForm(forms.Form):
    """A person, described by the attributes that the rules ask about."""

    prefix = "try"

    def __init__(self, data: QueryDict | None, attributes: Iterable[str]) -> None:
        super().__init__(data)
        names = dict.fromkeys(["id", *(name for name in attributes if name != "user_id")])
        for name in list(names)[:MAX_TRIED_ATTRIBUTES]:
            if name in YES_OR_NO:
                choices = {"false": "No", "true": "Yes"}
                self.fields[name] = forms.ChoiceField(required=False, label=name, choices=choices)
            else:
                self.fields[name] = forms.CharField(
                    required=False, label=name, widget=forms.TextInput(AS_TYPED)
                )

    def context(self, rules: list[StoredRule]) -> Context:
        """An empty input is a missing attribute. One with commas is a list, unless a rule needs a number."""
        typed = {name: split_values(self[name].data or "") for name in self.fields}
        for name, operator, operands in chain.from_iterable(map(conditions_of, rules)):
            if typed.get(name) and _is_numeric(operator, operands):
                typed[name] = [number] if (number := read_number(self[name].data)) else typed[name]
        given: dict[str, Any] = {
            name: texts[0] if len(texts) == 1 else texts or None for name, texts in typed.items()
        }
        if "groups" in typed:
            given["groups"] = typed["groups"]
        is_visitor = given.get("authenticated") == "false" or str(given["id"]).startswith("visitor-")
        return Context.of(None, given | ({"user_id": None} if is_visitor else {}))


def _is_numeric(operator: str, operands: list[str]) -> bool:
    return operator in _NUMERIC and not re.match(MOMENT_PATTERN, operands[0])


def _share(percent: float | None, taken: float) -> str:
    if percent is None:
        return ""
    share = max(Decimal(str(percent)) - Decimal(str(taken)), Decimal(0))
    return REST if taken and percent == 100 else show_number(f"{share.normalize():f}")


def _percent(share: str, taken: float) -> float:
    if share.strip().lower().removeprefix("the ") == REST:
        return 100
    total = Decimal(str(taken)) + Decimal(str(read_percent(share)))
    if total > 100:
        raise Invalid(
            f"The shares of this split add up to {show_number(f'{total.normalize():f}')}%. "
            f"Enter “{REST}” for everyone who is left."
        )
    return float(total) if total % 1 else int(total)


def _joined(operands: list[str]) -> str:
    return ", ".join(
        text
        if text.isprintable() and not re.search('[";]', text) and split_values(text) == [text]
        else json.dumps(text)
        for text in operands
    )


def _check_separators(text: str) -> None:
    """A list from a mail program or a spreadsheet would become one value, which matches nobody."""
    if any(re.search("[;\t]", value) for value in split_values(QUOTED.sub("", text))):
        raise Invalid(
            "Separate the values with commas or line breaks. If a semicolon or a tab is part of a value, "
            "put that value in double quotes."
        )


def _add_condition(when: dict[str, Any], attribute: str, operator: str, operands: list[str]) -> None:
    if operator in _WITHOUT_VALUES:
        operator, operand = _WITHOUT_VALUES[operator]
    else:
        operand = _operand(operator, operands)
    if operator in (operators := operators_of(when.get(attribute, {}))):
        raise Invalid(f"This rule already checks {attribute}. Put the values in one row, or add a rule.")
    when[attribute] = operand if operator == "in" and not operators else operators | {operator: operand}


def _operand(operator: str, operands: list[str]) -> Any:
    if not operands:
        raise Invalid("Enter a value, or clear the attribute to remove this condition.")
    if operator in ("in", "not_in"):
        return [{"true": True, "false": False}.get(text, text) for text in operands]
    if operator in ("starts_with", "ends_with", "contains", "in_network"):
        return operands[0] if len(operands) == 1 else operands
    if operator.startswith("version"):
        if len(operands) > 1 or not re.fullmatch(VERSION_PATTERN, operands[0]):
            raise Invalid("Enter one version, such as 2.1.")
        return operands[0]
    if len(operands) == 1 and re.match(MOMENT_PATTERN, operands[0]):
        return operands[0]
    return json.loads(NumberEditor().to_json(operands[0]))
