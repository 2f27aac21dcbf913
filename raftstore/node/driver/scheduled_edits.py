"""On the leader, works out what a scheduled edit of a flag writes, once it is due."""

from functools import partial

from msgspec.structs import replace

from raftstore.checking.worker import Candidate, first_refused
from raftstore.model.errors import Invalid, Overloaded, StoreError
from raftstore.model.flags.edits import edited_way_back
from raftstore.model.keys import prefixes_of
from raftstore.model.schemas import marks_of
from raftstore.model.values import check_value
from raftstore.node.driver.host import Host
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.schedules import FireEdit, due_edit, result_of
from raftstore.state.schemas import SCHEMAS
from raftstore.state.state import State


class ScheduledEdits:
    """The result is checked against its schemas on another thread. Later timers wait, to keep their order."""

    def __init__(self, host: Host) -> None:
        self._host, self._is_checking = host, False
        # The entry that was checked last, and what to propose for it.
        self._checked: tuple[FireEdit, FireEdit] | None = None

    def plan(self, state: State, time_ms: int) -> FireEdit | None:
        if self._is_checking or not (due := due_edit(state, time_ms)):
            return None
        name, change = due
        assert change.edit
        key, summary = change.op.key, state.summary
        entry = FireEdit(name, key, summary.schemas_stamp, state.keys.revision_of(key))
        try:
            entry = replace(entry, value=result_of(state, key, change.edit))
            if (temporary := state[TEMPORARIES].get(key)) and not temporary.way_back.is_encrypted:
                record, marks = state.keys.records.get(key), marks_of(state[SCHEMAS].get(key))
                values = record.value if record else None, temporary.way_back.value
                delay_ms = time_ms + change.ttl_ms - temporary.due_ms if change.ttl_ms else None
                entry = replace(entry, way_back=edited_way_back(key, *values, marks, change.edit, delay_ms))
        except Invalid as error:
            return replace(entry, refusal=error.detail)
        if self._checked and self._checked[0] == entry:
            return self._checked[1]
        schemas = [schema for prefix in prefixes_of(key) if (schema := state[SCHEMAS].get(prefix))]
        self._is_checking = True
        self._host.run("schemas", partial(_checked, entry, schemas), partial(self._finish, entry))
        return None

    def _finish(self, entry: FireEdit, verdict: FireEdit | None) -> None:
        self._is_checking, self._checked = False, (entry, verdict) if verdict else None


def _checked(entry: FireEdit, schemas: list[bytes]) -> FireEdit | None:
    """None if it could not be checked just now."""
    try:
        values = filter(None, (entry.value, entry.way_back))
        candidates = [Candidate(entry.key, check_value(value), is_secret=False) for value in values]
        for schema in schemas:
            if refused := first_refused(schema, candidates):
                raise refused[1]
    except (Overloaded, OSError):
        return None
    except StoreError as error:
        return replace(entry, value=b"", way_back=b"", refusal=error.detail)
    return entry
