"""The model calls and the tools of nodes that a user wrote.

SOE's envelope holds each input twice, as escaped JSON, in an order that varies between processes.
The model gets a plain chat and a schema instead.
"""

import json
from collections.abc import Sequence
from typing import Any

from evoproc.common.errors import Outcome
from evoproc.common.seeds import derive_seed
from evoproc.models.base import Finish, Model, Request
from evoproc.procedure import prompts
from evoproc.procedure.extraction import read_json
from evoproc.procedure.prompts import Message
from evoproc.procedure.schemas import Schema, as_text, build_object_schema
from evoproc.procedure.soe_format.config import Node
from evoproc.workflow.modes.context import FINISH_MESSAGES
from evoproc.workflow.nodes.soe_compat import (
    Envelope,
    Stage,
    encode_reply,
    has_user_description,
    propagate_errors,
)
from evoproc.workflow.tools import Tool
from evoproc.workflow.trace import StepTrace

_ANY_TYPE = ["number", "string", "boolean", "array", "object"]
_MAX_REFERENCE_DEPTH = 8  # the type of a tool's parameter may be recursive


class NoReplyError(Exception):
    """A node got no complete reply. SOE handles it as configured, as with a failure signal."""

    def __init__(self, message: str, outcome: Outcome = Outcome.INVALID_REPLY) -> None:
        super().__init__(message)
        self.outcome = outcome


def build_registry_entry(name: str, tool: Tool, handled: type[Exception]) -> dict[str, Any]:
    """Return `tool` as an entry of SOE's registry. SOE sees only exceptions of type `handled`."""
    function = propagate_errors(tool.function, unless=(handled,))
    function.__name__ = name  # an agent identifies a tool by its function's name
    return {**tool.options, "function": function}


def request_node_reply(
    envelope: Envelope,
    node: Node,
    model: Model,
    seed: int,
    trace: StepTrace,
    *,
    sample_index: int = 0,
    with_context: bool = True,
) -> str:
    """Send the request in `envelope` to `model`, and return the reply in the form SOE expects.

    `sample_index` gives repeated requests of a sampling `node` distinct seeds. `with_context`
    appends the context fields that the template names but does not print.
    """
    output_field = node.get("output_field") or "output"
    expected = _simplify_schema(envelope.schema, envelope.schema)
    is_object = expected.get("type") == "object"
    if envelope.stage is Stage.DECIDE:
        schema = _build_decision_schema(node.get("tools") or ())
    elif envelope.requests_signals:  # models omit the signals if they are optional
        schema = expected | {"required": list(expected["properties"])}
    else:  # servers constrain decoding only to an object
        schema = expected if is_object else build_object_schema({output_field: expected})
    messages = _build_messages(envelope, schema, with_context)
    temperature = node.get("temperature")
    if isinstance(temperature, int | float) and temperature > 0:
        request = Request(messages, schema, temperature, derive_seed(seed, sample_index, messages))
    else:
        request = Request(messages, schema, seed=seed)
    completion = model.complete(request)
    trace.calls.append((request, completion))
    if completion.finish != Finish.STOP:
        raise NoReplyError(FINISH_MESSAGES[completion.finish], Outcome(completion.finish))
    try:
        value = read_json(completion.text)
    except ValueError:
        return completion.text  # SOE retries with the validation error
    is_wrapped = not is_object and isinstance(value, dict) and list(value) == [output_field]
    return encode_reply(value[output_field] if is_wrapped else value)


def _build_decision_schema(tool_names: Sequence[str]) -> Schema:
    actions = ["call_tool", "finish"] if tool_names else ["finish"]
    tool = {"tool_name": {"type": "string", "enum": list(tool_names)}} if tool_names else {}
    return build_object_schema({"action": {"type": "string", "enum": actions}} | tool)


def _build_messages(envelope: Envelope, schema: Schema, with_context: bool) -> tuple[Message, ...]:
    """The constant parts come first, so that an engine's prefix cache applies."""
    is_agent, prompt = envelope.stage is not Stage.PROMPT, envelope.prompt
    fields = sorted(envelope.context.items()) if with_context else []
    paragraphs = [
        envelope.instructions,
        _format_section("Tools:", envelope.tool_descriptions),
        prompt,
        *(
            f"{name}: {as_text(value)}"
            for name, value in fields
            if str(value) not in prompt and as_text(value) not in prompt
        ),
        _format_section("So far:", envelope.history) if is_agent else None,
        _format_section("Give the arguments for this tool:", envelope.tool_name),
        _build_format_instruction(schema),
        envelope.retry_message,
    ]
    history = () if is_agent else envelope.parse_history()
    return (*history, ("user", "\n\n".join(filter(None, paragraphs))))


def _format_section(title: str, text: str | None) -> str | None:
    return f"{title}\n{text}" if text else None


def _build_format_instruction(schema: Schema) -> str:
    properties = schema.get("properties", {})
    if not properties or any("properties" in json.dumps(field) for field in properties.values()):
        return f"Reply in JSON that follows this schema: {json.dumps(schema)}"
    # The instruction lists no types for a field that accepts any value.
    typed = {
        name: field | {"type": "string"} if field["type"] == _ANY_TYPE else field
        for name, field in properties.items()
    }
    return prompts.build_json_instruction(schema | {"properties": typed}, {})


def _simplify_schema(schema: Schema, root: Schema, depth: int = 0) -> Schema:
    """Return `schema` without references, unions and titles, which some servers reject."""
    if "$ref" in schema and depth < _MAX_REFERENCE_DEPTH:
        return _simplify_schema(root["$defs"][schema["$ref"].rpartition("/")[2]], root, depth + 1)
    options = [option for option in schema.get("anyOf", ()) if option.get("type") != "null"]
    result: Schema = {"type": _ANY_TYPE}
    if len(options) == 1:  # an optional value
        result = _simplify_schema(options[0], root, depth + 1)
    result |= {key: schema[key] for key in ("type", "enum", "required") if key in schema}
    if has_user_description(schema):
        result["description"] = schema["description"]
    if "items" in schema:
        result["items"] = _simplify_schema(schema["items"], root, depth + 1)
    if "properties" in schema:
        result["properties"] = {
            name: _simplify_schema(field, root, depth + 1)
            for name, field in schema["properties"].items()
        }
        result["additionalProperties"] = False
    return result
