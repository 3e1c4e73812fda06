"""The canonical form of a whole answer: a scalar, a relation, or a collection of answers."""

import contextlib
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from evoproc.procedure.answers.mathematics.expressions import (
    VARIABLE,
    compute_key,
    compute_relation_key,
)
from evoproc.procedure.answers.mathematics.notation import (
    compact_notation,
    normalize_notation,
    split_unit,
)
from evoproc.procedure.answers.mathematics.values import get_real_value

MAX_ANSWER_CHARS = 1000
_MAX_DEPTH = 8  # of nested collections
_BRACKET = r"(?P<open>[(\[{]|\\langle|\\begin)|(?P<close>[)\]}]|\\rangle|\\end)"
_LIST_SEPARATOR = r"[,;]\s*(?:(?:and|or)\b)?|\b(?:and|or)\b"
_RELATION = r"<=|>=|[<>=]|\\(?:ne|in|approx)(?![a-z])"
_ENCLOSED = re.compile(r"(\\\{|[(\[{]|\\langle)(.*?)(\\\}|[)\]}]|\\rangle)", re.DOTALL)
_MATRIX = re.compile(r"\\begin\{([pb]matrix)\}(.*)\\end\{\1\}", re.DOTALL)
_SUBJECT = re.compile(rf"{VARIABLE.pattern}(?:\([a-z]\))?|[A-Z]{{2}}|\([a-z](?:,[a-z])+\)")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d,])")
_MIXED_NUMBER = re.compile(
    r"(?<![\w.^/)}])(?<!\^\{)(\d+)"
    r"(?:\s*\\frac\s*(?:\{(\d+)\}|(\d))\s*(?:\{(\d+)\}|(\d))| (\d+)/(\d+))"
)
_REPEATING_DECIMAL = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}")
_BASE_NUMERAL = re.compile(r"(-?\d[\dA-F.]*)_\{?(\d+)\}?")
_DERIVATIVE = re.compile(r"\bd[a-z]?(?:\}\{|/)d[a-z]\b")
_WORD = re.compile(
    r"(?<![\\A-Za-z])(?!.{0,3}(?:sqrt|sin|cos|tan|theta|alpha|beta|factorial))[A-Za-z]{4}"
)
_INFINITY, _NEGATIVE_INFINITY = "infinity", "-infinity"


class MathAnswer(NamedTuple):
    """Two answers are equal if their keys are, and no `unit` or `subject` contradicts that."""

    key: Hashable
    unit: str | None = None
    subject: str | None = None  # the x of "x = 5" or "x < 4"
    equation: Hashable = None  # equal for rearrangements of one equation


@lru_cache(maxsize=16384)
def parse_answer(text: str) -> MathAnswer | None:
    """Return the canonical form of `text`, or None if it is no mathematics or exceeds a limit."""
    if len(text) > MAX_ANSWER_CHARS:
        return None
    source = normalize_notation(text)
    if not re.search(r"[(\[]|\\\{", source):  # in brackets, a comma separates elements
        source = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), source)
    try:
        return _parse_list(source, 0)
    except ValueError, ArithmeticError:
        return None


def evaluate_constant(text: str) -> Fraction | float | None:
    r"""Return the real number that `text` denotes, such as `\frac{3\sqrt2}{4}`, or None."""
    answer = parse_answer(text)
    value = get_real_value(answer.key) if answer else None
    if not answer or value is None or (value and not 1e-300 < abs(value) < 1e300):
        return None
    return value if isinstance(answer.key, Fraction) else float(value)


def _split_top_level(source: str, separator: str) -> tuple[list[str], list[str]]:
    """Return the parts of `source` between matches of `separator` outside brackets, and those."""
    parts, separators, depth, start = [], [], 0, 0
    for match in re.finditer(f"{_BRACKET}|{separator}", source):
        depth += bool(match["open"]) - bool(match["close"])
        if depth < 0:
            raise ValueError(f"{match[0]!r} closes no bracket")
        if not depth and not match["close"]:
            parts.append(source[start : match.start()].strip())
            separators.append(match[0])
            start = match.end()
    return [*parts, source[start:].strip()], separators


def _parse_list(source: str, depth: int) -> MathAnswer:
    """Parse answers whose order does not matter, such as the roots of an equation."""
    if depth > _MAX_DEPTH:
        raise OverflowError(f"collections are nested deeper than {_MAX_DEPTH} levels")
    parts, separators = _split_top_level(source, _LIST_SEPARATOR)
    items = [_parse_item(variant, depth) for part in parts for variant in _expand_signs(part)]
    if len(items) == 1:
        return items[0]
    has_inequalities = any(sign in source for sign in "<>")
    is_union = has_inequalities and all("or" in separator for separator in separators)
    return _combine_items("union" if is_union else "set", items, is_ordered=False)


def _expand_signs(source: str) -> list[str]:
    if r"\pm" not in source or source.startswith((r"\{", "{")):
        return [source]
    if source.count(r"\pm") > 1:
        raise ValueError("several plus-minus signs may or may not be independent")
    return [source.replace(r"\pm", sign) for sign in "+-"]


def _combine_items(tag: Hashable, items: Sequence[MathAnswer], is_ordered: bool) -> MathAnswer:
    """Return the collection of `items`. It inherits a unit or subject that they share."""
    units = {item.unit for item in items} - {None}
    subjects = {item.subject for item in items} - {None}
    keys = [
        (item.key, len(units) > 1 and item.unit, len(subjects) > 1 and item.subject)
        for item in items
    ]
    return MathAnswer(
        (tag, tuple(keys) if is_ordered else frozenset(Counter(keys).items())),
        units.pop() if len(units) == 1 else None,
        subjects.pop() if len(subjects) == 1 else None,
    )


