"""The JSON that a receiver gets. A field that has a default is left out when it is at that default."""

from datetime import datetime

from msgspec import Struct

from raftstore.model.api.base import Difference


class AuthoredData(Struct, kw_only=True, omit_defaults=True):
    """The data of a webhook's test or end, and what most other events have too."""

    author: str
    comment: str
    at: datetime
    on_behalf_of: str = ""


class ChangesData(AuthoredData, kw_only=True):
    """If it `is_abridged`, some changes come without their values. `omitted` ones are not listed at all."""

    revision: int
    changes: list[Difference]
    cause: str = ""
    approved_by: tuple[str, ...] = ()
    is_emergency: bool = False
    is_abridged: bool = False
    omitted: int = 0


class AuditData(AuthoredData, kw_only=True):
    """`revision` was the cluster's at that moment. `id` is a proposal's or a scheduled change's.

    For a rollout of several keys, `keys` are those under the webhook's prefix.
    """

    revision: int
    action: str
    subject: str
    detail: str
    id: int | None = None
    keys: list[str] = []


class GapData(Struct):
    after_revision: int
    through_revision: int
    reason: str
    at: datetime


PayloadData = AuthoredData | GapData


class Payload(Struct):
    type: str
    timestamp: datetime
    cluster_id: str
    label: str
    data: PayloadData
