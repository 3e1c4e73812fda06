"""JSON Schemas for final answers and for the outputs of a step."""

import copy
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion
from evoproc.procedure.model import FINAL, Procedure, Step

Schema = dict[str, Any]

UNTYPED: Schema = {"type": ["number", "string", "boolean"]}
SECOND_ATTEMPT = "second_attempt"  # an optional output beside a grid answer; ARC-AGI scores both
_DECIMAL_COMMA = "decimal-comma"
_TEXT: Schema = {"type": "string"}
_GRID: Schema = {"type": "array", "items": {"type": "array", "items": {"type": "integer"}}}


def build_object_schema(properties: Mapping[str, Schema], optional: Sequence[str] = ()) -> Schema:
    required = [name for name in properties if name not in optional]
    return {
        "type": "object",
        "properties": {**properties},
        "required": required,
        "additionalProperties": False,
    }


def build_choice_schema(labels: Sequence[str]) -> Schema:
    return build_object_schema({FINAL: {"type": "string", "enum": list(labels)}})


_NAMED_SCHEMAS = {
    "gsm": build_object_schema(
        {
            FINAL: _TEXT,
            "final_answer_numerical": {"type": "number"},
            "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        },
        optional=["confidence"],
    ),
    "arc": build_choice_schema("ABCDE"),
    "bool": build_object_schema({FINAL: _TEXT, "final_answer_bool": {"type": "boolean"}}),
    "general": build_object_schema({FINAL: _TEXT}),
    "grid": build_object_schema({FINAL: _GRID}),
}


def get_schema(name: str) -> Schema:
    """Return the JSON Schema of a final answer.

    Args:
        name: `gsm` (a number), `arc` (a letter), `bool`, `general` (a text) or `grid`.

    Returns:
        A new copy, which the caller may modify.

    Example:
        evoproc.get_schema("gsm")["required"]  # ["final_answer", "final_answer_numerical"]
    """
    if name.lower() not in _NAMED_SCHEMAS:
        raise InputError(
            f"unknown answer schema {name!r}; {format_suggestion(name, _NAMED_SCHEMAS)}"
        )
    return copy.deepcopy(_NAMED_SCHEMAS[name.lower()])


def as_answer_schema(answer: str | Mapping[str, Any]) -> Schema:
    """Return the schema named `answer`, or `answer` itself if it is a valid JSON Schema."""
    if isinstance(answer, str):
        return get_schema(answer)
    if not isinstance(answer, Mapping) or not answer.get("properties"):
        raise InputError("the answer schema must be a name or a JSON Schema with `properties`")
    get_validator(json.dumps(dict(answer)))
    return dict(answer)


@lru_cache(maxsize=1024)
def get_validator(schema_json: str) -> Any:
    import jsonschema
    import referencing

    schema = json.loads(schema_json)
    validator_class = jsonschema.validators.validator_for(schema)
    try:
        validator_class.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"the answer schema is not a valid JSON Schema: {error.message}") from None
    return validator_class(
        schema, registry=referencing.Registry()
    )  # an empty registry fetches no remote $ref


def get_answer_field(answer_schema: Schema) -> str:
    """Return the property to grade and vote on. A typed `final_answer_*` takes precedence."""
    names: list[str] = list(answer_schema["properties"])
    typed_names = [name for name in names if name.startswith(f"{FINAL}_")]
    required = [name for name in answer_schema.get("required", names) if name in names]
    return next(
        name for name in [*typed_names, FINAL, *reversed(required), names[-1]] if name in names
    )


def build_output_schema(step: Step, answer_schema: Schema | None = None) -> Schema:
    """Return the schema of the outputs of `step`. `answer_schema` defines the type `answer`."""

    def build_value_schema(value_type: str | None) -> Schema:
        if value_type == "answer" and answer_schema:
            return get_graded_schema(answer_schema)
        return copy.deepcopy(UNTYPED) if value_type in (None, "answer") else {"type": value_type}

    return build_object_schema(
        {variable.name: build_value_schema(variable.type) for variable in step.outputs}
    )


def get_value_kind(value_schema: Schema) -> str:
    """Return the kind of `value_schema`: number, choice, boolean, grid, text or other."""
    if "enum" in value_schema:
        return (
            "choice" if all(isinstance(label, str) for label in value_schema["enum"]) else "other"
        )
    if all(value_schema.get(key) == value for key, value in _GRID.items()):
        return "grid"
    match value_schema.get("type"):
        case "number" | "integer":
            return "number"
        case "boolean":
            return "boolean"
        case "string":
            return "text"
    return "text" if value_schema == UNTYPED else "other"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def get_graded_schema(answer_schema: Schema) -> Schema:
    """Return the schema of the graded property of `answer_schema`."""
    return dict(answer_schema["properties"][get_answer_field(answer_schema)])


def build_decimal_comma_schema() -> Schema:
    """Return the `gsm` schema for replies that write 7.5 as 7,5."""
    schema = get_schema("gsm")
    schema["properties"][get_answer_field(schema)]["format"] = _DECIMAL_COMMA
    return schema


def has_decimal_comma(value_schema: Schema) -> bool:
    return value_schema.get("format") == _DECIMAL_COMMA


def resolve_answer_schema(
    procedure: Procedure, requested: str | Mapping[str, Any] | None
) -> Schema:
    """Return the `requested` answer schema, or `procedure.answer` if none is requested.

    `procedure.answer` also takes precedence if it only narrows `requested`, as an enum of labels
    narrows `general`.
    """
    declared = as_answer_schema(procedure.answer) if procedure.answer else None
    if requested is None:
        return declared or get_schema("gsm")
    schema = as_answer_schema(requested)
    is_generic = schema in (_NAMED_SCHEMAS["general"], _NAMED_SCHEMAS["gsm"])
    if declared and is_generic and declared["properties"].keys() == schema["properties"].keys():
        return declared if declared not in _NAMED_SCHEMAS.values() else schema
    return schema
