"""How each kind of answer is graded when no scorer is named.

To add a kind, name it in `Kind`, and list its grader and answer schema in `GRADERS`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

from evoproc.procedure import extraction
from evoproc.procedure.answers.equivalence import Notation, are_equivalent
from evoproc.procedure.schemas import as_text


class Kind(StrEnum):
    NUMBER = "number"
    CHOICE = "choice"
    BOOLEAN = "boolean"
    TEXT = "text"
    GRID = "grid"


class GradeFunction(Protocol):
    def __call__(self, prediction: Any, target: Any, labels: Sequence[str], /) -> float:
        """Return 0 to 1. `prediction` is a typed value, or a text that states one."""
        ...


@dataclass(frozen=True)
class Grader:
    grade: GradeFunction
    schema_name: str


def list_accepted_answers(target: Any) -> list[Any]:
    return target if isinstance(target, list) else [target]


def score_structure(prediction: Any, target: Any, compare: Callable[[Any, Any], float]) -> float:
    """Return the best `compare` among accepted answers; for an object, the mean over fields."""
    if isinstance(target, dict):
        predicted = prediction if isinstance(prediction, dict) else {}
        fields = [_score_field(predicted.get(name), gold, compare) for name, gold in target.items()]
        return sum(fields) / len(fields)
    if isinstance(target, list):
        return max(score_structure(prediction, gold, compare) for gold in target)
    return float(compare(prediction, target))


def _score_field(predicted: Any, gold: Any, compare: Callable[[Any, Any], float]) -> float:
    if gold in (None, "", [], {}) or predicted is None:
        return float(gold in (None, "", [], {}) and predicted in (None, "", [], {}))
    if isinstance(gold, list):  # in a field, a list is the value itself
        return float(isinstance(predicted, list) and match_text(predicted, gold))
    return score_structure(predicted, gold, compare)


def match_text(prediction: Any, target: Any) -> bool:
    return are_equivalent(prediction, target, Notation.TEXT)


def _grade_number(prediction: Any, target: Any, labels: Sequence[str]) -> float:
    number = extraction.read_number(prediction) if isinstance(prediction, str) else prediction
    return score_structure(number, target, are_equivalent) if type(number) in (int, float) else 0.0


def _grade_choice(prediction: Any, target: Any, labels: Sequence[str]) -> float:
    if prediction not in labels:
        prediction = extraction.read_choice(as_text(prediction), labels)
    return float(prediction in list_accepted_answers(target))


def _grade_boolean(prediction: Any, target: Any, labels: Sequence[str]) -> float:
    predicted = extraction.read_boolean(prediction) if isinstance(prediction, str) else prediction
    return float(predicted is target)


def _grade_grid(prediction: Any, target: Any, labels: Sequence[str]) -> float:
    if isinstance(prediction, dict):  # two attempts, of which either may be correct
        return float(target in (prediction.get("attempt_1"), prediction.get("attempt_2")))
    predicted = extraction.read_grid(prediction) if isinstance(prediction, str) else prediction
    return float(predicted == target)


def _grade_text(prediction: Any, target: Any, labels: Sequence[str]) -> float:
    return score_structure(prediction, target, match_text)


GRADERS = {
    Kind.NUMBER: Grader(_grade_number, "gsm"),
    Kind.CHOICE: Grader(_grade_choice, "arc"),
    Kind.BOOLEAN: Grader(_grade_boolean, "bool"),
    Kind.TEXT: Grader(_grade_text, "general"),
    Kind.GRID: Grader(_grade_grid, "grid"),
}
