"""The `Store`: what scripts, commands and admin pages speak to, be it the local node or one over HTTP.

A new method goes into `StoreMethods`, once. `Store` and `AsyncStore` both get it from there.
"""

import builtins
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, cast

from msgspec.structs import replace

from raftstore.model import requests
from raftstore.model.api.accounts import AccountInfo
from raftstore.model.api.approvals import Approval, ProposalItem, ProposalState, ProtectionItem
from raftstore.model.api.base import Accepted, Consistency, Difference, Done, Preview, R
from raftstore.model.api.canaries import CanaryItem, CanaryOptions, CanaryState
from raftstore.model.api.cluster import ClusterStatus
from raftstore.model.api.history import AuditItem, HistoryItem
from raftstore.model.api.keys import Item, Page, Written
from raftstore.model.api.reports import Rejection
from raftstore.model.api.schedules import ScheduledItem, TemporaryItem
from raftstore.model.api.webhooks import Delivery, WebhookFormat, WebhookItem
from raftstore.model.api.workers import ReadItem, WorkerItem, WorkerPage
from raftstore.model.errors import Invalid
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.limits import DEFAULT_PAGE_ITEMS, MAX_PAGE_ITEMS
from raftstore.model.requests import Check, Delete, Paged, Put, Request
from raftstore.model.schemas import SchemaSet
from raftstore.model.values import encode_value
from raftstore.store.calling import AsyncMethods, Items, SyncMethods, listing, method, previewable

_USUAL_CANARY = CanaryOptions()


