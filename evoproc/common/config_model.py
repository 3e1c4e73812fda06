"""The base class of every section of a user's config or procedure file."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from evoproc.common.errors import InputError
from evoproc.common.files import build_unique_dict, format_suggestion


class ConfigModel(BaseModel):
    """A frozen pydantic model in which an unknown key is an error with a suggestion."""

    model_config = ConfigDict(frozen=True, populate_by_name=True)

    @classmethod
    def get_key_aliases(cls) -> dict[str, str]:
        """Return a mapping from each alias to the name of the field that it sets."""
        return {}

    @classmethod
    @cache
    def get_accepted_keys(cls) -> dict[str, str]:
        """Return a mapping from each field name and alias to the field name."""
        return {name: name for name in cls.model_fields} | cls.get_key_aliases()

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, document: Any) -> Any:
        if not isinstance(document, Mapping):
            return document
        fields = cls.get_accepted_keys()
        for key, value in document.items():
            if key in fields:
                continue
            if str(key).isdigit() and value is None:  # YAML reads {tokens: 1,000} as two keys
                raise ValueError("write numbers without commas")
            raise ValueError(f"unknown key {key!r}; {format_suggestion(key, fields)}")
        return build_unique_dict((fields[key], value) for key, value in document.items())

    def but(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied.

        Args:
            changes: New values, by key. They are validated like those in a file.

        Example:
            sampled = step.but(mode="prose", samples=3)
        """
        fields = self.get_accepted_keys()
        current = {name: getattr(self, name) for name in self.model_fields_set}
        changed = {fields.get(key, key): value for key, value in changes.items()}
        return self.parse(current | changed, type(self).__name__)

    @classmethod
    def parse(cls, document: Any, source: object) -> Self:
        """Validate `document`, or raise an `InputError` that starts with `source`."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise InputError(
                f"{source}{_format_location(first_error)}: {_format_cause(first_error)}"
            ) from None


def _format_location(error: ErrorDetails) -> str:
    parts = [f" #{part + 1}" if isinstance(part, int) else f" > {part}" for part in error["loc"]]
    return "".join(parts)


def _format_cause(error: ErrorDetails) -> str:
    if error["type"] in ("value_error", "missing"):
        return error["msg"].removeprefix("Value error, ")
    messages = {
        "model_type": "expected keys with values",
        "string_type": "expected text; put quotes around it",  # YAML reads 007 as 7
    }
    return f"{messages.get(error['type'], error['msg'])} (found {error['input']!r:.60})"
