"""Several hosts of one model as one backend."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from evoproc.common.errors import BackendError, Outage
from evoproc.models.base import Backend
from evoproc.models.providers.transport import ServerUnreachable
from evoproc.models.retry import HostPool, retry_on_outage
from evoproc.models.settings import Settings

log = logging.getLogger("evoproc")

_MULTI_HOST_RETRIES = 3


def open_host_pool(open_host: Callable[[str | None], Backend], settings: Settings) -> Backend:
    """Open each of `settings.hosts`, or the default host. One that is down is skipped."""
    retries = settings.retries
    if len(settings.hosts) > 1:
        retries = min(retries, _MULTI_HOST_RETRIES)
    backends, failures = [], []
    for host in settings.hosts or (None,):
        try:
            backends.append(
                retry_on_outage(partial(open_host, host), retries, fatal_types=(ServerUnreachable,))
            )
        except Outage as outage:
            failures.append(str(outage))
    if not backends:
        raise BackendError("; ".join(failures))
    for failure in failures:
        log.warning("skipping a host: %s", failure)
    identities = [str(backend.identity) for backend in backends]
    if len(set(identities)) > 1:
        raise BackendError(f"the hosts serve different models: {', '.join(identities)}")

    def close_backends() -> None:
        for backend in backends:
            backend.close()

    models = {str(index): backend.model for index, backend in enumerate(backends)}
    return replace(
        backends[0],
        model=HostPool(models, settings.retries),
        concurrency=sum(backend.concurrency for backend in backends),
        get_unsupported_fields=lambda: {
            field for backend in backends for field in backend.get_unsupported_fields()
        },
        close=close_backends,
    )
