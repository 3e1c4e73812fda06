"""The modes that call no model, and the collection of a subprocedure's outputs."""

import contextlib
import json
from typing import Any

from evoproc.common.errors import Outcome, ProcedureError, StepFailure
from evoproc.procedure.expressions.arithmetic import evaluate_expression
from evoproc.procedure.model import ANSWER, FINAL
from evoproc.procedure.retrieval.demo_pool import get_demo_pool
from evoproc.procedure.schemas import get_answer_field, get_value_kind
from evoproc.procedure.voting import (
    canonicalize_answer,
    find_majority_index,
    find_weighted_majority,
)
from evoproc.workflow.modes.context import StepContext
from evoproc.workflow.plan import Values
from evoproc.workflow.retrieval import get_row_answer
from evoproc.workflow.tools import ToolError
from evoproc.workflow.values import EXTRA_OUTPUTS_SUFFIX, coerce_value, find_second_attempt


def compute_constant(context: StepContext) -> Values:
    return context.build_scored_outputs(context.plan.step.constant, confidence=None)


def compute_formula(context: StepContext) -> Values:
    with context.catch_expression_errors():
        value = evaluate_expression(context.plan.step.formula or "", context.inputs)
    return _build_accepted_outputs(context, {context.plan.primary_name: value})


def compute_vote(context: StepContext) -> Values:
    """Return the majority of the step's inputs, with the extra outputs of the winning voter."""
    plan = context.plan
    values = {name: coerce_value(v, plan.primary_schema) for name, v in context.inputs.items()}
    voters = [name for name, value in values.items() if value is not None]
    if not voters:
        raise context.build_failure("there is no answer to vote on", Outcome.NO_ANSWER)
    votes = [values[name] for name in voters]
    index = find_majority_index(votes)
    outputs = _get_extra_outputs(context, voters[index]) | {plan.primary_name: votes[index]}
    runner_up = find_second_attempt(plan, votes, votes[index])
    return _build_accepted_outputs(context, outputs | runner_up)


def _get_extra_outputs(context: StepContext, voter: str) -> Values:
    """Return the outputs that the answer schema requires beside the answer, from `voter`."""
    plan, name = context.plan, voter + EXTRA_OUTPUTS_SUFFIX
    if plan.answers and plan.extra_outputs:
        for field in plan.sources[voter]:
            if name in (outputs := context.fields.get(field, {})):
                return dict(outputs[name])
    return {}


def compute_neighbor_vote(context: StepContext) -> Values:
    """Return the answer with the highest total weight among the retrieved rows."""
    plan, neighbors = context.plan, context.neighbors
    weights = get_demo_pool(str(plan.demo_pool_digest)).compute_vote_weights(neighbors)
    votes = [
        (answer, weight)
        for neighbor, weight in zip(neighbors, weights, strict=True)
        if (answer := get_row_answer(plan, neighbor.row)) is not None
    ]
    if not votes:
        raise context.build_failure("no retrieved row has a valid answer", Outcome.NO_ANSWER)
    is_label = "enum" in plan.primary_schema
    keys = [repr(answer) if is_label else canonicalize_answer(answer) for answer, _ in votes]
    index, total_weight = find_weighted_majority(keys, [weight for _, weight in votes])
    return context.build_scored_outputs(votes[index][0], min(1.0, max(0.0, total_weight)))


def call_tool(context: StepContext) -> Values:
    label, tool_name = context.plan.label, context.plan.step.tool
    if context.tool is None:
        raise ProcedureError(f"{label}: no tool named {tool_name!r} is registered")
    try:
        returned = context.tool.function(**context.inputs)
    except ToolError as error:
        raise context.build_failure(str(error)) from None
    try:
        result = json.loads(json.dumps(returned, allow_nan=False))
    except (TypeError, ValueError) as error:
        message = f"{label}: the tool {tool_name!r} must return JSON data: {error}"
        raise ProcedureError(message) from None
    return build_outputs_from_result(context, result)


def collect_child_outputs(context: StepContext) -> Values:
    """Return the outputs of a `workflow` step: the inputs of its subprocedure's last node."""
    if context.plan.answers:
        return compute_vote(context)
    return _build_accepted_outputs(context, context.inputs)


def build_outputs_from_result(context: StepContext, result: Any) -> Values:
    """Return the outputs in the `result` of a tool or an SOE config: an object, or one value."""
    plan = context.plan
    if not isinstance(result, dict):
        return _build_accepted_outputs(context, {plan.primary_name: result})
    if not plan.answers:
        has_outputs = bool(result.keys() & set(plan.step.output_names))
        values = result if has_outputs else {plan.primary_name: result}
        return _build_accepted_outputs(context, values)
    answer_field = get_answer_field(plan.reply_schema)
    if answer_field in result:
        with contextlib.suppress(StepFailure):  # `result` may match the whole answer schema
            return context.require_accepted(context.validate_reply(result))
    names = [answer_field, *plan.step.output_names, FINAL]
    if get_value_kind(plan.primary_schema) != "other":  # else `answer` may be a key of the answer
        names.append(ANSWER)
    answer = next((result[name] for name in names if name in result), result)
    extra_outputs = {name: result[name] for name in plan.extra_outputs if name in result}
    return _build_accepted_outputs(context, extra_outputs | {ANSWER: answer})


def _build_accepted_outputs(context: StepContext, values: Values) -> Values:
    return context.require_accepted(context.build_outputs(values))
