"""Bugs that only the seeds with a canary can show: a function, what is right in it, and what is wrong."""

from raftstore.model.canary_log import CanaryLog
from raftstore.node.driver.canaries import verdicts
from raftstore.node.driver.canaries.judge import Judge
from raftstore.node.driver.canaries.scoreboard import Scoreboard
from raftstore.state import canaries, canary_actions

CANARY_MUTANTS = {
    "a canary that nobody reads passes": (verdicts.end_step, "< needed", "< 0"),
    "a canary passes although its workers crash": (
        verdicts._silence,
        "silent * 10 <= workers",
        "True",
    ),
    "a canary's verdict does not wait for the last reports": (
        Judge._plan,
        " and all(each.has_heard_all(now_ms) for each in board.parts)",
        "",
    ),
    "a canary passes while its requests hang": (
        CanaryLog.report,
        "now_s - due_s <= age_s < HANGING_S",
        "False",
    ),
    "a new leader forgets a canary's crashed workers": (Scoreboard.take, "report.fleet", "0"),
    "a new leader never gets a canary's earlier failures": (
        Scoreboard._take_visitors,
        "if report.failed_from <= worker.failed_known:",
        "if True:",
    ),
    "a canary's hanging requests are not reported": (CanaryLog.report, "age_s >= HANGING_S", "False"),
    "a canary is promoted in plain text to a key that has become secret": (
        canary_actions.JudgeCanary.apply,
        "secrets.as_stored(state, op, self.ciphertexts)",
        "op",
    ),
    "a canary's verdict lacks the encrypted value": (Judge._plan, 'verdict.state == "promoted"', "False"),
    "an unapproved canary passes a protection": (
        canary_actions.obstacle,
        "needs_approval(state, canary)",
        "False",
    ),
    "a rollout is promoted after its first step": (verdicts.end_step, "board.canary.later_steps", "False"),
    "a rollout's next step is due at once": (canary_actions.StepCanary.apply, ", is_due=False", ""),
    "a rollout outlives a write to its second key": (
        canaries.end_overwritten,
        "running(state, op.key)",
        "state[RUNNING].get(op.key)",
    ),
    "a canary overwrites a later write": (canaries.end_overwritten, "running(state, op.key)", "None"),
}
