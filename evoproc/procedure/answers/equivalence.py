"""Equivalence of answers. Votes and scores both use `are_equivalent`."""

import json
import re
import unicodedata
from enum import StrEnum
from fractions import Fraction
from functools import lru_cache
from typing import Any

from evoproc.procedure.answers import latex
from evoproc.procedure.answers.mathematics.answers import MAX_ANSWER_CHARS, MathAnswer, parse_answer
from evoproc.procedure.answers.mathematics.notation import compact_notation, normalize_notation
from evoproc.procedure.answers.mathematics.values import get_real_value
from evoproc.procedure.answers.numerals import are_numbers_equal, parse_exact_numeral

_QUOTE_PAIRS = frozenset({'""', "''", "``", "**", "“”", "‘’"})
_MATH_MARKUP = re.compile(r"\\\S|[\^√π²³]|\w\*\*[\d(]|_\{|\{,\}|^\d+!$")
# A date or a telephone number is no formula, though it has slashes or dashes.
_PLAIN_FORMULA = re.compile(r"\b\d*[a-z]\s?[+*/=<>]|[+*/]\s?\d*[a-z]\b|\bpi\b|sqrt\(")
_WORD = re.compile(r"(?=[a-z]*[aeiou])[a-z]{3,}|no", re.IGNORECASE)
_PRODUCT = re.compile(r"-|[A-Za-z]?[a-z][A-Z][A-Za-z]?$")  # a sign, or a case that no word has
_PRINTED_FLOAT = re.compile(r"-?(\d*)\.(\d{6,})(?:e[-+]?\d+)?")
_FLOAT_TOLERANCE = Fraction(1, 10**13)


class Notation(StrEnum):
    """How to read texts such as `2R` or `5-3`, whose markup does not show what they are."""

    TEXT = "text"
    MATH = "math"


def are_equivalent(left: Any, right: Any, notation: Notation | None = None) -> bool:
    """Return whether the JSON values `left` and `right` are the same answer.

    Without a `notation`, two texts must be the same answer in both notations.
    """
    if type(left) in (int, float) and type(right) in (int, float):
        return are_numbers_equal(left, right)
    if isinstance(left, str) or isinstance(right, str):
        if left is None or right is None:
            return False
        left, right = _to_text(left), _to_text(right)
        return left == right or (
            (notation is Notation.MATH or _match_as_text(left, right))
            and (notation is Notation.TEXT or _match_as_math(left, right))
        )
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            are_equivalent(left[key], right[key], notation) for key in left
        )
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(
            are_equivalent(*pair, notation) for pair in zip(left, right, strict=True)
        )
    if _is_number(left) and _is_number(right):
        return are_numbers_equal(left, right)
    return type(left) is type(right) and bool(left == right)


def is_formula(text: str) -> bool:
    """Return whether `text` shows by its own markup or operators that it is mathematics."""
    text = latex.strip_wrappers(text)[:MAX_ANSWER_CHARS]
    return bool(_MATH_MARKUP.search(text) or _PLAIN_FORMULA.search(text))


def is_undecidable(text: str) -> bool:
    """Return whether `text` has mathematical markup, but is unsupported or exceeds a limit."""
    text = latex.strip_wrappers(text)
    return parse_answer(text) is None and bool(_MATH_MARKUP.search(text) or re.search(r"\d!", text))


def normalize_text(text: str) -> str:
    """Return `text` without case, spacing, outer quotes, a final full stop and a leading "the"."""
    text = latex.expand_superscripts(latex.strip_wrappers(text))
    text = _strip_final_mark(unicodedata.normalize("NFKC", text).casefold().strip())
    for _ in range(3):  # as in **"Paris"**
        if len(text) > 2 and text[0] + text[-1] in _QUOTE_PAIRS:
            text = _strip_final_mark(text[1:-1].strip())
    words = (text[1] if re.fullmatch(r"\([a-z]\)", text) else text).split()
    return " ".join(words[1:] if len(words) > 1 and words[0] == "the" else words)


