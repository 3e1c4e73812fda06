"""The runtime: one question through one SOE config, whether compiled or user-written.

SOE's broker routes the signals and keeps the context. The runtime is registered as the caller of
every node type. It passes a node to SOE's own caller, unless the node comes straight from the
compiler: then it calls the handler directly, which skips rendering and parsing an envelope.
"""

import contextlib
import contextvars
import json
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import soe
from soe.nodes.agent.factory import create_agent_node_caller
from soe.nodes.lib.context import save_output_to_context

from evoproc.common.errors import InvalidReplyError, Outcome
from evoproc.procedure import prompts
from evoproc.procedure.model import PROBLEM
from evoproc.procedure.named_inputs import INPUTS_FIELD
from evoproc.procedure.soe_format.config import EXTENSION_KEY, Node, get_model_name
from evoproc.workflow.compiler import CONTROL_NODE_NAME, INTERNAL_TOOLS, select_router_signal
from evoproc.workflow.modes.computed import build_outputs_from_result
from evoproc.workflow.modes.context import StepContext
from evoproc.workflow.nodes.compiled import CompiledNodes, is_compiled
from evoproc.workflow.nodes.prepared import SOURCE_EXECUTION_ID, PreparedConfig, prepare_config
from evoproc.workflow.nodes.soe_compat import (
    Envelope,
    PropagatedError,
    propagate_errors,
    sandbox_templates,
)
from evoproc.workflow.nodes.telemetry import TemplateErrorHandler, TraceCollector, to_json_data
from evoproc.workflow.nodes.user_nodes import NoReplyError, build_registry_entry, request_node_reply
from evoproc.workflow.plan import StepPlan, Values
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.tools import DEFAULT_TOOLS, ToolError
from evoproc.workflow.trace import Tracer

MAX_NODE_RUNS = 2000
_MAX_NODES_PER_STACK = 80
_DIRECT_NODE_TYPES = ("llm", "tool", "router")
_NODE_TYPES = (*_DIRECT_NODE_TYPES, "agent", "child")

NodeCaller = Callable[[str, Node], None]


class _LatestValues(Mapping[str, Any]):
    """The last entry of each field in `context`, in which SOE keeps every field's history."""

    def __init__(self, context: Mapping[str, Any], sort_keys: bool) -> None:
        self._context = context
        self._sort_keys = sort_keys

    def __getitem__(self, name: str) -> Any:
        value = self._context[name][-1]
        return json.loads(json.dumps(value, sort_keys=True)) if self._sort_keys else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._context)

    def __len__(self) -> int:
        return len(self._context)


