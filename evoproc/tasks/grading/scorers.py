"""Scorers: the built-in ones by name, a rubric, and the user's function."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion
from evoproc.common.notices import count_notice
from evoproc.common.plugins import import_function
from evoproc.common.seeds import compute_digest
from evoproc.procedure.answers.equivalence import (
    Notation,
    are_equivalent,
    is_undecidable,
    normalize_text,
)
from evoproc.procedure.answers.numerals import parse_exact_numeral
from evoproc.procedure.schemas import as_text
from evoproc.tasks.grading.graders import match_text
from evoproc.tasks.grading.rubric import Judge, Rubric
from evoproc.tasks.grading.user_scorer import ScorerSignature

_ARTICLES = frozenset({"a", "an", "the"})
_HAN = "\u3040-\u30ff\u3400-\u9fff"  # written without spaces, so each character is a token
# A dash after a word or a number is a hyphen. Elsewhere it is a minus sign.
_NUMBER = r"(?:(?<![\w%)])[-−])?[$€£]?(?:\d+(?:,\d{3}(?!\d))*(?:[./:]\d+)*|(?<!\w)\.\d+)"
_TOKEN = re.compile(
    rf"(?P<number>{_NUMBER}(?:e[-+]?\d+)?)(?![^\W{_HAN}])"
    rf"|[{_HAN}]|[^\W{_HAN}](?:[^\s\d{_HAN}]*[^\W{_HAN}]|\d)*[+#]*"
)
_PART_SEPARATOR = re.compile(r",(?!\d{3}\b)|(?<!\d),|[;\n]|\band\b")


def compute_token_f1(prediction: Any, target: Any) -> float:
    """Return SQuAD's F1 of the words, ignoring case, punctuation and articles."""
    predicted, expected = _count_tokens(prediction), _count_tokens(target)
    if not predicted or not expected:
        return float(match_text(prediction, target))
    return 2 * (predicted & expected).total() / (predicted.total() + expected.total())


def _count_tokens(value: Any) -> Counter[Hashable]:
    """Count the words without their punctuation, and the numbers by their values."""
    tokens = Counter[Hashable]()
    for match in _TOKEN.finditer(normalize_text(as_text(value))):
        if match["number"]:
            number = parse_exact_numeral(match["number"])
            tokens[match["number"] if number is None else number] += 1
        elif (word := re.sub(r"(?<!\d)[^\w+#]|[^\w+#](?!\d)", "", match[0])) not in _ARTICLES:
            tokens[word] += 1
    return tokens


def match_mathematics(prediction: Any, target: Any) -> bool:
    """Return whether `prediction` and `target` are mathematically equal. Count undecided pairs."""
    texts = as_text(prediction), as_text(target)
    if are_equivalent(*texts, Notation.MATH):
        return True
    if any(map(is_undecidable, texts)):
        count_notice(
            "undecided_pairs",
            compute_digest(*texts),
            "{count} distinct answers could not be compared with their golds, since the `math`"
            " scorer does not support their notation or size. They count as wrong.",
        )
    return False


def match_parts(prediction: Any, target: Any) -> bool:
    """Return whether `prediction` and `target` list the same parts, in any order."""
    unmatched = _split_parts(prediction)
    for expected in _split_parts(target):
        part = next((part for part in unmatched if match_text(part, expected)), None)
        if part is None:
            return False
        unmatched.remove(part)
    return not unmatched


def _split_parts(value: Any) -> list[str]:
    text = as_text(value).strip()
    if text.startswith("[") and text.endswith("]"):  # a list in JSON or as Python prints it
        text = text[1:-1]
    return [part.strip(" '\"") for part in _PART_SEPARATOR.split(text) if part.strip()]


SCORERS: dict[str, Callable[[Any, Any], float]] = {
    "exact": match_text,
    "f1": compute_token_f1,
    "math": match_mathematics,
    "set": match_parts,
}


@dataclass(frozen=True)
class Scorer:
    """A benchmark's `scorer`. A user's function has a `signature`; a judge has a `rubric`."""

    name: str
    function: Callable[..., Any]
    signature: ScorerSignature | None = None
    rubric: Rubric | None = None

    @classmethod
    def from_spec(cls, spec: Any) -> Scorer:
        """Parse `spec`: a built-in name, `module:function`, a function, or a rubric's keys."""
        if isinstance(spec, Mapping):
            rubric = Rubric.parse(spec, "benchmark > scorer")
            return cls(rubric.name, Judge.grade_answer, rubric=rubric)
        if isinstance(spec, str) and spec in SCORERS:
            return cls(spec, SCORERS[spec])
        if callable(spec):
            function, name = spec, getattr(spec, "__qualname__", "own")
        elif isinstance(spec, str) and ":" in spec:
            function = import_function(spec)
            name = f"{function.__module__}:{spec.rpartition(':')[2]}"
        else:
            hint = format_suggestion(spec, [*SCORERS, "module:function", "{rubric: TEXT}"])
            raise InputError(f"unknown scorer {spec!r}; {hint}")
        return cls(name, function, ScorerSignature.from_function(function, name))

    @property
    def is_built_in(self) -> bool:
        """Whether `function` is evoproc's code, as it is for a rubric."""
        return self.signature is None

    @property
    def is_custom(self) -> bool:
        """Whether the user defines correctness, by a function or a rubric."""
        return bool(self.signature or self.rubric)

    @property
    def requires_gold(self) -> bool:
        return self.signature.requires_gold if self.signature else not self.rubric
