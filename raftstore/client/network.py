"""The clock and the I/O that the client's policy needs. `transport` provides them."""

from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T", covariant=True)


class HttpCall(NamedTuple):
    """`connect_s` covers the name's lookup too. `wait_s` bounds each later pause, though not their sum."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes
    connect_s: float
    wait_s: float


class HttpResponse(NamedTuple):
    status: int
    # By their names in lower case.
    headers: dict[str, str]
    # The next part of the body, or nothing at its end. Raises `OutcomeUnknown` if it breaks off.
    read: Callable[[], Coroutine[Any, Any, bytes]]
    aclose: Callable[[], Coroutine[Any, Any, None]]


class Job(Protocol[T]):
    def done(self) -> bool: ...

    def result(self) -> T: ...

    def cancel(self) -> bool: ...


class Network(Protocol):
    def now(self) -> float:
        """Seconds on a monotonic clock."""

    async def sleep(self, seconds: float) -> None: ...

    async def send(self, call: HttpCall) -> HttpResponse:
        """Raises `Unavailable` if nothing was sent, and `OutcomeUnknown` if something may have been."""

    def start(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        """Runs the work beside the caller."""

    async def wait(self, jobs: Collection[Any], timeout_s: float) -> None:
        """Returns once one of the jobs is done, or the time is up."""
