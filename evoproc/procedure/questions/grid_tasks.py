"""An ARC-AGI task with one test input, as a question's text and as structured values.

A question is the only input of a procedure, so its text carries the grids without loss.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

Grid = list[list[int]]
Pair = dict[str, Grid]  # with the keys "input" and "output"

_PREAMBLE = "One rule turns each input grid into its output.\n\n"
_TEST_PROMPT = "What is the output grid for this input?\n"
_ROWS = r"((?:[0-9]++\n)++)"
_PAIR = re.compile(rf"Input:\n{_ROWS}Output:\n{_ROWS}\n")
_TASK = re.compile(
    rf"(?P<pairs>(?:{_PAIR.pattern})++){re.escape(_TEST_PROMPT)}(?P<test_input>{_ROWS})\Z"
)


@dataclass(frozen=True)
class GridTask:
    pairs: list[Pair]
    test_input: Grid

    def to_question(self) -> str:
        return (
            f"{_PREAMBLE}{format_pairs(self.pairs)}\n\n{_TEST_PROMPT}{format_grid(self.test_input)}"
        )


def is_digit_grid(value: Any) -> bool:
    """Return whether `value` is a non-empty rectangular list of lists of the integers 0 to 9."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(row, list) and row and len(row) == len(value[0]) for row in value)
        and all(type(cell) is int and 0 <= cell <= 9 for row in value for cell in row)
    )


def format_grid(grid: Grid) -> str:
    return "\n".join("".join(map(str, row)) for row in grid)


def format_pairs(pairs: list[Pair]) -> str:
    return "\n\n".join(
        f"Input:\n{format_grid(pair['input'])}\nOutput:\n{format_grid(pair['output'])}"
        for pair in pairs
    )


def parse_grid_task(question: str) -> GridTask | None:
    """Return the task in `question`, or None if it holds none.

    `question` is the text of `GridTask.to_question`, or a task file's JSON with one test input.
    """
    text = question.strip()
    task = _parse_json(text) if text.startswith("{") else _parse_text(text)
    if not task or not task.pairs:
        return None
    grids = [task.test_input, *(grid for pair in task.pairs for grid in pair.values())]
    return task if all(map(is_digit_grid, grids)) else None


def _parse_text(text: str) -> GridTask | None:
    match = _TASK.match(text.partition(_PREAMBLE)[2] + "\n")
    if not match:
        return None
    pairs = [
        {"input": _parse_grid(input_rows), "output": _parse_grid(output_rows)}
        for input_rows, output_rows in _PAIR.findall(match["pairs"])
    ]
    return GridTask(pairs, _parse_grid(match["test_input"]))


def _parse_grid(rows: str) -> Grid:
    return [[int(cell) for cell in row] for row in rows.split()]


def _parse_json(text: str) -> GridTask | None:
    try:
        document = json.loads(text)
        pairs = [{"input": pair["input"], "output": pair["output"]} for pair in document["train"]]
        (test_pair,) = document["test"]
        return GridTask(pairs, test_pair["input"])
    except ValueError, LookupError, TypeError, RecursionError:
        return None
