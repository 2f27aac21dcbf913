"""What a put says in order to try its value on a share of the visitors first."""

from typing import Annotated

from msgspec import Meta, Struct

from raftstore.model.limits import MAX_CANARY_S, MAX_REVISION


class CanaryOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """`percent` must be below 100, because the new value is compared with the other visitors' results."""

    percent: Annotated[float, Meta(ge=0.01, lt=100)] = 10
    seconds: Annotated[float, Meta(ge=1, le=MAX_CANARY_S)] = 600
    min_requests: Annotated[int, Meta(ge=1, le=MAX_REVISION)] = 100
