"""Parsing golds that are numbers."""

import re
from collections.abc import Sequence
from typing import Any

from evoproc.common.errors import InputError
from evoproc.procedure.answers.numerals import DecimalSeparator, parse_numeral
from evoproc.tasks.importing.entries import Entry

_PADDED = re.compile(r"0\d+")
_UNIT = re.compile(r" \([^()\d]{1,60}\)$")  # as in ASDiv's "14 (figs)"


def are_codes(golds: Sequence[Any]) -> bool:
    """Return whether leading zeros in `golds` matter, as in 007. AIME's 037 is only padding."""
    padded = [gold for gold in golds if isinstance(gold, str) and _PADDED.fullmatch(gold)]
    if not padded:
        return False
    has_three_digits = all(re.fullmatch(r"\d{1,3}", str(gold)) for gold in golds)
    return not (has_three_digits and any(re.fullmatch(r"0[1-9]\d", gold) for gold in padded))


def is_number(gold: Any) -> bool:
    return _parse_number(gold, "point") is not None or _parse_number(gold, "comma") is not None


def _parse_number(gold: Any, separator: DecimalSeparator) -> Any:
    """Return `gold` as a number or a list of accepted numbers, or None if it is neither."""
    if isinstance(gold, str):
        number = parse_numeral(gold, separator)
        if number is not None:
            return number
        if _PADDED.fullmatch(gold):
            return parse_numeral(gold.lstrip("0") or "0")
        return parse_numeral(_UNIT.sub("", gold), separator)
    if isinstance(gold, list):
        numbers = [
            None if isinstance(item, list) else _parse_number(item, separator) for item in gold
        ]
        return None if None in numbers else numbers
    if type(gold) is float:
        return int(gold) if gold.is_integer() else gold
    return gold if type(gold) is int else None


def read_column(
    entries: Sequence[Entry], separator: DecimalSeparator | None, has_semicolons: bool
) -> list[Any]:
    """Return the gold of each of `entries` as a number, or None where it is not one."""
    with_point = [_parse_number(entry.gold, separator or "point") for entry in entries]
    if separator or not (None in with_point or has_semicolons):
        return with_point
    with_comma = [_parse_number(entry.gold, "comma") for entry in entries]
    if None in with_comma:
        return min(with_point, with_comma, key=lambda column: column.count(None))
    # With semicolon delimiters, one gold that needs a decimal comma decides for all.
    if not (has_semicolons and None in with_point):
        for entry, point_value, comma_value in zip(entries, with_point, with_comma, strict=True):
            if point_value is not None and point_value != comma_value:
                raise InputError(
                    f"{entry.location}: {entry.gold!r} could be {point_value} or {comma_value};"
                    " set benchmark > decimal to point or comma"
                )
    return with_comma
