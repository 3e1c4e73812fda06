"""Inferring the answer's format from text golds: class labels, mathematics, or an object."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from evoproc.common.errors import InputError
from evoproc.procedure.answers.equivalence import normalize_text
from evoproc.procedure.model import FINAL
from evoproc.procedure.schemas import Schema, build_object_schema
from evoproc.tasks.benchmark import Example
from evoproc.tasks.importing.golds import is_latex

CLASS_COLUMNS = frozenset("label class sentiment category intent emotion topic".split())
MAX_LABELS = 1000
_MAX_FEW_LABELS = 30  # above this count, the share of singletons must be low
_MIN_ROWS_PER_LABEL = 4  # outside `CLASS_COLUMNS`, fewer indicate free-form answers
_MAX_SINGLETON_SHARE = 0.02
_MAX_SINGLETON_SHARE_IN_CLASS_COLUMN = 0.25
_JSON_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}


def infer_labels(golds: Sequence[Any], is_class_column: bool) -> tuple[str, ...]:
    """Return the classes if `golds` come from a closed set, and else an empty tuple."""
    if not all(type(gold) in (str, int) for gold in golds):
        return ()
    spellings: dict[str, str] = {}
    row_counts = Counter[str]()
    for text, count in Counter(map(str, golds)).items():
        spellings.setdefault(key := normalize_text(text), text)
        row_counts[key] += count
    if not 2 <= len(spellings) <= MAX_LABELS:
        return ()
    # The Good-Turing estimate of the probability that a new row has a new answer.
    singleton_share = sum(count == 1 for count in row_counts.values()) / len(golds)
    max_share = _MAX_SINGLETON_SHARE_IN_CLASS_COLUMN if is_class_column else _MAX_SINGLETON_SHARE
    is_recurring = is_class_column or len(golds) >= _MIN_ROWS_PER_LABEL * len(spellings)
    if not is_recurring or (len(spellings) > _MAX_FEW_LABELS and singleton_share > max_share):
        return ()
    return tuple(spellings[key] for key in sorted(spellings))


def find_unknown_labels(labels: Sequence[str], examples: Sequence[Example]) -> list[Example]:
    """Return the `examples` whose gold is not in `labels`."""
    known = {normalize_text(label) for label in labels}
    golds = {str(example.target) for example in examples}
    is_known = {gold: normalize_text(gold) in known for gold in golds}
    return [example for example in examples if not is_known[str(example.target)]]


def require_known_labels(labels: Sequence[str], examples: Sequence[Example]) -> None:
    if len(labels) < 2 or len({normalize_text(label) for label in labels}) < len(labels):
        raise InputError("benchmark > labels: give two or more, each once")
    if unknown := find_unknown_labels(labels, examples):
        raise InputError(
            f"question {unknown[0].id} has the answer {unknown[0].target!r:.60},"
            f" which is none of the labels {list(labels)}"
        )


def is_mathematics(golds: Sequence[Any]) -> bool:
    return any(map(is_latex, golds))


def infer_object_schema(golds: Sequence[Any]) -> Schema | None:
    """Return an answer schema with the fields of `golds` if they are objects, or else None."""
    objects = [gold for gold in golds if isinstance(gold, dict)]
    if not objects:
        return None
    if len(objects) < len(golds):
        raise InputError(
            "some answers are objects and some are not; make them all one or the other"
        )
    return build_object_schema({FINAL: _infer_schema(objects)})


def _infer_schema(values: Sequence[Any]) -> Schema:
    if values and all(isinstance(value, dict) for value in values):
        names = dict.fromkeys(name for value in values for name in value)
        return build_object_schema(
            {name: _infer_schema([value.get(name) for value in values]) for name in names}
        )
    if values and all(isinstance(value, list) for value in values):
        return {
            "type": "array",
            "items": _infer_schema([item for value in values for item in value]),
        }
    containers = {list: "array", dict: "object"}
    types = sorted({(_JSON_TYPES | containers)[type(value)] for value in values} or {"string"})
    return {"type": types[0] if len(types) == 1 else types}
