"""Parsing a text that is one number, and comparing two numbers as answers."""

import decimal
import math
import re
from fractions import Fraction
from typing import Literal

DecimalSeparator = Literal["point", "comma"]

RELATIVE_TOLERANCE = Fraction(1, 10**4)
MAX_ABSOLUTE_TOLERANCE = Fraction(1, 10**3)
_FLOAT_NOISE = Fraction(1, 10**15)
_NOISE_TOLERANCE = Fraction(1, 10**9)  # relative, for the errors that a computation accumulates
_MIN_NOISY_DIGITS = 12
_FLOAT_DIGITS = 15
_MIN_ROUNDED_DIGITS = 4
_INTEGER = re.compile(r"-?[1-9][0-9]{0,60}|0")


def _compile_numeral_pattern(decimal_separator: str, group_separator: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<sign>[-+−]?)[$€£]? ?"
        rf"(?P<integer>[1-9]\d{{0,2}}(?:[{group_separator} \u00a0\u202f']\d{{3}}){{1,20}}"
        r"|0|[1-9]\d{0,60})?"
        rf"(?:[{decimal_separator}](?P<decimals>\d{{1,60}}))?"
        rf"(?:[eE](?P<exponent>[-+]?[012]?\d{{1,2}})|/(?P<denominator>[1-9]\d{{0,9}}))?"
        r"\s?[%$€£]?"
    )


_NUMERALS = {
    "point": _compile_numeral_pattern(".", ","),
    "comma": _compile_numeral_pattern(",", "."),
}


def parse_numeral(text: str, decimal: DecimalSeparator = "point") -> int | float | None:
    """Return the value of `text` if it is exactly one number. `007` is a code, and gives None."""
    if _INTEGER.fullmatch(text):  # a fast path that avoids `Fraction`
        return int(text)
    number = parse_exact_numeral(text, decimal)
    if number is None:
        return None
    return number.numerator if number.denominator == 1 else float(number)


def parse_exact_numeral(text: str, decimal: DecimalSeparator = "point") -> Fraction | None:
    """Return the value that `parse_numeral` rounds to a float."""
    match = _NUMERALS[decimal].fullmatch(text.strip())
    if not match or not (match["integer"] or match["decimals"]):
        return None
    digits = re.sub(r"\D", "", match["integer"] or "0")
    number = Fraction(f"{digits}.{match['decimals'] or 0}e{match['exponent'] or 0}")
    number /= int(match["denominator"] or 1)
    return -number if match["sign"] in ("-", "−") else number


def are_numbers_equal(left: float | Fraction, right: float | Fraction) -> bool:
    """Return whether `left` and `right` are equal, up to floating-point noise or a close rounding.

    A rounding has at least four significant digits, and is within 0.01% and 0.001 of the value.
    """
    if left == right or (type(left) is int and type(right) is int):
        return left == right
    if not -1e300 < left < 1e300 or not -1e300 < right < 1e300:
        return False
    if not math.isclose(left, right, rel_tol=1e-3):  # most pairs end here, without fractions
        return False
    size = max(abs(Fraction(left)), abs(Fraction(right)))
    difference = abs(Fraction(left) - Fraction(right))
    if difference > min(RELATIVE_TOLERANCE * size, MAX_ABSOLUTE_TOLERANCE) + _FLOAT_NOISE * size:
        return False
    (short_places, short_digits), (long_places, long_digits) = sorted(
        map(_count_digits, (left, right))
    )
    extra_places = long_places - short_places
    is_noisy = long_digits >= (_MIN_NOISY_DIGITS if extra_places > 2 else _FLOAT_DIGITS)
    if is_noisy and difference <= _NOISE_TOLERANCE * size:
        return True
    if not short_places or not extra_places or short_digits < _MIN_ROUNDED_DIGITS:
        return False
    # A long expansion, such as that of 2/3, may also be truncated.
    max_error = Fraction(1, 10**short_places) / (1 if extra_places > 2 else 2)
    return difference <= max_error + _FLOAT_NOISE * size


def _count_digits(number: float | Fraction) -> tuple[int, int]:
    """Return the counts of decimal places and of significant digits in the repr of `number`."""
    _, digits, exponent = decimal.Decimal(repr(float(number)).removesuffix(".0")).as_tuple()
    return max(0, -int(exponent)), len(digits)
