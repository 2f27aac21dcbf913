"""Validates a write at its place among the scheduled changes, and the later ones as it would leave them."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

from raftstore.config.discovery import project_fields
from raftstore.config.fields import Field, ParsedValue
from raftstore.config.mirror.loading import load
from raftstore.config.validators import Trial
from raftstore.model.api.base import Validated, Valued
from raftstore.model.errors import SchemaViolation
from raftstore.store.interface import Store


class Step(NamedTuple):
    """Without `at`, it takes effect now. Only a change that is scheduled already has an `id`."""

    values: dict[Field, ParsedValue]
    at: datetime | None
    ttl: float | None
    id: int = 0


def validate(project: Store, write: Step, revision: int) -> Validated:
    """Raises `SchemaViolation` if the write is invalid, or makes a scheduled change invalid."""
    steps = list(_trials(project, write, revision))
    place = [step.id for step, _ in steps].index(0)
    accepted, own = [step for step, _ in steps[:place]], steps[place][1]
    if refusals := own.refusals():
        changed = {field.key for field in write.values}
        detail = " ".join(each.describe(is_unchanged=each.key not in changed) for each in refusals)
        raise SchemaViolation(detail, key=refusals[0].key, place="", rule="validator")
    seen = {*write.values, *own}
    # Switching a flag off runs no check, and must not wait for one. The cluster pauses what depends on it.
    for step, trial in steps[place + 1 :] if own or write.at else ():
        if not (refusals := trial.refusals()):
            accepted.append(step)
        if any(field in write.values and field not in step.values for field in trial):
            seen.update(trial)
            if refusals and own:
                why = refusals[0].describe()
                detail = f"Scheduled change {step.id} would become invalid. Cancel or pause it first. {why}"
                raise SchemaViolation(detail, key=refusals[0].key, place="", rule="validator")
    return Validated(
        [field.key for field in write.values if field.has_validators],
        sorted({field.key for field in seen}),
        revision,
        [step.id for step in accepted if any(field.has_checks or field in seen for field in step.values)],
    )


def _trials(project: Store, write: Step, revision: int) -> Iterator[tuple[Step, Trial]]:
    """In the order of their times, each against the values that the settings will have by then."""
    fields = project_fields()
    stored = cache(lambda field: load(project, [field], revision=revision).values[field])

    def parsed(item: Valued) -> dict[Field, ParsedValue]:
        return {field: field.parse_item(item) for field in fields if field.key == item.key}

    def trial(step: Step, before: dict[Field, ParsedValue | None]) -> Trial:
        return Trial(step.values, lambda field: before.get(field) or stored(field))

    pending = (each for each in project.scheduled() if each.status == "pending")
    steps = [Step(parsed(each), each.apply_at, each.ttl, each.id) for each in pending]
    temporary = project.temporary() if steps or write.at else ()
    # When each temporary value ends, and what comes back. None is the stored value.
    ends: dict[Field, tuple[datetime, ParsedValue | None]] = {
        field: (each.expires_at, back) for each in temporary for field, back in parsed(each).items()
    }
    values: dict[Field, ParsedValue | None] = {}
    for step in sorted([*steps, write], key=lambda step: (step.at is not None, step.at)):
        for field in [field for field, (at, _) in ends.items() if step.at and at < step.at]:
            values[field] = ends.pop(field)[1]
        yield step, trial(step, values.copy())
        for field, value in step.values.items():
            _, back = ends.pop(field, (None, values.get(field)))
            if step.ttl:
                ends[field] = (step.at or datetime.now(UTC)) + timedelta(seconds=step.ttl), back
            values[field] = value
