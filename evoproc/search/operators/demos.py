"""Edits to a step's demos, drawn from worked solutions or from the procedure's own successes."""

from collections.abc import Sequence
from random import Random

from evoproc.evaluation.rollouts import Rollout
from evoproc.procedure.extraction.python_code import extract_python_code
from evoproc.procedure.model import PROBLEM, Demo, Mode, Procedure, Retrieve, Step
from evoproc.procedure.schemas import Schema
from evoproc.search.operators.context import EditContext, edits_model_step, replace_step
from evoproc.tasks.baselines import (
    COT_INSTRUCTION,
    DIRECT_INSTRUCTION,
    FEW_SHOT_DEMO_COUNT,
    build_few_shot_step,
)
from evoproc.tasks.benchmark import Example
from evoproc.tasks.solutions import build_demo

BOOTSTRAPPED_DEMO_COUNT = 3
_RETRIEVAL_COUNTS = (3, 6, 12)


def draw_worked_demos(
    pool: Sequence[Example], mode: Mode, schema: Schema, count: int, rng: Random, *, one_line: bool
) -> list[Demo]:
    drawn = rng.sample(pool, min(4 * count, len(pool)))  # not every solution makes a program
    demos = (build_demo(example, mode, schema, one_line=one_line) for example in drawn)
    return [demo for demo in demos if demo][:count]


def is_answering(procedure: Procedure, index: int) -> bool:
    """Return whether the step at `index` outputs an answer to the question."""
    return index == len(procedure.steps) - 1 or procedure.steps[index].outputs_an_answer


def draw_step_demos(
    procedure: Procedure, index: int, mode: Mode, context: EditContext
) -> list[Demo]:
    """Return worked demos in `mode`. They fit only a step from the question alone to the answer."""
    step = procedure.steps[index]
    fits = is_answering(procedure, index) and step.input_names == [PROBLEM]
    if not fits or step.retrieve or mode is Mode.CHOICE:
        return []
    pool, schema, rng = context.demo_pool, context.answer_schema, context.rng
    return draw_worked_demos(
        pool, mode, schema, FEW_SHOT_DEMO_COUNT, rng, one_line=rng.random() < 0.5
    )


def set_demos(step: Step, demos: Sequence[Demo]) -> Step:
    """A plain instruction follows the demos, which may hold no reasoning to imitate."""
    if (
        step.mode is Mode.PROSE
        and demos
        and step.description in (COT_INSTRUCTION, DIRECT_INSTRUCTION)
    ):
        step = step.but(description=build_few_shot_step(demos).description)
    if step.mode is Mode.PYTHON:  # the words around the code would be imitated, and paid for
        demos = [
            demo.but(reply=f"```python\n{extract_python_code(demo.reply).strip()}\n```")
            for demo in demos
        ]
    return step.but(demos=demos)


@edits_model_step
def replace_demos(procedure: Procedure, index: int, context: EditContext) -> Step | None:
    """A whole new set of worked demos. Different sets fail on different examples."""
    step = procedure.steps[index]
    demos = draw_step_demos(procedure, index, step.mode, context)
    return set_demos(step, demos) if demos else None


@edits_model_step
def bootstrap_demos(procedure: Procedure, index: int, context: EditContext) -> Step | None:
    """What the step read and replied on examples that the procedure got right."""
    if procedure.steps[index].retrieve or procedure.steps[index].mode is Mode.CHOICE:
        return None
    successes = [rollout for rollout in context.rollouts if rollout.correct]
    demos = list(
        filter(
            None,
            (make_trace_demo(rollout, index) for rollout in successes[: FEW_SHOT_DEMO_COUNT * 2]),
        )
    )
    chosen = context.rng.sample(demos, min(BOOTSTRAPPED_DEMO_COUNT, len(demos)))
    return set_demos(procedure.steps[index], chosen) if chosen else None


def retrieve_demos(procedure: Procedure, context: EditContext) -> Procedure | None:
    """The last step retrieves its demos for each question, or another number of them."""
    index, step = len(procedure.steps) - 1, procedure.steps[-1]
    is_editable = step.mode in (Mode.JSON, Mode.PROSE, Mode.CHOICE) and not step.frozen
    if not is_editable or step.input_names != [PROBLEM]:
        return None
    count = context.rng.choice(_RETRIEVAL_COUNTS)
    retrieve = step.retrieve.but(count=count) if step.retrieve else Retrieve(count=count)
    pooled = procedure.but(demo_pool=procedure.demo_pool or context.retrieval_pool)
    return replace_step(pooled, index, step.but(retrieve=retrieve, demos=()))


def make_trace_demo(rollout: Rollout, step_index: int) -> Demo | None:
    """Return what the step read and replied, unless it failed or made several calls."""
    record = rollout.steps[step_index]
    if len(record.replies) != 1 or record.error:
        return None
    return Demo(inputs=record.inputs, reply=record.replies[0].strip(), source=rollout.example.id)
