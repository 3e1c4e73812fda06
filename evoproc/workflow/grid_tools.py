"""The built-in tools of `program-synthesis`: parse a grid task, test programs, and rank them."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, TypedDict

from evoproc import sandbox
from evoproc.procedure.extraction.python_code import extract_python_code
from evoproc.procedure.model import FINAL
from evoproc.procedure.questions.grid_tasks import (
    Grid,
    Pair,
    format_grid,
    format_pairs,
    is_digit_grid,
    parse_grid_task,
)
from evoproc.procedure.schemas import SECOND_ATTEMPT

FUNCTION_NAME = "transform"
_MAX_LISTED_CELLS = 20  # with more wrong cells, the whole returned grid is shorter than a list
_MAX_SHOWN_CELLS = 900  # ARC's largest grid
_MAX_SHOWN_SOURCE_CHARS = 8000


class GridTaskError(ValueError):
    """The question is no grid task, or no program returns a grid for its test input."""


class ScoredProgram(TypedDict):
    source: str
    solved_count: int  # of demonstration pairs
    cell_accuracy: float  # the mean over pairs; 0 for a pair with an error or the wrong shape


def parse_pairs(problem_text: str) -> dict[str, Any]:
    """Return a grid task's pairs and test input, the pairs as text, and a default for a reply."""
    task = parse_grid_task(problem_text)
    if task is None:
        raise GridTaskError("the question has no demonstration pairs of grids")
    return {
        "pairs": task.pairs,
        "test_input": task.test_input,
        "examples": "\n" + format_pairs(task.pairs),
        "empty_reply": "",
    }


def check_transform(
    reply: str, pairs: list[Pair], programs: Sequence[ScoredProgram] = ()
) -> dict[str, Any]:
    """Run the `transform` in `reply` on `pairs`, append it to `programs`, and list its errors."""
    source = extract_python_code(reply).strip("\n")
    execution = sandbox.call_function(source, FUNCTION_NAME, [pair["input"] for pair in pairs])
    results = list(zip(execution.calls, (pair["output"] for pair in pairs), strict=False))
    solved_count = sum(is_digit_grid(call.value) and call.value == grid for call, grid in results)
    program = ScoredProgram(
        source=source,
        solved_count=solved_count,
        cell_accuracy=sum(_compute_cell_accuracy(c.value, grid) for c, grid in results)
        / len(pairs),
    )
    reports = [
        f"Example {number}: {_describe_result(call, expected)}"
        for number, (call, expected) in enumerate(results, 1)
    ]
    # The attempt number makes each prompt distinct, so a repeated failure is no cache hit.
    feedback = (
        f"attempt {len(programs) + 1} was\n```python\n{source[:_MAX_SHOWN_SOURCE_CHARS]}\n```\n"
        + (execution.error or "\n".join(reports))
    )
    return {
        "programs": [*programs, program],
        "feedback": feedback,
        "solved": solved_count == len(pairs),
    }


def apply_best_programs(programs: list[ScoredProgram], test_input: Grid) -> dict[str, Grid]:
    """Return the first two distinct grids that `programs`, best first, give for `test_input`."""
    # The sort is stable, so after reversal a tie goes to the later revision.
    ranked = sorted(programs, key=itemgetter("solved_count", "cell_accuracy"))[::-1]
    grids: list[Grid] = []
    for source in dict.fromkeys(program["source"] for program in ranked):
        for call in sandbox.call_function(source, FUNCTION_NAME, [test_input]).calls:
            if is_digit_grid(call.value) and call.value not in grids:
                grids.append(call.value)
        if len(grids) >= 2:
            break
    if not grids:
        raise GridTaskError(f"none of {len(programs)} programs returns a grid for the test input")
    return dict(zip((FINAL, SECOND_ATTEMPT), grids, strict=False))


def _get_shape(grid: Grid) -> tuple[int, int]:
    return len(grid), len(grid[0])


def _find_wrong_cells(actual: Grid, expected: Grid) -> list[tuple[int, int]]:
    return [
        (row, column)
        for row, cells in enumerate(expected)
        for column, cell in enumerate(cells)
        if actual[row][column] != cell
    ]


def _compute_cell_accuracy(actual: Any, expected: Grid) -> float:
    if not is_digit_grid(actual) or _get_shape(actual) != _get_shape(expected):
        return 0.0
    row_count, column_count = _get_shape(expected)
    return 1 - len(_find_wrong_cells(actual, expected)) / (row_count * column_count)


def _describe_result(call: sandbox.CallResult, expected: Grid) -> str:
    actual = call.value
    if call.error:
        return call.error
    if not is_digit_grid(actual):
        return f"returned {actual!r:.80}; expected equally long lists of the integers 0 to 9"
    row_count, column_count = _get_shape(actual)
    shown = f"\n{format_grid(actual)}" if row_count * column_count <= _MAX_SHOWN_CELLS else ""
    if _get_shape(actual) != _get_shape(expected):
        return (
            f"expected {len(expected)} rows of {len(expected[0])},"
            f" got {row_count} rows of {column_count}{shown}"
        )
    wrong_cells = _find_wrong_cells(actual, expected)
    if len(wrong_cells) > _MAX_LISTED_CELLS:
        return f"{len(wrong_cells)} wrong cells in the returned grid{shown}"
    differences = (
        f"[{row}][{column}] is {actual[row][column]}, expected {expected[row][column]}"
        for row, column in wrong_cells
    )
    return "; ".join(differences) or "correct"


GRID_TOOLS = (parse_pairs, check_transform, apply_best_programs)
