"""Every flag and targeted value in words, the switch of a flag, and the editor of rules."""

from functools import partial

from django.http import HttpResponse, HttpResponseRedirect
from msgspec import Raw

from cluster_admin.core.page import PageRequest
from cluster_admin.display.reports import details_of
from cluster_admin.display.rules import audience
from cluster_admin.display.status import statuses
from cluster_admin.display.upcoming import about_key
from cluster_admin.display.values import describe_rules, label
from cluster_admin.display.wording import who
from cluster_admin.forms.common import TimingForm
from cluster_admin.forms.rule_draft import RuleDraft
from cluster_admin.forms.rules import PersonForm
from cluster_admin.views.editing import already_scheduled
from cluster_admin.views.review import Plan, confirm, refusal_of, review_page, save_reviewed
from raftstore.editing.flags import FlagState
from raftstore.editing.plans import find_key
from raftstore.editing.stale import staleness
from raftstore.model import errors, requests
from raftstore.model.flags.context import BUILT_IN
from raftstore.model.flags.edits import FlagEdit, edit_between
from raftstore.model.flags.evaluation import Targeting
from raftstore.model.flags.rules import StoredRules, as_rules
from raftstore.model.keys import check_key
from raftstore.store.interface import published_schemas, schemas_of


def index(page: PageRequest) -> HttpResponse:
    found = page.rows_of(requests.ListSchemas(search=page.param("q").strip(), only="targeted"))
    keys = [each.prefix for each in found.items if each.prefix]
    items = {item.key: item for item in page.call(requests.LookUpKeys(keys)).items}
    schemas, details = schemas_of(page, keys), details_of(page, keys)
    status = statuses(page, keys, schemas, details)
    states = [FlagState(key, items.get(key), schemas.of(key)) for key in keys]
    rows = [
        {
            "state": state,
            "words": describe_rules(state.stored, state.schema),
            "read": details.reads.get(state.key),
            "stale": staleness(state, details.reads.get(state.key)),
            "may_write": page.rights.may_write(state.key),
            "status": status[state.key],
            "has_canary": any(each.is_canary for each in status[state.key]),
        }
        for state in states
    ]
    return page.render("flags", "Flags", rows=rows, following=found.next)


def switch(page: PageRequest) -> HttpResponse:
    key, word = check_key(page.param("key")), "on" if page.param("on") else "off"

    def plan() -> Plan:
        state = FlagState.load(page, key)
        if not state.schema.is_flag:
            raise errors.NotFound(f"“{key}” is not a flag.")
        edit = FlagEdit("on" if word == "on" else "off")
        request = state.request(page, edit)
        title, notes, is_off = f"Turn “{key}” {word}?", [f"The change: {edit.describe()}."], word == "off"
        return Plan(title, request, f"Turn {word}", notes, is_dangerous=is_off, is_urgent=is_off)

    return confirm(page, plan, lambda _: f"“{key}” is turned {word}.", page.url("flag_changelist"))


def has_rule_editor(state: FlagState) -> bool:
    """Other keys are edited like any setting: a secret, or a flag whose readers know no rules."""
    return state.schema.allows_rules and state.stored is not None


def change(page: PageRequest) -> HttpResponse:
    key, timing = check_key(page.param("key")), page.form(TimingForm)
    # The cluster does not guard a scheduled change, so it is saved only after the checks in `_submit`.
    if not timing.is_scheduled and (saved := save_reviewed(page, partial(_announce, page))):
        return saved
    schemas = published_schemas(page, key)
    state = FlagState(key, find_key(page, key), schemas.of(key))
    if state.stored is None or not has_rule_editor(state):
        return HttpResponseRedirect(page.url("key_change", key=key))
    data, action = page.data if page.is_post else None, page.request.POST.get("do", "")
    draft = RuleDraft(as_rules(state.stored), state.schema, data, action)
    person_form, words = PersonForm(data, draft.attributes), describe_rules(state.stored, state.schema)
    # The form keeps the revision that it began with, so a conflict stays until it is saved or discarded.
    seen = page.data.get("revision", "") if page.is_post else str(state.revision)
    is_stale, replaces = seen != str(state.revision), page.data.get("replaces") == str(state.revision)
    if is_stale and not replaces:
        person = who(state.item) if state.item else "Someone"
        page.problem = (
            f"Nothing is saved, because {person} changed this while you were editing. It is now: {words}."
        )
    elif answer := _submit(page, state, draft, timing, is_stale):
        return answer
    return page.render(
        "flag",
        key,
        **about_key(page, key, schemas),
        state=state,
        words=words,
        seen=seen,
        is_stale=is_stale,
        replaces=replaces,
        draft=draft,
        forms=draft.forms,
        form=timing,
        person_form=person_form,
        outcome=_tried(state, rules, person_form) if action == "try" and (rules := draft.read()) else "",
        attributes=dict.fromkeys([*BUILT_IN, *(state.schema.marks.attributes or ()), *draft.attributes]),
        back=page.url("flag_changelist"),
    )


def _submit(
    page: PageRequest, state: FlagState, draft: RuleDraft, timing: TimingForm, is_stale: bool
) -> HttpResponse | None:
    """Reviews the draft, or saves a scheduled change that has been reviewed. None shows the editor again."""
    sent = page.request.POST
    is_confirming = timing.is_scheduled and "reviewed" in sent and sent.get("step") != "edit"
    if not ((sent.get("do") == "review" or is_confirming) and (rules := draft.read()) and timing.is_valid()):
        return None
    request = _request(page, state, draft.as_value(rules), timing)
    if (answer := already_scheduled(page, request, timing)) or not timing.is_valid():
        return answer
    if is_confirming:
        return save_reviewed(page, partial(_announce, page))
    notes = [timing.describe(request.edit)]
    if is_stale:
        notes.append("This replaces the change that someone made while you were editing.")
    plan = Plan("Review the change", request, "Schedule" if request.apply_at else "Save", notes)
    if error := refusal_of(page, plan):
        page.problem = error.detail
        return None
    return review_page(page, plan, can_edit=True)


def _announce(page: PageRequest, request: requests.PutKey, _: object) -> HttpResponse:
    key = request.key
    if request.apply_at:
        return page.redirect(page.url("flag_change", key=key), f"The change to “{key}” is scheduled.")
    return page.redirect(page.url("flag_changelist"), f"The change to “{key}” is saved.")


def _tried(state: FlagState, rules: StoredRules, person_form: PersonForm) -> str:
    targeting = Targeting(
        state.key, rules, partial(label, schema=state.schema.plain), is_flag=state.schema.is_flag
    )
    try:
        decision = targeting.evaluate(person_form.context(rules.rules))
    except errors.Invalid as error:
        return error.detail
    if number := decision.rule:
        return f"This person gets {decision.value}, from rule {number}: {audience(rules.rules, number - 1)}."
    why = "the rules are switched off" if decision.reason == "DISABLED" else "no rule matches"
    return f"This person gets {decision.value}, because {why}."


def _request(page: PageRequest, state: FlagState, value: Raw, timing: TimingForm) -> requests.PutKey:
    """An edit if there is one, since a change that waits must not undo what others change meanwhile.

    An edit also leaves a temporary listing temporary, and one that names people leaves a rollout running.
    """
    edit = edit_between(state.key, state.raw, state.schema.marks, value)
    whole = requests.PutKey(value, state.key, state.revision)
    return timing.timed(state.request(page, edit) if edit else whole)
