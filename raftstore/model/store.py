"""The `Store`: what scripts, commands and admin pages speak to, be it the local node or one over HTTP."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, cast

from msgspec.structs import replace

from raftstore.model import requests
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

    def delete(self, key: str, *, comment: str = "", if_revision: int | None = None) -> int:
        return self.call(requests.DeleteKey(key, if_revision, comment=comment)).revision

    def txn(
        self,
        put: dict[str, Any] | None = None,
        delete: Sequence[str] = (),
        *,
        delete_prefixes: Sequence[str] = (),
        if_revisions: dict[str, int] | None = None,
        comment: str = "",
    ) -> int:
        """Deletes and then puts as one revision, if each key of `if_revisions` has that revision."""
        ops: builtins.list[Put | Delete] = [Delete(prefix=prefix) for prefix in delete_prefixes]
        ops += [Delete(key) for key in delete]
        ops += [Put(key, encode_value(value)) for key, value in (put or {}).items()]
        checks = [Check(key=key, revision=revision) for key, revision in (if_revisions or {}).items()]
        return self.call(requests.Txn(ops, checks, comment=comment)).revision

    def history(self, key: str | None = None, **filters: Any) -> Iterator[HistoryItem]:
        """Newest first. `filters` are `prefix`, `author`, `since` and `until`."""
        for page in self.pages(requests.History(key, **filters)):
            yield from page.items

    def undo(self, revision: int, *, comment: str = "") -> int:
        return self.call(requests.Revert(revision, comment=comment)).revision

    def revert(self, prefix: str, to_revision: int, *, comment: str = "") -> int:
        return self.call(requests.Revert(prefix=prefix, to_revision=to_revision, comment=comment)).revision

    def set_schema(self, prefix: str, schema: Any, *, comment: str = "") -> None:
        self.call(requests.PutSchema(encode_value(schema), prefix, comment=comment))

    def cluster(self) -> ClusterStatus:
        return self.call(requests.GetCluster())
