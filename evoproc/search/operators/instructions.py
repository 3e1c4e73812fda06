"""Edits to how one step is asked. None of them needs a model."""

from evoproc.procedure.model import PROBLEM, Demo, Mode, Procedure, Step
from evoproc.procedure.prompts import get_labels
from evoproc.procedure.schemas import get_graded_schema
from evoproc.search.operators.context import EditContext, edits_model_step
from evoproc.search.operators.demos import draw_step_demos, is_answering, set_demos
from evoproc.tasks.baselines import COT_INSTRUCTION, DIRECT_INSTRUCTION, build_answer_step

DEFAULT_INSTRUCTIONS = {
    Mode.JSON: DIRECT_INSTRUCTION,
    Mode.PROSE: COT_INSTRUCTION,
    Mode.CHOICE: "",
    Mode.PROGRAM: "Solve the problem.",
    Mode.PYTHON: "Explain each step in a comment.",  # told to solve it, a small model writes prose
}
# Model-written. Each gives different reasoning, and so different errors.
APPROACHES = (
    "Think it through carefully, and explain each step.",
    "Work out the solution in numbered steps.",
    "Explain how to solve this, showing all of your working.",
    "Reason carefully, and check each step before you go on.",
    "Break the problem into smaller parts, and solve each in turn.",
    "Explain the solution as a teacher would to a student.",
    "Read the problem closely, then reason your way to the solution.",
    "Make a plan, then carry it out one step at a time.",
    "Write a clear and complete solution.",
    "Go through the details one at a time, and keep track of what you know.",
)
PYTHON_APPROACHES = (
    "Give each quantity a clear name.",
    "Use every fact that the problem gives.",
    "Start from the given numbers.",
)
_BUILTIN_INSTRUCTIONS = {
    Mode.PROSE: (DEFAULT_INSTRUCTIONS[Mode.PROSE], *APPROACHES),
    Mode.PYTHON: (DEFAULT_INSTRUCTIONS[Mode.PYTHON], *PYTHON_APPROACHES),
}
_CODE_ONLY = "Reply only with a short Python program that prints the answer."
_WITH_TOOLS = "Solve the problem. Use a tool wherever one helps."
_MAX_TOOLS = 3  # a small model chooses badly among more
# Model-written, and unrelated to any task. Without it, a small model ignores the request for code.
_FORMAT_DEMO = Demo(
    inputs={PROBLEM: "How many different letters are in the word banana?"},
    reply='```python\nletters = set("banana")\nprint(len(letters))\n```',
)


def make_format_demo_step() -> Step:
    """Return a Python step with one demo that shows only the form of the reply."""
    return build_answer_step(_CODE_ONLY, mode=Mode.PYTHON, demos=(_FORMAT_DEMO,), retries=1)


def _has_builtin_instruction(step: Step) -> bool:
    return step.description in (
        *DEFAULT_INSTRUCTIONS.values(),
        *APPROACHES,
        *PYTHON_APPROACHES,
        _CODE_ONLY,
    )


@edits_model_step
def change_mode(procedure: Procedure, index: int, context: EditContext) -> Step:
    step = procedure.steps[index]
    modes = [Mode.PROSE, Mode.JSON]
    is_numeric = all(variable.type in ("number", "integer") for variable in step.outputs)
    if is_answering(procedure, index):
        is_numeric = context.is_numeric
        modes += [Mode.CHOICE] * bool(get_labels(get_graded_schema(context.answer_schema)))
    if is_numeric or is_answering(procedure, index):
        modes += [Mode.PYTHON, *[Mode.PROGRAM] * is_numeric]
    mode = context.rng.choice([mode for mode in modes if mode is not step.mode])
    step = step.but(
        mode=mode,
        recompute=is_numeric and mode is Mode.PROSE,
        retries=int(mode is Mode.PYTHON),
        samples=1 if mode is Mode.CHOICE else step.samples,
        retrieve=None if mode in (Mode.PYTHON, Mode.PROGRAM) else step.retrieve,
        permutations=1,
        tools=(),
        max_calls=None,
    )
    if _has_builtin_instruction(step):
        step = step.but(description=DEFAULT_INSTRUCTIONS[mode])
    # The old demos show the old form of reply.
    return set_demos(step, draw_step_demos(procedure, index, mode, context))


@edits_model_step
def change_approach(procedure: Procedure, index: int, context: EditContext) -> Step | None:
    """Another built-in instruction, before or after the inputs. A user's own wording is kept."""
    step = procedure.steps[index]
    if not (instructions := _BUILTIN_INSTRUCTIONS.get(step.mode)):
        return None
    user_text = step.description
    for instruction in instructions:
        user_text = user_text.removesuffix(instruction).rstrip()
    description = f"{user_text} {context.rng.choice(instructions)}".lstrip()
    return step.but(description=description, inputs_first=context.rng.random() < 0.5)


@edits_model_step
def change_model(procedure: Procedure, index: int, context: EditContext) -> Step | None:
    step = procedure.steps[index]
    others = [name for name in context.models if name != step.model]
    return step.but(model=context.rng.choice(others)) if others else None


@edits_model_step
def make_agent(procedure: Procedure, index: int, context: EditContext) -> Step:
    step = procedure.steps[index]
    count = context.rng.randint(1, min(_MAX_TOOLS, len(context.tools)))
    return step.but(
        description=_WITH_TOOLS if _has_builtin_instruction(step) else step.description,
        mode=Mode.AGENT,
        tools=sorted(context.rng.sample(context.tools, count)),
        demos=(),
        samples=1,
        recompute=False,
        retries=0,
        retrieve=None,
        permutations=1,
    )
