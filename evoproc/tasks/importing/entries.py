"""A table's rows as entries: questions whose golds are not yet parsed."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from evoproc.common.errors import InputError
from evoproc.procedure.extraction.statements import find_statements
from evoproc.procedure.named_inputs import format_problem
from evoproc.procedure.schemas import as_text
from evoproc.tasks.importing.columns import (
    TITLED_COLUMNS,
    Roles,
    find_roles,
    is_header,
    report_hidden_columns,
)
from evoproc.tasks.importing.layout import Layout
from evoproc.tasks.importing.options import (
    OptionColumns,
    Options,
    find_inline_options,
    parse_target_scores,
)
from evoproc.tasks.importing.sources import read_table
from evoproc.tasks.importing.table import MAX_QUESTION_CHARS, Hints, Table, format_cell, is_blank

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_LONE_LABEL = re.compile(r"\(?[A-Z]\)?")
_MAX_METADATA_CHARS = 100
_ALTERNATIVES_COLUMNS = frozenset(
    "answers aliases acceptedanswers possibleanswers targetscores".split()
)
_AI2_OPTIONS = OptionColumns("choices")


@dataclass(slots=True)
class Entry:
    location: str
    id: str
    question: str
    gold: Any
    options: Options
    solution: str | None
    cluster: str | None
    metadata: dict[str, Any] | None
    has_alternatives: bool  # the file shows that a list in `gold` holds accepted answers
    inputs: dict[str, Any] | None
    cells: dict[str, Any]


@dataclass(frozen=True)
class Entries:
    """The entries of one file, and the properties that they share."""

    rows: list[Entry]
    answer_column: str  # "" if the file has no golds
    input_names: tuple[str, ...]
    has_semicolons: bool
    task: str | None


def build_hints(layout: Layout) -> Hints:
    by_position = (layout.columns.question or "").isdigit()
    return Hints(partial(is_header, layout=layout), layout.sheet, by_position)


def read_entries(source: Any, layout: Layout, *, is_known: bool = False) -> Entries:
    """Read `source`. `is_known` marks a named benchmark, whose hidden columns are not reported."""
    return parse_entries(read_table(source, build_hints(layout)), layout, is_known=is_known)


def parse_entries(table: Table, layout: Layout, *, is_known: bool = False) -> Entries:
    roles = find_roles(table, layout)
    if not is_known:
        report_hidden_columns(table, roles, layout)
    reader = _RowReader(table, roles, layout)
    entries = [reader.read_entry(index, *row) for index, row in enumerate(table.rows)]
    if roles.id:
        _require_distinct_ids(entries, table)
    return Entries(entries, roles.answer, tuple(roles.inputs), table.has_semicolons, table.task)


class _RowReader:
    def __init__(self, table: Table, roles: Roles, layout: Layout) -> None:
        self._titles = table.titles
        self._roles = roles
        self._has_listed_inputs = bool(layout.columns.inputs)
        self._has_option_columns = bool(roles.options.names)
        self._is_zero_based = roles.options.is_zero_based and not layout.answer_is
        self._has_alternatives = table.has_alternatives or roles.answer in _ALTERNATIVES_COLUMNS
        self._may_list_options = layout.kind in (None, "choice")

    def read_entry(self, index: int, location: str, cells: dict[str, Any]) -> Entry:
        roles = self._roles
        stem = cells.get(roles.question)
        gold = cells.get(roles.answer) if roles.answer else None
        nested = stem if isinstance(stem, dict) and not self._has_listed_inputs else None  # AI2's
        inputs = None
        if self._has_listed_inputs:
            inputs = {name: _to_input(cells.get(column)) for name, column in roles.inputs.items()}
            if not (question := format_problem(inputs)):
                raise InputError(f"{location}: all of the inputs {list(inputs)} are missing")
        else:
            question = self._validate_stem(location, nested.get("stem") if nested else stem)
            if roles.context:
                question, inputs = self._prepend_context(question, cells)
        for role, name in (("answer", roles.answer), ("id", roles.id)):
            if name and is_blank(cells.get(name)):
                raise InputError(f"{location}: the {role} is missing")

        options: Options = {}
        if nested:
            options = _AI2_OPTIONS.read_options(location, nested, question, gold)
        elif self._has_option_columns:
            options, gold = self._read_options_and_gold(location, cells, question, gold)
        if options:
            option_lines = "".join(f"\n{label}. {text}" for label, text in options.items())
            question += option_lines
            if inputs:
                last_name = next(reversed(inputs))
                inputs[last_name] = as_text(inputs[last_name]) + option_lines
        elif self._may_list_options and isinstance(gold, str) and _LONE_LABEL.fullmatch(gold):
            options = find_inline_options(question)
        if roles.answer and roles.answer == roles.solution:
            gold = _extract_boxed_answer(location, gold)

        example_id = format_cell(cells[roles.id]) if roles.id else str(index)
        _check_text(location, example_id + question)
        solution, cluster = cells.get(roles.solution), cells.get("sourceid")
        return Entry(
            location,
            example_id,
            question,
            gold,
            options,
            None if is_blank(solution) else format_cell(solution),
            None if is_blank(cluster) else format_cell(cluster),
            self._read_metadata(cells) if roles.others else None,
            self._has_alternatives or roles.options.list_column == "targetscores",
            inputs,
            cells,
        )

    def _validate_stem(self, location: str, stem: Any) -> str:
        if is_blank(stem):
            if self._roles.question == "input" and "instruction" in self._roles.context:
                return ""  # an instruction may need no input
            raise InputError(f"{location}: the question is missing")
        if not isinstance(stem, str):
            raise InputError(f"{location}: the question is not text: {stem!r:.60}")
        return format_cell(stem)

    def _prepend_context(
        self, stem: str, cells: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any] | None]:
        """Return the whole question, and its parts as named inputs if the columns have names."""
        roles = self._roles
        parts = {name: cells.get(name) for name in roles.context} | {roles.question: stem}
        texts = {name: "" if is_blank(part) else format_cell(part) for name, part in parts.items()}
        lines = [
            (f"{self._titles[name].capitalize()}: " if name in TITLED_COLUMNS else "") + text
            for name, text in texts.items()
            if text
        ]
        inputs = {name: texts[column] for name, column in roles.inputs.items()}
        return "\n".join(lines), inputs or None

    def _read_options_and_gold(
        self, location: str, cells: Mapping[str, Any], question: str, gold: Any
    ) -> tuple[Options, Any]:
        columns = self._roles.options
        if columns.list_column == "targetscores":
            return parse_target_scores(location, cells.get("targetscores"), question)
        options = columns.read_options(location, cells, question, gold)
        if columns.distractors and not columns.list_column:
            labels = (label for label, text in options.items() if text == format_cell(gold))
            return options, next(labels)
        if self._is_zero_based:
            by_index = {str(index): label for index, label in enumerate(columns.columns_by_label)}
            gold = by_index.get(format_cell(gold), gold)
        return options, gold

    def _read_metadata(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return the short values of the unassigned columns, for breakdowns of the scores."""
        values = {self._titles[name]: cells.get(name) for name in self._roles.others}
        texts = {
            title: format_cell(value) for title, value in values.items() if not is_blank(value)
        }
        return {title: text for title, text in texts.items() if len(text) <= _MAX_METADATA_CHARS}


