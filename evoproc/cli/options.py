"""The flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)


def _combine_options[Command: Callable[..., Any]](
    *options: Callable[[Any], Any],
) -> Callable[[Command], Command]:
    def apply_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


answer = click.option(
    "--answer", help="gsm, arc, bool, general or grid.  [default: the procedure's own, or gsm]"
)
against = click.option("--against", metavar="METHOD", help="The reference.  [default: cot]")
dry_run = click.option("--dry-run", is_flag=True, help="Estimate the cost, and stop.")
connection = _combine_options(
    click.option("--models", metavar="CONFIG", help="A file with the `models` that steps name."),
    click.option(
        "--host", "hosts", multiple=True, metavar="URL", help="A server; may be repeated."
    ),
    click.option("--api-key-env", metavar="VARIABLE", help="The variable with the host's key."),
    click.option("--weights", metavar="NAME", help="Names the weights, so runs share replies."),
    click.option(
        "--tools", multiple=True, metavar="FILE.py", help="Functions that steps may call."
    ),
    click.option("--concurrency", type=COUNT, help="The maximum concurrent calls."),
)
max_tokens = click.option("--max-tokens", type=COUNT, help="The maximum tokens of a reply.")
model = _combine_options(
    click.option("--model", help="ollama:NAME, openai:NAME, local:HUB_ID_OR_PATH or gguf:FILE."),
    connection,
    max_tokens,
    click.option("--seed", type=int, help="Seed of every random choice.  [default: 0]"),
)
convention = _combine_options(
    click.option("--workflow", help="Of an SOE config.  [default: main, or the only one]"),
    click.option("--signal", help="Starts an SOE config.  [default: START]"),
    click.option("--question-field", help="Of an SOE config.  [default: problem_text]"),
    click.option("--answer-field", help="Of an SOE config.  [default: final_answer]"),
    click.option("--max-calls", type=COUNT, help="Of an SOE config, per question.  [default: 50]"),
)
task = _combine_options(
    click.option("--task", help="Text that precedes the instruction of every step."),
    click.option("--label", "labels", multiple=True, help="A class; repeat it for each."),
    click.option("--scorer", help="exact, f1, math, set or module:function."),
    click.option("--rubric", metavar="TEXT", help="Have a model grade each answer by this."),
    click.option("--judge", metavar="MODEL", help="The model for --rubric.  [default: --model]"),
)
layout = _combine_options(
    click.option(
        "--column", "columns", multiple=True, metavar="ROLE=NAME", help="As answer=Result."
    ),
    click.option("--kind", help="number, choice, boolean, text or grid, if the file is unclear."),
    click.option("--decimal", help="point or comma, if the file is unclear."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--answer-is", help="label, text, index0 or index1, for multiple choice."),
    click.option("--answer-list", help="any or all: the items of a list that a reply must give."),
)
search = _combine_options(
    click.option("--benchmark", metavar="B", help="A name or a data file."),
    click.option("--tokens", type=COUNT, help="The search's budget in tokens."),
    click.option("--calls", type=COUNT, help="The search's budget in calls."),
    click.option("--dollars", type=float, help="The search's budget in dollars."),
    click.option("--minutes", type=float, help="The search's budget in minutes."),
    click.option("--limit", type=COUNT, help="Test on the first N questions."),
    click.option("--sample", type=COUNT, help="Test on a seeded random sample of N questions."),
)


def drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `options` that the user set."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def pop_options(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove `names` from `options`, and return those of them that the user set."""
    return drop_unset({name: options.pop(name) for name in names})


def pop_convention(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the flags of `convention` from `options`, and return those that the user set."""
    return pop_options(options, "workflow", "signal", "question_field", "answer_field", "max_calls")


def pop_layout(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the flags of `task` and `layout` from `options`; return them as `benchmark` keys."""
    _merge_rubric(options)
    keys = pop_options(options, "task", "labels", "scorer", "kind", "decimal", "sheet")
    keys |= pop_options(options, "answer_is", "answer_list")
    columns: dict[str, Any] = {}
    for role, _, name in (column.partition("=") for column in options.pop("columns")):
        is_list = role in ("context", "inputs")
        columns[role] = [*columns.get(role, ()), name] if is_list else name
    return keys | ({"columns": columns} if columns else {})


def as_overrides(options: dict[str, Any]) -> dict[str, Any]:
    """Return the flags of `search`, `task` and `model` in `options` as keys of a config."""
    _merge_rubric(options)
    sections = {
        "budget": pop_options(options, "tokens", "calls", "dollars", "minutes"),
        "test": pop_options(options, "limit", "sample"),
    }
    return drop_unset(options) | {name: keys for name, keys in sections.items() if keys}


def _merge_rubric(options: dict[str, Any]) -> None:
    """Replace `rubric` and `judge` in `options` by the `scorer` that they define."""
    rubric, judge = options.pop("rubric"), options.pop("judge")
    if rubric is None and judge is not None:
        raise click.UsageError("--judge requires --rubric.")
    if rubric is not None and options["scorer"] is not None:
        raise click.UsageError("--rubric cannot be combined with --scorer.")
    if rubric is not None:
        options["scorer"] = drop_unset({"rubric": rubric, "model": judge})


def require_output_directory(out: Path | None) -> Path:
    """Return `out`, which is optional only with `--dry-run`."""
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    return out
