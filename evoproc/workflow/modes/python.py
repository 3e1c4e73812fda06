"""`mode: python`: the model writes a program, and the outputs are read from its execution.

The llm node runs each program, since a retry or a follow-up needs the model. The tool node votes.
"""

import dataclasses
import json
from functools import partial

from evoproc import sandbox
from evoproc.common.errors import InvalidReplyError, Outcome
from evoproc.models.base import Request
from evoproc.procedure import prompts
from evoproc.procedure.extraction import strip_thinking
from evoproc.procedure.extraction.python_code import extract_python_code
from evoproc.procedure.model import ANSWER, PROBLEM
from evoproc.procedure.schemas import as_text, get_value_kind
from evoproc.workflow.modes.context import StepContext, map_successful
from evoproc.workflow.modes.python_output import (
    is_ambiguous_number,
    read_output,
    remove_float_noise,
)
from evoproc.workflow.plan import Values
from evoproc.workflow.values import select_majority_sample

_SAMPLE_OUTPUTS = "sample_outputs"
_RETRY_PROMPT = "The program failed:\n{}\n\nReply with the whole corrected program."
_FOLLOW_UP_PROMPT = "The program printed:\n{}\n\n{}"
_MAX_SHOWN_OUTPUT_CHARS = 1000


def run_samples(context: StepContext) -> Values:
    """Return the outputs of each sample whose program succeeded."""
    return {
        _SAMPLE_OUTPUTS: map_successful(partial(_run_sample, context), context.build_requests())
    }


def select_outputs(context: StepContext) -> Values:
    """Return the majority's outputs, or nothing if the llm node abstained."""
    samples = context.fields[context.plan.replies_field].get(_SAMPLE_OUTPUTS)
    return select_majority_sample(context.plan, samples) if samples else {}


def _run_sample(context: StepContext, request: Request) -> Values:
    retries_left = context.plan.step.retries
    while True:
        reply = strip_thinking(context.request_text(request))
        request = _extend_chat(request, "assistant", reply)
        source = extract_python_code(reply)
        execution = _run_program(context, source)
        try:
            if execution.error:
                raise context.build_failure(_summarize_traceback(execution.error))
            return context.require_accepted(_read_outputs(context, request, source, execution))
        except InvalidReplyError as failure:
            if not retries_left:
                raise
            cause = execution.error or str(failure).removeprefix(f"{context.plan.label}: ")
        retries_left -= 1
        request = _extend_chat(request, "user", _RETRY_PROMPT.format(cause))


def _extend_chat(request: Request, role: str, content: str) -> Request:
    return dataclasses.replace(request, messages=(*request.messages, (role, content)))


def _run_program(context: StepContext, source: str) -> sandbox.Execution:
    names = context.plan.extra_outputs if context.plan.answers else list(context.plan.value_schemas)
    stored = context.memo.get_or_compute(
        "program",
        [source, context.inputs, names, sandbox.SANDBOX_VERSION],
        lambda: sandbox.run_script(source, context.inputs, names).model_dump(exclude_defaults=True),
    )
    return sandbox.Execution.model_validate(stored)


def _summarize_traceback(traceback: str) -> str:
    """Return the exception of `traceback`, after the line number of its innermost frame."""
    *frames, exception = traceback.split("\n")
    return f"{frames[-2].strip().partition(',')[0]}: {exception}" if len(frames) > 2 else exception


def _read_outputs(
    context: StepContext, request: Request, source: str, execution: sandbox.Execution
) -> Values:
    """Read the answer, or a step's only output, from what was printed; others from variables."""
    plan = context.plan
    values = json.loads(json.dumps(execution.variables), parse_float=_parse_float)
    name = plan.primary_name
    if not plan.answers and (values or len(plan.value_schemas) > 1):
        return context.build_outputs(values)
    schema, question = plan.value_schemas[name], as_text(context.inputs.get(PROBLEM, ""))
    for output in (execution.stdout, execution.value):
        value = read_output(output, schema, question, source)
        if value is None:
            continue
        if get_value_kind(schema) == "number" and is_ambiguous_number(output, question, source):
            return _ask_follow_up(context, request, output)
        return context.build_outputs(values | {name: value})
    printed = execution.stdout.strip()[-200:]
    raise context.build_failure(
        f"the program's output states no {ANSWER if plan.answers else name}: {printed!r}"
        if printed
        else "the program printed nothing",
        Outcome.NO_ANSWER,
    )


def _parse_float(numeral: str) -> float:
    return float(remove_float_noise(numeral))


def _ask_follow_up(context: StepContext, request: Request, output: str) -> Values:
    plan = context.plan
    question = prompts.build_follow_up(plan.step, plan.follow_up_schema)
    prompt = _FOLLOW_UP_PROMPT.format(output.strip()[-_MAX_SHOWN_OUTPUT_CHARS:], question)
    return context.request_follow_up((*request.messages, ("user", prompt)))
