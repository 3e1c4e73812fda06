"""The `models` section of a config: each model that a step may name."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic

from evoproc.common.config_model import ConfigModel
from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion, read_document
from evoproc.models.prices import Price
from evoproc.models.registry import EMBEDDED_SCHEMES, split_name
from evoproc.models.settings import Settings


def validate_model(model: Any) -> Any:
    """Return `model` if it is a name or an object with `complete`."""
    if not isinstance(model, str) and not hasattr(model, "complete"):
        raise ValueError(f"expected a model name such as ollama:gemma3, got {model!r:.60}")
    return model


class ModelEntry(Settings):
    """A model with its connection settings and price. From Python, `model` may be an object."""

    model: Any
    price: Price | None = None

    @pydantic.field_validator("model")
    @classmethod
    def _validate_model(cls, model: Any) -> Any:
        return validate_model(model)

    @property
    def scheme(self) -> str | None:
        return split_name(self.model)[0] if isinstance(self.model, str) else None


def as_entry(value: Any) -> Any:
    """Return `value` as an entry: a model alone becomes `{model: value}`."""
    return value if value is None or isinstance(value, Mapping | ModelEntry) else {"model": value}


Entry = Annotated[ModelEntry, pydantic.BeforeValidator(as_entry)]
ModelsLike = Mapping[str, Any] | str | Path  # a `models` section, or a config that has one


class _ModelsSection(ConfigModel):
    models: dict[str, Entry]


def load_entries(source: ModelsLike) -> dict[str, ModelEntry]:
    section = source if isinstance(source, Mapping) else read_model_keys(Path(source))["models"]
    return _ModelsSection.parse({"models": section}, "the model settings").models


def read_model_keys(path: Path) -> dict[str, Any]:
    """Return the keys `models` and `model` of the config file at `path`."""
    document = read_document(path)
    if not isinstance(document, Mapping) or not isinstance(document.get("models"), Mapping):
        raise InputError(f"{path} has no `models` section")
    keys = {"models": resolve_model_paths(document["models"], path.parent)}
    if "model" in document:
        keys["model"] = resolve_model_path(document["model"], path.parent)
    return keys


def resolve_model_paths(models: Any, directory: Path) -> Any:
    if isinstance(models, Mapping):
        return {name: resolve_model_path(entry, directory) for name, entry in models.items()}
    return directory / Path(models).expanduser() if isinstance(models, str) else models


def resolve_model_path(model: Any, directory: Path) -> Any:
    """Return `model` with a relative path to its weights resolved against `directory`."""
    if isinstance(model, dict) and "model" in model:
        return model | {"model": resolve_model_path(model["model"], directory)}
    if isinstance(model, str):
        scheme, name = split_name(model)
        path = directory / Path(name).expanduser()
        if scheme in EMBEDDED_SCHEMES and path.exists():
            return f"{scheme}:{path.resolve()}"
    return model


def require_models(required_names: Iterable[str], known_names: Collection[str]) -> None:
    for name in required_names:
        if name not in known_names:
            hint = (
                format_suggestion(name, known_names)
                if known_names
                else "give `models`, or --models CONFIG"
            )
            raise InputError(f"a step names the model {name!r}, which is not in `models`; {hint}")
