"""The backend modules, by the scheme in a model's name.

To add a backend, write a module with `open_backend` and list it here. Its libraries are imported
only when it is named.
"""

import atexit
import importlib
import os
import threading
from typing import Protocol

from evoproc.common.errors import BackendError, InputError
from evoproc.models.base import Backend
from evoproc.models.settings import Settings

DEFAULT_MODEL = "local:ibm-granite/granite-4.0-350m"
BACKENDS = {
    "ollama": "evoproc.models.providers.ollama",
    "openai": "evoproc.models.providers.openai",
    "local": "evoproc.models.embedded.backend",
    "gguf": "evoproc.models.embedded.llama",
}
EMBEDDED_SCHEMES = ("local", "gguf")  # run in this process; the model's name may be a path
_ENVIRONMENT_VARIABLES = ("OLLAMA_HOST", "OLLAMA_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_KEY")
_NAME_FORMS = "ollama:NAME, openai:NAME, local:HUB_ID_OR_PATH or gguf:FILE"


class BackendModule(Protocol):
    def open_backend(self, name: str, settings: Settings) -> Backend:
        """Check that the model `name` is available, and determine its identity."""
        ...


def split_name(model: str) -> tuple[str, str]:
    """Return the scheme and the name in `model`. An Ollama name may contain a colon too."""
    scheme, colon, name = model.strip().partition(":")
    if not colon or scheme.lower() not in BACKENDS:
        scheme, name = "ollama", model.strip()
    if not name:
        raise InputError(f"{model!r} names no model; write {_NAME_FORMS}")
    return scheme.lower(), name


def open_named_backend(model: str, settings: Settings) -> Backend:
    scheme, name = split_name(model)
    if scheme in EMBEDDED_SCHEMES and (settings.hosts or settings.extra):
        raise InputError(
            f"{scheme}:{name} runs in this process; `hosts` and `extra` are for ollama: and openai:"
        )
    module: BackendModule = importlib.import_module(BACKENDS[scheme])
    try:
        return module.open_backend(name, settings)
    except BackendError as error:
        prefix, colon, _ = name.partition(":")
        if colon and name == model.strip():
            raise BackendError(
                f"{error}. {name!r} was read as an Ollama model, because {prefix!r} is not a"
                f" backend; the backends are {_NAME_FORMS}. For a hosted API, write openai:NAME"
                " and set `hosts`"
            ) from None
        raise


_shared_backends: dict[tuple[str | None, ...], Backend] = {}
_shared_backends_lock = threading.Lock()


def get_connection_variables() -> tuple[str | None, ...]:
    """Return the values of the environment variables that select a default host or key."""
    return tuple(map(os.environ.get, _ENVIRONMENT_VARIABLES))


def get_shared_backend(model: str, settings_json: str = "{}") -> Backend:
    """Return a backend that stays open until the process exits, for scripts and Dask workers."""
    key = (model, settings_json, *get_connection_variables())
    with _shared_backends_lock:
        if key not in _shared_backends:
            _shared_backends[key] = open_named_backend(
                model, Settings.model_validate_json(settings_json)
            )
            atexit.register(_shared_backends[key].close)
        return _shared_backends[key]
