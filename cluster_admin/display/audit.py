"""The entries of the audit log as sentences."""

from django.utils.html import format_html

from raftstore.model.api.history import AuditItem

# What follows the author's name, by action. The subject goes in the braces.
SENTENCES = {
    "token.create": "created the token {}",
    "token.revoke": "revoked the token {}",
    "user.create": "created the user {}",
    "user.update": "changed the user {}",
    "user.password": "set the password of {}",
    "user.logout": "ended the sessions of {}",
    "user.delete": "deleted the user {}",
    "schema.put": "set the schema of {}",
    "schema.delete": "deleted the schema of {}",
    "secret.reveal": "revealed the secret {}",
    "secret.rotate": "replaced the cluster secret",
    "schedule.create": "scheduled a change to {}",
    "schedule.cancel": "cancelled a scheduled change to {}",
    "schedule.pause": "paused a scheduled change to {}",
    "schedule.resume": "resumed a scheduled change to {}",
    "canary.start": "started a canary on {}",
    "canary.step": "began the next step of the canary on {}",
    "canary.promoted": "promoted the canary on {}",
    "canary.rolled_back": "rolled back the canary on {}",
    "canary.inconclusive": "ended the canary on {} as inconclusive",
    "protection.put": "protected {}",
    "protection.delete": "removed the protection of {}",
    "proposal.create": "proposed a change to {}",
    "proposal.approve": "approved a change to {}",
    "proposal.apply": "gave the final approval for a change to {}",
    "proposal.accept": "gave the final approval for a scheduled change or a canary of {}",
    "proposal.outdate": "closed an outdated proposal to change {}",
    "proposal.unapprove": "removed an approval of a change to {}",
    "proposal.reject": "rejected a change to {}",
    "proposal.delete": "deleted a proposed change to {}",
    "key.emergency": "made an emergency change to {}",
    "cluster.upgrade": "upgraded the cluster to {}",
    "schedule.fail": "scheduled a change to {} that failed",
    "import.record": "imported a file that already matched {}",
    "temporary.keep": "made the temporary value of {} permanent",
    "temporary.end": "ended the temporary change to {} early",
    "webhook.put": "saved the webhook {}",
    "webhook.delete": "deleted the webhook {}",
    "webhook.test": "sent a test to the webhook {}",
    "webhook.resume": "resumed the webhook {}",
    "webhook.gone": "switched off the webhook {}",
    "lock.force": "released the lock {}",
    "once.reset": "released the claim of the job {}",
    "history.compact": "removed the history {}",
    "member.add": "added the node {}",
    "member.promote": "made the node {} a voter",
    "member.move": "changed the addresses of the node {}",
    "member.remove": "removed the node {}",
    "member.transfer": "made the node {} the leader",
    "cluster.init": "created the cluster",
    "cluster.restore": "restored the cluster from a backup",
    "cluster.confirm_restore": "confirmed the restore of the cluster {}",
    "cluster.recover": "recovered the cluster from one node",
    "cluster.backup": "downloaded a backup from the node {}",
}
# By what comes before the dot of an action.
KINDS = {
    "secret": "Secrets",
    "token": "Tokens",
    "user": "Users",
    "schema": "Schemas",
    "schedule": "Scheduled changes",
    "temporary": "Temporary changes",
    "canary": "Canaries",
    "protection": "Protections",
    "proposal": "Proposals",
    "key": "Emergencies",
    "webhook": "Webhooks",
    "import": "Imports",
    "lock": "Locks",
    "once": "Jobs",
    "member": "Nodes",
    "cluster": "Cluster and backups",
    "history": "Compaction",
}


def audit_entry(item: AuditItem) -> tuple[AuditItem, str, str]:
    """The item, its sentence and its kind. An action without a sentence is shown under its own name."""
    subject = format_html("<strong>{}</strong>", item.subject or "every key")
    kind = item.action.partition(".")[0]
    sentence = format_html(SENTENCES.get(item.action, "did {action} to {}"), subject, action=item.action)
    return item, sentence, KINDS.get(kind, kind)
