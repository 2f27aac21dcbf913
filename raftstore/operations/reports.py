"""Passing applications' reports to the leader, and listing the values that they reject."""

from collections.abc import Callable

from msgspec.structs import replace

from raftstore.model.api import reports as model
from raftstore.model.api.base import Valued
from raftstore.model.names import blank_unprintable
from raftstore.node.driver.canaries.monitor import AskRejections, TakeReport
from raftstore.operations.canaries import visible_values
from raftstore.operations.core.attempt import Attempt, operation
from raftstore.state.canaries import CANARY_OF
from raftstore.state.canary_actions import StepCanary
from raftstore.state.workers import RecordWorkers


@operation
async def send_report(attempt: Attempt, request: model.SendReport) -> model.ReportReceipt:
    principal, state = attempt.principal, attempt.node.state
    offered: dict[int, dict[str, Valued]] = {}
    for report in request.canaries:
        key = principal.readable_key(report.key)
        if report.wants_value:
            canary = state[CANARY_OF].get(key)
            # A node that is behind the worker could offer a value without the latest exclusion.
            if canary is None or canary.id < report.id or state.summary.revision < request.revision:
                attempt.require_fresh()
            if canary and canary.id == report.id:
                offered[canary.id] = visible_values(attempt, canary)
    reports = [_for_leader(each, state.summary.version) for each in request.canaries]
    rejected = {
        key: blank_unprintable(why) for key, why in request.rejected.items() if principal.rights.may_read(key)
    }
    process = None
    if request.process and state.summary.version >= RecordWorkers.since_version:
        process = _readable(request.process, principal.rights.may_read)
    host = blank_unprintable(request.host)
    sent = replace(request, canaries=reports, rejected=rejected, host=host, process=process)
    if process and (process.keys is not None or process.has_left):
        told = sent if process.has_left else replace(sent, canaries=[])
        attempt.peers.tell_followers(TakeReport(principal.author, told))
    receipt = await attempt.peers.ask_leader(TakeReport(principal.author, sent), model.ReportReceipt)
    keys = {each.id: each.key for each in reports}
    for each in receipt.canaries:
        values = offered.get(each.id, {})
        each.offered, each.values = values.get(keys[each.id]), list(values.values())
    return receipt


@operation
async def list_rejections(attempt: Attempt, request: model.ListRejections) -> model.Rejections:
    question = AskRejections(attempt.principal.visible(request.prefix))
    await attempt.revision()
    return model.Rejections(await attempt.peers.ask_leader(question, list[model.Rejection]))


def _for_leader(report: model.CanaryReport, version: int) -> model.CanaryReport:
    """Before the cluster has rollouts, the leader may be of a release that refuses their fields."""
    if version < StepCanary.since_version:
        report = replace(report, steps=[], failed_steps=[], timings=[], dead={}, reason="", cause="")
    objection, reason, cause = map(blank_unprintable, (report.objection, report.reason, report.cause))
    return replace(report, objection=objection, reason=reason, cause=cause)


def _readable(process: model.ProcessReport, may_read: Callable[[str], bool]) -> model.ProcessReport:
    return replace(
        process,
        build=blank_unprintable(process.build),
        release=blank_unprintable(process.release),
        keys=process.keys and [key for key in process.keys if may_read(key)],
        reads={key: age_s for key, age_s in process.reads.items() if may_read(key)},
    )
