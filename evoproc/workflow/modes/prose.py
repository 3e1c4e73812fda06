"""`mode: prose`: the model writes freely, and the outputs are read from its text."""

import contextlib
from functools import partial

from evoproc.common.errors import InvalidReplyError, Outcome, StepFailure
from evoproc.models.base import Request
from evoproc.procedure import prompts
from evoproc.procedure.expressions.arithmetic_correction import correct_arithmetic
from evoproc.procedure.extraction import strip_thinking
from evoproc.procedure.model import ANSWER, PROBLEM
from evoproc.procedure.schemas import as_text, get_value_kind
from evoproc.workflow.modes.context import StepContext
from evoproc.workflow.plan import StepPlan, Values
from evoproc.workflow.values import read_value


def ask_prose(context: StepContext) -> Values:
    context = context.restrict_labels()
    return context.vote_on_samples(partial(_run_sample, context), context.build_requests())


def _run_sample(context: StepContext, request: Request) -> Values:
    text = strip_thinking(context.request_text(request))
    if not text:
        raise context.build_failure("the reply is empty", Outcome.NO_ANSWER)
    question = as_text(context.inputs.get(PROBLEM, ""))
    if context.plan.step.recompute:
        text = correct_arithmetic(text, question)
    if values := _read_values(context.plan, text, question):
        with contextlib.suppress(InvalidReplyError):  # such as 2.5 for an integer
            return context.build_outputs(values)
    try:
        return _ask_follow_up(context, request, text)
    except StepFailure as failure:
        raise type(failure)(f"{failure} (the prose stated no answer)", Outcome.NO_ANSWER) from None


def _read_values(plan: StepPlan, text: str, question: str) -> Values | None:
    """Return the values in `text`. A text output takes all of it, and a typed one is parsed.

    Return None if a value is not stated, or if there are two text or two typed outputs.
    """
    text_names = [
        name for name, schema in plan.value_schemas.items() if get_value_kind(schema) == "text"
    ]
    if plan.answers and ANSWER in text_names:
        text_names.remove(ANSWER)
    typed = {
        name: read_value(text, schema, question)
        for name, schema in plan.value_schemas.items()
        if name not in text_names
    }
    if len(text_names) > 1 or len(typed) > 1 or None in typed.values():
        return None
    return dict.fromkeys(text_names, text) | typed


def _ask_follow_up(context: StepContext, request: Request, text: str) -> Values:
    plan = context.plan
    follow_up = prompts.build_follow_up(plan.step, plan.follow_up_schema)
    return context.request_follow_up((*request.messages, ("assistant", text), ("user", follow_up)))
