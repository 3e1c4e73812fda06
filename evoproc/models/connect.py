"""Opening a config's model as a `Backend`: by name, on a cluster, or from a user's object."""

import importlib.util
from dataclasses import replace

from evoproc.common.errors import BackendError, InputError
from evoproc.models.base import SERVER_MAX_TOKENS, Backend, Model
from evoproc.models.registry import open_named_backend
from evoproc.models.retry import HostPool
from evoproc.models.settings import Settings


def connect_model(model: str | Model, settings: Settings) -> Backend:
    if not isinstance(model, str):
        backend = _wrap_user_model(model, settings)
    elif settings.cluster:
        backend = _connect_cluster(model, settings)
    else:
        backend = open_named_backend(model, settings)
    return replace(backend, concurrency=settings.concurrency or backend.concurrency)


def _wrap_user_model(model: Model, settings: Settings) -> Backend:
    if settings.cluster:
        raise InputError("a cluster's workers open the model by name, so it cannot be an object")
    identity = getattr(model, "identity", None)
    name = f"python:{identity or type(model).__name__}"  # tables identify a model by its name
    return Backend(
        model=HostPool({name: model}, settings.retries),
        name=name,
        identity=identity,
        max_tokens=settings.max_tokens or SERVER_MAX_TOKENS,
    )


def _connect_cluster(model: str, settings: Settings) -> Backend:
    if not importlib.util.find_spec("distributed"):
        raise BackendError('`cluster` needs Dask; in the checkout run `pip install ".[dask]"`')
    from evoproc.models.cluster import open_cluster

    return open_cluster(model, settings)
