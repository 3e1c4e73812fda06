"""The keys of a config that every command which calls a model takes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic

from evoproc.models.entries import Entry, ModelEntry, read_model_keys
from evoproc.models.prices import Prices
from evoproc.models.registry import DEFAULT_MODEL

_SHARED_KEYS = frozenset({"cluster", "concurrency", "timeout", "retries", "max_tokens", "context"})
_SERVER_KEYS = frozenset({"hosts", "api_key_env"})


class ModelSettings(ModelEntry):
    """The default model's keys, and the other models and the tools that steps may name."""

    model: Any = DEFAULT_MODEL
    models: dict[str, Entry] = {}
    tools: tuple[Any, ...] = ()
    seed: int = 0

    @pydantic.field_validator("tools", mode="before")
    @classmethod
    def _wrap_single_tool(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _load_models(cls, value: Any) -> Any:
        """`models` may be a config's file. Without `model`, the default is the first of them."""
        if isinstance(value, Mapping) and isinstance(value.get("models"), str | Path):
            overrides = {key: value for key, value in value.items() if key != "models"}
            value = read_model_keys(Path(value["models"])) | overrides
        if isinstance(value, Mapping) and isinstance(value.get("models"), Mapping):
            value = {"model": next(iter(value["models"]), DEFAULT_MODEL), **value}
        return value

    @property
    def default_name(self) -> str | None:
        """The default model's name in `models`. None if it is a plain model."""
        return self.model if isinstance(self.model, str) and self.model in self.models else None

    @property
    def names(self) -> list[str | None]:
        """The names that a step may give as its `model`, with the default first."""
        return list(dict.fromkeys([self.default_name, *self.models]))

    def get_entry(self, name: str | None = None) -> ModelEntry:
        """Return the entry `name`, with the top-level keys that it lacks and may inherit."""
        name = name or self.default_name
        if name is None:
            return self
        entry = self.models[name]
        default = self.models[self.default_name] if self.default_name else self
        shared = _SHARED_KEYS
        if entry.scheme == default.scheme and not entry.hosts:
            shared |= _SERVER_KEYS
        if name == self.default_name:
            shared = frozenset(ModelEntry.model_fields)
        inherited = (shared & self.model_fields_set) - entry.model_fields_set
        if self._get_key_hosts() != (entry.hosts or self.hosts):
            inherited -= {"api_key_env"}
        return entry.but(**{key: getattr(self, key) for key in inherited})

    def _get_key_hosts(self) -> tuple[str, ...]:
        """Return the hosts that the top-level `api_key_env` was given for."""
        return self.hosts or (self.models[self.default_name].hosts if self.default_name else ())

    @property
    def unpriced(self) -> list[str]:
        return [name or "model" for name in self.names if not self.get_entry(name).price]

    @property
    def prices(self) -> Prices:
        """The prices by name. Empty unless every model has one, since a partial sum misleads."""
        prices = {name: self.get_entry(name).price for name in (None, *self.models)}
        return {} if self.unpriced else {name: price for name, price in prices.items() if price}
