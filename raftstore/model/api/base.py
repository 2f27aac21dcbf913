"""What all requests and replies share.

The DRF views, the fast lane, the OpenAPI description and the client are all made from the request classes. A
field that the path names travels there; the others travel in the body of a POST or PUT, or else in the query.
In a reply, a field named `raw` is a value's JSON text, and `value` is the same for Python.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from raftstore.model.errors import Forbidden, Invalid
from raftstore.model.limits import DEFAULT_PAGE_ITEMS, MAX_REVISION
from raftstore.model.values import TOO_DEEP, decode_value

API_ROOT = "/api/v1/"
# Holds an `Acting` as percent-encoded JSON.
ACTING_HEADER = "Raftstore-Acting"
# Holds a watcher's percent-encoded host name, for the cluster page.
HOST_HEADER = "Raftstore-Host"
# Marks the watch of a worker that reports itself.
WORKER_HEADER = "Raftstore-Worker"
# The milliseconds within which the node should answer, if that is sooner than it would.
TIMEOUT_HEADER = "Raftstore-Timeout-Ms"
# Makes a POST a PUT or a DELETE. A proxy may send those twice, but never a POST.
METHOD_HEADER = "X-HTTP-Method-Override"
# A cluster's id: in a request, the only one that may serve it, and in the reply to a watch, the node's.
CLUSTER_HEADER = "Raftstore-Cluster"
# In the reply to a watch: the revision after which the events start.
REVISION_HEADER = "Raftstore-Revision"
# The node's monotonic clock as a watch starts, against which to read the times in its events.
CLOCK_HEADER = "Raftstore-Clock-Ms"

MAX_SHOWN_CHARS = 200

R = TypeVar("R")
Revision = Annotated[int, Meta(ge=0, le=MAX_REVISION)]
Limit = Annotated[int, Meta(ge=1)]
Consistency = Literal["linearizable", "local"]
OpName = Literal["put", "delete"]
# It always has a zone, so OpenAPI gives it the format `date-time`.
Moment = Annotated[datetime, Meta(tz=True)]


class Reply(Struct, omit_defaults=True, kw_only=True):
    def __repr__(self) -> str:
        is_secret = getattr(self, "secret", False)
        return describe(self, ("value", "previous") if is_secret is True else ("token", "secret"))


class Valued(Reply, kw_only=True):
    """`raw` is unset after a deletion, and for a secret that the reader may not see."""

    key: str
    raw: Raw | UnsetType = field(name="value", default=UNSET)
    secret: bool = False

    @property
    def value(self) -> Any:
        if self.raw:
            return decode_value(self.raw)
        if self.secret and getattr(self, "op", "put") == "put":
            raise Forbidden(f"The value of {self.key!r} is secret. Use a token with the secrets permission.")
        return None


class Done(Reply):
    """The cluster's revision once the request took effect."""

    revision: int
    warning: str | None = None


class Accepted(Reply):
    """A change that is waiting for its scheduled time, for approval, or for the result of its canary."""

    id: int
    warning: str | None = None


class Change(Valued, kw_only=True):
    op: OpName


class Difference(Change, kw_only=True):
    """A change to one key.

    The previous value is absent if the key did not exist, or if it was a secret that the reader may not see.
    """

    raw_previous: Raw | UnsetType = field(name="previous", default=UNSET)
    created: bool = False

    @property
    def previous(self) -> Any:
        return decode_value(self.raw_previous) if self.raw_previous else None


class Preview(Reply):
    """The result of a dry run: what the write would change if it were made at `revision`.

    If the previous values exceed 8 MiB, `is_abridged` is true and the remaining changes have none.
    """

    revision: int
    changes: list[Difference]
    warning: str | None = None
    is_abridged: bool = False
    dry_run: bool = False


class NewSecret(Reply):
    secret: str


class Route(Struct, frozen=True):
    method: str
    path: str
    reply: Any
    status: int = 200

    @property
    def parameter(self) -> str:
        """The field that ends the path, if any. It may hold slashes."""
        return self.path.partition("{")[2].removesuffix("}")

    @property
    def stem(self) -> str:
        return self.path.partition("{")[0]

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")


class Request(Struct, Generic[R], forbid_unknown_fields=True, omit_defaults=True):
    route: ClassVar[Route]

    @property
    def reply_type(self) -> Any:
        return self.route.reply

    def __repr__(self) -> str:
        """Only the cluster knows whether a value is for a secret key, so none is shown."""
        return describe(self, ("value", "password", "old_password", "holder"))


class Read(Request[R], kw_only=True):
    consistency: Consistency = "linearizable"
    min_revision: Revision = 0


class Paged(Read[R], kw_only=True):
    """A page ends early once it holds 8 MiB. Pass its `next` as `after` until `next` is null."""

    limit: Limit = DEFAULT_PAGE_ITEMS
    after: str | None = None


class PagedOnRequest(Paged[R], kw_only=True):
    """Without a `limit`, one page holds the whole list, since clients of release 0.2.0 ignore `next`."""

    limit: Annotated[int, Meta(ge=0)] = 0


class Write(Request[R], kw_only=True):
    comment: str = ""


class Validated(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An application has run the validators of `keys`. They read the keys in `seen`, at `revision`.

    They also accept the write together with the scheduled changes whose ids are in `scheduled`.
    """

    keys: list[str]
    seen: list[str] = []
    revision: Revision = 0
    scheduled: list[Revision] = []

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class Validatable(Write[R], kw_only=True):
    """A write that can change a setting with validators. `skip_validators` needs a comment.

    `validated` is a `Validated` as JSON text, so that it also fits in the query of a DELETE.
    """

    skip_validators: bool = False
    validated: str = ""


class Reviewable(Validatable[R], kw_only=True):
    """A write that can change a protected key. `propose` asks for approval, and `emergency` skips it."""

    propose: bool = False
    emergency: bool = False

    @property
    def reply_type(self) -> Any:
        return Accepted if self.propose else self.route.reply


class KeyWrite(Reviewable[R], kw_only=True):
    """With `dry_run` it makes every check, writes nothing, and answers with a `Preview`."""

    dry_run: bool = False

    @property
    def reply_type(self) -> Any:
        return Preview if self.dry_run else super().reply_type


def checked(kind: type[R], json: bytes | str) -> R:
    """A request from its JSON, held to the limits in its annotations."""
    try:
        return msgspec.json.decode(json, type=kind)
    except msgspec.DecodeError as error:
        raise Invalid(f"The request is not valid: {str(error)[:500]}.") from None
    except RecursionError:
        raise Invalid(TOO_DEEP) from None


def describe(struct: Struct, hidden: Collection[str]) -> str:
    """Fields at their defaults are left out, values are JSON, and the `hidden` ones are never shown."""
    parts = []
    for spec in msgspec.structs.fields(struct):
        name, value = spec.encode_name, getattr(struct, spec.name)
        if value is UNSET or value == spec.default or (value == {} and not spec.required):
            continue
        if name in hidden:
            text = "<hidden>"
        elif isinstance(value, Raw):
            text = repr(bytes(value).decode(errors="replace"))[1:-1]
            text = text if len(text) <= MAX_SHOWN_CHARS else text[:MAX_SHOWN_CHARS] + "..."
        else:
            text = value.isoformat() if hasattr(value, "isoformat") else repr(value)
        parts.append(f"{name}={text}")
    return f"{type(struct).__name__}({', '.join(parts)})"
