"""Sends this process's one report: its own state, how canaries fare, and the values that it cannot use.

While nothing changes, reports are rare. The leader sets their pace, by the size of the fleet.
"""

import os
import secrets
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice
from random import SystemRandom

from django.db import connections
from msgspec.structs import replace

from raftstore.client import Client, StoreError, Unavailable
from raftstore.config.fields import Field, ParsedValue
from raftstore.config.mirror.canaries import Canary
from raftstore.config.mirror.feed import Feed
from raftstore.config.mirror.memory import log, memory
from raftstore.config.reports.process import Process
from raftstore.config.validators import Trial
from raftstore.model.api.base import Valued
from raftstore.model.api.reports import ReportReceipt, SendReport
from raftstore.model.limits import MAX_REPORTED_CHARS, MAX_REPORTED_REJECTIONS

TIMEOUT_S = 1.5
CANARY_RETRY_S = 0.1
RETRY_S = 0.5
REFUSED_RETRY_S = 5
# However fast the values change, news is reported no more often than this.
NEWS_PAUSE_S = 0.4
BUSY_S = 0.5
# How often reads are noted, and how often a request that is behind is checked for having ended.
READS_S, PINS_S = 1, 0.05
IMPORTED_IN = os.getpid()


class Reporter:
    """It belongs to one `Feed`, and signs off when that is retired."""

    def __init__(self, feed: Feed, process: Process) -> None:
        self._feed, self._process, self._stopped = feed, process, feed.stopped
        self._worker = secrets.token_hex(8)
        self._canaries: dict[int, Canary] = {}
        # The canaries that the watch has last named.
        self._named: Collection[int] = ()
        # Set once the first report has arrived or failed.
        self.has_tried = threading.Event()
        self._is_urgent = threading.Event()
        self._receipt = ReportReceipt([], 0, wants_all=True)
        self._reported_news: object = None
        self._has_signed_off = self._is_busy = False

    def notice(self, running: Mapping[str, int]) -> None:
        """Takes each key's running canary, once this process has all that came before it."""
        with memory.lock:
            for id_ in self._canaries.keys() - running.values():
                self._drop(id_)
            declared = defaultdict[int, list[Field]](list)
            for key, id_ in running.items():
                if id_ not in self._named:
                    declared[id_] += [
                        field for field in memory.by_key.get(key, ()) if field in self._feed.fields
                    ]
            for id_, fields in declared.items():
                if fields:
                    self._canaries[id_] = Canary(id_, fields, self._is_urgent)
                    self._is_urgent.set()
            self._named = set(running.values())

    def run(self) -> None:
        with memory.lock:
            memory.lock.wait_for(lambda: self._feed.prefixes is not None or self._is_over())
        while not self._is_over():
            try:
                # The connection stays open only while reports are frequent, or idle workers would double a
                # node's connections.
                with self._feed.connect(TIMEOUT_S) as client:
                    self._exchange(client)
                    while (self._canaries or self._is_busy) and self._pause():
                        self._exchange(client)
                self._pause()
            except Exception as error:  # the new values of canaries lapse by themselves meanwhile
                log.debug("A report did not reach the cluster: %r", error)
                self.has_tried.set()
                retry_s = CANARY_RETRY_S if self._canaries else RETRY_S + self._receipt.spread_s
                self._stopped.wait(retry_s if isinstance(error, Unavailable) else REFUSED_RETRY_S)
        self.has_tried.set()
        if self._stopped.is_set():
            self.send_last_report()

    def send_last_report(self) -> None:
        """Without this last report, the leader takes the process to have crashed."""
        with memory.lock:
            report, canaries, self._canaries = self._report(is_last=True), self._canaries, {}
            for canary in canaries.values():
                memory.withdraw_canary(canary)
            has_left = self._process.has_left and self._process.has_reported and not self._has_signed_off
            self._has_signed_off = True
        if canaries or has_left:
            with suppress(StoreError, OSError), self._feed.connect(TIMEOUT_S) as client:
                client.call(report)
                # Otherwise another worker finds the files, and tells the leader that this one has ended.
                for canary in canaries.values():
                    canary.open_requests.delete()

    def _is_over(self) -> bool:
        return self._stopped.is_set() or self._process.has_left

    def _pause(self) -> bool:
        """Waits until a report is due, or there is news. Says whether to go on."""
        began_s, spread_s = time.monotonic(), self._receipt.spread_s
        due_s, noted_s = began_s + self._receipt.pause_s, began_s
        with memory.lock:
            while (now_s := time.monotonic()) < due_s and not (self._is_urgent.is_set() or self._is_over()):
                if now_s >= noted_s + READS_S / 2:
                    self._process.note_reads()
                    noted_s = now_s
                if self._process.news() != self._reported_news:
                    earliest_s = max(began_s + max(NEWS_PAUSE_S, spread_s), now_s)
                    due_s = min(due_s, earliest_s + SystemRandom().uniform(0, spread_s))
                    break
                memory.lock.wait(min(due_s - now_s, READS_S if memory.pinned_revision() is None else PINS_S))
        if not self._is_over():
            self._is_urgent.wait(due_s - time.monotonic())
        self._is_busy = time.monotonic() - began_s < BUSY_S
        return not self._is_over()

    def _exchange(self, client: Client) -> None:
        self._note_deaths()
        with memory.lock:
            self._is_urgent.clear()
            self._process.note_reads()
            sent_s, report, news = time.monotonic(), self._report(), self._process.news()
            self._process.has_reported = True
            stored = {field: field.stored for canary in self._canaries.values() for field in canary.fields}
        reply = client.call(report)
        if reply.wants_all:
            self._is_urgent.set()
        self._receipt, self._reported_news = reply, news
        self._process.confirm(sent_s)
        self.has_tried.set()
        receipts = {receipt.id: receipt for receipt in reply.canaries}
        offers = {id_: {value.key: value for value in each.values} for id_, each in receipts.items()}
        for id_ in offers:
            if canary := self._canaries.get(id_):
                self._validate(canary, offers)
        with memory.lock:
            for id_ in self._canaries.keys() & {each.id for each in report.canaries}:
                if (receipt := receipts.get(id_)) is None:
                    self._drop(id_)
                elif not self._stopped.is_set():
                    (canary := self._canaries[id_]).log.take(receipt, reply.pause_s, sent_s, time.monotonic())
                    # Values from before a change to one of the fields could undo that change.
                    if offers[id_] and all(field.stored is stored[field] for field in canary.fields):
                        memory.offer_canary(canary, offers[id_])
                    if offers[id_] or canary.log.objection:  # the other builds may be waiting to hear of it
                        self._is_urgent.set()
                    if not receipt.is_held:
                        memory.known_canaries.add(id_)
                        memory.lock.notify_all()

    def _note_deaths(self) -> None:
        """Before each report, and so before a dead worker's replacement gives out a new value."""
        cache, cluster = self._feed.saver.cache, memory.cluster
        for id_, canary in self._canaries.copy().items():
            if cache and cluster:
                with suppress(OSError):  # saving the cache logs that the directory cannot be written
                    canary.open_requests.open(cache.path_for(f"{cluster.cluster_id}-{id_}"), self._worker)
            for worker, requests in canary.open_requests.collect_dead().items():
                with memory.lock:
                    canary.log.note_death(worker, requests)

    def _drop(self, id_: int) -> None:
        memory.withdraw_canary(canary := self._canaries.pop(id_))
        canary.open_requests.delete()

    def _validate(self, canary: Canary, offers: dict[int, dict[str, Valued]]) -> None:
        """Before this process gives out the values, and again whenever another setting has changed.

        A visitor can get the values of an earlier canary too, so they must also be valid beside those.
        """
        with memory.lock:
            offered = offers[canary.log.id]
            is_due = offered or (canary.offered and canary.validated_at != memory.changed_revision)
            if not (is_due and any(field.has_checks for field in canary.fields)):
                return
            offered, canary.validated_at = offered or canary.offered, memory.changed_revision
            stored = {field: field.stored for field in memory.fields}
            earlier = [each for id_, each in self._canaries.items() if id_ < canary.log.id]

        def refusals(beside: dict[Field, ParsedValue]) -> list[str]:
            values = stored | beside
            trial = Trial(_readable(canary, offered), lambda field: values.get(field) or field.default)
            where = f"Beside the running rollout of {next(iter(beside)).key!r}: " if beside else ""
            return [where + each.describe() for each in trial.refusals()]

        others = (_readable(each, offers.get(each.log.id) or each.offered) for each in earlier)
        found = next(filter(None, map(refusals, [{}, *filter(None, others)])), None)
        connections.close_all()  # those that validators have opened on this thread
        if found:
            with memory.lock:
                canary.log.objection = found[0][:MAX_REPORTED_CHARS]

    def _report(self, *, is_last: bool = False) -> SendReport:
        now_s, problems = time.monotonic(), islice(memory.problems.items(), MAX_REPORTED_REJECTIONS)
        return SendReport(
            self._worker,
            next(self._process.numbers),
            [
                replace(canary.log.report(now_s, is_last=is_last), wants_value=not canary.offered)
                for canary in self._canaries.values()
            ],
            {} if is_last else {field.key: problem[:MAX_REPORTED_CHARS] for field, problem in problems},
            memory.revision or 0,
            # Task queues end their forked children with os._exit(), which runs no exit handler.
            may_vanish=os.getpid() != IMPORTED_IN and not memory.serves_requests,
            host=socket.gethostname(),
            # A retired feed's successor speaks for a process that goes on.
            process=None
            if is_last and not self._process.has_left
            else self._process.report(is_full=self._receipt.wants_all and not is_last),
        )


def _readable(canary: Canary, offered: dict[str, Valued]) -> dict[Field, ParsedValue]:
    values = {field: field.parse_item(offered[field.key]) for field in canary.fields if field.key in offered}
    return {field: parsed for field, parsed in values.items() if not parsed.error}
