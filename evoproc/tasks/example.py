"""One row of a benchmark."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from evoproc.common.files import format_suggestion

REPEAT_SEPARATOR = "#"  # between an example's id and its repeat number


@lru_cache(maxsize=4096, typed=True)
def normalize_column_name(column: object) -> str:
    """Return `column` without case and separators: `Answer Key` and `answer_key` are equal."""
    return re.sub(r"[\s_-]", "", "" if column is None else str(column)).casefold()


@dataclass(slots=True)  # not frozen: that would make loading a large file 50% slower
class Example:
    id: str
    question: str  # the whole problem as the model sees it, with any context and options
    target: Any  # the gold answer, a list of accepted ones, or None if the task has no gold
    split: str = ""
    labels: tuple[str, ...] = ()  # of a multiple-choice question's options
    solution: str | None = None  # a worked solution, optionally with <<a*b=c>> annotations
    program: str | None = None
    cluster: str | None = None  # the statistical group, shared by the variants of one problem
    metadata: Mapping[str, Any] | None = None  # short values of the other columns, for breakdowns
    inputs: Mapping[str, Any] | None = None  # the parts of `question`, by name
    # The source row by normalized column name. Only scorers read it.
    cells: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    repeat_number: int = 0  # from 1 under `evaluate(repeats=)`

    def with_split(self, split: str) -> Example:
        """Return a copy in `split`, several times faster than `dataclasses.replace`."""
        return Example(
            self.id,
            self.question,
            self.target,
            split,
            self.labels,
            self.solution,
            self.program,
            self.cluster,
            self.metadata,
            self.inputs,
            self.cells,
            self.repeat_number,
        )


class ExampleView:
    """A scorer's `example` argument: an example's fields, and each column of its row.

    A column is `example["name"]`, or `example.name` unless a field has that name.
    """

    def __init__(self, example: Example) -> None:
        self._cells = example.cells or {}
        self.id = example.id
        if example.repeat_number:
            self.id = example.id.rpartition(REPEAT_SEPARATOR)[0]
        self.question = example.question
        self.target = example.target
        self.split = example.split

    def __contains__(self, column: str) -> bool:
        return normalize_column_name(column) in self._cells

    def __getitem__(self, column: str) -> Any:
        if column not in self:
            suggestion = format_suggestion(column, self._cells)
            raise KeyError(f"example {self.id} has no column {column!r}; {suggestion}")
        return self._cells[normalize_column_name(column)]

    def __getattr__(self, column: str) -> Any:
        if column.startswith("_"):
            raise AttributeError(column)
        try:
            return self[column]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def get(self, column: str, default: Any = None) -> Any:
        """Return the value of `column`, or `default` if the row has no such column."""
        return self._cells.get(normalize_column_name(column), default)
