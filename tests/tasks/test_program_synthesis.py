"""The baseline `program-synthesis`, with a model that replays model-written programs."""

import json

import pytest
import yaml

import evoproc
from evoproc.common.errors import StepFailure
from evoproc.models.base import Finish
from evoproc.procedure.questions.grid_tasks import GridTask, format_pairs
from evoproc.tasks.program_synthesis import build_program_synthesis
from evoproc.workflow.grid_tools import check_transform
from tests.fakes import ScriptedQuery
from tests.workflow.builders import run_soe_workflow

PAIRS = [
    {"input": [[1, 2], [3, 4]], "output": [[2, 1], [4, 3]]},
    {"input": [[5, 5]], "output": [[5, 5]]},
]
QUESTION = GridTask(PAIRS, [[7, 8], [9, 0]]).to_question()
MIRROR, IDENTITY, FLIP = "return [row[::-1] for row in grid]", "return grid", "return grid[::-1]"
TRANSPOSE = "return list(zip(*grid))"
ROTATE_180 = "return [row[::-1] for row in grid[::-1]]"
RECOLOR = "return [[{}.get(cell, cell) for cell in row] for row in grid]"
SCALE = "return [[cell for cell in row for _ in range({0})] for row in grid for _ in range({0})]"
CROP = """\
rows = [r for r, row in enumerate(grid) if any(row)]
columns = [c for c, column in enumerate(zip(*grid)) if any(column)]
return [row[columns[0]:columns[-1] + {0}] for row in grid[rows[0]:rows[-1] + {0}]]"""
FILL = """\
from collections import deque
height, width = len(grid), len(grid[0])
outside, queue = set(), deque([(-1, -1)])
while queue:
    r, c = queue.popleft()
    if (r, c) in outside or not (-1 <= r <= height and -1 <= c <= width):
        continue
    if 0 <= r < height and 0 <= c < width and grid[r][c]:
        continue
    outside.add((r, c))
    queue.extend([(r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)])
return [[cell or (0 if (r, c) in outside else 4) for c, cell in enumerate(row)]
        for r, row in enumerate(grid)]"""
# The bodies of `transform` for ARC-AGI-1 training tasks. All but the last of each are incorrect.
REPLAYED_PROGRAMS = {
    "007bbfb7": [
        SCALE.format(3),
        "return [[b if a else 0 for a in tiles for b in row] for tiles in grid for row in grid]",
    ],
    "00d62c1b": [FILL.replace("outside.add((r, c))", "pass"), FILL],
    "0d3d703e": [RECOLOR.format({1: 5, 2: 6, 3: 4, 8: 9, 5: 1, 6: 2, 4: 3, 9: 8})],
    "1cf80156": [CROP.format(0), CROP.format(1)],
    "1e0a9b12": ["return list(zip(*(sorted(column, key=bool) for column in zip(*grid))))"],
    "25ff71a9": ["return grid[1:] + grid[:1]", "return grid[-1:] + grid[:-1]"],
    "3c9b0459": [MIRROR, FLIP, TRANSPOSE, ROTATE_180],
    "4c4377d9": ["return grid[::-1] + grid"],
    "6150a2bd": ["import numpy\nreturn numpy.rot90(grid, 2).tolist()", ROTATE_180],
    "62c24649": ["top = [row + row[::-1] for row in grid]\nreturn top + top[::-1]"],
    "67a3c6ac": [MIRROR],
    "68b16354": ["grid.reverse()", "grid.reverse()\nreturn grid"],
    "6d0aefbc": ["return [row + row[::-1] for row in grid]"],
    "74dd1130": ["return [list(row) for row in zip(*grid)", TRANSPOSE],
    "9172f3a0": [SCALE.format(3)],
    "a416b8f3": ["return [row * 2 for row in grid]"],
    "b1948b0a": [RECOLOR.format({6: 2})],
    "c59eb873": [SCALE.format(2)],
    "d511f180": [RECOLOR.format({5: 8}), RECOLOR.format({5: 8, 8: 5})],
    "ed36ccf7": ["return list(zip(*grid))[::-1]"],
}


def format_reply(body):
    return "Here:\n```python\ndef transform(grid):\n    " + body.replace("\n", "\n    ") + "\n```"


def run_synthesis(model, question=QUESTION):
    return evoproc.run_steps_stateful_minimal(
        build_program_synthesis(), question, "grid", "m", query_fn=model
    )


def build_model(*bodies):
    return ScriptedQuery(*map(format_reply, bodies))


def test_procedure_has_no_diagnostics():
    assert evoproc.check(build_program_synthesis()) == []


def test_pairs_are_structured_values_in_the_state():
    assert run_synthesis(build_model(MIRROR))["pairs"] == PAIRS


