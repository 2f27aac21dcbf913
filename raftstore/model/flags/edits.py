"""Edits, each of which changes one thing about a flag and keeps the rest of its rules."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, takewhile
from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from raftstore.model.errors import Invalid
from raftstore.model.flags.conditions import composed, operators_of, texts_of
from raftstore.model.flags.rules import (
    FALSE,
    TRUE,
    Condition,
    Percent,
    ShortForm,
    Stored,
    StoredRule,
    StoredRules,
    as_rules,
    parse_stored,
)
from raftstore.model.limits import MAX_NAME_CHARS
from raftstore.model.schemas import Marks

_Name = Annotated[str, Meta(max_length=MAX_NAME_CHARS)]
# What the short form's 100% becomes.
_ALL_USERS: dict[str, Condition] = {"user_id": {"not_in": []}}


class FlagEdit(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A change to one thing about a flag. It is applied to the rules as they are when it takes effect.

    `percent` takes the `percent`, and optionally `by`. With `when`, it changes the rule that has exactly
    those conditions. `include`, `exclude` and `forget` take an `attribute` and its `values`.
    """

    since_version: ClassVar[int] = 3

    op: Literal["on", "off", "percent", "include", "exclude", "forget"]
    percent: Percent | None = None
    by: _Name = ""
    when: dict[str, Condition] = {}
    attribute: _Name = ""
    values: tuple[str | int | bool, ...] = ()

    @property
    def names_people(self) -> bool:
        return self.op in ("include", "exclude", "forget")

    def check(self) -> None:
        if (self.op == "percent") != (self.percent is not None) or (
            self.op != "percent" and (self.by or self.when)
        ):
            raise Invalid("The edit 'percent' needs `percent`. No other takes that, `by` or `when`.")
        if not self.names_people == bool(self.attribute) == bool(self.values):
            raise Invalid(
                "'include', 'exclude' and 'forget' need `attribute` and `values`. No other takes them."
            )

    def describe(self) -> str:
        """Such as "exclude tenant = globex"."""
        if self.names_people:
            return f"{self.op} {self.attribute} = {', '.join(texts_of(list(self.values)))}"
        if self.op != "percent":
            return f"turn {self.op}"
        conditions = [
            f"{name} {operator.replace('_', ' ')} {', '.join(texts_of(operand)) or '()'}"
            for name, condition in self.when.items()
            for operator, operand in operators_of(condition).items()
        ]
        where = f" where {' and '.join(conditions)}" if conditions else ""
        return f"turn on for {self.percent:g}%" + (f" by {self.by}" if self.by else "") + where


def edited(key: str, current: bytes | None, marks: Marks, edit: FlagEdit) -> bytes:
    """The flag's value after the edit. `current` is None if the key is not set."""
    if marks.allows_rules and not marks.is_flag:
        raise Invalid(
            f"{key!r} is a targeted value, so each rule must name a value. Use the admin's rules editor, "
            'or set it to rules such as {"rules": [{"when": {"tenant": "acme"}, "value": "a"}, '
            '{"percent": 50, "value": "b"}], "otherwise": "c"}.'
        )
    if not marks.is_flag:
        raise Invalid(
            f"{key!r} is not a published flag, so it cannot be edited. Set its whole value instead."
        )
    try:
        stored = parse_stored(current or marks.default or FALSE, is_flag=True)
    except Invalid:
        if edit.op == "off":
            return b"false"
        raise Invalid(
            f"The current rules of {key!r} cannot be read, so this change could not keep them. "
            "Set the whole value instead."
        ) from None
    if not marks.allows_rules:
        return _without_rules(key, stored, edit)
    rules = as_rules(stored)
    if current == b"false":  # someone has switched it off, which a default of false does not mean
        rules.enabled = False
    elif isinstance(stored, ShortForm) and not rules.rules:
        rules.rules = [StoredRule(percent=0, value=TRUE)]
    if edit.op == "percent":
        rules = _with_percent(rules, edit, marks.by)
    elif edit.names_people:
        rules = _with_people(rules, edit)
    else:
        rules.enabled = edit.op == "on"
        if rules.enabled and not has_audience(rules):
            rules.otherwise = TRUE
        if not rules.rules:
            return b"true" if rules.enabled else b"false"
    return bytes(rules.encode(marks.by))


