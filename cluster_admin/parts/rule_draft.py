"""Rules as someone is editing them. The server adds, moves and removes them, so no script is needed."""

from collections.abc import Callable
from typing import TypeVar

from django import forms
from django.http import QueryDict
from msgspec import Raw

from cluster_admin.parts.declarations import Declaration
from cluster_admin.parts.editors import EDITORS, fitting_editors
from cluster_admin.parts.rule_forms import RuleForm, ValueForm
from cluster_admin.parts.rule_words import conditions_of
from raftstore.model.errors import Invalid
from raftstore.model.limits import MAX_RULE_CONDITIONS, MAX_RULES
from raftstore.model.rules import FALSE, TRUE, StoredRule, StoredRules

T = TypeVar("T")
# An attribute can have several rows, as a range does.
MAX_ROWS = 10 * MAX_RULE_CONDITIONS


class RuleDraft:
    """Shows `stored` if there is no `data`. `action` is the button that was pressed, such as `up-3`."""

    def __init__(
        self, stored: StoredRules, declaration: Declaration, data: QueryDict | None, action: str
    ) -> None:
        self.is_flag, plain = declaration.is_flag, declaration.plain
        self.is_enabled = stored.enabled if data is None else "enabled" in data
        self.editor_name = _editor_for(plain, stored) if data is None else str(data.get("editor"))
        if self.editor_name not in EDITORS:
            raise Invalid("The form is incomplete. Open the page again.")
        editor = EDITORS[self.editor_name](plain)
        self.otherwise = ValueForm(data, "else", editor, stored.otherwise, "Everyone else gets")
        blank = StoredRule(value=TRUE if self.is_flag else stored.otherwise)
        if data is None:
            self.rules = [
                RuleForm(None, slot, editor, rule, len([*conditions_of(rule)]) or 1)
                for slot, rule in enumerate(stored.rules)
            ]
            return
        verb, _, target = action.partition("-")
        self.rules = [
            RuleForm(data, slot, editor, blank, min(rows + (action == f"more-{slot}"), MAX_ROWS))
            for slot, rows in _layout(str(data.get("layout", "")))
        ]
        at = next((at for at, form in enumerate(self.rules) if str(form.slot) == target), None)
        if verb == "add" and len(self.rules) < MAX_RULES:
            slot = max((form.slot for form in self.rules), default=-1) + 1
            self.rules.append(RuleForm(None, slot, editor, blank, 1))
        elif verb == "remove" and at is not None:
            del self.rules[at]
        elif verb == "up" and at:
            self.rules.insert(at - 1, self.rules.pop(at))

    @property
    def layout(self) -> str:
        return " ".join(f"{form.slot}x{form.row_count}" for form in self.rules)

    @property
    def forms(self) -> list[forms.Form]:
        return [*self.rules, self.otherwise]

    @property
    def attributes(self) -> list[str]:
        """Those that the rules name."""
        fields = [field for form in self.rules for field in (*(row[0] for row in form.rows), form["by"])]
        return [name for field in fields if (name := (field.value() or "").strip())]

    def read(self) -> StoredRules | None:
        """None if a form has an error, which it then shows."""
        rules = [_read(form, form.rule) for form in self.rules]
        otherwise = _read(self.otherwise, self.otherwise.value)
        if otherwise is None or None in rules:
            return None
        return StoredRules(self.is_enabled, [rule for rule in rules if rule], otherwise)

    def as_value(self, rules: StoredRules) -> Raw:
        """Without rules it is a plain value, which any release can read."""
        if rules.rules or bytes(rules.otherwise).startswith(b"{"):
            return rules.encode()
        return FALSE if self.is_flag and not rules.enabled else rules.otherwise


def _read(form: forms.Form, read: Callable[[], T]) -> T | None:
    try:
        return read() if form.is_valid() else None
    except forms.ValidationError as error:
        form.add_error(None, error)
        return None


def _editor_for(plain: Declaration, stored: StoredRules) -> str:
    """The best one that can show every value."""
    names = ["choice"] if plain.types == ["boolean"] else fitting_editors(plain, None, is_secret=False)
    values = [bytes(raw) for raw in (stored.otherwise, *(rule.value for rule in stored.rules))]
    return next((name for name in names if all(EDITORS[name](plain).show(raw) for raw in values)), "json")


def _layout(text: str) -> list[tuple[int, int]]:
    """Each rule's slot and number of rows, in order."""
    try:
        return [
            (int(slot), int(rows)) for slot, rows in (part.split("x") for part in text.split()[:MAX_RULES])
        ]
    except ValueError:
        raise Invalid("The form is incomplete. Open the page again.") from None
