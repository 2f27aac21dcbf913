"""`canary` and `rejections`, and the options with which other subcommands start a rollout."""

import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from itertools import groupby

from cluster_admin.management import arguments
from cluster_admin.management.config.workers import add_wait_applied
from cluster_admin.management.config.write_options import add_review
from cluster_admin.management.display import author_of, time_of, value_of
from cluster_admin.management.output import Output, Part, Row, Styled, columns
from cluster_admin.management.subcommands import Subcommands
from raftstore.editing.rollouts import parse_steps, progress
from raftstore.model.api.base import Accepted
from raftstore.model.api.canaries import CanaryItem, CanaryOptions, EndCanary
from raftstore.model.api.reports import SideCounts
from raftstore.model.errors import Conflict, Invalid, Overloaded, Unavailable
from raftstore.model.wording import counted
from raftstore.store.interface import Store

POLL_S = 0.25
# Waiting ends once the cluster has not answered for so long.
GIVE_UP_S = 60
_COLOURS = {"running": "", "promoted": "green", "rolled_back": "red", "inconclusive": "yellow"}


def add_to(subcommands: Subcommands) -> None:
    group = subcommands.group("canary", "Manage the rollouts started with --canary.")
    parser = group.add("list", list_canaries, "List the latest canary of each key.")
    arguments.add_prefix(parser)
    arguments.add_reveal(parser)
    parser = group.add("wait", wait, "Wait for a canary to end. The exit code is 1 unless it is promoted.")
    parser.add_argument("key", metavar="KEY", help="any key of the canary")
    for name, help in (("cancel", "Roll a canary back now."), ("keep", "Promote a canary now.")):
        parser = group.add(name, end_canary, help)
        parser.add_argument("key", metavar="KEY", help="any key of the canary")
        parser.set_defaults(keep=name == "keep")
        if name == "keep":
            add_review(parser)
            add_wait_applied(parser)
        arguments.add_comment(parser)
    arguments.add_prefix(
        subcommands.add("rejections", list_rejections, "List the applications that cannot use a value.")
    )


def add_rollout_options(parser: ArgumentParser, name: str, help: str) -> None:
    """`name` is that of the option that takes the steps. `options_of` reads them all."""
    add = parser.add_argument
    add(f"--{name}", dest="canary", type=_steps, metavar="PERCENTS", help=help)
    add(
        f"--{name}-for",
        dest="canary_for",
        type=arguments.seconds,
        metavar="DURATION",
        help="how long each step lasts (default: 10m)",
    )
    add("--min-requests", type=int, metavar="N", help="how many requests must succeed in all (default: 100)")
    add(
        "--max-slowdown",
        type=float,
        metavar="FACTOR",
        help="roll back if requests become this many times as slow (default: 2)",
    )
    add("--by", metavar="ATTRIBUTE", help="what a percentage is split by, such as tenant")


def add_options(parser: ArgumentParser) -> None:
    add_rollout_options(parser, "canary", "first try it on these percentages of visitors, such as 1,10,50")
    arguments.add_switch(parser, "--wait", "show the rollout's progress; exit with 1 unless it is promoted")


def options_of(args: Namespace, name: str = "canary", *, needs_split: bool = True) -> CanaryOptions | None:
    """Without `needs_split`, `--by` has another use, and may be given alone."""
    given = {"seconds": args.canary_for, "min_requests": args.min_requests, "max_slowdown": args.max_slowdown}
    given = {field: value for field, value in given.items() if value is not None}
    waits = getattr(args, "wait", False)
    if args.canary is None:
        if given or waits or (args.by and needs_split):
            raise Invalid(f"The options of a rollout need --{name}. Add it, as in --{name} 1,10,50.")
        return None
    if waits and args.propose:
        raise Invalid(
            "--wait cannot be used with --propose. After the approval, run raft_config canary wait."
        )
    options = CanaryOptions(**given, steps=args.canary, by=args.by or "")
    options.check()
    return options


def show_start(store: Store, args: Namespace, out: Output, key: str, reply: Accepted) -> None:
    """`key` is any key of the rollout."""
    out.warn(reply.warning)
    if args.wait:
        _await_verdict(store, out, key, reply.id)
    else:
        later = "".join(f", then {step:g}%" for step in args.canary[1:])
        line = f"The change is being rolled out to {args.canary[0]:g}%{later}."
        out.result({"key": key, "id": reply.id}, line)