def keeps_timer(current: bytes | None, way_back: bytes | None, marks: Marks, edit: FlagEdit) -> bool:
    """Whether a lasting edit leaves a temporary value temporary. None may make a listing permanent."""
    with suppress(Invalid):
        return edit.names_people or _lists(_rules_of(current, marks)) != _lists(_rules_of(way_back, marks))
    return False


def edited_way_back(
    key: str, current: bytes | None, way_back: bytes | None, marks: Marks, edit: FlagEdit, by_ms: int | None
) -> bytes:
    """What a temporary value returns to, so that a lasting edit still holds then. Empty if its timer goes.

    A key has one timer, which a temporary edit moves `by_ms`. That is refused if it would move the end
    of a different change. While a flag is off, it makes no difference that a listing ends late.
    """
    has_ttl, stays_off = by_ms is not None, edit.op == "off" and by_ms is not None and by_ms >= 0
    if stays_off or not keeps_timer(current, way_back, marks, edit):
        return b""
    after = edited(key, way_back, marks, edit)
    if has_ttl and after != edited(key, current, marks, edit):
        raise Invalid(
            f"{key!r} has another temporary change, which would then end with this one. Make this change "
            "without a time limit, and schedule the edit that takes it back."
        )
    now, later = _rules_of(current, marks), _rules_of(way_back, marks)
    if edit.op == "on" and has_audience(now) and now.otherwise != TRUE and not has_audience(later):
        after = edited(key, way_back, marks, FlagEdit("off"))  # it is on only for those whose time will be up
    return b"" if has_ttl else after


def _rules_of(value: bytes | None, marks: Marks) -> StoredRules:
    return as_rules(parse_stored(value or marks.default or FALSE, is_flag=True))


def _lists(rules: StoredRules) -> list[StoredRule]:
    return [rule for rule in rules.rules if _listed(rule, next(iter(rule.when), ""))]


def edit_between(key: str, current: bytes | None, marks: Marks, value: Raw) -> FlagEdit | None:
    """The edit that turns the current value into this one, if one does."""
    if not marks.is_flag:
        return None
    wanted = as_rules(parse_stored(value, is_flag=True))
    shares = [rule for rule in wanted.rules if rule.percent is not None]
    people: list[FlagEdit] = []
    with suppress(Invalid):
        before = _rules_of(current, marks)
        shares.sort(key=lambda rule: rule in before.rules)
        people = [*_newly_listed(before, wanted)]
    edits = [FlagEdit("percent", rule.percent, rule.by, rule.when) for rule in shares]
    for edit in (*edits, FlagEdit("on"), FlagEdit("off"), *people):
        with suppress(Invalid):
            result = as_rules(parse_stored(edited(key, current, marks, edit), is_flag=True))
            if _comparable(result) == _comparable(wanted):
                return edit
    return None


def _newly_listed(before: StoredRules, after: StoredRules) -> Iterator[FlagEdit]:
    for rule in after.rules:
        name = next(iter(rule.when), "")
        alike = (_listed(each, name) or [] for each in before.rules if each.value == rule.value)
        known = set(texts_of([*chain(*alike)]))
        added = [each for each in _listed(rule, name) or () if texts_of(each)[0] not in known]
        if values := tuple(each for each in added if not isinstance(each, float)):
            yield FlagEdit("include" if rule.value == TRUE else "exclude", attribute=name, values=values)


def has_audience(rules: StoredRules) -> bool:
    return any(rule.value == TRUE for rule in rules.rules)


