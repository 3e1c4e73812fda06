"""Parsing a column of gold answers. The whole column decides the kind; ambiguity is an error."""

import ast
import contextlib
import decimal
import json
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import check_document_size
from evoproc.common.notices import report_notice
from evoproc.tasks.benchmark import Example
from evoproc.tasks.grading.graders import Kind
from evoproc.tasks.importing import gold_choices, gold_numbers
from evoproc.tasks.importing.entries import Entry
from evoproc.tasks.importing.layout import Layout
from evoproc.tasks.importing.table import format_cell

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_SHEET_ERROR = re.compile(r"#(N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!)")
_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_PYTHON_STRINGS = re.compile(rf"\[{_STRING}(?:, ?{_STRING})*+\]")
# In a column with this share of one kind, the other rows are errors, which text would hide.
_MIN_KIND_SHARE = 0.75


def build_examples(
    entries: Sequence[Entry], layout: Layout, *, has_semicolons: bool = False
) -> tuple[Kind, list[Example]]:
    """Return the kind of answer of `entries`, and their examples with parsed golds."""
    kind, targets = _parse_golds(entries, layout, has_semicolons)
    examples = [
        Example(
            entry.id,
            entry.question,
            target,
            labels=tuple(entry.options) if kind is Kind.CHOICE else (),
            solution=entry.solution,
            cluster=entry.cluster,
            metadata=entry.metadata,
            inputs=entry.inputs,
            cells=entry.cells,
        )
        for entry, target in zip(entries, targets, strict=True)
    ]
    return kind, examples


def _parse_golds(
    entries: Sequence[Entry], layout: Layout, has_semicolons: bool
) -> tuple[Kind, list[Any]]:
    unparsed_kind = Kind.CHOICE if entries[0].options else Kind.TEXT
    if entries[0].gold is None:
        return layout.kind or unparsed_kind, [None] * len(entries)
    for entry in entries:
        _normalize_gold(entry)
    if layout.has_custom_scorer and not layout.kind and any(map(_is_structured, entries)):
        return unparsed_kind, [entry.gold for entry in entries]  # the scorer interprets them
    for entry in entries:
        _unwrap_accepted(entry, keeps_duplicates=layout.answer_list == "all")
        if isinstance(entry.gold, list) and not entry.has_alternatives:
            _check_list_meaning(entry, layout)
    if _needs_text_golds(entries, layout):
        _convert_to_text_golds(entries, layout)
        layout = layout.but(kind=Kind.TEXT)
    kind = layout.kind or _infer_kind(entries, layout)
    return kind, _parse_targets(kind, entries, layout, has_semicolons)


def _normalize_gold(entry: Entry) -> None:
    """Convert `entry.gold` to JSON data, and move any text before `####` to `entry.solution`."""
    gold = entry.gold
    if isinstance(gold, decimal.Decimal):
        entry.gold = str(gold)
    elif isinstance(gold, str):
        solution, _, answer = format_cell(gold).rpartition("####")
        entry.gold, entry.solution = answer.strip(), solution.strip() or entry.solution
        if not entry.gold:
            raise InputError(f"{entry.location}: the answer is missing after ####")
        if _SHEET_ERROR.fullmatch(entry.gold):
            raise InputError(f"{entry.location}: the answer is the spreadsheet error {entry.gold}")
    elif type(gold) is not int:
        _check_size(gold, entry.location)
        try:
            entry.gold = json.loads(json.dumps(gold, allow_nan=False))
        except TypeError, ValueError, RecursionError:
            raise InputError(
                f"{entry.location}: cannot use {gold!r:.60} as an answer; store it as text"
            ) from None


def _check_size(gold: Any, location: str) -> None:
    try:
        check_document_size(gold)
    except ValueError as error:
        raise InputError(f"{location}: cannot use the answer: {error}") from None


def _is_structured(entry: Entry) -> bool:
    return isinstance(entry.gold, list | dict) and _parse_grid(entry.gold) is None


def _unwrap_accepted(entry: Entry, keeps_duplicates: bool) -> None:
    """Reduce `entry.gold` to its distinct accepted answers, or to the only one."""
    gold = entry.gold
    if isinstance(gold, str) and gold.startswith(('["', '{"')):  # JSON in a CSV cell
        with contextlib.suppress(ValueError, RecursionError):
            gold = json.loads(gold)
        _check_size(gold, entry.location)
    elif isinstance(gold, str) and gold.startswith("['"):  # as pandas writes a list to CSV
        gold = _parse_python_list(gold)
    if isinstance(gold, dict) and isinstance(gold.get("text"), list):  # SQuAD's layout
        gold, entry.has_alternatives = gold["text"], True
    elif isinstance(gold, dict) and "value" in gold and isinstance(gold.get("aliases"), list):
        gold, entry.has_alternatives = [gold["value"], *gold["aliases"]], True  # TriviaQA's layout
    if isinstance(gold, list) and _parse_grid(gold) is None:
        texts = [item.get("text", item) if isinstance(item, dict) else item for item in gold]
        gold = (
            texts if keeps_duplicates else list({json.dumps(item): item for item in texts}.values())
        )
        gold = gold[0] if len(gold) == 1 else gold
    if gold in ([], {}, None):
        raise InputError(f"{entry.location}: the answer is missing")
    entry.gold = gold


def _parse_python_list(text: str) -> Any:
    """Return the list of strings that `text` spells, or `text` if it is anything else."""
    if not _PYTHON_STRINGS.fullmatch(text):
        return text
    with contextlib.suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)
    return text