def wait(store: Store, args: Namespace, out: Output) -> None:
    _await_verdict(store, out, args.key, store.canary(args.key).id)


def list_canaries(store: Store, args: Namespace, out: Output) -> None:
    def row(item: CanaryItem) -> list[Part]:
        step = f" ({item.step}/{len(item.steps)})" if len(item.steps) > 1 else ""
        value = value_of(out, item) if item.raw or item.secret else "(no longer kept)"
        what: list[Part] = [(_name(item), "cyan"), value, f"{item.percent:g}%{step}"]
        counts = [_failed(item.new), _failed(item.old)]
        return [
            *what,
            _state(item),
            *counts,
            time_of(item.ends_at),
            author_of(item),
            item.reason or item.waits_for,
        ]

    items = list(store.canaries(args.prefix))
    header = ("KEY", "VALUE", "SHARE", "STATE", "NEW FAILED", "OLD FAILED", "UNTIL", "AUTHOR", "REASON")
    out.listing({"items": items}, header, map(row, items), empty="No key has had a canary.")


def end_canary(store: Store, args: Namespace, out: Output) -> None:
    done = store.call(EndCanary(args.key, args.keep, comment=args.comment))
    outcome = f" has the new value at revision {done.revision}." if args.keep else " keeps its old value."
    out.result(done, (args.key, "cyan"), outcome)


def list_rejections(store: Store, args: Namespace, out: Output) -> None:
    items = store.rejections(args.prefix)
    rows: list[Row] = [[(it.key, "cyan"), it.author, it.host, str(it.workers), it.reason] for it in items]
    header = ("KEY", "APPLICATION", "HOST", "WORKERS", "REASON")
    out.listing({"items": items}, header, rows, empty="No application reports a value that it cannot use.")


def _await_verdict(store: Store, out: Output, key: str, id: int) -> None:
    """A terminal shows the counts as they grow. A log gets a line for each step."""
    running = _while_running(store, key, id)
    try:
        if out.is_terminal and not out.is_json:
            out.redraw(([[_trying(item)], *_results(item)] for item in running), is_transient=True)
        else:
            for line, _ in groupby(map(_trying, running)):
                out.note(line)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("The rollout goes on. To roll it back, use canary cancel.") from None
    item = _fetch(store, key, id)
    counts = f"Failed: {_failed(item.new)} requests with the new value, {_failed(item.old)} with the old."
    out.report(
        item, [[(_name(item), "cyan"), ": ", _state(item), f". {item.reason}"], [counts], *_results(item)]
    )
    if item.state != "promoted":
        raise SystemExit(1)


def _while_running(store: Store, key: str, id: int) -> Iterator[CanaryItem]:
    while (item := _fetch(store, key, id)).state == "running":
        yield item
        time.sleep(POLL_S)


def _fetch(store: Store, key: str, id: int) -> CanaryItem:
    deadline = time.monotonic() + GIVE_UP_S
    while True:
        try:
            item = store.canary(key)
        except (Unavailable, Overloaded):
            if time.monotonic() > deadline:
                raise
            time.sleep(POLL_S)
        else:
            if item.id != id:
                raise Conflict(f"Another canary of {key!r} has replaced this one.")
            return item


def _trying(item: CanaryItem) -> str:
    return f"Trying the change to {_name(item)} on {progress(item)}. {item.waits_for}".strip()


def _results(item: CanaryItem) -> list[Row]:
    rows = [
        [f"{percent:g}%", _failed(step.new), _failed(step.old)]
        + [f"{side.slow_requests:,}" for side in (step.new, step.old)]
        for percent, step in zip(item.steps, item.results, strict=False)
    ]
    return list(columns(("STEP", "NEW FAILED", "OLD FAILED", "NEW SLOW", "OLD SLOW"), rows))


def _name(item: CanaryItem) -> str:
    return f"{item.key} and {counted(len(item.keys) - 1, 'other key')}" if len(item.keys) > 1 else item.key


def _state(item: CanaryItem) -> Styled:
    return item.state.replace("_", " "), _COLOURS[item.state]


def _failed(side: SideCounts) -> str:
    return f"{side.failures:,} of {side.requests:,}"


def _steps(text: str) -> tuple[float, ...]:
    try:
        return parse_steps(text)
    except Invalid as error:
        raise ArgumentTypeError(error.detail) from None
