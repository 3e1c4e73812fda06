"""The models and tools of a call that has no run directory: a script's, or the server's."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import pydantic

from evoproc.common.files import get_cache_directory
from evoproc.evaluation.budget import Budget
from evoproc.experiment.backends import BackendSet, Connections
from evoproc.experiment.leases import lease_resource
from evoproc.experiment.model_settings import ModelSettings
from evoproc.models.base import Backend, Completion, Model, Request
from evoproc.models.cache import CachedModel, open_shared_cache
from evoproc.models.connect import connect_model
from evoproc.models.deadline import raise_if_cancelled
from evoproc.models.entries import ModelEntry, require_models, validate_model
from evoproc.models.functions import FunctionModel
from evoproc.models.registry import get_connection_variables, get_shared_backend
from evoproc.procedure.model import Procedure
from evoproc.procedure.named_inputs import Problem
from evoproc.store.database import Store
from evoproc.workflow.execution import Execution, Workflow
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.trace import StepTrace

Models = Mapping[str | None, Model]  # by the name that a step gives; None is the default


class ScriptSettings(ModelSettings):
    """A config's model keys, and the two that only Python calls have."""

    cache: bool = True
    query_fn: Callable[..., Any] | None = None

    @pydantic.field_validator("model")
    @classmethod
    def _validate_model(cls, model: Any) -> Any:
        return model  # a `query_fn` takes any value

    @pydantic.model_validator(mode="after")
    def _require_model_or_query_fn(self) -> Self:
        if self.query_fn is None:
            validate_model(self.model)
        return self

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        return cls.parse(keywords, "the model settings")

    @property
    def uses_cache(self) -> bool:
        """False with a `query_fn` too, since nothing identifies the model behind it."""
        return self.cache and self.query_fn is None


@dataclass(frozen=True)
class _GatedModel:
    """Limits the calls in flight to `model`, and starts none for a cancelled caller."""

    model: Model
    slots: contextlib.AbstractContextManager[object]

    def complete(self, request: Request) -> Completion:
        with self.slots:
            raise_if_cancelled()
            return self.model.complete(request)


class _LeasedConnections(Connections):
    """Overlapping calls with equal settings share one backend and its limit on concurrency."""

    def __init__(self, settings: ScriptSettings) -> None:
        super().__init__()
        self._settings = settings

    def open_backend(self, entry: ModelEntry) -> Backend:
        model_key = entry.model if isinstance(entry.model, str) else id(entry.model)
        source_key = (id(self._settings.query_fn), self._settings.cache, get_connection_variables())
        settings_json = entry.as_json()
        open_gated = partial(self._open_gated_backend, entry, settings_json)
        return self.enter_context(
            lease_resource((model_key, settings_json, source_key), open_gated)
        )

    @contextlib.contextmanager
    def _open_gated_backend(self, entry: ModelEntry, settings_json: str) -> Iterator[Backend]:
        query_fn = self._settings.query_fn
        is_user_code = query_fn is not None or not isinstance(entry.model, str)
        if query_fn is not None:
            backend = Backend(FunctionModel(query_fn, entry.model), "query_fn", identity=None)
        elif is_user_code or entry.cluster or self._settings.cache:
            backend = connect_model(entry.model, entry)  # the cache needs its current identity
        else:
            backend = replace(get_shared_backend(entry.model, settings_json), close=lambda: None)
        concurrency = entry.concurrency or backend.concurrency
        is_unlimited = is_user_code and not entry.concurrency
        slots = contextlib.nullcontext() if is_unlimited else threading.Semaphore(concurrency)
        with contextlib.closing(backend):
            yield replace(backend, model=_GatedModel(backend.model, slots), concurrency=concurrency)

    def open_uncached_backends(self, procedure: Procedure) -> BackendSet:
        """Open the models of `procedure`. Without `models`, a `query_fn` gets the steps' names."""
        settings = self._settings
        if settings.models or settings.query_fn is None:
            require_models(filter(None, procedure.models), settings.models)
        backends = {
            name: self.open_backend(
                settings.but(model=name)
                if name and not settings.models
                else settings.get_entry(name)
            )
            for name in procedure.models
        }
        return BackendSet({None: next(iter(backends.values()))} | backends, settings.default_name)


@dataclass(frozen=True)
class ScriptSession:
    """The open backends of one procedure. `shared_cache` is None if replies are not cached."""

    backends: BackendSet
    shared_cache: Store | None

    @contextlib.contextmanager
    def open_models(self) -> Iterator[Models]:
        """Yield the models for one call. Only the shared cache keeps anything after it."""
        if (shared_cache := self.shared_cache) is None:
            yield {name: backend.model for name, backend in self.backends.backends.items()}
            return
        with contextlib.closing(Store(None)) as scratch:
            yield self.backends.wrap_with_cache(
                lambda backend: CachedModel(backend, scratch, shared_cache, Budget(scratch))
            )


@contextlib.contextmanager
def open_session(procedure: Procedure, settings: ScriptSettings) -> Iterator[ScriptSession]:
    """Open the models that `procedure` uses, and the shared cache if `settings` allow it."""
    if not procedure.models:  # it makes no call, so no server needs to be running
        yield ScriptSession(BackendSet({}, None), None)
        return
    with _LeasedConnections(settings) as connections:
        if not settings.uses_cache:
            yield ScriptSession(connections.open_uncached_backends(procedure), None)
            return
        backends = connections.open_procedure_backends(procedure, settings)
        with lease_resource(get_cache_directory(), open_shared_cache) as shared_cache:
            yield ScriptSession(backends, shared_cache)


def run_workflow(
    workflow: Workflow,
    executor: StepExecutor,
    problem: Problem,
    on_step: Callable[[StepTrace], None] | None = None,
) -> Execution:
    """Run `workflow` on `problem`. After a cancellation no further step starts, nor its tool."""

    def end_step(trace: StepTrace) -> None:
        raise_if_cancelled()
        if on_step:
            on_step(trace)

    raise_if_cancelled()
    return workflow.run(problem, executor, end_step)