class StoreMethods(ABC):
    """The common requests, spelled as methods."""

    @abstractmethod
    async def _call(self, request: Request[R], *, idempotency_key: str | None = None) -> R: ...

    @abstractmethod
    def each(self, request: Paged[Any]) -> Items[Any]:
        """The items of every page, fetched as they are needed."""

    @method
    async def get(
        self,
        key: str,
        *,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
        min_revision: int = 0,
        effective: bool = False,
    ) -> Item:
        return await self._call(
            requests.GetKey(key, revision, effective, consistency=consistency, min_revision=min_revision)
        )

    @method
    async def list(
        self,
        prefix: str = "",
        *,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
        effective: bool = False,
    ) -> Page:
        """Every key under the prefix, as one page."""
        request = requests.ListKeys(
            prefix, revision, "", effective, consistency=consistency, limit=MAX_PAGE_ITEMS
        )
        return await self._as_one_page(request)

    @previewable
    async def put(
        self,
        key: str,
        value: Any,
        *,
        comment: str = "",
        if_revision: int | None = None,
        secret: bool | None = None,
        ttl: float | None = None,
        idempotency_key: str | None = None,
        dry_run: bool = False,
    ) -> Written | Preview:
        request = requests.PutKey(
            encode_value(value), key, if_revision, secret, ttl, comment=comment, dry_run=dry_run
        )
        return cast(Written | Preview, await self._call(request, idempotency_key=idempotency_key))

    @method
    async def preview(self, request: requests.KeyWrite[Any]) -> Preview:
        """A dry run of a put, delete, transaction or revert: what it would change, or its own error."""
        return cast(Preview, await self._call(replace(request, dry_run=True)))

    @method
    async def schedule(
        self,
        key: str,
        value: Any,
        apply_at: datetime,
        *,
        comment: str = "",
        if_revision: int | None = None,
        secret: bool | None = None,
        ttl: float | None = None,
        idempotency_key: str | None = None,
    ) -> Accepted:
        """Like `put`, but later."""
        request = requests.PutKey(
            encode_value(value), key, if_revision, secret, ttl, apply_at, comment=comment
        )
        return cast(Accepted, await self._call(request, idempotency_key=idempotency_key))

    @method
    async def edit_flag(
        self, /, key: str, edit: FlagEdit, *, idempotency_key: str | None = None, **options: Any
    ) -> Any:
        """Changes one thing about a flag. `options` are those of `PutKey`, such as `ttl` and `apply_at`."""
        request = requests.PutKey(key=key, edit=edit, **options)
        return await self._call(request, idempotency_key=idempotency_key)

    @listing
    def scheduled(self, prefix: str = "") -> Items[ScheduledItem]:
        return self.each(requests.ListScheduled(prefix))

    @method
    async def cancel_scheduled(self, id: int, *, comment: str = "") -> None:
        await self._call(requests.CancelScheduled(str(id), comment=comment))

    @method
    async def pause_scheduled(self, id: int, *, comment: str = "") -> None:
        await self._call(requests.PauseScheduled(str(id), comment=comment))

    @method
    async def resume_scheduled(self, id: int, *, comment: str = "") -> None:
        await self._call(requests.ResumeScheduled(str(id), comment=comment))

    @listing
    def temporary(self, prefix: str = "") -> Items[TemporaryItem]:
        return self.each(requests.ListTemporary(prefix))

    @method
    async def end_temporary(self, key: str, *, keep: bool = False, comment: str = "") -> int:
        """Takes a temporary change back now or, with `keep`, makes it permanent."""
        return (await self._call(requests.EndTemporary(key, keep, comment=comment))).revision

    @previewable
    async def delete(
        self,
        key: str,
        *,
        comment: str = "",
        if_revision: int | None = None,
        idempotency_key: str | None = None,
        dry_run: bool = False,
    ) -> int | Preview:
        request = requests.DeleteKey(key, if_revision, comment=comment, dry_run=dry_run)
        return _outcome(await self._call(request, idempotency_key=idempotency_key))

    @previewable
    async def txn(
        self,
        put: Mapping[str, Any] | None = None,
        delete: Sequence[str] = (),
        *,
        delete_prefixes: Sequence[str] = (),
        if_revisions: Mapping[str, int] | None = None,
        if_unchanged: Mapping[str, int] | None = None,
        if_held: Mapping[str, int] | None = None,
        secret: Collection[str] = (),
        comment: str = "",
        idempotency_key: str | None = None,
        dry_run: bool = False,
    ) -> int | Preview:
        """Deletes and then puts as one revision. `secret` names the keys of `put` that become secret.

        Each key of `if_revisions` must have that revision, and nothing under a prefix of `if_unchanged` may
        have changed after that one. Each lock of `if_held` must still be held with that token.
        """
        put, secret = put or {}, set(_names(secret))
        if unknown := secret - put.keys():
            raise Invalid(f"`secret` names {min(unknown)!r}, which is not a key of `put`.")
        ops: builtins.list[Put | Delete] = [Delete(prefix=prefix) for prefix in _names(delete_prefixes)]
        ops += [Delete(key) for key in _names(delete)]
        ops += [Put(key, encode_value(value), key in secret or None) for key, value in put.items()]
        checks = [Check(key=key, revision=revision) for key, revision in (if_revisions or {}).items()]
        checks += [Check(prefix=prefix, revision=after) for prefix, after in (if_unchanged or {}).items()]
        checks += [Check(lock=name, token=token) for name, token in (if_held or {}).items()]
        request = requests.Txn(ops, checks, comment=comment, dry_run=dry_run)
        return _outcome(await self._call(request, idempotency_key=idempotency_key))

    @listing
    def history(
        self,
        /,
        key: str | None = None,
        *,
        since: int | datetime | str | None = None,
        until: int | datetime | str | None = None,
        **filters: Any,
    ) -> Items[HistoryItem]:
        """Newest first. `since` and `until` are revisions or times; `filters` are `prefix` and `author`."""
        first, last = (None if bound is None else str(bound) for bound in (since, until))
        return self.each(requests.History(key, since=first, until=last, **filters))

    @listing
    def diff(
        self, from_revision: int, to_revision: int | None = None, *, prefix: str = ""
    ) -> Items[Difference]:
        return self.each(requests.Diff(from_revision, to_revision, prefix))

    @listing
    def audit(self) -> Items[AuditItem]:
        return self.each(requests.Audit())

    @method
    async def compact(self, before: int | datetime, *, audit: bool = False, comment: str = "") -> int:
        """Drops the history before a revision or a time, and with `audit` that part of the audit log too.

        Returns the oldest revision kept.
        """
        return (await self._call(requests.Compact(str(before), audit, comment=comment))).revision

    @previewable
    async def undo(self, revision: int, *, comment: str = "", dry_run: bool = False) -> int | Preview:
        return _outcome(await self._call(requests.Revert(revision, comment=comment, dry_run=dry_run)))

    @previewable
    async def revert(
        self, prefix: str, to_revision: int, *, comment: str = "", dry_run: bool = False
    ) -> int | Preview:
        request = requests.Revert(prefix=prefix, to_revision=to_revision, comment=comment, dry_run=dry_run)
        return _outcome(await self._call(request))

    @method
    async def set_schema(self, prefix: str, schema: Any, *, comment: str = "") -> None:
        await self._call(requests.PutSchema(encode_value(schema), prefix, comment=comment))

    @method
    async def set_schemas(self, schema: Any, annotations: Mapping[str, Any], *, comment: str = "") -> None:
        """Sets one schema for many prefixes, all or none. `annotations` has those of each, or `{}`."""
        encoded = {prefix: encode_value(given) for prefix, given in annotations.items()}
        await self._call(requests.PutSchemas(encode_value(schema), encoded, comment=comment))

    @method
    async def get_schema(self, prefix: str) -> Any:
        return (await self._call(requests.GetSchema(prefix))).schema

    @method
    async def delete_schema(self, prefix: str, *, comment: str = "") -> None:
        await self._call(requests.DeleteSchema(prefix, comment=comment))

    @method
    async def create_token(
        self,
        /,
        name: str,
        *,
        read: Sequence[str] = (),
        write: Sequence[str] = (),
        publish: Sequence[str] = (),
        lock: Sequence[str] = (),
        report: Sequence[str] = (),
        **options: Any,
    ) -> str:
        """The token, which is never shown again. `options` are the other fields of `CreateToken`."""
        scopes = {"read": read, "write": write, "publish": publish, "lock": lock, "report": report}
        options |= {right: _names(scope) for right, scope in scopes.items()}
        return (await self._call(requests.CreateToken(name, **options))).token

    @method
    async def tokens(self) -> Sequence[AccountInfo]:
        return (await self._as_one_page(requests.ListTokens(limit=DEFAULT_PAGE_ITEMS))).items

    @method
    async def revoke_token(self, name: str, *, comment: str = "") -> None:
        await self._call(requests.RevokeToken(name, comment=comment))

    @method
    async def cluster(self) -> ClusterStatus:
        return await self._call(requests.GetCluster())

    @method
    async def confirm_restore(self, *, comment: str = "") -> None:
        """Accepts the backup that the cluster has restored by itself."""
        await self._call(requests.ConfirmRestore(comment=comment))

    @method
    async def protect(
        self,
        prefix: str,
        approvals: int = 1,
        *,
        comment_required: bool = False,
        rollout: CanaryOptions | None = None,
        comment: str = "",
    ) -> None:
        await self._call(
            requests.PutProtection(prefix, approvals, comment_required, rollout=rollout, comment=comment)
        )

    @method
    async def unprotect(self, prefix: str, *, comment: str = "") -> None:
        await self._call(requests.DeleteProtection(prefix, comment=comment))

    @method
    async def protections(self, prefix: str = "") -> Sequence[ProtectionItem]:
        return (await self._as_one_page(requests.ListProtections(prefix, limit=DEFAULT_PAGE_ITEMS))).items

    @method
    async def propose(self, request: requests.Reviewable[Any], *, idempotency_key: str | None = None) -> int:
        """Stores a write for approval, and returns the proposal's id."""
        reply = await self._call(replace(request, propose=True), idempotency_key=idempotency_key)
        return cast(Accepted, reply).id

    @listing
    def proposals(self, prefix: str = "", *, state: ProposalState | None = None) -> Items[ProposalItem]:
        """Newest first."""
        return self.each(requests.ListProposals(prefix, state))

    @method
    async def proposal(self, id: int) -> ProposalItem:
        return await self._call(requests.GetProposal(str(id)))

    @method
    async def approve(self, id: int, *, comment: str = "") -> Approval:
        """A token must be `acting` for the person who approves."""
        return await self._call(requests.Approve(id, comment=comment))

    @method
    async def reject(self, id: int, *, comment: str = "") -> None:
        await self._call(requests.Reject(id, comment=comment))

    @method
    async def propose_again(self, id: int, *, comment: str = "") -> int:
        """Proposes the values of an own proposal that did not take effect, and returns the new one's id."""
        return (await self._call(requests.ProposeAgain(id, comment=comment))).id

    @method
    async def delete_proposal(self, id: int, *, comment: str = "") -> None:
        await self._call(requests.DeleteProposal(str(id), comment=comment))

    @method
    async def start_canary(
        self,
        key: str,
        value: Any,
        *,
        percent: float | None = None,
        steps: Sequence[float] = (),
        seconds: float = _USUAL_CANARY.seconds,
        min_requests: int = _USUAL_CANARY.min_requests,
        by: str = "",
        max_slowdown: float = _USUAL_CANARY.max_slowdown,
        comment: str = "",
        if_revision: int | None = None,
        secret: bool | None = None,
        idempotency_key: str | None = None,
    ) -> Accepted:
        """Like `put`, but only a share of the visitors get the value until it has proved harmless."""
        options = CanaryOptions(percent, seconds, min_requests, tuple(steps), by, max_slowdown)
        request = requests.PutKey(
            encode_value(value), key, if_revision, secret, canary=options, comment=comment
        )
        return cast(Accepted, await self._call(request, idempotency_key=idempotency_key))

    @method
    async def start_rollout(
        self,
        /,
        values: Mapping[str, Any],
        options: CanaryOptions,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Accepted:
        """A canary of several keys. `fields` are those of `Txn`, such as `comment` and `checks`."""
        request = requests.Txn(
            [Put(key, encode_value(value)) for key, value in values.items()], canary=options, **fields
        )
        return cast(Accepted, await self._call(request, idempotency_key=idempotency_key))

    @method
    async def canary(self, key: str) -> CanaryItem:
        """The key's last one."""
        return await self._call(requests.GetCanary(key))

    @listing
    def canaries(self, prefix: str = "", *, state: CanaryState | None = None) -> Items[CanaryItem]:
        return self.each(requests.ListCanaries(prefix, state))

    @method
    async def end_canary(self, key: str, *, keep: bool = False, comment: str = "") -> int:
        """Rolls it back or, with `keep`, promotes it now."""
        return (await self._call(requests.EndCanary(key, keep, comment=comment))).revision

    @method
    async def rejections(self, prefix: str = "") -> Sequence[Rejection]:
        """The applications that cannot use a stored value."""
        return (await self._call(requests.ListRejections(prefix))).items

    @listing
    def workers(self, prefix: str = "") -> Items[WorkerItem]:
        return self.each(requests.ListWorkers(prefix))

    @method
    async def in_effect(self, revision: int) -> WorkerPage:
        """Its `in_effect` says whether every worker has the revision, and its `items` are those that lag."""
        return await self._call(requests.ListWorkers(revision=revision))

    @listing
    def reads(self, prefix: str = "") -> Items[ReadItem]:
        """When workers last read each declared key."""
        return self.each(requests.ListReads(prefix))

    @method
    async def locks(self, prefix: str = "") -> builtins.list[requests.LockItem]:
        """The locks that are held."""
        return (await self._as_one_page(requests.ListLocks(prefix))).items

    @method
    async def force_release(self, name: str, *, token: int | None = None, comment: str = "") -> None:
        """Frees a lock whoever holds it, or with `token` only that grant. For administrators."""
        await self._call(requests.ReleaseLock(name, force=True, token=token, comment=comment))

    @method
    async def once_claims(self, prefix: str = "") -> builtins.list[requests.ClaimItem]:
        """The periods that `once` jobs have taken."""
        return (await self._as_one_page(requests.ListClaims(prefix))).items

    @method
    async def reset_once(self, name: str, *, comment: str = "") -> None:
        """Lets a `once` job run again in this period. For administrators."""
        await self._call(requests.ResetClaim(name, comment=comment))

    @method
    async def set_webhook(
        self,
        name: str,
        url: str,
        *,
        prefix: str = "",
        format: WebhookFormat = "json",
        audit: bool = False,
        comment: str = "",
    ) -> str:
        """Adds or replaces it, and returns its new signing secret, which is never shown again."""
        request = requests.PutWebhook(url, name, prefix, format, audit=audit, comment=comment)
        return (await self._call(request)).secret

    @method
    async def change_webhook(
        self,
        name: str,
        *,
        prefix: str | None = None,
        format: WebhookFormat | None = None,
        audit: bool | None = None,
        comment: str = "",
    ) -> None:
        """Changes only the options that are given, and keeps the URL and the signing secret."""
        await self._call(requests.ChangeWebhook(name, prefix, format, audit, comment=comment))

    @method
    async def webhooks(self) -> Sequence[WebhookItem]:
        return (await self._call(requests.ListWebhooks())).items

    @method
    async def webhook(self, name: str) -> WebhookItem:
        return await self._call(requests.GetWebhook(name))

    @method
    async def test_webhook(self, name: str, *, comment: str = "") -> Delivery:
        """A receiver's failure is no exception: look at `ok`."""
        return await self._call(requests.TestWebhook(name, comment=comment))

    @method
    async def resume_webhook(self, name: str, *, skip: bool = False, comment: str = "") -> None:
        await self._call(requests.ResumeWebhook(name, skip, comment=comment))

    @method
    async def delete_webhook(self, name: str, *, comment: str = "") -> None:
        await self._call(requests.DeleteWebhook(name, comment=comment))

    async def _as_one_page(self, request: Paged[R]) -> R:
        page: Any = await self._call(request)
        first, items = page, [*page.items]
        while page.next is not None:
            page = await self._call(_page_after(request, page))
            items += page.items
        return cast(R, replace(first, items=items, next=None))


class Store(StoreMethods, SyncMethods):
    @abstractmethod
    def call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        """The reply to any request of `raftstore.model.requests`, or a `StoreError`."""

    def pages(self, request: Paged[R]) -> Iterator[R]:
        """Every page. Those of a list of keys or of a difference show one moment."""
        page: Any = self.call(request)
        yield page
        while page.next is not None:
            yield (page := self.call(_page_after(request, page)))

    def each(self, request: Paged[Any]) -> Iterator[Any]:
        for page in self.pages(request):
            yield from page.items

    async def _call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        return self.call(request, idempotency_key=idempotency_key)


class AsyncStore(StoreMethods, AsyncMethods):
    @abstractmethod
    async def call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        """The reply to any request of `raftstore.model.requests`, or a `StoreError`."""

    async def pages(self, request: Paged[R]) -> AsyncIterator[R]:
        """Every page. Those of a list of keys or of a difference show one moment."""
        page: Any = await self.call(request)
        yield page
        while page.next is not None:
            yield (page := await self.call(_page_after(request, page)))

    async def each(self, request: Paged[Any]) -> AsyncIterator[Any]:
        async for page in self.pages(request):
            for item in page.items:
                yield item

    async def _call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        return await self.call(request, idempotency_key=idempotency_key)


def published_schemas(store: Store, prefix: str = "", limit: int = MAX_PAGE_ITEMS) -> SchemaSet:
    """The schemas at, above and below the prefix. With a `limit` of 0, they come as one page."""
    found = store.each(requests.ListSchemas(prefix, limit=limit))
    return SchemaSet({item.prefix: item.raw for item in found})


def schemas_of(store: Store, keys: Collection[str]) -> SchemaSet:
    """The schemas at and above the keys."""
    found = store.call(requests.LookUpSchemas(list(keys))).items if keys else []
    return SchemaSet({item.prefix: item.raw for item in found})


def _page_after(request: Paged[R], page: Any) -> Paged[R]:
    request = replace(request, after=page.next)
    if isinstance(request, requests.ListKeys) and not request.search:
        request.revision = page.revision
    elif isinstance(request, requests.Diff):
        request.to_revision = page.revision
    return request


def _outcome(reply: Done | Preview) -> int | Preview:
    return reply if isinstance(reply, Preview) else reply.revision


def _names(given: Collection[str]) -> tuple[str, ...]:
    """A lone string is one name, not one for each of its letters."""
    return (given,) if isinstance(given, str) else tuple(given)
