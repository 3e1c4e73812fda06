"""Reading a number from a reply."""

import re
from fractions import Fraction
from functools import lru_cache

from evoproc.procedure.answers.mathematics.answers import evaluate_constant
from evoproc.procedure.expressions.arithmetic import to_json_number
from evoproc.procedure.extraction.statements import (
    Statement,
    find_statements,
    split_sentences,
    trim_reply,
)

_NUMBER = re.compile(
    r"""
    # A dash after a word or a number joins or subtracts. Elsewhere it is a sign.
    (?P<minus> (?<![A-Za-z0-9_)%])-[$€£]? | \bnegative\  | \bminus\ (?<!\d\ minus\ ) )?
    (?<![\d^]) (?<!\d\.)
    (?: (?P<whole>\d{1,60})\ (?=\d{1,2}/\d) )?
    (?P<digits>
        (?: \d{1,3}(?:,\d{3}){1,20}(?!\d)
          | \d{1,2}(?:,\d\d){1,9},\d{3}(?!\d)  # as in India
          | \d{1,3}(?:\ \d{3}){1,20}(?![\d/-])
          | \d{1,60}(?!\d) ) (?:\.\d{1,60})?
        | \.\d{1,60} )
    (?: [eE](?P<exponent>[-+]?[012]?\d{1,2})\b
      | \s?(?:×|x|\*|\\times|\\cdot)\s?10\^\{?(?P<power>[-+]?[012]?\d{1,2})\}?
      | /(?P<denominator>[1-9]\d{0,30})(?!\d|\.\d) )?
    (?: \ (?P<scale>(?i:thousand|million|billion|trillion))\b | \ ?(?P<han_scale>[千万亿]) )?
    """,
    re.VERBOSE,
)
_PLAIN_INTEGER = re.compile(r"[0-9]{1,60}")
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"千": 10**3, "万": 10**4, "亿": 10**8}
_LATEX = [
    (re.compile(r"(?<=\d)(?=\\[dt]?frac)"), " "),  # a mixed number
    (re.compile(r"\\[dt]?frac\{(-?[\d.]{1,30})\}\{(\d{1,30})\}"), r"\1/\2"),
    (re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u202f\u2009\u00a0])(?=\d{3})"), ","),
    (re.compile(r"\\?\$|\\(?:text|mathrm|mathbf|textbf)\b"), ""),
    (re.compile(r"(?<=[a-z}])\^\{?[23]\}?"), ""),  # a square or cubic unit
]
_DASHES = str.maketrans("−–﹣－", "----")
_PARENTHETICAL = re.compile(r"(?<!\\)\((?=[^()]{0,200}\))[^()]*[a-z]{2}[^()]*\)")
# One number read from these would be a fragment of the value.
_IS_FORMULA = re.compile(r"\\(?:sqrt|pi|[dt]?frac)(?![a-z])|[√π]|(?<=\d)(?<!10)\^(?!\{?\\circ)")
# In a box, these make the number a part of another value. In prose they may be punctuation.
_IS_BOXED_FORMULA = re.compile(r"\d!|\d[nxyz]\b|[<>≤≥≠±]|\\(?:pm|[lgn]eq?|log|ln|sin|cos|tan)\b")
_COMMA_NUMERAL = re.compile(r"(?<![\d.,])\d{1,3}(?:\.\d{3}){1,20}(?:,\d+)?(?!\d)|(?<=\d),(?=\d)")


def find_numbers(text: str) -> list[Fraction]:
    text = text.translate(_DASHES)
    for pattern, replacement in _LATEX:
        text = pattern.sub(replacement, text)
    return [_parse_match(match) for match in _NUMBER.finditer(text)]


def _parse_match(match: re.Match[str]) -> Fraction:
    number = Fraction(re.sub("[, ]", "", match["digits"])) / int(match["denominator"] or 1)
    number += int(match["whole"] or 0)
    number *= Fraction(10) ** int(match["exponent"] or match["power"] or 0)
    number *= _SCALES.get((match["scale"] or match["han_scale"] or "").casefold(), 1)
    return -number if match["minus"] else number


