"""The work of each compiled node, given the models and tools of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evoproc.common.errors import InvalidReplyError, MissingValueError, Outcome, StepFailure
from evoproc.models.base import Model
from evoproc.procedure import prompts
from evoproc.procedure.expressions.arithmetic import ExpressionError, evaluate_expression
from evoproc.procedure.model import PROBLEM
from evoproc.store.memo import NULL_MEMO, Memo
from evoproc.workflow.modes import MODES
from evoproc.workflow.modes.context import StepContext, StepFunction
from evoproc.workflow.plan import Fields, StepPlan, Values
from evoproc.workflow.tool_calls import ToolCaller
from evoproc.workflow.tools import Tool, Tools
from evoproc.workflow.trace import StepTrace


@dataclass(frozen=True)
class StepExecutor:
    models: Mapping[str | None, Model]  # by a step's `model`; None is the default
    seed: int = 1234
    tools: Tools = field(default_factory=dict)
    strict_missing: bool = True
    memo: Memo = NULL_MEMO
    tool_caller: ToolCaller = field(default_factory=ToolCaller)

    def bind_tool(self, name: str) -> Tool:
        """Return the tool `name`, with its calls stored and its errors classified."""
        return self.tool_caller.bind_tool(name, self.tools[name])

    def should_run(self, plan: StepPlan, fields: Fields, trace: StepTrace) -> bool:
        """Evaluate the step's `when` on `fields`, and record in `trace` whether it is skipped."""
        try:
            values = plan.get_visible_values(fields)
            trace.skipped = not _evaluate_condition(plan, plan.step.when or "true", values)
        except StepFailure:
            if not (plan.inner and plan.abstains):
                raise
            trace.skipped = True  # an earlier step of a subprocedure that may abstain has failed
        return not trace.skipped

    def run_llm_node(
        self,
        plan: StepPlan,
        fields: Fields,
        trace: StepTrace,
        prompt: str | None = None,
        ask: StepFunction | None = None,
    ) -> Values:
        """Return the node's output. `prompt` overrides the step's, and `ask` the mode's handler."""
        handlers = MODES[plan.step.mode]
        context = self._build_step_context(plan, fields, trace, prompt)
        output = _run_step_function(ask or handlers.ask, context)
        if not handlers.compute:
            trace.outputs = output
        return output

    def run_tool_node(self, plan: StepPlan, fields: Fields, trace: StepTrace) -> Values:
        context = self._build_step_context(plan, fields, trace)
        trace.outputs = _run_step_function(MODES[plan.step.mode].compute, context)
        return trace.outputs

    def collect_child_inputs(self, plan: StepPlan, fields: Fields, trace: StepTrace) -> Values:
        """Return the initial state of the subprocedure of `plan`."""
        return _run_step_function(_build_child_state, self._build_step_context(plan, fields, trace))

    def count_round(self, plan: StepPlan, fields: Fields) -> Values:
        """Return the number of completed rounds, and whether the step runs again."""
        repeat, outputs = plan.step.repeat, fields.get(plan.field, {})
        assert repeat
        round_count = plan.get_round_count(fields) + 1
        runs_again = bool(outputs) and round_count < repeat.times  # not after it has abstained
        if runs_again and repeat.until:
            runs_again = not _evaluate_condition(plan, repeat.until, plan.with_answer(outputs))
        return {"rounds": round_count, "again": runs_again}

    def _build_step_context(
        self, plan: StepPlan, fields: Fields, trace: StepTrace, prompt: str | None = None
    ) -> StepContext:
        tool_name = plan.step.tool
        tool = self.bind_tool(tool_name) if tool_name and tool_name in self.tools else None
        model = self.models.get(plan.step.model)
        return StepContext(
            plan, fields, trace, model, self.seed, tool, self.strict_missing, prompt, self.memo
        )


def _build_child_state(context: StepContext) -> Values:
    question = prompts.format_inputs_as_question(context.plan.step, context.inputs)
    return {PROBLEM: question} | context.inputs


def _evaluate_condition(plan: StepPlan, condition: str, values: Values) -> bool:
    try:
        return bool(evaluate_expression(condition, values))
    except ExpressionError as error:
        raise InvalidReplyError(f"{plan.label}: {error}") from None


def _run_step_function(function: StepFunction | None, context: StepContext) -> Values:
    """Return the output of `function`, or an empty one if it fails and the step may abstain."""
    assert function, "the compiler emits only the nodes for which a mode has a handler"
    plan, trace = context.plan, context.trace
    try:
        if context.prompt is not None:  # an edited prompt need not use the declared inputs
            trace.inputs = plan.get_visible_values(context.fields)
            return function(context)
        trace.inputs = plan.get_inputs(context.fields)
        if plan.step.calls_model and plan.step.inputs and not trace.inputs:
            message = f"{plan.label}: all of its inputs are absent"
            raise MissingValueError(message, Outcome.NO_ANSWER)
        return function(context)
    except StepFailure as failure:
        trace.error = str(failure)
        if not plan.abstains:
            raise
        return {}
