"""Failed attempts at a request, as the retry loop and the budget distinguish them."""

from evoproc.common.errors import BackendError, Outage
from evoproc.models.base import Completion


class RateLimited(Outage):
    """The server limits this client's rate. The request itself may be valid."""


class BilledOutage(Outage):
    """A failed attempt that the service billed or may have billed.

    `usage` has the attempt's token counts, or is None if they are unknown, as after a timeout.
    """

    def __init__(
        self, message: str, usage: Completion | None = None, retry_after: float = 0.0
    ) -> None:
        super().__init__(message, retry_after)
        self.usage = usage


class RequestRejected(BackendError):
    """The server rejected the request. The cause may be this request or the configuration."""
