"""Names the waiting changes that an administrator's action stops."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from django.contrib import messages

from cluster_admin.core.page import PageRequest
from cluster_admin.display.wording import when
from raftstore.editing.plans import review_under
from raftstore.model.api.approvals import ListProposals
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.errors import Conflict, StoreError
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.protections import Protection, is_as_careful
from raftstore.model.wording import some_of

MAX_NAMED = 10
_NOTHING = Protection()


def changes_of(page: PageRequest, author: str) -> list[str]:
    """A note for a page that is about to remove this account. Empty if nothing of theirs is waiting."""
    names = [name for name, signer, _ in _waiting(page) if signer == author]
    return [f"This stops {some_of(names, MAX_NAMED)}."] if names else []


def ask_before_protecting(page: PageRequest, prefix: str, needs: Protection) -> None:
    """Refuses the form until it is sent from a page that has named the changes which it would stop."""
    names = [name for name, _, is_stopped in _waiting(page, prefix, needs) if is_stopped]
    digest = sha256(repr(names).encode()).hexdigest()
    if names and page.data.get("stops") != digest:
        page.data["stops"] = digest
        raise Conflict(f"This stops {some_of(names, MAX_NAMED)}. Save again to go ahead.")


@contextmanager
def naming_stopped_changes(page: PageRequest) -> Iterator[None]:
    """Adds a message about the changes that were waiting before the block, and no longer are."""
    before = [name for name, *_ in _waiting(page)]
    yield
    with suppress(StoreError):  # the write is saved, whatever goes wrong here
        after = {name for name, *_ in _waiting(page)}
        if names := [name for name in before if name not in after]:
            messages.warning(page.request, f"This has stopped {some_of(names, MAX_NAMED)}.")


def _waiting(
    page: PageRequest, prefix: str = "", needs: Protection = _NOTHING
) -> Iterator[tuple[str, str, bool]]:
    """Each change that is on its way, with its author and whether a protection with these needs stops it."""
    for item in page.scheduled(prefix):
        if item.status == "pending" and not item.obstacle:
            name = f"the change to “{item.key}” that is scheduled for {when(item.apply_at)}"
            skips_rollout = bool(needs.rollout) and item.edit != FlagEdit("off")
            yield name, item.author, len(item.approved_by) < max(needs.approvals, skips_rollout)
    protections = page.protections(prefix)
    for canary in page.canaries(prefix, state="running"):
        given = review_under(protections, canary.keys).approvals  # or it would not be running
        options = CanaryOptions(
            None, canary.seconds, canary.min_requests, tuple(canary.steps), canary.by, canary.max_slowdown
        )
        skips_rollout = needs.rollout is not None and not (
            is_as_careful(options, needs.rollout) and needs.rollout.by in ("", canary.by)
        )
        yield f"the canary on “{canary.key}”", canary.author, given < max(needs.approvals, skips_rollout)
    for proposal in page.each(ListProposals(prefix, "open", changes=False)):
        yield f"proposal {proposal.id} to change “{proposal.keys[0]}”", proposal.author, False
