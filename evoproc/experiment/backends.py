"""Opening the models of one command."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from evoproc.common.errors import InputError
from evoproc.common.notices import report_notice
from evoproc.experiment.model_settings import ModelSettings
from evoproc.models.base import Backend
from evoproc.models.cache import CachedModel
from evoproc.models.connect import connect_model
from evoproc.models.entries import ModelEntry, require_models
from evoproc.procedure.model import Procedure


@dataclass(frozen=True)
class BackendSet:
    """The open models, by the name that a step gives. None is the default."""

    backends: Mapping[str | None, Backend]
    default_name: str | None

    @property
    def default(self) -> Backend:
        return self.backends[None]

    @property
    def distinct(self) -> list[Backend]:
        return list({id(backend): backend for backend in self.backends.values()}.values())

    @property
    def concurrency(self) -> int:
        return sum(backend.concurrency for backend in self.distinct)

    def wrap_with_cache(
        self, create_cached_model: Callable[[Backend], CachedModel]
    ) -> dict[str | None, CachedModel]:
        """Return a cached model for each name. The default's two names share one."""
        cached = {id(backend): create_cached_model(backend) for backend in self.distinct}
        return {name: cached[id(backend)] for name, backend in self.backends.items()}


class Connections(contextlib.ExitStack):
    """Each model is opened once, and closed when the block ends."""

    def __init__(self) -> None:
        super().__init__()
        self._backends_by_key: dict[tuple[object, str], Backend] = {}

    def open_backend(self, entry: ModelEntry) -> Backend:
        model = entry.model
        key = (model if isinstance(model, str) else id(model), entry.as_json())
        if key not in self._backends_by_key:
            self._backends_by_key[key] = connect_model(model, entry)
            self.callback(self._backends_by_key[key].close)
        return self._backends_by_key[key]

    def open_all_backends(self, settings: ModelSettings) -> BackendSet:
        return self._open_backend_set(settings, settings.names)

    def open_procedure_backends(self, procedure: Procedure, settings: ModelSettings) -> BackendSet:
        """Open only the models that `procedure` uses, so that the others need not be running."""
        require_models(filter(None, procedure.models), settings.models)
        used_names = [name or settings.default_name for name in procedure.models]
        is_default_first = None in procedure.models or not used_names
        return self._open_backend_set(
            settings, [settings.default_name] * is_default_first + used_names
        )

    def _open_backend_set(self, settings: ModelSettings, names: Iterable[str | None]) -> BackendSet:
        """Open the models of `names`, of which the first becomes the default."""
        prices = settings.prices
        if not prices and any(settings.get_entry(name).price for name in settings.names):
            message = f"Nothing is counted in dollars, as {settings.unpriced[0]} has no price."
            report_notice("no_price", message)
        backends = {}
        for name in dict.fromkeys(names):
            backend = replace(self.open_backend(settings.get_entry(name)), price=prices.get(name))
            if name and not backend.identity:  # only the name distinguishes its cache keys
                backend = replace(backend, name=f"{backend.name} ({name})")
            backends[name] = backend
        _require_distinct(backends)
        default_name = next(iter(backends))
        return BackendSet({None: backends[default_name]} | backends, default_name)


def _require_distinct(backends: Mapping[str | None, Backend]) -> None:
    """Reject two names for one model, which would share stored replies at two prices."""
    names: dict[tuple[str, int], str] = {}
    for name, backend in backends.items():
        key = (backend.identity or backend.name, backend.max_tokens)
        if key in names:
            raise InputError(f"`{names[key]}` and `{name}` are the same model; keep one of them")
        names[key] = name or "model"
