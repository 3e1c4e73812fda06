"""A model's connection settings."""

import re
from typing import Annotated, Any

import pydantic
from pydantic import JsonValue, NonNegativeInt, PositiveFloat, PositiveInt

from evoproc.common.config_model import ConfigModel

# Fields that each call sets for itself, and that the cache's key or the budget rely on.
_RESERVED_FIELDS = frozenset(
    "model messages stream n temperature seed max_tokens max_completion_tokens response_format"
    " format truncate shift num_predict num_ctx".split()
)


def _validate_variable_name(name: Any) -> Any:
    if not isinstance(name, str) or not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
        # The message omits `name`, which may be a key.
        raise ValueError("give the name of an environment variable, not the key")
    return name


VariableName = Annotated[str, pydantic.BeforeValidator(_validate_variable_name)]


class Settings(ConfigModel):
    hosts: tuple[str, ...] = ()
    cluster: PositiveInt | str | None = None  # a Dask scheduler's address, or workers to start
    concurrency: Annotated[int, pydantic.Field(ge=1, le=4096)] | None = None
    timeout: PositiveFloat = 600
    retries: NonNegativeInt = 8
    max_tokens: PositiveInt | None = None
    context: PositiveInt | None = None
    extra: dict[str, JsonValue] = {}  # further fields of each request to a server
    api_key_env: VariableName | None = None
    weights: str | None = None  # the user's name for weights that a server cannot identify

    @classmethod
    def get_key_aliases(cls) -> dict[str, str]:
        return {"host": "hosts"}

    @pydantic.field_validator("hosts", mode="before")
    @classmethod
    def _wrap_single_host(cls, hosts: Any) -> Any:
        return [hosts] if isinstance(hosts, str) else hosts

    @pydantic.field_validator("extra")
    @classmethod
    def _reject_reserved_fields(cls, extra: dict[str, Any]) -> dict[str, Any]:
        options = extra.get("options", {})
        if not isinstance(options, dict):
            raise ValueError(f"`options` must be a mapping, got {type(options).__name__}")
        if reserved := sorted(_RESERVED_FIELDS.intersection([*extra, *options])):
            raise ValueError(f"evoproc sets {reserved[0]!r} itself")
        return extra

    def as_json(self) -> str:
        """Return the fields of `Settings` as JSON, without those of a subclass."""
        return self.model_dump_json(include=set(Settings.model_fields))
