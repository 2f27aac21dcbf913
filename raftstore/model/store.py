"""The `Store`: what scripts, commands and admin pages speak to, be it the local node or one over HTTP."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, cast

from msgspec.structs import replace

from raftstore.model import replies, requests
from raftstore.model.errors import Invalid
from raftstore.model.limits import MAX_PAGE_ITEMS
from raftstore.model.replies import Accepted, HistoryItem, Item, Page, Written
from raftstore.model.requests import Check, Consistency, Delete, Paged, Put, R, Request
from raftstore.model.status import ClusterStatus
from raftstore.model.values import encode_value


class Store(ABC):
    """`call` takes any request of `raftstore.model.requests`. The other methods spell the common ones."""

    @abstractmethod
    def call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        """The reply, or a `StoreError`."""

    def pages(self, request: Paged[R]) -> Iterator[R]:
        """Every page. Those of a list of keys or of a difference show one moment."""
        while True:
            page: Any = self.call(request)
            yield page
            if page.next is None:
                return
            request = replace(request, after=page.next)
            if isinstance(request, requests.ListKeys) and not request.search:
                request.revision = page.revision
            elif isinstance(request, requests.Diff):
                request.to_revision = page.revision

    def each(self, request: Paged[Any]) -> Iterator[Any]:
        """The items of every page, fetched as they are needed."""
        for page in self.pages(request):
            yield from page.items

    def get(
        self,
        key: str,
        *,
        revision: int | None = None,
        consistency: Consistency = "linearizable",
        min_revision: int = 0,
    ) -> Item:
        return self.call(requests.GetKey(key, revision, consistency=consistency, min_revision=min_revision))

    def list(
        self, prefix: str = "", *, revision: int | None = None, consistency: Consistency = "linearizable"
    ) -> Page:
        """Every key under the prefix, as one page."""
        first, *rest = self.pages(
            requests.ListKeys(prefix, revision, consistency=consistency, limit=MAX_PAGE_ITEMS)
        )
        return Page(first.revision, [item for page in (first, *rest) for item in page.items], None)

    def put(
        self,
        key: str,
        value: Any,
        *,
        comment: str = "",
        if_revision: int | None = None,
        secret: bool | None = None,
        ttl: float | None = None,
        idempotency_key: str | None = None,
    ) -> Written:
        request = requests.PutKey(encode_value(value), key, if_revision, secret, ttl, comment=comment)
        return cast(Written, self.call(request, idempotency_key=idempotency_key))

    def schedule(self, key: str, value: Any, apply_at: datetime, **options: Any) -> Accepted:
        """Like `put`, but later. `options` are `comment`, `if_revision`, `secret` and `ttl`."""
        return cast(
            Accepted, self.call(requests.PutKey(encode_value(value), key, apply_at=apply_at, **options))
        )

    def scheduled(self, prefix: str = "") -> Iterator[replies.ScheduledItem]:
        return self.each(requests.ListScheduled(prefix))

    def cancel_scheduled(self, id: int, *, comment: str = "") -> None:
        self.call(requests.CancelScheduled(str(id), comment=comment))

    def temporary(self, prefix: str = "") -> Iterator[replies.TemporaryItem]:
        return self.each(requests.ListTemporary(prefix))

    def end_temporary(self, key: str, *, keep: bool = False, comment: str = "") -> int:
        """Takes a temporary change back now or, with `keep`, makes it permanent."""
        return self.call(requests.EndTemporary(key, keep, comment=comment)).revision

    def delete(
        self,
        key: str,
        *,
        comment: str = "",
        if_revision: int | None = None,
        idempotency_key: str | None = None,
    ) -> int:
        request = requests.DeleteKey(key, if_revision, comment=comment)
        return self.call(request, idempotency_key=idempotency_key).revision

    def txn(
        self,
        put: Mapping[str, Any] | None = None,
        delete: Sequence[str] = (),
        *,
        delete_prefixes: Sequence[str] = (),
        if_revisions: Mapping[str, int] | None = None,
        if_unchanged: Mapping[str, int] | None = None,
        secret: Collection[str] = (),
        comment: str = "",
        idempotency_key: str | None = None,
    ) -> int:
        """Deletes and then puts as one revision. `secret` names the keys of `put` that become secret.

        Each key of `if_revisions` must have that revision, and nothing under a prefix of `if_unchanged` may
        have changed after that one.
        """
        put, secret = put or {}, set(_names(secret))
        if unknown := secret - put.keys():
            raise Invalid(f"`secret` names {min(unknown)!r}, which is not a key of `put`.")
        ops: builtins.list[Put | Delete] = [Delete(prefix=prefix) for prefix in _names(delete_prefixes)]
        ops += [Delete(key) for key in _names(delete)]
        ops += [Put(key, encode_value(value), key in secret or None) for key, value in put.items()]
        checks = [Check(key=key, revision=revision) for key, revision in (if_revisions or {}).items()]
        checks += [Check(prefix=prefix, revision=after) for prefix, after in (if_unchanged or {}).items()]
        return self.call(requests.Txn(ops, checks, comment=comment), idempotency_key=idempotency_key).revision

    def history(
        self,
        key: str | None = None,
        *,
        since: int | datetime | str | None = None,
        until: int | datetime | str | None = None,
        **filters: Any,
    ) -> Iterator[HistoryItem]:
        """Newest first. `since` and `until` are revisions or times; `filters` are `prefix` and `author`."""
        first, last = (None if bound is None else str(bound) for bound in (since, until))
        return self.each(requests.History(key, since=first, until=last, **filters))

    def diff(
        self, from_revision: int, to_revision: int | None = None, *, prefix: str = ""
    ) -> Iterator[replies.Difference]:
        return self.each(requests.Diff(from_revision, to_revision, prefix))

    def audit(self) -> Iterator[replies.AuditItem]:
        return self.each(requests.Audit())

    def compact(self, before: int | datetime, *, comment: str = "") -> int:
        """Drops the history before a revision or a time. Returns the oldest revision kept."""
        return self.call(requests.Compact(str(before), comment=comment)).revision

    def undo(self, revision: int, *, comment: str = "") -> int:
        return self.call(requests.Revert(revision, comment=comment)).revision

    def revert(self, prefix: str, to_revision: int, *, comment: str = "") -> int:
        return self.call(requests.Revert(prefix=prefix, to_revision=to_revision, comment=comment)).revision

    def set_schema(self, prefix: str, schema: Any, *, comment: str = "") -> None:
        self.call(requests.PutSchema(encode_value(schema), prefix, comment=comment))

    def get_schema(self, prefix: str) -> Any:
        return self.call(requests.GetSchema(prefix)).schema

    def delete_schema(self, prefix: str, *, comment: str = "") -> None:
        self.call(requests.DeleteSchema(prefix, comment=comment))

    def create_token(
        self, name: str, *, read: Sequence[str] = (), write: Sequence[str] = (), **options: Any
    ) -> str:
        """The token, which is never shown again. `options` are `secrets`, `backup`, `admin`, `expires_at`."""
        return self.call(requests.CreateToken(name, read=_names(read), write=_names(write), **options)).token

    def tokens(self) -> Sequence[replies.AccountInfo]:
        return self.call(requests.ListTokens()).items

    def revoke_token(self, name: str, *, comment: str = "") -> None:
        self.call(requests.RevokeToken(name, comment=comment))

    def cluster(self) -> ClusterStatus:
        return self.call(requests.GetCluster())


def _names(given: Collection[str]) -> tuple[str, ...]:
    """A lone string is one name, not one for each of its letters."""
    return (given,) if isinstance(given, str) else tuple(given)
