"""Edits that the proposer writes after reading failures: one instruction, or a whole procedure."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from evoproc.common.errors import InputError
from evoproc.evaluation.rollouts import Rollout, StepRecord
from evoproc.models.base import Finish
from evoproc.procedure.extraction import read_json
from evoproc.procedure.loading import load_procedure
from evoproc.procedure.model import FINAL, PROBLEM, Mode, Procedure, Step
from evoproc.procedure.repair import repair
from evoproc.procedure.schemas import Schema, as_text, build_object_schema
from evoproc.search.operators.context import (
    EditContext,
    RejectedProposal,
    list_editable_indices,
    replace_step,
)

_TEXT: Schema = {"type": "string"}
_NAMES: Schema = {"type": "array", "items": _TEXT}
_MODE: Schema = {"type": "string", "enum": [Mode.PROSE, Mode.JSON, Mode.PYTHON]}
_STEP = build_object_schema(
    {"stepDescription": _TEXT, "mode": _MODE, "inputs": _NAMES, "output": _NAMES}
)
_PROCEDURE = build_object_schema({"steps": {"type": "array", "items": _STEP}})

_INSTRUCTION_REQUEST = (
    "An assistant follows the steps below, and failed on the questions after them."
    " Reply in JSON with: step (the number of the step at fault), instruction (its whole new"
    " instruction. Keep what works, add the rules that the failures and their feedback teach,"
    " and leave out the details of these questions)."
)
_PROCEDURE_REQUEST = (
    "An assistant follows the steps below, and failed on the questions after them. Write better"
    " steps for new questions of this kind. Reply in JSON with: steps, each with stepDescription,"
    " mode (prose, json, or python for a program that is run), inputs and output (lists of variable"
    f" names). Step 1 reads only {PROBLEM}. A later step reads {PROBLEM} or outputs of earlier"
    f" steps. The last step's output is {FINAL}."
)
# Model-written. Without an example, a small model repeats the request as its proposal.
_EXAMPLE_FAILURE = (
    "Step 1: Give the date.\n\n"
    "Question: Which day follows 31 May?\nStep 1 replied: 32 May\nCorrect answer: 1 June"
)
_EXAMPLE_INSTRUCTION = "Recall how long the month is, then give the date."
_EXAMPLE_STEP = {
    "stepDescription": _EXAMPLE_INSTRUCTION,
    "mode": "prose",
    "inputs": [PROBLEM],
    "output": [FINAL],
}


class ProcedureView(NamedTuple):
    """A procedure as numbered instructions, which are its steps' or its SOE nodes'."""

    list_instructions: Callable[[Procedure], list[str]]
    get_records: Callable[[Rollout], Sequence[StepRecord]]  # one for each instruction
    editable_indices: Sequence[int]


def has_failure(context: EditContext) -> bool:
    return any(not rollout.correct for rollout in context.rollouts)


def rewrite_instruction(procedure: Procedure, context: EditContext) -> Procedure | None:
    """The proposer names the step at fault, and rewrites its instruction at any length."""
    view = _build_step_view(procedure)
    if not has_failure(context) or not view.editable_indices:
        return None
    index, instruction = propose_instruction(procedure, view, context)
    return replace_step(procedure, index, procedure.steps[index].but(description=instruction))


def propose_instruction(
    procedure: Procedure, view: ProcedureView, context: EditContext
) -> tuple[int, str]:
    """Return the index of an instruction and its new text, or raise `RejectedProposal`."""
    numbers = [str(index + 1) for index in view.editable_indices]
    schema = build_object_schema(
        {"step": {"type": "string", "enum": numbers}, "instruction": _TEXT}
    )
    example = {"step": "1", "instruction": _EXAMPLE_INSTRUCTION}
    reply = _ask_proposer(_INSTRUCTION_REQUEST, schema, example, procedure, view, context)
    number, instruction = str(reply.get("step")), reply.get("instruction")
    if number not in numbers or not isinstance(instruction, str) or not instruction.strip():
        raise RejectedProposal("invalid reply")
    return int(number) - 1, instruction.strip()


def rewrite_procedure(procedure: Procedure, context: EditContext) -> Procedure | None:
    """The proposer writes all steps anew. One whose instruction it repeats keeps its other keys."""
    if not has_failure(context) or not all(step.calls_model for step in procedure.steps):
        return None

    def list_instructions(shown: Procedure) -> list[str]:
        return [
            f"{step.description} [{step.mode}: {step.input_names} -> {step.output_names}]"
            for step in shown.steps
        ]

    view = _build_step_view(procedure)._replace(list_instructions=list_instructions)
    example = {"steps": [_EXAMPLE_STEP]}
    reply = _ask_proposer(_PROCEDURE_REQUEST, _PROCEDURE, example, procedure, view, context)
    known = {step.description: step for step in procedure.steps}
    try:
        written = repair(load_procedure({"steps": reply.get("steps"), "inputs": procedure.inputs}))
    except InputError:
        raise RejectedProposal("invalid reply") from None

    def resolve_step(step: Step) -> Step:
        """Only the schema's keys are taken, so a reply cannot name a tool or hold a template."""
        old = known.get(step.description)
        if old and (old.mode, old.input_names) == (step.mode, step.input_names):
            return old if old.output_names == step.output_names else old.but(outputs=step.outputs)
        if step.mode not in _MODE["enum"]:
            raise RejectedProposal("invalid reply")
        keys = {key: getattr(step, key) for key in ("description", "mode", "inputs", "outputs")}
        return Step(**keys, model=procedure.steps[-1].model)

    return procedure.with_steps(*map(resolve_step, written.steps))