def _strip_final_mark(text: str) -> str:
    """An exclamation mark after a number or a single letter is a factorial, and stays."""
    if text.endswith("!"):
        stem = text.rstrip("!")
        return stem if len(stem) > 1 and stem[-2:].isalpha() else text
    return text if text.endswith("..") else text.removesuffix(".")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Fraction) and not isinstance(value, bool)


def _to_text(value: Any) -> str:
    if isinstance(value, str | Fraction):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


@lru_cache(maxsize=16384)
def _match_as_text(left: str, right: str) -> bool:
    left, right = latex.strip_wrappers(left), latex.strip_wrappers(right)
    if _MATH_MARKUP.search(left) or _MATH_MARKUP.search(right):
        return _match_as_math(left, right)
    texts = normalize_text(left), normalize_text(right)
    if texts[0] == texts[1]:
        return True
    has_formula = is_formula(left) or is_formula(right)
    return (has_formula and _match_as_math(left, right)) or _match_numerals(*texts)


def _match_numerals(left: str, right: str) -> bool:
    first, second = parse_exact_numeral(left), parse_exact_numeral(right)
    if first is None or second is None or len(set(re.findall("[%$€£]", left + right))) > 1:
        return False
    return first == second or _differ_by_float_noise(left, right, first, second)


@lru_cache(maxsize=16384)
def _match_as_math(left: str, right: str) -> bool:
    left, right = latex.strip_wrappers(left), latex.strip_wrappers(right)
    if max(len(left), len(right)) > MAX_ANSWER_CHARS:
        return _have_same_words(left, right)
    if compact_notation(normalize_notation(left)) == compact_notation(normalize_notation(right)):
        return True
    if _are_words(left, right):  # "east" and "seat" are not products
        return normalize_text(left) == normalize_text(right)
    first, second = parse_answer(left), parse_answer(right)
    if not first or not second:
        return _have_same_words(left, right) or _match_numerals(*map(normalize_text, (left, right)))
    if _match_answers(first, second):
        return True
    values = get_real_value(first.key), get_real_value(second.key)
    if values[0] is None or values[1] is None or _are_in_conflict(first.unit, second.unit):
        return False
    return _differ_by_float_noise(left, right, values[0], values[1])


def _are_words(left: str, right: str) -> bool:
    words = re.split(r"[ -]+", f"{normalize_text(left)} {normalize_text(right)}")
    is_product = _PRODUCT.match(left) or _PRODUCT.match(right)
    return not is_product and all(map(str.isalpha, words)) and any(map(_WORD.fullmatch, words))


def _have_same_words(left: str, right: str) -> bool:
    has_words = re.search(r"(?<![\\{\w])[^\W\d_]{4}|[^\W\x00-\x7f]{2}", left)
    return left == right or (bool(has_words) and normalize_text(left) == normalize_text(right))


def _are_in_conflict(left: str | None, right: str | None) -> bool:
    return left is not None and right is not None and left != right


def _match_answers(first: MathAnswer, second: MathAnswer) -> bool:
    if first.equation and first.equation == second.equation:
        return True
    if _are_in_conflict(first.unit, second.unit) or _are_in_conflict(first.subject, second.subject):
        return False
    if {first.unit, second.unit} == {"%", None}:
        percentage, other = (first, second) if first.unit else (second, first)
        if isinstance(percentage.key, Fraction) and percentage.key / 100 == other.key:
            return True
    return first.key == second.key


def _differ_by_float_noise(left: str, right: str, first: Fraction, second: Fraction) -> bool:
    """Return whether exactly one text is a float printed in full, and is close to the other."""
    matches = [_PRINTED_FLOAT.fullmatch(text) for text in (left, right)]
    float_count = sum(len((m[1] + m[2]).lstrip("0")) in (15, 16, 17) for m in matches if m)
    return float_count == 1 and abs(first - second) <= _FLOAT_TOLERANCE * abs(first)