class Runtime:
    """Runs `config` once, with the models and tools of `executor`, and reports to `tracer`."""

    def __init__(self, config: PreparedConfig, executor: StepExecutor, tracer: Tracer) -> None:
        self._config = config
        self._executor = executor
        self._compiled = CompiledNodes(executor, tracer, run_soe_step, config.config.identities)
        self._backends = config.create_backends()
        self._collector = TraceCollector(tracer, self._backends.context)
        # A procedure's steps record their own traces.
        self._backends.telemetry = None if config.direct_plans else self._collector
        self._call_count = self._node_run_count = self._depth = 0
        self._last_call_outcome: Outcome | None = None  # set if that call gave no reply
        self._main_execution_id = ""
        self._pending_signals: deque[tuple[str, list[str]]] = deque()  # with the execution's id
        self._nodes: dict[str, NodeCaller] = dict.fromkeys(_NODE_TYPES, self._dispatch_node)
        self._soe_callers: dict[str, NodeCaller] = {}  # created for the first node that needs one
        self._tools: dict[str, Any] = {}

    @property
    def context(self) -> dict[str, Any]:
        return dict(self._backends.context.get_context(self._main_execution_id))

    def run_config(self, initial_context: Mapping[str, Any]) -> None:
        """Run the entry workflow on `initial_context`.

        Raises:
            StepFailure: A step or the workflow failed on this question. Any other exception, such
                as an outage, reaches the caller unchanged.
        """
        config = self._config
        handler = TemplateErrorHandler(config.model_fields, self._collector, initial_context)
        try:
            with sandbox_templates(config.trusted_texts, handler.handle_error):
                self._orchestrate_workflow(dict(initial_context))
        finally:  # break the reference cycles, so that no garbage collection is needed
            self._nodes.clear()
            self._soe_callers.clear()

    def get_answer(self) -> Any:
        """Return the last value of the config's answer field, or raise `InvalidReplyError`."""
        field, errors = self._config.answer_field, self._collector.errors
        value = to_json_data((self.context.get(field) or [None])[-1])
        if value is None or value in errors:  # SOE stores an error as the tool's result
            cause = f" (its last error: {errors[-1]:.200})" if errors else ""
            outcome = self._last_call_outcome or Outcome.NO_ANSWER
            raise InvalidReplyError(f"the workflow ended with no {field!r}{cause}", outcome)
        return value

    def _get_soe_caller(self, node_type: str) -> NodeCaller:
        if not self._soe_callers:
            self._tools = self._build_tools_registry()
            nodes, _ = soe.create_all_nodes(self._backends, self._call_llm, self._tools)
            self._soe_callers = nodes | {"agent": self._run_agent_node}
            nodes.update(self._nodes)  # SOE's callers broadcast to this mapping
            self._nodes = nodes
        return self._soe_callers[node_type]

    def _build_tools_registry(self) -> dict[str, Any]:
        config, executor = self._config, self._executor
        registry = {
            name: build_registry_entry(name, executor.bind_tool(name), handled=ToolError)
            for name, tool in executor.tools.items()
            # SOE's built-in tools can inject a node that calls any of the user's tools.
            if name in config.tool_names
            or (config.is_mutable and tool is not DEFAULT_TOOLS.get(name))
        }
        if not config.direct_plans:
            for name, function in self._compiled.build_tools().items():
                if name in config.tool_names:
                    registry[name] = {"function": propagate_errors(function)}
        return registry

    def _orchestrate_workflow(self, initial_context: Values) -> None:
        try:
            soe.orchestrate(
                config=None,
                initial_workflow_name=self._config.entry_workflow,
                initial_signals=[self._config.config.evoproc.signal],
                initial_context=initial_context,
                backends=self._backends,
                broadcast_signals_caller=self._drain_signals,
                inherit_config_from_id=SOURCE_EXECUTION_ID,
            )
        except Exception as error:  # an error from outside the workflow is a `PropagatedError`
            outcome = self._last_call_outcome or Outcome.INVALID_REPLY
            raise InvalidReplyError(f"the workflow failed: {error}", outcome) from None

    def _drain_signals(self, execution_id: str, initial_signals: list[str]) -> None:
        self._main_execution_id = execution_id
        self._pending_signals.append((execution_id, initial_signals))
        while self._pending_signals:
            self._broadcast_signals(*self._pending_signals.popleft())

    def _broadcast_signals(self, execution_id: str, signals: list[str]) -> None:
        soe.broadcast_signals(execution_id, signals, self._nodes, self._backends)

    def _dispatch_node(self, execution_id: str, node: Node) -> None:
        self._node_run_count += 1
        if self._node_run_count > MAX_NODE_RUNS:
            raise PropagatedError(_build_limit_error(f"{MAX_NODE_RUNS:,} nodes"))
        workflow_name = self._backends.workflow.get_current_workflow_name(execution_id)
        plan = self._config.direct_plans.get((workflow_name, node["name"]))
        if plan and node["node_type"] in _DIRECT_NODE_TYPES:
            self._run_direct_node(execution_id, node, plan)
        else:
            self._run_soe_node(execution_id, workflow_name, node)

    @propagate_errors
    def _run_direct_node(self, execution_id: str, node: Node, plan: StepPlan) -> None:
        """Queue the signal of `node`, instead of recursing as SOE does.

        A compiled procedure has one signal in flight at a time, so the order is the same.
        """
        node_type, context = node["node_type"], self._backends.context.get_context(execution_id)
        fields = _LatestValues(context, node_type == "tool" and self._config.sorts_tool_inputs)
        if node_type == "router":
            signal = select_router_signal(node, plan, fields)
        else:
            if node_type == "tool":
                output = self._compiled.run_tool_node(node["tool_name"], plan, fields)
            else:
                output = self._compiled.run_llm_node(node, plan, fields)
            save_output_to_context(execution_id, node["output_field"], output, self._backends)
            signal = node["event_emissions"][0]["signal_name"]
        self._pending_signals.append((execution_id, [signal]))

    def _run_soe_node(self, execution_id: str, workflow_name: str, node: Node) -> None:
        caller = self._get_soe_caller(node["node_type"])
        if "spawn_interval" in node:  # a delay for rate limits, which the backends handle
            node = node | {"spawn_interval": 0}
        if EXTENSION_KEY in node and node[EXTENSION_KEY] not in self._config.trusted_plans:
            node = {key: value for key, value in node.items() if key != EXTENSION_KEY}  # injected
        tracing = (
            contextlib.nullcontext()
            if _is_compiled_node(node)
            else self._collector.trace_node(execution_id, workflow_name, node)
        )
        self._depth += 1
        try:
            with tracing:
                if self._depth % _MAX_NODES_PER_STACK:
                    caller(execution_id, node)
                else:
                    _run_on_new_stack(partial(caller, execution_id, node))
        finally:
            self._depth -= 1

    def _run_agent_node(self, execution_id: str, node: Node) -> None:
        """Restrict the agent to the tools that `node` lists. SOE would allow any registered one."""
        tools = [self._tools[name] for name in node.get("tools") or () if name in self._tools]
        caller = create_agent_node_caller(
            self._backends, tools, self._call_llm, self._broadcast_signals
        )
        caller(execution_id, node)

    @partial(propagate_errors, unless=(NoReplyError,))
    def _call_llm(self, prompt: str, node: Node) -> str:
        envelope = Envelope.from_text(prompt)
        if is_compiled(node, envelope):  # a procedure limits its own calls
            return self._compiled.call_llm(envelope, node)
        self._call_count += 1
        if self._call_count > (limit := self._config.config.evoproc.max_calls):
            hint = f"`{EXTENSION_KEY}: {{max_calls: N}}` allows more"
            raise _build_limit_error(f"{limit} calls ({hint})")
        models, trace = self._executor.models, self._collector.trace
        model = models.get(get_model_name(node)) or models[None]
        trace.inputs = {"prompt": envelope.prompt}
        self._last_call_outcome = None
        try:
            return request_node_reply(
                envelope, node, model, self._executor.seed, trace, sample_index=self._call_count
            )
        except NoReplyError as failure:
            self._last_call_outcome = failure.outcome
            raise