def _to_input(cell: Any) -> Any:
    """Return `cell` as JSON data, in which a blank is "" and a date is a string."""
    if is_blank(cell):
        return ""
    if isinstance(cell, str):
        return format_cell(cell)
    return json.loads(json.dumps(cell, default=str), parse_constant=str)


def _extract_boxed_answer(location: str, solution: Any) -> str:
    """Return the last boxed value of `solution`, since MATH has no answer column."""
    for statement in find_statements(format_cell(solution)):
        if statement.is_boxed:
            return statement.text
    unbraced = re.findall(r"\\boxed (\w+)", format_cell(solution))
    if not unbraced:
        raise InputError(
            f"{location}: there is no answer column, and the solution has no \\boxed answer;"
            " name the column under benchmark > columns > answer"
        )
    return str(unbraced[-1])


def _check_text(location: str, text: str) -> None:
    if len(text) > MAX_QUESTION_CHARS:
        raise InputError(
            f"{location}: the question is longer than the limit of"
            f" {MAX_QUESTION_CHARS:,} characters"
        )
    if not text.isascii() and _LONE_SURROGATE.search(text):
        raise InputError(f"{location}: the text holds a lone surrogate, which is not valid Unicode")


def _require_distinct_ids(entries: list[Entry], table: Table) -> None:
    """Rows that share an id and differ in `instance`, as in GSM-Symbolic, form a group."""
    if "instance" in table.titles and len({entry.id for entry in entries}) < len(entries):
        for entry, (_, cells) in zip(entries, table.rows, strict=True):
            entry.cluster = entry.cluster or entry.id
            entry.id += f"-{format_cell(cells.get('instance'))}"
    locations: dict[str, str] = {}
    for entry in entries:
        if entry.id in locations:
            raise InputError(
                f"{entry.location}: the id {entry.id!r} is already used at {locations[entry.id]}"
            )
        locations[entry.id] = entry.location
