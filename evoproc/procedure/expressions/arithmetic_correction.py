"""Correction of the arithmetic in a prose reply, with propagation to later uses."""

import re
from fractions import Fraction

from evoproc.procedure.expressions.arithmetic import (
    ExpressionError,
    evaluate_expression,
    to_fraction,
    to_json_number,
)

_NUMERAL = r"(?:\d{1,3}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?(?!\d)"
_UNIT = r"(?: (?!x\b)[A-Za-z]{1,20}(?:/[A-Za-z]{1,20})?){0,3}"  # as in "12 boxes * 30 pens"
_OPERAND = rf"\({{0,4}}\$?{_NUMERAL}%?{_UNIT}\){{0,4}}"
_OPERATOR = r" ?[-+*/×÷−] ?| x "
_EQUATION_OR_NUMERAL = re.compile(
    rf"(?<![\w.,])(?:(?P<expression>(?>{_OPERAND})(?>(?:{_OPERATOR}){_OPERAND}){{1,12}})"
    rf"(?P<equals> ?= ?\$?)(?P<stated>(?>{_NUMERAL}))(?!%|{_UNIT}(?:{_OPERATOR})[\d($])"
    rf"|{_NUMERAL})"
)
# After these, a match is only the end of a longer expression, as in "2x + 3 * 4 = 20".
_EXPRESSION_PREFIX = re.compile(r"[\w)%] ?[-+*/×÷−^] ?\$?$|\bof \$?$|-$")


def correct_arithmetic(reply: str, question: str) -> str:
    """Return `reply` with each `a op b = c` made exact, and later uses of a wrong `c` replaced.

    Later uses are not replaced if `c` also occurs in `question`.

    >>> correct_arithmetic("12 * 12 = 124, and 124 + 1 = 125. Answer: 125", "")
    '12 * 12 = 144, and 144 + 1 = 145. Answer: 145'
    """
    question_numbers = {_parse_numeral(numeral) for numeral in re.findall(_NUMERAL, question)}
    corrections: dict[Fraction, Fraction] = {}

    def propagate_correction(numeral: re.Match[str]) -> str:
        correction = corrections.get(_parse_numeral(numeral[0]))
        return numeral[0] if correction is None else _format_number(correction)

    def correct_match(match: re.Match[str]) -> str:
        if not match["expression"]:
            return propagate_correction(match)
        expression = re.sub(_NUMERAL, propagate_correction, match["expression"])
        is_suffix = _EXPRESSION_PREFIX.search(reply, max(0, match.start() - 6), match.start())
        result = None if is_suffix else _evaluate_text(expression)
        stated = match["stated"]
        if result is None or _is_rounding_of(stated, result):
            return expression + match["equals"] + stated
        if _parse_numeral(stated) not in question_numbers:
            corrections[_parse_numeral(stated)] = result
        return expression + match["equals"] + _format_number(result)

    return _EQUATION_OR_NUMERAL.sub(correct_match, reply)


def _parse_numeral(numeral: str) -> Fraction:
    return Fraction(numeral.replace(",", ""))


def _format_number(number: Fraction) -> str:
    return str(to_json_number(round(number, 6)))


def _evaluate_text(expression: str) -> Fraction | None:
    source = re.sub(rf"({_NUMERAL}%?){_UNIT}", r"\1", expression)
    source = re.sub(r"[$,]", "", source).replace(" x ", " * ")
    source = re.sub(r"([\d.]+)%", r"(\1 / 100)", source)
    try:
        return to_fraction(evaluate_expression(source, {}))
    except ExpressionError:
        return None


def _is_rounding_of(stated: str, result: Fraction) -> bool:
    """Return whether `stated` is within one unit in its last digit of `result`: 3.33 and 10/3."""
    decimals = len(stated.partition(".")[2])
    return abs(_parse_numeral(stated) - result) < Fraction(1, 10**decimals)