def _build_limit_error(limit: str) -> InvalidReplyError:
    return InvalidReplyError(f"the workflow had not ended after {limit}", Outcome.NO_ANSWER)


def _is_compiled_node(node: Node) -> bool:
    """Return whether `node` is compiled, so that its step has the trace."""
    is_control_node = bool(CONTROL_NODE_NAME.fullmatch(node["name"]))
    return is_control_node or EXTENSION_KEY in node or node.get("tool_name") in INTERNAL_TOOLS


def _run_on_new_stack(function: Callable[[], None]) -> None:
    """Run `function` on a new thread: SOE's nodes recurse, and Python limits a thread's depth."""
    future: Future[None] = Future()

    def run_function() -> None:
        try:
            function()
            future.set_result(None)
        except BaseException as error:  # raised again in the waiting thread
            future.set_exception(error)

    thread = threading.Thread(target=run_function, daemon=True, context=contextvars.copy_context())
    propagate_errors(thread.start)()
    future.result()


def run_soe_step(executor: StepExecutor, context: StepContext) -> Values:
    """Run a step of `mode: soe`. It gets its own runtime, so two voters share no history."""
    step, tracer = context.plan.step, Tracer()
    assert step.soe
    question = context.prompt or prompts.format_inputs_as_question(step, context.inputs)
    initial_context = {step.soe.evoproc.question_field: question}
    if INPUTS_FIELD in context.fields and context.plan.sources.get(PROBLEM) == [PROBLEM]:
        initial_context[INPUTS_FIELD] = context.fields[INPUTS_FIELD]  # an exported config reads it
    runtime = Runtime(prepare_config(step.soe), executor, tracer)
    try:
        runtime.run_config(initial_context)
    finally:
        context.trace.nodes = list(tracer.iter_traces())
        for trace in context.trace.nodes:
            trace.inner, trace.nodes = True, []
    return build_outputs_from_result(context, runtime.get_answer())
