"""A JSON Schema as a grammar for JSON on one line.

The engine's own grammar allows any amount of white space. If the schema excludes a small model's
likeliest tokens, it then generates spaces until the token limit.
"""

import json
from typing import Any

# A string is runs of plain characters between escapes. Written as a repeated choice of the two, it
# makes the engine parse its whole vocabulary again for each token.
_SHARED_RULES = r"""
string ::= "\"" [^"\\\x00-\x1f]* (escape [^"\\\x00-\x1f]*)* "\""
escape ::= "\\" (["\\/bfnrt] | "u" hex hex hex hex)
hex ::= [0-9a-fA-F]
integer ::= "-"? ("0" | [1-9] [0-9]*)
number ::= integer ("." [0-9]+)? ([eE] [-+]? [0-9]+)?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" (any (", " any)*)? "]"
object ::= "{" (string ": " any (", " string ": " any)*)? "}"
any ::= string | number | boolean | null | array | object
"""


def build_grammar(schema: Any) -> str:
    """Return EBNF for the types, enums, items and properties of `schema`. Others are ignored."""
    return f"root ::= {_build_value_rule(schema)}{_SHARED_RULES}"


def _build_value_rule(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return _join_alternatives(
            [_quote_literal(json.dumps(value, ensure_ascii=False)) for value in schema["enum"]]
        )
    types = schema.get("type", "object" if "properties" in schema else "any")
    names = [types] if isinstance(types, str) else types
    return _join_alternatives([_build_type_rule(name, schema) for name in names])


def _build_type_rule(name: str, schema: dict[str, Any]) -> str:
    if name == "array" and "items" in schema:
        item = _build_value_rule(schema["items"])
        return f'"[" ({item} (", " {item})*)? "]"'
    if name == "object" and schema.get("properties"):
        return _build_object_rule(schema["properties"], schema.get("required", ()))
    return name


def _build_object_rule(properties: dict[str, Any], required: Any) -> str:
    """Return the rule for `properties` in their order, with those not in `required` optional."""
    members = {
        name: _quote_literal(json.dumps(name, ensure_ascii=False) + ": ")
        + f" {_build_value_rule(schema)}"
        for name, schema in properties.items()
    }
    following = [f'(", " {members[name]}){"" if name in required else "?"}' for name in members]
    openings = []
    for index, name in enumerate(members):  # whichever comes first has no comma before it
        openings.append(" ".join([members[name], *following[index + 1 :]]))
        if name in required:
            return f'"{{" {_join_alternatives(openings)} "}}"'
    return f'"{{" {_join_alternatives(openings)}? "}}"'


def _join_alternatives(alternatives: list[str]) -> str:
    return f"({' | '.join(alternatives)})"


def _quote_literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
