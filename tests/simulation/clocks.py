"""Holds the cluster to its promise that one node's wrong clock fires no timer early, and holds none back.

The second half is checked by `trials.settle`, which waits for every timer.
"""

from raftstore.state.commands import decode_command
from raftstore.state.timers import FireTimers
from tests.simulation.machine import EPOCH_MS
from tests.simulation.world import check

# The skew that a leader tolerates in itself, the small steps of every clock, and the delay of a pulse.
SLACK_MS = 15_000


class ClockReferee:
    def __init__(self, world, machines):
        self._world, self._machines = world, machines
        # Once a wrong time is in the log, all that is promised is to recover when the clock is corrected.
        self._is_misled = self._is_correcting = False

    def check_stamp(self, leader, entry):
        """For an entry that the leader has just made."""
        if entry.data and self._is_wrong(entry.time_ms):
            check(self._is_misled or not _can_outvote(leader), f"the clock of {leader.machine} is outvoted")
            self._world.reach("a wrong clock is believed")
            self._is_misled = True
            if self._is_correcting:
                self.correct()
        elif entry.data and self._is_wrong(leader.wall_ms()):
            self._world.reach("a wrong clock is outvoted")

    def check_fired(self, entry, before, after):
        if entry.data and not self._is_misled and isinstance(decode_command(entry.data).action, FireTimers):
            fired = {timer[1:]: timer[0] for timer in before}.items() - {(t[1:], t[0]) for t in after}
            check(all(due_ms <= self._now_ms + SLACK_MS for _, due_ms in fired), "no timer fires early")

    def correct(self, leave_if_outvoted=None):
        self._is_correcting = True
        for machine in self._machines.values():
            if self._is_misled or machine is not leave_if_outvoted:
                machine.clock_step_ms = 0

    @property
    def _now_ms(self):
        return EPOCH_MS + self._world.now_ms

    def _is_wrong(self, time_ms):
        return abs(time_ms - self._now_ms) > SLACK_MS


def _can_outvote(leader):
    """The entry itself may have added the second voter, so the applied members count too."""
    summary = leader.driver.state.summary
    return summary.version > 1 and min(len(summary.members.voters), len(leader.raft.log.members.voters)) > 1