def _check_list_meaning(entry: Entry, layout: Layout) -> None:
    if not layout.answer_list and _parse_grid(entry.gold) is None:
        raise InputError(
            f"{entry.location}: the answer {entry.gold!r:.60} is a list; set benchmark >"
            " answer_list (--answer-list) to `any` if each item is an accepted answer, or to `all`"
            " if the items are the parts of one answer"
        )


def _needs_text_golds(entries: Sequence[Entry], layout: Layout) -> bool:
    """Return whether answers have several parts, or only some questions are multiple choice."""
    if layout.answer_list == "all" and any(isinstance(entry.gold, list) for entry in entries):
        return True
    option_count = sum(bool(entry.options) for entry in entries)
    is_mixed = 0 < option_count < len(entries)
    return is_mixed and (
        layout.kind is Kind.TEXT
        or (not layout.kind and option_count < _MIN_KIND_SHARE * len(entries))
    )


def _convert_to_text_golds(entries: Sequence[Entry], layout: Layout) -> None:
    """Join the parts of each answer, and accept a correct option by its text or by its label."""
    with_options = [entry for entry in entries if entry.options]
    labels = (
        _parse_targets(Kind.CHOICE, with_options, layout, has_semicolons=False)
        if with_options
        else []
    )
    for entry, label in zip(with_options, labels, strict=True):
        names = label if isinstance(label, list) else [label]
        texts = [entry.options[name] for name in names]
        if layout.answer_list == "all":
            entry.gold = [", ".join(names), ", ".join(texts)]
        else:
            entry.gold = [*texts, *names, *(f"{name}. {entry.options[name]}" for name in names)]
    for entry in entries:
        if layout.answer_list == "all" and isinstance(entry.gold, list) and not entry.options:
            entry.gold = ", ".join(map(format_cell, entry.gold))


def _parse_boolean(gold: Any) -> bool | None:
    return _BOOLEANS.get(str(gold).lower())


def _parse_grid(gold: Any) -> list[list[int]] | None:
    if isinstance(gold, str) and gold.startswith("[["):
        with contextlib.suppress(ValueError, RecursionError):
            gold = json.loads(gold)
    if not gold or not isinstance(gold, list):
        return None
    is_grid = all(isinstance(row, list) and all(type(item) is int for item in row) for row in gold)
    return gold if is_grid else None


def _parse_text(gold: Any) -> Any:
    if isinstance(gold, list):
        return [_parse_text(item) for item in gold]
    return gold if isinstance(gold, dict) else format_cell(gold)


def _infer_kind(entries: Sequence[Entry], layout: Layout) -> Kind:
    if any(entry.options for entry in entries):
        return Kind.CHOICE
    golds = [entry.gold for entry in entries]
    if layout.labels or layout.scorer in ("f1", "math", "set") or gold_numbers.are_codes(golds):
        return Kind.TEXT
    numbers = [gold_numbers.is_number(gold) for gold in golds]
    if not all(numbers) and any(map(is_latex, golds)):
        return Kind.TEXT
    if sum(numbers) >= _MIN_KIND_SHARE * len(golds):
        return Kind.NUMBER
    parsers: dict[Kind, Callable[[Any], Any]] = {
        Kind.BOOLEAN: _parse_boolean,
        Kind.GRID: _parse_grid,
    }
    for kind, parse in parsers.items():
        match_count = sum(parse(gold) is not None for gold in golds)
        has_third_class = kind is Kind.BOOLEAN and "maybe" in golds
        if match_count >= _MIN_KIND_SHARE * len(golds) and not has_third_class:
            return kind
    if sum(numbers) >= len(golds) / 4:
        entry = entries[numbers.index(False)]
        report_notice(
            "graded_as_text",
            f"The answer {entry.gold!r:.60} of question {entry.id} is not a plain number,"
            " so all answers are graded as text.",
        )
    return Kind.TEXT


def is_latex(gold: Any) -> bool:
    return isinstance(gold, str) and bool(re.search(r"(?<![:\w]\\)\\[a-z]{2}|\w\^[{\d]", gold))


def _parse_targets(
    kind: Kind, entries: Sequence[Entry], layout: Layout, has_semicolons: bool
) -> list[Any]:
    golds = [entry.gold for entry in entries]
    parsers: dict[Kind, Callable[[], list[Any]]] = {
        Kind.NUMBER: lambda: gold_numbers.read_column(entries, layout.decimal, has_semicolons),
        Kind.CHOICE: lambda: gold_choices.read_column(entries, layout.answer_is),
        Kind.BOOLEAN: lambda: [
            {"1": True, "0": False}.get(format_cell(gold), _parse_boolean(gold)) for gold in golds
        ],
        Kind.GRID: lambda: [_parse_grid(gold) for gold in golds],
        Kind.TEXT: lambda: [_parse_text(gold) for gold in golds],
    }
    targets = parsers[kind]()
    for entry, target in zip(entries, targets, strict=True):
        if target is None:
            raise InputError(
                f"{entry.location}: the answer {entry.gold!r:.60} {_describe_mismatch(kind, entry)}"
            )
    return targets


def _describe_mismatch(kind: Kind, entry: Entry) -> str:
    if kind is Kind.CHOICE:
        return f"is none of the options {list(entry.options)}"
    return f"is not a {kind} like the others; correct it, or set benchmark > kind: text"
