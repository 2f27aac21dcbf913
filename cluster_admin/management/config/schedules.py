"""`scheduled` and `temporary`: the changes that wait for their time. `set` makes them."""

from argparse import Namespace
from functools import partial

from cluster_admin.management import arguments
from cluster_admin.management.config.workers import add_wait_applied
from cluster_admin.management.config.write_options import add_review
from cluster_admin.management.display import author_of, time_of, value_of
from cluster_admin.management.output import Output, Part
from cluster_admin.management.subcommands import Subcommands
from raftstore.model.api.schedules import ScheduledItem, TemporaryItem
from raftstore.model.requests import CancelScheduled, EndTemporary, PauseScheduled, ResumeScheduled
from raftstore.store.interface import Store


def add_to(subcommands: Subcommands) -> None:
    scheduled = subcommands.group("scheduled", "Manage the changes made with set --apply-at.")
    temporary = subcommands.group("temporary", "Manage the changes made with set --ttl.")
    for parser in (
        scheduled.add(
            "list", list_scheduled, "List the scheduled changes, including paused and failed ones."
        ),
        temporary.add(
            "list", list_temporary, "List the temporary changes, and the value that each will restore."
        ),
    ):
        arguments.add_prefix(parser)
        arguments.add_reveal(parser)

    cancel = scheduled.add("cancel", act_on_scheduled, "Cancel a change, or dismiss a failed one.")
    pause = scheduled.add("pause", act_on_scheduled, "Pause a change, until it is resumed.")
    resume = scheduled.add(
        "resume", act_on_scheduled, "Resume a paused change. If it is overdue, it is applied now."
    )
    cancel.set_defaults(request_type=CancelScheduled, outcome="Cancelled")
    pause.set_defaults(request_type=PauseScheduled, outcome="Paused")
    resume.set_defaults(request_type=ResumeScheduled, outcome="Resumed")
    end = temporary.add("cancel", end_temporary, "End a change now, and restore the previous value.")
    keep = temporary.add("keep", partial(end_temporary, keep=True), "Make a change permanent.")
    for parser in (cancel, pause, resume):
        parser.add_argument("id", type=int, metavar="ID", help="the scheduled change's id")
    for parser in (end, keep):
        parser.add_argument("key", metavar="KEY", help="the key that has the temporary change")
        arguments.add_if_revision(parser)
    add_wait_applied(end)
    for parser in (resume, keep):
        add_review(parser)
    for parser in (cancel, pause, resume, end, keep):
        arguments.add_comment(parser)


def list_scheduled(store: Store, args: Namespace, out: Output) -> None:
    def row(item: ScheduledItem) -> list[Part]:
        why = item.reason or item.cause
        status: Part = (f"{item.status}: {why}", "red") if why else item.status
        what = [
            (item.key, "cyan"),
            (item.edit.describe(), "") if item.edit else value_of(out, item),
        ]
        return [str(item.id), time_of(item.apply_at), *what, author_of(item), item.comment, status]

    items = list(store.scheduled(args.prefix))
    header = ("ID", "AT", "KEY", "VALUE", "AUTHOR", "COMMENT", "STATUS")
    out.listing({"items": items}, header, map(row, items), empty="No change is scheduled.")


def list_temporary(store: Store, args: Namespace, out: Output) -> None:
    def row(item: TemporaryItem) -> list[Part]:
        previous = value_of(out, item)
        return [(item.key, "cyan"), time_of(item.expires_at), previous, author_of(item), item.comment]

    items = list(store.temporary(args.prefix))
    header = ("KEY", "UNTIL", "GOES BACK TO", "AUTHOR", "COMMENT")
    out.listing({"items": items}, header, map(row, items), empty="There are no temporary changes.")


def act_on_scheduled(store: Store, args: Namespace, out: Output) -> None:
    done = store.call(args.request_type(str(args.id), comment=args.comment))
    out.result(done, f"{args.outcome} the scheduled change {args.id}.")


def end_temporary(store: Store, args: Namespace, out: Output, *, keep: bool = False) -> None:
    done = store.call(EndTemporary(args.key, keep, args.if_revision, comment=args.comment))
    outcome = " keeps its value." if keep else f" went back at revision {done.revision}."
    out.result(done, (args.key, "cyan"), outcome)