def is_listed(rules: StoredRules, edit: FlagEdit) -> bool:
    """Whether any of those whom the edit names is included or excluded."""
    return _with_people(rules, replace(edit, op="forget")) != rules


def is_share(rule: StoredRule) -> bool:
    """Whether it is the flag's own percentage, which has no conditions."""
    return rule.value == TRUE and rule.when in ({}, _ALL_USERS)


def _with_percent(rules: StoredRules, edit: FlagEdit, default_by: str) -> StoredRules:
    def is_replaced(rule: StoredRule) -> bool:
        return (
            rule.value == TRUE and _spelled(rule.when) == _spelled(edit.when) if edit.when else is_share(rule)
        )

    place = next((place for place, rule in enumerate(rules.rules) if is_replaced(rule)), None)
    if place is None and edit.when:
        raise Invalid("The flag has no rule with the conditions that this percentage is for.")
    old = None if place is None else rules.rules[place]
    # The same attribute keeps the same people inside. Users have the same place by `id` as by `user_id`.
    by = default_by if old is None or old.percent is None else "id" if old.by == "user_id" else old.by
    percent = edit.percent if (edit.percent or 0) % 1 else int(edit.percent or 0)
    kept = [rule for rule in rules.rules if not is_replaced(rule)]
    share = StoredRule(when=edit.when, percent=percent, by=edit.by or by, value=TRUE)
    kept.insert(len(kept) if place is None else place, share)
    return StoredRules(True, kept, rules.otherwise if edit.when else FALSE)


def _with_people(rules: StoredRules, edit: FlagEdit) -> StoredRules:
    name, named = edit.attribute, set(map(composed, texts_of(list(edit.values))))
    value, kept = TRUE if edit.op == "include" else FALSE, []
    for rule in rules.rules:
        if (members := _listed(rule, name)) is None:
            kept.append(rule)
        elif rest := [member for member in members if composed(texts_of(member)[0]) not in named]:
            kept.append(rule if rest == members else replace(rule, when={name: rest}))
    if edit.op != "forget":
        # They join a list only if no rule with the other value comes before it.
        for place, rule in enumerate(takewhile(lambda rule: rule.value == value, kept)):
            if members := _listed(rule, name):
                kept[place] = replace(rule, when={name: [*members, *edit.values]})
                break
        else:
            kept.insert(0, StoredRule(when={name: [*edit.values]}, value=value))
    return replace(rules, rules=kept)


def _listed(rule: StoredRule, name: str) -> list[str | int | float | bool] | None:
    """The values that a rule names, if it does nothing else."""
    if list(rule.when) != [name] or rule.percent is not None:
        return None
    if list(operators := operators_of(rule.when[name])) != ["in"]:
        return None
    return given if isinstance(given := operators["in"], list) else [given]


def _without_rules(key: str, stored: Stored, edit: FlagEdit) -> bytes:
    """For a schema that release 0.1.0 published, which allows only the short form."""
    if edit.op in ("on", "off"):
        return b"true" if edit.op == "on" else b"false"
    if edit.names_people or edit.by or edit.when:
        raise Invalid(f"The schema of {key!r} allows no rules. Run `raft_config check --publish` first.")
    others = stored if isinstance(stored, ShortForm) else ShortForm()
    return msgspec.json.encode(msgspec.to_builtins(others) | {"percent": edit.percent})


def _spelled(when: dict[str, Condition]) -> dict[str, object]:
    """The same for conditions that differ only in spelling, such as `42` and `["42"]`."""
    return {
        name: {operator: texts_of(operand) for operator, operand in operators_of(condition).items()}
        for name, condition in when.items()
    }


def _comparable(rules: StoredRules) -> object:
    listed = [(_spelled(rule.when), rule.percent, rule.by, rule.value) for rule in rules.rules]
    return listed, rules.enabled, rules.otherwise
