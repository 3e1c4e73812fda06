"""Reading a JSON value from a reply."""

import json
import math
from typing import Any

from evoproc.common.files import NESTING_ERROR, check_document_size
from evoproc.procedure.extraction.statements import strip_thinking


def read_json(text: str) -> Any:
    """Return the JSON value of `text`, which may follow a thinking block or be in a code fence.

    Raises `ValueError` if `text` is not valid JSON.
    """
    text = text.strip()
    if not text.startswith(("{", "```")):
        for closing in ("</think>", "[/THINK]"):
            text = text.partition(closing)[2].strip() or text
    if text.startswith("```") and text.endswith("```"):
        text = text[3:-3].removeprefix("json")
    try:
        value = json.loads(
            text, parse_constant=_parse_finite_float, parse_float=_parse_finite_float
        )
    except RecursionError:
        raise ValueError(NESTING_ERROR) from None
    check_document_size(value)
    return value


def read_stated_json(text: str) -> Any:
    """Return the JSON value after the last "Answer:" in `text`, or of all of it, or None."""
    try:
        return read_json(strip_thinking(text).rpartition("Answer:")[2].removeprefix("**"))
    except ValueError:
        return None


def _parse_finite_float(numeral: str) -> float:
    number = float(numeral)
    if not math.isfinite(number):
        raise ValueError(f"{numeral} is not a finite number")
    return number
