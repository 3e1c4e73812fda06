"""The baseline `program-synthesis`, for tasks with demonstration pairs of grids.

Its rounds are separate top-level steps and not a loop, so the search can edit each on its own.
"""

from functools import partial

from evoproc.procedure.model import FINAL, PROBLEM, Demo, Mode, Procedure, Step
from evoproc.procedure.questions.grid_tasks import format_pairs

PROGRAM_SYNTHESIS = "program-synthesis"
REVISION_COUNT = 3

_RULES = (
    "A grid is a list of rows of integers. Use only the standard library."
    " Put the whole program in one code block."
)
_WRITE_INSTRUCTION = (
    "One rule turns each input grid into its output."
    f" Write a Python function transform(grid) that applies it. {_RULES}"
)
_REVISE_INSTRUCTION = (
    "The Python function transform(grid) should turn each input grid into its output, but it fails."
    f" Correct it. {_RULES}"
)
# Model-written, and from no benchmark. It shows only the form of a reply.
_FORMAT_DEMO = Demo(
    inputs={
        "examples": "\n" + format_pairs([{"input": [[1, 0], [0, 3]], "output": [[2, 0], [0, 4]]}])
    },
    reply=(
        "```python\ndef transform(grid):\n"
        "    return [[cell + 1 if cell else 0 for cell in row] for row in grid]\n```"
    ),
)
_TYPES = {"pairs": "array", "test_input": "array", "programs": "array", "solved": "boolean"}


def build_program_synthesis(revision_count: int = REVISION_COUNT) -> Procedure:
    """Return a procedure that writes `transform`, and revises it up to `revision_count` times."""
    parse = _build_step(
        Mode.TOOL, PROBLEM, "pairs test_input examples empty_reply", tool="parse_pairs"
    )
    write = _build_step(
        Mode.PROSE, "examples", "draft", description=_WRITE_INSTRUCTION, demos=[_FORMAT_DEMO]
    )
    revise = _build_step(Mode.PROSE, "examples feedback", "draft", description=_REVISE_INSTRUCTION)
    # A vote lets the model's step abstain, so a reply that is cut off does not fail the question.
    select = partial(_build_step, Mode.VOTE, outputs="reply")
    check = partial(_build_step, Mode.TOOL, tool="check_transform")
    steps = [parse, write, select("draft empty_reply")]
    steps.append(check("reply pairs", "programs feedback solved" if revision_count else "programs"))
    for remaining_count in reversed(range(revision_count)):
        outputs = "programs feedback solved" if remaining_count else "programs"
        revision = (revise, select("draft reply"), check("reply pairs programs", outputs))
        steps += [step.but(when="not solved") for step in revision]
    steps.append(_build_step(Mode.TOOL, "programs test_input", FINAL, tool="apply_best_programs"))
    return Procedure(name=PROGRAM_SYNTHESIS, answer="grid", steps=(parse,)).with_steps(*steps)


def _build_step(mode: Mode, inputs: str, outputs: str, **keys: object) -> Step:
    """Return a step from space-separated variable names. One that calls no model is frozen."""
    variables = [
        {"name": name, "type": None if name == FINAL else _TYPES.get(name, "string")}
        for name in outputs.split()
    ]
    frozen = mode is not Mode.PROSE
    return Step.model_validate(
        {"mode": mode, "inputs": inputs.split(), "outputs": variables, "frozen": frozen} | keys
    )
