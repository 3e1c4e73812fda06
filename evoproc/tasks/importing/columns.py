"""Assigning a role to each column of a table."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion
from evoproc.common.notices import report_notice
from evoproc.tasks.example import normalize_column_name
from evoproc.tasks.importing.layout import Layout
from evoproc.tasks.importing.options import OptionColumns, find_option_columns
from evoproc.tasks.importing.table import Table

# A role's first name takes precedence. Two of its other names in one table are ambiguous.
_PRIMARY_NAMES = {
    "question": "question problem problemtext questiontext input prompt query questions",
    "answer": "answer answerkey target gold label finalanswer correctanswer groundtruth goldanswer"
    " expected expectedanswer output answers",
    "id": "id qid exampleid questionid uid",
    "choices": "choices options endings candidates targetscores",
    "solution": "solution rationale explanation",
}
ID_COLUMNS = frozenset(_PRIMARY_NAMES["id"].split())
# Used only if no column has a primary name. The first match is selected.
_FALLBACK_NAMES = {
    "question": "hypothesis sentence2 text sentence review tweet ctx content document instruction",
    "answer": "correct cop correctoption class sentiment category targetscores response solution"
    " intent emotion topic aliases acceptedanswers possibleanswers",
}
# Columns that are prepended to the question, in this order.
_CONTEXT_NAMES = (
    "instruction title context passage body story article paragraph document text content table"
    " premise sentence1 sentence ctx input prompt query"
).split()
TITLED_COLUMNS = frozenset("title premise hypothesis sentence1 sentence2".split())
_CELL_SAMPLE_SIZE = 50
_MIN_PROSE_WORD_COUNT = 8  # a column with this mean count may be a part of the question


@dataclass(frozen=True)
class Roles:
    """The normalized name of each role's column, or "" if there is none."""

    question: str
    answer: str
    id: str
    solution: str
    context: list[str]
    options: OptionColumns
    others: list[str]
    inputs: dict[str, str] = field(default_factory=dict)  # the column of each named input


def is_header(names: list[str], layout: Layout) -> bool:
    """Return whether the normalized `names` include every column that `layout` requires."""
    if layout.columns.inputs and not set(layout.columns.input_columns.values()) & set(names):
        return False
    return all(_find_candidate_columns(role, names, layout) for role in layout.required_roles)


def find_roles(table: Table, layout: Layout) -> Roles:
    """Return the roles that `layout` assigns, with the others inferred from the column names."""
    if all(name.isdigit() for name in table.titles):
        return _find_positional_roles(table, layout)
    inputs = {name: _resolve_column(name, table) for name in layout.columns.inputs}
    for name, column in inputs.items():
        if next(table.iterate_values(column), None) is None:
            raise InputError(f"{table.name}: the column of the input {name!r} has no values")
    names = [name for name in table.titles if name not in inputs.values()]
    filled = [name for name in names if next(table.iterate_values(name), None) is not None]
    columns = {role: _select_column(role, table, filled, layout) for role in _PRIMARY_NAMES}
    options = find_option_columns(filled, columns["choices"])
    question = columns["question"]
    if inputs:
        if columns["answer"] in inputs.values():
            raise InputError(f"{table.name}: the answer column cannot also be one of the inputs")
        context = []
        if question and question not in inputs.values():
            inputs["question"] = question
    else:
        context = _find_context_columns(table, filled, columns, layout)
        inputs = _name_inputs(context, question)
    assigned = {*columns.values(), *context, *options.names}
    others = [name for name in filled if name not in assigned]
    answer, solution = columns["answer"], columns["solution"]
    return Roles(question, answer, columns["id"], solution, context, options, others, inputs)


def _find_context_columns(
    table: Table, filled: Collection[str], columns: dict[str, str], layout: Layout
) -> list[str]:
    if layout.columns.context is not None:
        return [_resolve_column(name, table) for name in layout.columns.context]
    names = [name for name in _CONTEXT_NAMES if name in filled and name not in columns.values()]
    return [name for name in names if not _contains_question(table, name, columns["question"])]


def _name_inputs(context: list[str], question: str) -> dict[str, str]:
    """Return named inputs for standard context columns, which `format_problem` can reassemble."""
    if not context or not set(context) <= set(_CONTEXT_NAMES):
        return {}
    has_standard_name = question in _CONTEXT_NAMES or question in TITLED_COLUMNS
    question_name = question if has_standard_name else "question"
    return {name: name for name in context} | {question_name: question}


