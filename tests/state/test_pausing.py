from raftstore.state.documents import KeyOp
from raftstore.state.schedules import ResumeScheduled, Schedule
from raftstore.state.schemas import SetSchema
from raftstore.state.timers import FireTimers
from tests.state.applying import Applying


def with_schedule(*steps, **options):
    """A published flag with a change at each time, and their ids."""
    log = Applying(**options)
    log.do(SetSchema("new", b'{"x-raftstore-flag":true}'))
    stamp = log.state.summary.schemas_stamp
    return log, [log.do(Schedule(KeyOp("new", value), stamp, due_ms)) for due_ms, value in steps]


def value_at(log, time_ms):
    log.time_ms = time_ms
    log.do(FireTimers())
    return log.values["new"]


def test_a_ramp_does_not_switch_a_flag_back_on_until_a_step_is_resumed():
    log, ids = with_schedule((1100, b'{"percent":50}'), (1200, b"true"))

    log.put("new", b"false")
    assert value_at(log, 1300) == b"false"

    log.do(ResumeScheduled(str(ids[0])))
    assert value_at(log, 1301) == b'{"percent":50}'


def test_a_scheduled_stop_does_not_pause_the_scheduled_start_after_it():
    log, _ = with_schedule((1100, b"false"), (1200, b"true"))

    assert [value_at(log, 1100), value_at(log, 1200)] == [b"false", b"true"]


def test_entries_of_version_1_apply_as_they_did():
    log, _ = with_schedule((1100, b"true"), version=1)

    log.put("new", b"false")

    assert value_at(log, 1100) == b"true"
