"""The dashboard, and changes of leader and members."""

from typing import Any

from django.http import HttpResponse

from cluster_admin.core.page import PageRequest
from cluster_admin.display.charts import charts, log_cells, ring
from cluster_admin.display.wording import when
from cluster_admin.views.review import Plan, confirm
from raftstore.model import errors, requests
from raftstore.model.api.cluster import ClusterStatus, NodeStatus, RoleChange

RECENT_ELECTIONS = 8


def dashboard(page: PageRequest) -> HttpResponse:
    return page.render("cluster", "Cluster", **_overview(page))


def live(page: PageRequest) -> HttpResponse:
    """The part of the dashboard that its script fetches anew each second."""
    return page.render("cluster_live", "Cluster", **_overview(page))


def transfer(page: PageRequest) -> HttpResponse:
    page.require(lambda rights: rights.admin, "change the leader")
    name = page.param("name")

    def plan() -> Plan:
        status, _ = _member(page, name)
        notes = [
            f"{status.leader or 'The leader'} brings {name} up to date, and then hands over to it.",
            "Writes usually pause for a few milliseconds. No write is lost, and applications stay connected.",
        ]
        return Plan(f"Make {name} the leader?", requests.TransferLeadership(name), "Transfer", notes)

    def done(status: ClusterStatus) -> str:
        return f"The leader is now {status.leader}, in term {status.term}."

    return confirm(page, plan, done, page.url("cluster_changelist"))


def remove(page: PageRequest) -> HttpResponse:
    page.require(lambda rights: rights.admin, "remove nodes")
    name, back = page.param("name"), page.url("cluster_changelist")

    def plan() -> Plan:
        status, member = _member(page, name)
        request, notes = requests.RemoveMember(name, if_id=member.id), _after_removal(status, member)
        return Plan(f"Remove {name}?", request, "Remove", notes, is_dangerous=True)

    # A node stops once it is removed, so its own page could not tell how that went.
    if page.backend.is_node and (status := page.cluster()).node == name:
        others = [node for node in status.nodes if node.reachable and node.name != name]
        return page.render("remove_self", f"Remove {name}?", others=others, name=name, back=back)
    return confirm(page, plan, lambda _: f"Removed {name} from the cluster.", back)


def confirm_restore(page: PageRequest) -> HttpResponse:
    page.require(lambda rights: rights.admin, "confirm a restore")

    def plan() -> Plan:
        if not (backup_at := page.cluster().restored_backup_at):
            raise errors.NotFound("No restore is waiting for confirmation.")
        notes = [
            f"The cluster restored itself from the backup of {when(backup_at)}. Later changes are lost.",
            "Applications that still hold such changes switch to the cluster's values. First repeat any "
            "change that must stay in effect.",
            "Rollouts have ended. Scheduled changes and webhooks stay paused until you resume them.",
        ]
        return Plan("Confirm the restore?", requests.ConfirmRestore(), "Confirm", notes, is_dangerous=True)

    return confirm(page, plan, lambda _: "Confirmed the restore.", page.url("overview_changelist"))


def _member(page: PageRequest, name: str) -> tuple[ClusterStatus, NodeStatus]:
    status = page.cluster()
    for node in status.nodes:
        if node.name == name:
            return status, node
    raise errors.NotFound(f"The cluster has no node named “{name}”.")


def _after_removal(status: ClusterStatus, member: NodeStatus) -> list[str]:
    voters = [node for node in status.nodes if node is not member and node.role != "learner"]
    running = sum(node.reachable for node in voters)
    spare = running - (len(voters) // 2 + 1)
    if spare < 0:
        outlook = "That is too few for a quorum, so the cluster will refuse to remove it."
    else:
        outlook = f"The cluster will survive {spare or 'no'} more failure{'' if spare == 1 else 's'}."
    return [
        f"{member.name} stops permanently. To bring it back, join it again with an empty data directory.",
        *(["It is the leader, so another node takes over."] if member.name == status.leader else []),
        f"Voting nodes left: {len(voters)}, with {running} reachable. {outlook}",
    ]


def _overview(page: PageRequest) -> dict[str, Any]:
    status = page.call(requests.GetCluster(activity=True))
    spots = ring(status.nodes)
    return {
        "cluster": status,
        "releases": sorted({node.release for node in status.nodes if node.release}),
        "spots": spots,
        "hub": next((spot for spot in spots if spot.node.name == status.leader), None),
        "logs": [(node, log_cells(node, status.nodes)) for node in status.nodes],
        "charts": charts(status),
        "elections": _elections(status)[:RECENT_ELECTIONS],
    }


def _elections(status: ClusterStatus) -> list[tuple[str, RoleChange]]:
    """Each term's winner, or the candidates of a term without one. Newest first."""
    changes = [(node.name, c) for node in status.nodes if node.activity for c in node.activity.role_changes]
    won = {change.term for _, change in changes if change.role == "leader"}
    shown = [
        (n, c) for n, c in changes if c.role == "leader" or (c.role == "candidate" and c.term not in won)
    ]
    return sorted(shown, key=lambda pair: pair[1].term, reverse=True)
