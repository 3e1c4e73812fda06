"""Open-ended answers, which may have several sentences or paragraphs."""

import re

from evoproc.procedure.extraction.statements import strip_thinking
from evoproc.procedure.model import FINAL
from evoproc.procedure.schemas import Schema, build_object_schema

_FORMAT = "long-text"
_ANSWER_CUE = re.compile(
    r"(?:^[#*_ ]{0,8}(?:final )?answer|(?-i:\bAnswer))[*_]{0,2}:(?:\*\*|__)?",
    re.IGNORECASE | re.MULTILINE,
)


def build_long_text_schema() -> Schema:
    """Return the answer schema whose answer `read_long_text` extracts."""
    return build_object_schema({FINAL: {"type": "string", "format": _FORMAT}})


def is_long_text(value_schema: Schema) -> bool:
    return value_schema.get("format") == _FORMAT


def read_long_text(reply: str) -> str | None:
    """Return all of `reply` after its last "Answer:", or the whole reply if it has none."""
    return _ANSWER_CUE.split(strip_thinking(reply))[-1].strip() or None
