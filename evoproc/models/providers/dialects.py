"""The fields of a chat request, adapted to the errors that a server returns."""

import re
from dataclasses import dataclass, replace
from typing import Any

from evoproc.models.base import Request, simplify_schema
from evoproc.models.labels import TOP_LOGPROB_COUNT

_REJECTION = re.compile(
    r"unsupported|not support|unavailable|unknown|unrecognized|not (permitted|allowed)|forbidden"
    r"|deprecated",
    re.IGNORECASE,
)
_NEXT_FORMAT = {"json_schema": "json_object", "json_object": None}


@dataclass(frozen=True)
class Dialect:
    """The name or value that each request field has on this server. None omits the field."""

    limit_field: str = "max_tokens"
    seed: str | None = "seed"
    temperature: str | None = "temperature"
    format: str | None = "json_schema"
    logprobs: str | None = "logprobs"

    def build_fields(self, request: Request, max_tokens: int) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "messages": request.chat,
            self.limit_field: request.get_token_limit(max_tokens),
        }
        if self.seed:
            fields[self.seed] = request.seed
        if self.temperature:
            fields[self.temperature] = request.temperature
        if request.labels and self.format != "json_schema":
            return fields  # the prompt asks for a label, and only a schema would name the JSON key
        if request.labels and self.logprobs:
            fields |= {self.logprobs: True, "top_logprobs": TOP_LOGPROB_COUNT}
        if request.schema and self.format:
            fields["response_format"] = {"type": self.format}
        if request.schema and self.format == "json_schema":
            schema = simplify_schema(request.schema)
            json_schema = {"name": "outputs", "schema": schema, "strict": _fits_strict_mode(schema)}
            fields["response_format"]["json_schema"] = json_schema
        return fields

    def adapt_to_error(self, error: str) -> Dialect:
        """Return the dialect to try after `error`, or this one if `error` names no field."""
        if self.limit_field == "max_tokens" and "max_completion_tokens" in error:
            return replace(self, limit_field="max_completion_tokens")  # OpenAI's newer models
        if self.logprobs and re.search(r"log[ _-]?prob", error, re.IGNORECASE):
            return replace(self, logprobs=None)
        if not _REJECTION.search(error):
            return self
        if self.seed and re.search(rf"\b{self.seed}\b", error):
            is_mistral = self.seed == "seed" and "extra_forbidden" in error
            return replace(self, seed="random_seed" if is_mistral else None)
        if self.temperature and re.search(r"\btemperature\b", error):
            return replace(self, temperature=None)
        if self.format and re.search(r"response_format|json_schema|json_object", error):
            return replace(self, format=_NEXT_FORMAT[self.format])
        return self

    @property
    def unsupported_fields(self) -> set[str]:
        wire_names = {"seed": self.seed, "temperature": self.temperature, "logprobs": self.logprobs}
        fields = {name for name, field in wire_names.items() if not field}
        return fields if self.format == "json_schema" else fields | {"json_schema"}


def _fits_strict_mode(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    if schema.get("type") == "array":
        return _fits_strict_mode(schema.get("items"))
    if schema.get("type") != "object":
        return "type" in schema
    properties = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False
    all_required = set(schema.get("required", ())) == set(properties)
    return is_closed and all_required and all(map(_fits_strict_mode, properties.values()))
