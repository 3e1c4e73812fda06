"""Running a procedure on one question, through SOE's `orchestrate`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from evoproc.common.errors import ProcedureError, StepFailure
from evoproc.procedure.diagnostics import require_runnable
from evoproc.procedure.model import PROBLEM, Procedure, Step
from evoproc.procedure.named_inputs import INPUTS_FIELD, Problem, build_initial_state
from evoproc.procedure.schemas import Schema
from evoproc.workflow.nodes.prepared import PreparedConfig, prepare_config
from evoproc.workflow.nodes.runtime import Runtime
from evoproc.workflow.plan import Values, list_named_inputs, plan_steps
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.tool_calls import ToolCaller, find_signature_mismatch
from evoproc.workflow.tools import Tool, Tools
from evoproc.workflow.trace import StepTrace, Tracer


@dataclass
class Execution:
    """One procedure on one question. `failure` is set if a step gave no usable output."""

    state: Values
    steps: list[StepTrace] = field(default_factory=list)
    failure: StepFailure | None = None


def require_tools(procedure: Procedure, tools: Tools) -> None:
    """Check the tool calls of `procedure` against `tools`, and validate any SOE config in it."""
    for step in procedure.list_all_steps():
        missing = [name for name in filter(None, (step.tool, *step.tools)) if name not in tools]
        missing += prepare_config(step.soe).find_missing_tools(tools) if step.soe else []
        if missing:
            raise ProcedureError(
                f"no tool named {missing[0]!r} is registered;"
                " give its file with --tools or `tools`, or call evoproc.register_tool first"
            )
        for name, parameters in _list_fixed_calls(step):
            keywords = dict.fromkeys(parameters)
            if name in tools and (mismatch := find_signature_mismatch(tools[name], (), keywords)):
                raise ProcedureError(
                    f"the tool {name!r} cannot be called with {list(keywords)}: {mismatch}"
                )


def select_used_tools(procedures: Iterable[Procedure], tools: Tools) -> Tools:
    """Return those of `tools` that `procedures` can call. SOE's built-in tools can call any."""
    used: dict[str, Tool] = {}
    for procedure in procedures:
        if any(step.soe and step.soe.uses_built_ins for step in procedure.list_all_steps()):
            return tools
        used |= {name: tools[name] for name in procedure.tool_names if name in tools}
    return used


def _list_fixed_calls(step: Step) -> Iterator[tuple[str, Iterable[str]]]:
    """Yield the tool and the parameter names of each call whose parameters no model chooses."""
    if step.tool:
        yield step.tool, step.input_names
    for _, node in step.soe.iterate_nodes() if step.soe else ():
        parameters = node.get("parameters", None if "context_parameter_field" in node else {})
        if "tool_name" in node and isinstance(parameters, dict):
            yield node["tool_name"], parameters


class Workflow:
    """A procedure compiled and validated once, to be run on many questions from many threads."""

    def __init__(
        self, procedure: Procedure, answer_schema: Schema, ignore: tuple[str, ...] = ()
    ) -> None:
        require_runnable(procedure, ignore)
        self.procedure = procedure
        self._has_tools = bool(procedure.tool_names)
        plans = plan_steps(procedure, answer_schema)
        self._required_inputs = list_named_inputs(plans)
        self._config = PreparedConfig.from_plans(plans)

    def run(
        self,
        problem: Problem,
        executor: StepExecutor,
        on_step: Callable[[StepTrace], None] | None = None,
    ) -> Execution:
        """Run the procedure on `problem`, and call `on_step` with each trace as it ends.

        A step's failure is returned in the result. Any other exception, such as an outage from a
        model of `executor`, is raised unchanged.
        """
        state = build_initial_state(problem, self.procedure.inputs, self._required_inputs)
        context: Values = {PROBLEM: state[PROBLEM]}
        if len(state) > 1:
            context[INPUTS_FIELD] = dict(state)
        if self._has_tools:
            executor = replace(executor, tool_caller=ToolCaller(executor.memo, state[PROBLEM]))
        execution, tracer = Execution(state), Tracer(on_step)
        try:
            Runtime(self._config, executor, tracer).run_config(context)
        except StepFailure as failure:
            execution.failure = failure
        execution.steps = list(tracer.iter_traces())
        if execution.failure:
            execution.steps[-1].error = str(execution.failure)
        for trace in execution.steps:
            if not trace.inner:
                execution.state.update(trace.outputs)
        return execution