def read_number(text: str, question: str = "", decimal_comma: bool = False) -> int | float | None:
    """Return the last stated answer in `text`, or else the number in its conclusion.

    Numbers that occur in `question` have lower priority. With `decimal_comma`, 7,5 is 7.5.
    """
    text = trim_reply(text)
    if decimal_comma:
        text, question = _convert_decimal_commas(text), _convert_decimal_commas(question)
    number = None
    for statement in find_statements(text):
        if re.match(r"\W*not\W{1,4}\d", statement.text, re.IGNORECASE):
            break  # as in "the answer is not 5"
        if re.search(r"\d|\\pi\b|π", statement.text):
            number = _read_stated_number(statement, question)
            if number is not None or statement.is_boxed or _IS_FORMULA.search(statement.text):
                break
    else:
        number = _read_concluding_number(text, question)
    result: int | float | None = to_json_number(number)
    return result


def _convert_decimal_commas(text: str) -> str:
    return _COMMA_NUMERAL.sub(lambda match: match[0].replace(".", "").replace(",", "."), text)


def _read_stated_number(statement: Statement, question: str) -> Fraction | float | None:
    if _PLAIN_INTEGER.fullmatch(statement.text):  # the usual case, for speed
        return Fraction(int(statement.text))
    if statement.is_boxed:
        if _IS_BOXED_FORMULA.search(statement.text):
            return evaluate_constant(statement.text)
        return _read_single_quantity(statement.text)
    sentence = split_sentences(statement.text)[0]
    # In "6 * 7 = 42" the result is the answer. In "42, since 6 * 7 = 42 - 0" the first number is.
    claim = re.split(
        r"; | (?:since|because|which) ", _PARENTHETICAL.sub(" ", sentence), maxsplit=1
    )[0]
    if _starts_with_number(claim):
        claim = re.sub(r"(?<=\d), .*", "", claim)
    claim = claim.rpartition("=")[2]
    if _IS_FORMULA.search(claim):
        return _read_single_quantity(claim)
    numbers = find_numbers(claim) or find_numbers(sentence)
    if not _starts_with_number(claim):
        numbers = _exclude_question_numbers(numbers, question)
    return numbers[0] if numbers else None


def _read_single_quantity(text: str) -> Fraction | float | None:
    """Return the value of `text`, which should be one quantity such as the content of a box."""
    text = text.rpartition("=")[2]
    numbers = find_numbers(_PARENTHETICAL.sub(" ", text))
    if len(numbers) == 1 and not _IS_FORMULA.search(text):
        return numbers[0]
    return evaluate_constant(text)


def _read_concluding_number(text: str, question: str) -> Fraction | float | None:
    last_sentence = next(filter(find_numbers, reversed(split_sentences(text))), None)
    if last_sentence is None:
        return None
    result = _PARENTHETICAL.sub(" ", last_sentence).rpartition("=")[2]
    if _IS_FORMULA.search(result):
        formulas = re.findall(r"\$([^$]++)\$|\\\(((?:(?!\\[()]).)++)\\\)", result)
        return evaluate_constant("".join(formulas[-1]) if formulas else result)
    numbers = find_numbers(result) or find_numbers(last_sentence)
    return _exclude_question_numbers(numbers, question)[-1]


def _starts_with_number(text: str) -> bool:
    return bool(re.match(r"\W*+\d", text))


def _exclude_question_numbers(numbers: list[Fraction], question: str) -> list[Fraction]:
    """Return the `numbers` that are not in `question`, or all of them if that leaves none."""
    if len(numbers) < 2:
        return numbers
    question_numbers = _get_question_numbers(question)
    return [number for number in numbers if number not in question_numbers] or numbers


@lru_cache(maxsize=64)
def _get_question_numbers(question: str) -> frozenset[Fraction]:
    return frozenset(find_numbers(question))
