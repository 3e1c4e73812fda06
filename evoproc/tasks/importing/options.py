"""Reading the options of a multiple-choice question."""

import json
import re
import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.seeds import derive_rng
from evoproc.tasks.importing.table import format_cell, is_blank

Options = dict[str, str]  # label -> text

_LETTERS = string.ascii_uppercase
_PREFIXES = ("", "option", "choice", "answer", "op", "ending", "ans")
_DISTRACTOR = re.compile(r"(incorrectanswer|wronganswer|distractor)\d+")
_INLINE_LABEL = re.compile(r"(?<!\S)\(([A-Z])\)\s|^([A-Z])[.)]\s", re.MULTILINE)


@dataclass(frozen=True)
class OptionColumns:
    list_column: str = ""  # one column that holds all options
    columns_by_label: dict[str, str] = field(default_factory=dict)  # label -> its column
    distractors: Sequence[str] = ()  # columns of incorrect options; the gold is the correct one
    is_zero_based: bool = False  # applies to the column names and to the golds

    @classmethod
    def from_columns(cls, columns: Sequence[str], is_zero_based: bool = False) -> OptionColumns:
        columns_by_label = dict(zip(_LETTERS, columns, strict=False))
        return cls(columns_by_label=columns_by_label, is_zero_based=is_zero_based)

    @property
    def names(self) -> list[str]:
        return [
            name
            for name in (self.list_column, *self.columns_by_label.values(), *self.distractors)
            if name
        ]

    def read_options(
        self, location: str, cells: Mapping[str, Any], question: str, gold: Any
    ) -> Options:
        if not is_blank(cells.get(self.list_column)):
            return _parse_option_list(cells[self.list_column], location)
        if self.distractors:
            values = [gold, *(cells.get(name) for name in self.distractors)]
            texts = sorted({format_cell(text) for text in values if not is_blank(text)})
            derive_rng("options", question).shuffle(texts)
            return dict(zip(_LETTERS, texts, strict=False))
        cells_by_label = {label: cells.get(name) for label, name in self.columns_by_label.items()}
        return _strip_labels(
            {
                label: format_cell(value)
                for label, value in cells_by_label.items()
                if not is_blank(value)
            }
        )


def find_option_columns(names: Collection[str], list_column: str) -> OptionColumns:
    if distractors := [name for name in names if _DISTRACTOR.fullmatch(name)]:
        return OptionColumns(list_column, distractors=distractors)
    for prefix in _PREFIXES:
        numbered = [f"{prefix}{number}" for number in range(len(_LETTERS))]
        if prefix and all(name in names for name in numbered[:2]):
            return OptionColumns.from_columns([name for name in numbered if name in names], True)
        for labels in (_LETTERS, "123456789"):
            columns = {label: prefix + label.lower() for label in labels}
            if all(name in names for name in list(columns.values())[:2]):
                columns_by_label = {label: name for label, name in columns.items() if name in names}
                return OptionColumns(list_column, columns_by_label)
    return OptionColumns(list_column)


def _parse_option_list(choices: Any, location: str) -> Options:
    try:
        pairs = _list_option_pairs(json.loads(choices) if isinstance(choices, str) else choices)
    except ValueError, LookupError, TypeError, RecursionError:
        raise InputError(
            f"{location}: cannot read the options {choices!r:.80}; write a JSON list of at most"
            f" {len(_LETTERS)}, or use columns A, B, C..."
        ) from None
    options = {format_cell(label): format_cell(text) for label, text in pairs}
    if len(options) < max(2, len(pairs)):
        raise InputError(
            f"{location}: a question needs two or more options, each with its own label"
        )
    return _strip_labels(options)


def _list_option_pairs(choices: Any) -> list[tuple[Any, Any]]:
    if isinstance(choices, Mapping) and isinstance(choices.get("text"), list):  # the hub's layout
        return list(zip(choices["label"], choices["text"], strict=True))
    if isinstance(choices, Mapping):
        return list(choices.items())
    if not isinstance(choices, list | tuple):
        raise TypeError
    if isinstance(choices[0], Mapping):
        return [(choice["label"], choice["text"]) for choice in choices]
    return list(zip(_LETTERS[: len(choices)], choices, strict=True))


def _strip_labels(options: Options) -> Options:
    """Remove the label from each of `options`, if all repeat it, as in "(A)neon" or "A)21"."""
    stripped = {
        label: re.sub(rf"^\(?{re.escape(label)}(?:\)|\. )\s*", "", text, flags=re.IGNORECASE)
        for label, text in options.items()
    }
    return (
        stripped
        if all(stripped[label] not in ("", text) for label, text in options.items())
        else options
    )


def parse_target_scores(location: str, scores: Any, question: str) -> tuple[Options, Any]:
    """Return the options in BIG-bench's `scores`, and the correct label or labels.

    The options are shuffled by `question`, since many tasks list the correct one first.
    """
    is_valid = isinstance(scores, dict) and all(
        type(value) in (int, float) for value in scores.values()
    )
    if not is_valid:
        raise InputError(f"{location}: `target_scores` must give a number for each option")
    texts = sorted(scores)
    derive_rng("options", question).shuffle(texts)
    options = _parse_option_list(texts, location)
    max_score = max(scores.values())
    correct = [
        label for label, text in zip(options, texts, strict=True) if scores[text] == max_score
    ]
    return options, correct if len(correct) > 1 else correct[0]


def find_inline_options(question: str) -> Options:
    """Return the options that the text of `question` lists, as in BIG-Bench Hard."""
    matches = list(_INLINE_LABEL.finditer(question))
    labels = [match[1] or match[2] for match in matches]
    start = max((index for index, label in enumerate(labels) if label == "A"), default=len(labels))
    if len(labels) - start < 2 or "".join(labels[start:]) != _LETTERS[: len(labels) - start]:
        return {}
    ends = [*(match.start() for match in matches[start + 1 :]), len(question)]
    spans = zip(labels[start:], matches[start:], ends, strict=True)
    return {label: question[match.end() : end].strip() for label, match, end in spans}
