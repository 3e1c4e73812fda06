"""Variants of problems with new numbers, whose answers are recomputed from the worked solution.

A problem is used only if every number in its chain has exactly one possible origin.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, islice
from random import Random
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.seeds import derive_rng
from evoproc.procedure.expressions.arithmetic import (
    ExpressionError,
    evaluate_expression,
    to_fraction,
    to_json_number,
)
from evoproc.procedure.schemas import as_text
from evoproc.tasks.benchmark import Example
from evoproc.tasks.quantities import NUMBER_WORDS, Quantity, find_numeric_quantities
from evoproc.tasks.solutions import ANNOTATION, NUMERAL, parse_calculations

_MAX_DRAW_COUNT = 400
# Words that imply a number which the question has no numeral for.
_IMPLIED_NUMBERS = {
    "twice|doubl|half|halve|both|pair|couple|round.trip|and back|every other|perimeter|average": (
        2,
        0.5,
    ),
    "thrice|tripl|third|average": (3,),
    "quadrupl|quarter|fourth|month|square|legs|wheels": (4, 0.25),
    "fifth|weekday|monday|nickel": (5,),
    "week": (7, 52),
    "dozen|year|annual|feet|foot|inch": (12,),
    "hours?.*day|day.*hour": (24,),
    "month|june|april": (30,),
    "minute|hour|second": (60,),
    "year": (365,),
    "%|percent|cent|meter|metre": (100, 0.01),
    "kilo|kg|km|liter|litre": (1000,),
}


@dataclass(frozen=True)
class CalculationChain:
    """A solution as formulas over the question's numbers (q0...) and earlier results (r0...)."""

    question: str
    quantities: Mapping[str, Quantity]
    formulas: Sequence[str]
    free_names: Sequence[str]  # the names of the quantities that may change

    def compute_values(self, changed: Mapping[str, Fraction]) -> list[Fraction]:
        """Return the quantities with `changed` applied, then each result, ending in the answer."""
        values = {
            name: changed.get(name, quantity.value) for name, quantity in self.quantities.items()
        }
        for number, formula in enumerate(self.formulas):
            values[f"r{number}"] = evaluate_expression(formula, values)
        return list(values.values())

    def render_text(
        self, changed: Mapping[str, Fraction], start: int = 0, end: int | None = None
    ) -> str:
        """Return `question[start:end]` with the quantities in `changed` replaced."""
        text = self.question[start:end]
        end = start + len(text)
        for name, old in reversed(list(self.quantities.items())):
            if name in changed and start <= old.start < end:
                style = f"{',' if ',' in old.text else ''}.{_count_decimals(old)}f"
                numeral = format(float(changed[name]), style)
                text = text[: old.start - start] + numeral + text[old.end - start :]
        return text

    def render_inputs(
        self, changed: Mapping[str, Fraction], inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return `inputs`, which are consecutive parts of `question`, with `changed` applied."""
        rendered, end = {}, 0
        for name, value in inputs.items():
            start = self.question.index(as_text(value), end)
            end = start + len(as_text(value))
            text = self.render_text(changed, start, end)
            rendered[name] = text if isinstance(value, str) else json.loads(text)
        return rendered


def _count_decimals(quantity: Quantity) -> int:
    return len(quantity.text.partition(".")[2])


def _find_implied_numbers(question: str) -> set[Fraction]:
    words = question.lower()
    numbers: list[float] = [
        number for word, number in NUMBER_WORDS.items() if re.search(rf"\b{word}\b", words)
    ]
    for cue, implied in _IMPLIED_NUMBERS.items():
        if re.search(cue, words):
            numbers += implied
    return set(map(to_fraction, numbers))


class _AmbiguousChainError(Exception):
    """The solution does not show which of the question's numbers it uses where."""


def extract_chain(example: Example) -> CalculationChain | None:
    """Return the chain of `example`, or None if it does not map unambiguously to the question."""
    try:
        chain = _build_chain(example.question, example.solution or "")
        return (
            chain
            if chain.free_names and to_json_number(chain.compute_values({})[-1]) == example.target
            else None
        )
    except _AmbiguousChainError, ExpressionError:
        return None


def _build_chain(question: str, solution: str) -> CalculationChain:
    quantities = {
        f"q{number}": quantity for number, quantity in enumerate(find_numeric_quantities(question))
    }
    steps, implied = parse_calculations(solution), _find_implied_numbers(question) | {Fraction(1)}
    unannotated = (line for line in solution.split("\n") if not ANNOTATION.search(line))
    if not steps or any(re.search(r"=|\d\s*[-+*/x×]\s*\$?\d", line) for line in unannotated):
        raise _AmbiguousChainError
    origins: dict[Fraction, list[str]] = {}
    for name, quantity in quantities.items():
        origins.setdefault(quantity.value, []).append(name)
        if quantity.is_percent:
            origins.setdefault(quantity.value / 100, []).append(f"({name} / 100)")

    def resolve_origin(numeral: re.Match[str]) -> str:
        value = to_fraction(float(numeral[0]))
        candidates = origins.get(value, [])
        if (
            len(candidates) > 1
            or not (candidates or value in implied)
            or (value in implied and candidates and "r" in candidates[0])
        ):
            raise _AmbiguousChainError
        return candidates[0] if candidates else numeral[0]

    formulas = []
    for step in steps:
        if NUMERAL.fullmatch(step.expression.strip()):  # <<5=5>> must restate a known number
            NUMERAL.sub(resolve_origin, step.expression)
            continue
        formulas.append(NUMERAL.sub(resolve_origin, step.expression))
        origins.setdefault(evaluate_expression(step.expression, {}), []).append(
            f"r{len(formulas) - 1}"
        )
    use_counts = Counter(re.findall(r"[qr]\d+", " ".join(formulas)))
    # A number or result that the chain never reads was probably used without an annotation.
    unread = [
        name
        for name, quantity in quantities.items()
        if not use_counts[name] and quantity.is_free and quantity.value != 1
    ]
    if (
        not formulas
        or unread
        or any(not use_counts[f"r{number}"] for number in range(len(formulas) - 1))
    ):
        raise _AmbiguousChainError
    free_names = [
        name
        for name, quantity in quantities.items()
        if use_counts[name]
        and quantity.is_free
        and not quantity.is_percent
        and quantity.value not in implied
        if use_counts[name] == 1
        or quantity.value > 4  # a small number that recurs may be a count of something else
    ]
    return CalculationChain(question, quantities, formulas, free_names)


def _resample_quantity(quantity: Quantity, rng: Random) -> Fraction:
    """Return a value within 50% of `quantity`, with the same precision."""
    unit = Fraction(1, 10 ** _count_decimals(quantity)) * (
        5 if _count_decimals(quantity) == 2 else 1
    )
    while quantity.value % (unit * 10) == 0 and quantity.value >= unit * 50:
        unit *= 10
    max_offset = max(2, int(quantity.value / unit / 2))
    return quantity.value + unit * rng.randint(-max_offset, max_offset)


def _preserves_constraints(old: Sequence[Fraction], new: Sequence[Fraction]) -> bool:
    """Return whether `new` keeps the integers, whole cents, signs and ordering of `old`."""
    changes = list(zip(old, new, strict=True))
    for before, after in changes:
        for scale in (1, 100):
            if (before * scale).denominator == 1 and (after * scale).denominator != 1:
                return False
    # Nothing may cross 0 or 1 either.
    changes += [(Fraction(0), Fraction(0)), (Fraction(1), Fraction(1))]
    return all(
        _compare_values(left_before, right_before) == _compare_values(left_after, right_after)
        for (left_before, left_after), (right_before, right_after) in combinations(changes, 2)
    )


def _compare_values(left: Fraction, right: Fraction) -> int:
    return (left > right) - (left < right)


def generate_variants(examples: Sequence[Example], count: int, seed: int) -> list[Example]:
    """Return up to `count` variants of each of `examples`, each with a changed answer."""
    variants: list[Example] = []
    for example in examples:
        rng = derive_rng(seed, "perturb", example.question)
        variants += islice(_iterate_variants(example, rng), count)
    if not variants:
        raise InputError(
            f"none of these {len(examples)} problems can be given new numbers;"
            " that requires a worked solution whose <<a*b=c>> annotations map unambiguously to the"
            " question's numbers"
        )
    return variants


def _iterate_variants(example: Example, rng: Random) -> Iterator[Example]:
    chain = extract_chain(example)
    if chain is None:
        return
    original, seen = chain.compute_values({}), set[str]()
    for draw in range(_MAX_DRAW_COUNT):
        # Later draws change fewer numbers, which is more likely to keep a quotient an integer.
        names = (
            chain.free_names
            if draw < _MAX_DRAW_COUNT / 2
            else rng.sample(chain.free_names, rng.randint(1, len(chain.free_names)))
        )
        changed = {name: _resample_quantity(chain.quantities[name], rng) for name in names}
        try:
            values = chain.compute_values(changed)
        except ExpressionError:
            continue
        if (
            values[-1] != original[-1]
            and _preserves_constraints(original, values)
            and (text := chain.render_text(changed)) not in seen
        ):
            seen.add(text)
            yield Example(
                f"{example.id}-v{len(seen)}",
                text,
                to_json_number(values[-1]),
                "variants",
                cluster=example.id,
                inputs=example.inputs and chain.render_inputs(changed, example.inputs),
                cells=example.cells,
            )
