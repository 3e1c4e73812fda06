"""Reading a value from a program's output.

The reader of prose replies does the reading. This module first handles what only a program prints:
Python literals, floating-point noise, and a list where a text is expected.
"""

import ast
import contextlib
import json
import math
import re
from decimal import Decimal
from typing import Any

from evoproc.common.files import check_document_size
from evoproc.procedure.expressions.arithmetic import (
    ExpressionError,
    evaluate_expression,
    parse_source,
    to_fraction,
    to_json_number,
)
from evoproc.procedure.extraction import find_numbers, read_boolean
from evoproc.procedure.extraction.statements import find_statements
from evoproc.procedure.schemas import UNTYPED, Schema, as_text, get_value_kind
from evoproc.workflow.values import read_value

_FLOAT = re.compile(r"(?<![\w.])\d{1,17}\.\d{4,25}(?!\w|\.\d)")
_FLOAT_DIGITS = 15  # `repr` prints at least this many significant digits for an inexact result
_ROUNDED_DIGITS = 12
_MAX_CLEAN_DIGITS = 9
_MAX_NOISE = Decimal("1e-5")  # in a large number, a greater difference is a real fraction
_LABEL = re.compile(r"[^\W\d][^:\[({\n]{0,80}:\s+(?=\S)")
_NO_LITERAL = object()


def read_output(output: str, schema: Schema, question: str = "", source: str = "") -> Any:
    """Return the value of type `schema` in the `output` of the program `source`, or None."""
    # A last line "None" comes from `print(main())`, where `main` prints and returns nothing.
    output = remove_float_noise(output).strip().removesuffix("\nNone").strip()
    if not output:
        return None
    last_line = _remove_label(output.splitlines()[-1].strip(), source)
    match get_value_kind(schema):
        case "number":
            number = _evaluate_number(last_line)
            if number is None:  # not `schema`: Python prints a decimal point in every locale
                return read_value(output, {"type": "number"}, f"{question}\n{source}")
            return number
        case "text":
            literal = _parse_literal(last_line)
            if schema == UNTYPED and literal is not _NO_LITERAL:
                return literal
            return _read_text(output, last_line, question, source)
        case "choice":
            return _read_label(output, last_line, schema, question)
        case "other":
            literals = map(_parse_literal, (output, last_line))
            if (literal := next((x for x in literals if x is not _NO_LITERAL), None)) is not None:
                return literal
        case "boolean" if last_line in ("True", "False"):
            return last_line == "True"
    return read_value(output, schema, question)


def is_ambiguous_number(output: str, question: str, source: str) -> bool:
    """Return whether the last line of `output` with a number has several that may be the answer.

    A number that is written in `question` or `source` is a candidate only if all of them are.
    """
    line = next((line for line in reversed(output.splitlines()) if find_numbers(line)), "")
    if any(find_statements(output)) or _evaluate_number(_remove_label(line, source)) is not None:
        return False
    numbers = set(find_numbers(line.rpartition("=")[2]))
    computed = numbers - set(find_numbers(question)) or numbers
    return len(computed - set(find_numbers(source)) or computed) > 1


def remove_float_noise(text: str) -> str:
    """Return `text` with numerals such as 0.30000000000000004 and 17.999999999999996 rounded."""

    def round_numeral(match: re.Match[str]) -> str:
        number = Decimal(match[0])
        rounded = Decimal(f"{number:.{_ROUNDED_DIGITS}g}").normalize()
        is_noise = (
            len(number.as_tuple().digits) >= _FLOAT_DIGITS
            and len(rounded.as_tuple().digits) <= _MAX_CLEAN_DIGITS
            and abs(number - rounded) < _MAX_NOISE
        )
        return repr(float(rounded)) if is_noise else match[0]

    return _FLOAT.sub(round_numeral, text)


def _remove_label(line: str, source: str) -> str:
    """Remove a prefix such as "Sorted words: " that `source` prints before a computed value."""
    label = _LABEL.match(line)
    if label and label[0].strip() in source and line not in source:
        return line[label.end() :]
    return line


def _evaluate_number(line: str) -> int | float | None:
    """Return the value of a line such as `1e+100`, `3/4` or SymPy's `2*sqrt(2)`."""
    with contextlib.suppress(ExpressionError):
        number: int | float = to_json_number(
            to_fraction(evaluate_expression(line, {"pi": math.pi, "E": math.e}))
        )
        return number
    return None


def _parse_literal(text: str) -> Any:
    """Return the Python literal `text` as JSON data, or `_NO_LITERAL`."""
    try:
        literal = ast.literal_eval(parse_source(text, "eval"))
        value = json.loads(json.dumps(literal, default=_convert_set, allow_nan=False))
        check_document_size(value)
    except ValueError, TypeError, RecursionError, OverflowError:
        return _NO_LITERAL
    return value


def _convert_set(value: Any) -> list[Any]:
    if not isinstance(value, set):
        raise TypeError(f"a value of type {type(value).__name__} is not JSON data")
    return sorted(value)


def _read_text(output: str, last_line: str, question: str, source: str) -> str | None:
    lines = output.splitlines()
    if last_line.startswith("[") and isinstance(items := _parse_literal(last_line), list):
        is_word_list = items and all(isinstance(item, str) for item in items)
        return _join_items(items, question) if is_word_list else last_line
    if last_line == lines[-1].strip() and any(find_statements(output)):
        stated: str | None = read_value(output, {"type": "string"}, question)
        return stated
    if len(lines) > 1 and source.count("print(") == 1 and lines == output.split():
        return _join_items(lines, question)  # one word per line, from a loop
    return None if last_line == "None" else last_line


def _join_items(items: list[str], question: str) -> str:
    """Join `items` with spaces, or with commas if they have spaces or `question` uses commas."""
    comma_count = sum(f"{item}," in question for item in items)
    has_commas = 2 * comma_count >= len(items) or any(" " in item for item in items)
    return (", " if has_commas else " ").join(items)


def _read_label(output: str, last_line: str, schema: Schema, question: str) -> Any:
    labels = schema["enum"]
    if last_line in labels:
        return last_line
    if last_line in ("True", "False"):  # for labels such as yes and no
        matches = [label for label in labels if as_text(read_boolean(label)) == last_line.lower()]
        if len(matches) == 1:
            return matches[0]
    return read_value(output, schema, question)