def test_revision_stops_when_all_pairs_are_solved():
    model = build_model(FLIP, MIRROR, IDENTITY)
    run_synthesis(model)
    assert len(model.calls) == 2


def test_revision_prompt_has_the_program_and_its_wrong_cells():
    model = build_model("return [[2, 1], [4, 0]]", MIRROR)
    run_synthesis(model)
    assert "return [[2, 1], [4, 0]]\n```\nExample 1: [1][1] is 0, expected 3\n" in model.calls[1][0]


def test_attempts_are_the_best_two_distinct_grids():
    almost_mirror = "return [grid[0][::-1], *grid[1:]]"
    state = run_synthesis(build_model("return [[0]]", almost_mirror, almost_mirror + " ", FLIP))
    assert [state["final_answer"], state["second_attempt"]] == [[[8, 7], [9, 0]], [[9, 0], [7, 8]]]


def test_program_that_fails_on_the_test_input_is_skipped():
    state = run_synthesis(build_model(FLIP, f"assert grid[0][0] != 7\n{MIRROR}"))
    assert state["final_answer"] == [[9, 0], [7, 8]]


def test_step_fails_if_no_program_returns_a_grid():
    with pytest.raises(StepFailure, match="none of 4 programs returns a grid"):
        run_synthesis(build_model(*["return None"] * 4))


def test_question_without_pairs_fails_before_any_call():
    with pytest.raises(StepFailure, match="no demonstration pairs"):
        run_synthesis(ScriptedQuery(), "What is 2 plus 3?")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (format_reply("return grid[1]"), "Example 1: returned [3, 4]; expected equally long"),
        (format_reply("return grid[1]"), "line 2, in transform\n    return grid[1]\nIndexError"),
        (format_reply("return grid[:1]"), "Example 1: expected 2 rows of 2, got 1 rows of 2\n12"),
        (format_reply(IDENTITY), "Example 2: correct"),
        ("def solve(grid): pass", "defines no function named 'transform'"),
        ("It is mirrored.", "SyntaxError"),
    ],
)
def test_feedback_names_the_error(reply, expected):
    assert expected in check_transform(reply, PAIRS, [])["feedback"]


def test_failing_example_usage_does_not_reject_the_function():
    assert check_transform(f"def transform(grid): {MIRROR}\ntransform(x)", PAIRS, [])["solved"]


def test_unmodified_soe_gives_the_same_state():
    text = evoproc.compile_to_yaml(build_program_synthesis())
    call_llm = evoproc.make_call_llm("m", query_fn=build_model(FLIP, MIRROR))
    state = evoproc.state_from_context(
        yaml.safe_load(text), run_soe_workflow(text, QUESTION, call_llm)
    )
    assert state == run_synthesis(build_model(FLIP, MIRROR))


class ReplayModel:
    """Replies with a task's next program only if the prompt shows the previous one."""

    def __init__(self, bodies_by_examples):
        self.bodies_by_examples = bodies_by_examples

    def complete(self, request):
        prompt = request.messages[-1][1]
        (bodies,) = (bodies for text, bodies in self.bodies_by_examples.items() if text in prompt)
        replies = [format_reply(body) for body in bodies]
        shown = [reply.removeprefix("Here:") in prompt for reply in replies]
        index = shown.index(True) + 1 if True in shown else 0
        if index == len(replies):
            return evoproc.Completion("def transform(", finish=Finish.CUT_OFF)
        return evoproc.Completion(replies[index])


def test_cut_off_revision_keeps_the_earlier_program():
    model = ReplayModel({format_pairs(PAIRS): [FLIP]})
    state = evoproc.run_steps_stateful_minimal(build_program_synthesis(), QUESTION, "grid", model)
    assert state["final_answer"] == [[9, 0], [7, 8]]


def test_replayed_programs_solve_twenty_arc_tasks(data, tmp_path, monkeypatch):
    monkeypatch.setattr("evoproc.sandbox.execution.MAX_INSTRUCTIONS", 10**9)  # one never ends
    (tmp_path / "tasks").mkdir()
    bodies_by_examples = {}
    for task_id, bodies in REPLAYED_PROGRAMS.items():
        text = (data / "arc_agi_1" / "training" / f"{task_id}.json").read_text()
        (tmp_path / "tasks" / f"{task_id}.json").write_text(text)
        bodies_by_examples[format_pairs(json.loads(text)["train"])] = bodies
    benchmark = evoproc.load_benchmark(tmp_path / "tasks", split="test")
    model = ReplayModel(bodies_by_examples)
    run = evoproc.evaluate(build_program_synthesis(), benchmark, tmp_path / "run", model=model)
    assert list(run.results["outcome"]) == ["correct"] * 21  # one task has two test inputs