def _build_step_view(procedure: Procedure) -> ProcedureView:
    return ProcedureView(
        lambda shown: [step.description for step in shown.steps],
        lambda rollout: rollout.steps,
        list_editable_indices(procedure),
    )


def _ask_proposer(
    request: str,
    schema: Schema,
    example_reply: object,
    procedure: Procedure,
    view: ProcedureView,
    context: EditContext,
) -> dict[str, Any]:
    """Ask with as many whole failures as the proposer's context holds."""
    instructions = view.list_instructions(procedure)
    header = [f"Task: {context.task}"] * bool(context.task)
    header += [f"Step {number}: {text}" for number, text in enumerate(instructions, 1)]
    history = "\n".join(_format_history(instructions, view, context))
    traces = list(_format_failures(view, context))
    example = (f"{request}\n\n{_EXAMPLE_FAILURE}", json.dumps(example_reply))
    while True:
        sections = filter(None, [request, "\n".join(header), history, *traces])
        reply = context.ask("\n\n".join(sections), schema, [example])
        if reply.finish != Finish.PROMPT_TOO_LONG or (len(traces) == 1 and not history):
            break
        traces, history = traces[: max(1, len(traces) // 2)], ""
    if reply.finish != Finish.STOP:
        raise RejectedProposal(reply.finish.replace("_", " "))
    try:
        document = read_json(reply.text)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise RejectedProposal("invalid reply")
    return document


def _format_history(current: Sequence[str], view: ProcedureView, context: EditContext) -> list[str]:
    """Return the latest instructions that were tried and are not in `current`."""
    lines: list[str] = []
    for edit in reversed(context.history):
        if len(lines) >= context.reflection.history_count:
            break
        known = {*current, *view.list_instructions(edit.parent)}
        lines += [
            f"Already tried for step {number} ({edit.verdict}): {text}"
            for number, text in enumerate(view.list_instructions(edit.child), 1)
            if text not in known
        ]
    return lines[::-1]


def _format_failures(view: ProcedureView, context: EditContext) -> Iterator[str]:
    failures = [rollout for rollout in context.rollouts if not rollout.correct]
    char_count = 0
    for index, rollout in enumerate(failures[: context.reflection.failure_count]):
        lines = [f"Question: {rollout.example.question}"]
        for number, record in enumerate(view.get_records(rollout), 1):
            lines += [f"Step {number} replied: {reply}" for reply in record.replies[:1]]
            lines += [f"Step {number} failed: {record.error}"] * bool(record.error)
        if rollout.example.target is not None:
            lines.append(f"Correct answer: {as_text(rollout.example.target)}")
        lines += [f"Feedback: {rollout.feedback}"] * bool(rollout.feedback)
        trace = "\n".join(lines)
        char_count += len(trace)
        if index and char_count > context.reflection.max_trace_chars:
            return
        yield trace