def _parse_item(source: str, depth: int) -> MathAnswer:
    sides, operators = _split_top_level(source, _RELATION)
    if operators[-1:] == [r"\approx"] and not (len(sides) == 2 and _get_subject(sides[0])):
        sides, operators = sides[:-1], operators[:-1]  # the exact value precedes its approximation
    if not operators:
        return _parse_operand(sides[0], depth)
    if set(operators) <= {"=", r"\in", r"\approx"}:
        return _parse_equation(sides, depth)
    if operators == [r"\ne"]:
        return MathAnswer(("unequal", compute_relation_key(sides[0], sides[1], is_ordered=False)))
    if set(operators) <= {">", ">="}:
        sides, operators = sides[::-1], [sign.replace(">", "<") for sign in reversed(operators)]
    if not set(operators) <= {"<", "<="} or len(operators) > 2:
        raise ValueError(f"unsupported chain of relations {operators}")
    return _parse_inequality(sides, operators)


def _get_subject(source: str) -> str | None:
    subject = compact_notation(source)
    return subject.replace("\\", "") if _SUBJECT.fullmatch(subject) else None


def _parse_equation(sides: list[str], depth: int) -> MathAnswer:
    equation = None
    if len(sides) == 2:
        with contextlib.suppress(ValueError, ArithmeticError):
            equation = compute_relation_key(sides[0], sides[1], is_ordered=False)
    subject = _get_subject(sides[0])
    if equation and not subject:
        return MathAnswer(("equation", equation), equation=equation)
    answers = [_parse_operand(side, depth) for side in sides[bool(subject) :]]
    if len({answer.key for answer in answers}) > 1:
        raise ValueError("the sides of a chain of equations differ")
    return answers[-1]._replace(subject=subject, equation=equation)


def _parse_inequality(sides: list[str], operators: list[str]) -> MathAnswer:
    """Parse ascending `sides`. Bounds on one variable become an interval."""
    if len(sides) == 2:
        indices = [index for index, side in enumerate(sides) if _get_subject(side)]
        if len(indices) != 1 or _get_subject(sides[indices[0]]) in re.findall(
            r"[A-Za-z]", re.sub(r"\\[a-z]+", "", sides[1 - indices[0]])
        ):
            return MathAnswer(
                (operators[0], compute_relation_key(sides[0], sides[1], is_ordered=True))
            )
        if indices == [0]:
            sides, operators = [r"-\infty", *sides], ["<", *operators]
        else:
            sides, operators = [*sides, r"\infty"], [*operators, "<"]
    brackets = ("[" if operators[0] == "<=" else "(") + ("]" if operators[1] == "<=" else ")")
    interval = _combine_items(brackets, [_parse_scalar(sides[0]), _parse_scalar(sides[2])], True)
    if subject := _get_subject(sides[1]):
        return interval._replace(subject=subject)
    return MathAnswer(("between", compute_key(sides[1]), interval))


def _parse_operand(source: str, depth: int) -> MathAnswer:
    members, _ = _split_top_level(source, r"\\cup")
    if len(members) > 1:
        return _combine_items("union", [_parse_operand(part, depth) for part in members], False)
    if compact_notation(source) in (r"\emptyset", r"\{\}", "{}"):
        return _combine_items("set", [], is_ordered=False)
    if source == r"\mathbb{R}":
        source = r"(-\infty,\infty)"
    if matrix := _MATRIX.fullmatch(source):
        rows = [row.split("&") for row in matrix[2].strip().split("\n")]
        cells = [_parse_scalar(cell.strip()) for row in rows for cell in row]
        shape = tuple(map(len, rows))
        return _combine_items("()" if set(shape) == {1} else shape, cells, is_ordered=True)
    if enclosed := _ENCLOSED.fullmatch(source):
        opening, inner, closing = enclosed.groups()
        with contextlib.suppress(ValueError):  # as for (x + 1)(x + 2), which is a scalar
            elements, _ = _split_top_level(inner, ",")
            if opening.endswith("{") and closing.endswith("}"):
                return _parse_list(inner, depth + 1)
            if len(elements) > 1:
                tag = "()" if opening == r"\langle" else opening + closing
                items = [_parse_list(element, depth + 1) for element in elements]
                return _combine_items(tag, items, is_ordered=True)
    return _parse_scalar(source)


def _parse_scalar(source: str) -> MathAnswer:
    source, unit = split_unit(source)
    compact = compact_notation(source)
    if compact.lstrip("+-") == r"\infty":
        return MathAnswer(_NEGATIVE_INFINITY if compact[0] == "-" else _INFINITY, unit)
    if numeral := _BASE_NUMERAL.fullmatch(compact):
        return MathAnswer(("base", *numeral.groups()), unit)
    has_word = _WORD.search(source) and not re.search(r"[\\^]", source)
    if has_word or _DERIVATIVE.search(source):
        raise ValueError("the letters are not a product of variables")
    source = _REPEATING_DECIMAL.sub(_expand_repeating_decimal, source)
    source = _MIXED_NUMBER.sub(lambda m: "({}+{}/{})".format(*filter(None, m.groups())), source)
    return MathAnswer(compute_key(source), unit)


def _expand_repeating_decimal(match: re.Match[str]) -> str:
    whole, fixed, repeated = match.groups()
    return f"({whole or 0}.{fixed or 0}+{repeated}/{'9' * len(repeated)}{'0' * len(fixed)})"
