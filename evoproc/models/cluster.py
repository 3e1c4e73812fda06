"""Model calls as Dask tasks. Workers keep the backends, and the driver keeps the store."""

import contextlib
import json
import logging
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any

import distributed

from evoproc.common.errors import BackendError, Outage
from evoproc.models.base import Backend, Completion, Request
from evoproc.models.deadline import CallCancelled, DeadlineExceeded, wait_for_result
from evoproc.models.failures import BilledOutage, RateLimited, RequestRejected
from evoproc.models.registry import get_shared_backend
from evoproc.models.retry import AttemptMeter, HostPool, complete_once, run_unmetered
from evoproc.models.settings import Settings

log = logging.getLogger("evoproc")

_WORKER_REFRESH_SECONDS = 2
_BACKEND_FIELDS = ("name", "identity", "is_identity_verified", "max_tokens", "concurrency")
_ERROR_TYPES = (BilledOutage, RateLimited, Outage, RequestRejected, BackendError)  # subtypes first


def _get_worker_backend(backend_json: str) -> Backend:
    """Return this worker's backend, which does not retry: the driver does, on another worker."""
    distributed.secede()  # the call only waits, so it should not hold one of Dask's slots
    model, settings_json = json.loads(backend_json)
    return get_shared_backend(model, settings_json)


def _describe_backend(backend_json: str) -> str:
    try:
        backend = _get_worker_backend(backend_json)
    except BackendError as error:
        return json.dumps({"error": str(error)})
    return json.dumps({name: getattr(backend, name) for name in _BACKEND_FIELDS})


def _complete_on_worker(backend_json: str, identity: str, request: str) -> str:
    """Complete `request` if this worker's model has `identity`. Both directions are JSON."""
    try:
        backend = _get_worker_backend(backend_json)
        if backend.identity != identity:  # a worker that joined late
            raise BackendError(f"its model is {backend.identity}, expected {identity}")
    except BackendError as error:  # another worker may be usable
        return _encode_error(Outage(str(error)))
    try:
        completion = complete_once(backend.model, Request.from_json(json.loads(request)))
    except BackendError as error:
        return _encode_error(error)
    return json.dumps(
        {
            "completion": vars(completion),
            "unsupported_fields": list(backend.get_unsupported_fields()),
        }
    )


def _encode_error(error: BackendError) -> str:
    type_index = next(i for i, cls in enumerate(_ERROR_TYPES) if isinstance(error, cls))
    usage = error.usage if isinstance(error, BilledOutage) else None
    return json.dumps(
        {
            "error": str(error),
            "type_index": type_index,
            "retry_after": error.retry_after if isinstance(error, Outage) else 0,
            "usage": usage and vars(usage),
        }
    )


def _decode_error(reply: dict[str, Any], address: str) -> BackendError:
    error = _ERROR_TYPES[reply["type_index"]](f"worker {address}: {reply['error']}")
    if isinstance(error, Outage):
        error.retry_after = reply["retry_after"]
    if isinstance(error, BilledOutage) and reply["usage"]:
        error.usage = Completion(**reply["usage"])
    return error


@dataclass(frozen=True)
class _Worker:
    client: Any
    address: str
    backend_json: str
    identity: str = ""
    unsupported_fields: set[str] = field(default_factory=set)  # shared by copies of the template

    def submit_task(self, task: Any, *arguments: str) -> Any:
        # If the worker dies, the scheduler runs the task on another.
        return self.client.submit(
            task,
            self.backend_json,
            *arguments,
            workers=[self.address],
            allow_other_workers=True,
            pure=False,
        )

    def complete(self, request: Request) -> Completion:
        try:
            future = self.submit_task(_complete_on_worker, self.identity, json.dumps(vars(request)))
            reply = json.loads(wait_for_result(future))
        except DeadlineExceeded, CallCancelled:
            future.cancel()
            raise
        except (distributed.KilledWorker, CancelledError, OSError) as error:
            raise BilledOutage(f"the cluster lost a call ({type(error).__name__})") from error
        if "error" in reply:
            raise _decode_error(reply, self.address)
        self.unsupported_fields.update(reply["unsupported_fields"])
        return Completion(**reply["completion"])


class _Cluster(HostPool):
    """A host pool whose hosts are the cluster's current workers."""

    def __init__(self, template: _Worker, retries: int) -> None:
        super().__init__({}, retries)
        self._template = template
        self._lock = threading.Lock()
        self._refresh_time = -float("inf")

    def complete(self, request: Request, meter: AttemptMeter = run_unmetered) -> Completion:
        with self._lock:
            if time.monotonic() - self._refresh_time > _WORKER_REFRESH_SECONDS:
                with contextlib.suppress(OSError):  # the call itself reports a lost scheduler
                    addresses = self._template.client.nthreads()
                    workers = {
                        address: replace(self._template, address=address) for address in addresses
                    }
                    self.models = workers or self.models  # if empty, keep the last known workers
                self._refresh_time = time.monotonic()
        return super().complete(request, meter)


def open_cluster(model: str, settings: Settings) -> Backend:
    with contextlib.ExitStack() as stack:
        client = _open_client(settings, stack)
        worker_settings = settings.but(cluster=None, concurrency=None, retries=0)
        template = _Worker(client, "", json.dumps([model, worker_settings.as_json()]))
        futures = {
            address: replace(template, address=address).submit_task(_describe_backend)
            for address in client.nthreads()
        }
        descriptions = {address: json.loads(future.result()) for address, future in futures.items()}
        ready = [description for description in descriptions.values() if "error" not in description]
        failures = [
            f"worker {address}: {description['error']}"
            for address, description in descriptions.items()
            if "error" in description
        ]
        if not ready:
            raise BackendError("; ".join(failures))
        for failure in failures:
            log.warning("skipping %s", failure)
        if len(identities := sorted({description["identity"] for description in ready})) > 1:
            raise BackendError(f"the workers have different models: {', '.join(identities)}")
        cluster = _Cluster(replace(template, identity=identities[0]), settings.retries)
        backend_fields = ready[0] | {
            "concurrency": sum(description["concurrency"] for description in ready)
        }
        return Backend(
            cluster,
            **backend_fields,
            get_unsupported_fields=template.unsupported_fields.copy,
            close=stack.pop_all().close,
        )


def _open_client(settings: Settings, stack: contextlib.ExitStack) -> Any:
    address: Any = settings.cluster
    if isinstance(address, int):
        # With no dashboard Dask still opens its HTTP port, by default on every interface.
        no_dashboard = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
        address = stack.enter_context(
            distributed.LocalCluster(
                n_workers=address,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs=no_dashboard,
                memory_limit=0,
            )
        )
    try:
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(1, timeout=settings.timeout)
    except (OSError, ValueError, distributed.exceptions.WorkerStartTimeoutError) as error:
        raise BackendError(
            f"no Dask scheduler with a worker at {settings.cluster};"
            f" start `dask scheduler` and `dask worker` ({error})"
        ) from None
    return client