def _find_candidate_columns(role: str, names: Collection[str], layout: Layout) -> list[str]:
    if configured := getattr(layout.columns, role):
        name = normalize_column_name(configured)
        return [name] if name in names else []
    primary_names = _PRIMARY_NAMES[role].split()
    matches = [name for name in primary_names if name in names]
    if matches:
        return matches[:1] if matches[0] == primary_names[0] else matches
    # In a file with no gold, a column such as `topic` must not be mistaken for one.
    if role not in layout.required_roles and not (role == "answer" and layout.passes_gold):
        return []
    return [name for name in _FALLBACK_NAMES.get(role, "").split() if name in names][:1]


def _select_column(role: str, table: Table, filled: Collection[str], layout: Layout) -> str:
    if configured := getattr(layout.columns, role):
        return _resolve_column(configured, table)
    listed = layout.columns.input_columns.values()
    if role == "question" and _find_candidate_columns(role, listed, layout):
        return ""
    is_required = role in layout.required_roles
    matches = _find_candidate_columns(role, filled, layout)
    if is_required and not matches:  # an empty column, whose first blank cell will be reported
        matches = _find_candidate_columns(role, table.titles.keys() - listed, layout)
    hint = f"name it in the config under benchmark > columns > {role}"
    if len(matches) > 1:
        raise InputError(f"{table.name}: each of the columns {matches} could be the {role}; {hint}")
    if is_required and not matches:
        titles = list(table.titles.values())
        raise InputError(f"{table.name}: no {role} column among {titles}; {hint}")
    return matches[0] if matches else ""


def _resolve_column(name: str, table: Table) -> str:
    if normalize_column_name(name) not in table.titles:
        hint = format_suggestion(name, table.titles.values())
        raise InputError(f"{table.name}: no column {name!r}; {hint}")
    return normalize_column_name(name)


def _contains_question(table: Table, name: str, question_column: str) -> bool:
    """Return whether column `name` contains the question, as a templated `prompt` does."""
    rows = [cells for _, cells in table.rows[:_CELL_SAMPLE_SIZE]]
    return name in ("input", "prompt", "query", "text") and all(
        str(cells.get(question_column)) in str(cells.get(name)) for cells in rows
    )


def _find_positional_roles(table: Table, layout: Layout) -> Roles:
    """The question is first and the answer last. Two or more columns between them are options."""
    names, configured = list(table.titles), layout.columns
    if configured.inputs:
        raise InputError(f"{table.name}: benchmark > columns > inputs needs a header row")
    question = _resolve_column(configured.question, table) if configured.question else names[0]
    answer = _resolve_column(configured.answer, table) if configured.answer else names[-1]
    id_column, solution, choices = (
        _resolve_column(name, table) if name else ""
        for name in (configured.id, configured.solution, configured.choices)
    )
    context = [_resolve_column(name, table) for name in configured.context or ()]
    assigned = (question, answer, id_column, solution, choices, *context)
    unassigned = [name for name in names if name not in assigned]
    between = [name for name in unassigned if int(question) < int(name) < int(answer)]
    if len(between) == 1 and not configured.answer:
        raise InputError(
            f"{table.name} has no header; set benchmark > columns to the positions of its"
            f" {len(names)} columns, such as {{question: 1, solution: 2, answer: 3}}"
        )
    options = OptionColumns.from_columns(between) if len(between) > 1 else OptionColumns(choices)
    others = [name for name in unassigned if name not in options.names]
    return Roles(question, answer, id_column, solution, context, options, others)


def report_hidden_columns(table: Table, roles: Roles, layout: Layout) -> None:
    """Report each unassigned column that holds prose, unless the judge reads it."""
    rubric = layout.resolved_scorer and layout.resolved_scorer.rubric
    judge_columns = set(map(normalize_column_name, rubric.columns if rubric else ()))
    for name in roles.others:
        sample = [str(cell) for cell in islice(table.iterate_values(name), _CELL_SAMPLE_SIZE)]
        word_count = sum(len(cell.split()) for cell in sample)
        if name not in judge_columns and word_count >= _MIN_PROSE_WORD_COUNT * max(1, len(sample)):
            report_notice(
                "hidden_column",
                f"{Path(table.name).name}: the model is not shown the column"
                f" {table.titles[name]!r}; if it is a part of the question, name it under"
                f" benchmark > columns > {'inputs' if layout.columns.inputs else 'context'}.",
            )
