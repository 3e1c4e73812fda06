"""The handlers of compiled nodes.

The runtime calls `run_llm_node` and `run_tool_node` directly. SOE's own nodes, which run agents and
exported configs, reach the same two through `call_llm` and `build_tools`.
"""

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from evoproc.procedure import prompts
from evoproc.procedure.model import Mode
from evoproc.procedure.retrieval.demo_pool import POOL_TOOL, load_demo_pool
from evoproc.procedure.soe_format.config import EXTENSION_KEY, Node, get_model_name
from evoproc.workflow import compiler
from evoproc.workflow.modes.context import StepContext
from evoproc.workflow.nodes.soe_compat import Envelope, Stage, encode_reply
from evoproc.workflow.nodes.user_nodes import NoReplyError, request_node_reply
from evoproc.workflow.plan import Fields, StepPlan, Values
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.trace import Tracer

_FINISH_DECISION = json.dumps({"action": "finish"})


def is_compiled(node: Node, envelope: Envelope) -> bool:
    """A compiled `node` that was edited to select its signals is treated as user-written."""
    return EXTENSION_KEY in node and not envelope.requests_signals


@lru_cache(maxsize=1024)
def _parse_plan(serialized: str) -> StepPlan:
    return StepPlan.parse(json.loads(serialized), f"a node's `{EXTENSION_KEY}`")


@dataclass(frozen=True)
class CompiledNodes:
    executor: StepExecutor
    tracer: Tracer
    run_soe_step: Callable[[StepExecutor, StepContext], Values]
    identities: Mapping[str, str] | None  # the config's section, if it is known

    def run_llm_node(
        self, node: Node, plan: StepPlan, fields: Fields, prompt: str | None = None
    ) -> Values:
        """Return the output of `node`. `prompt` replaces the one that `plan` would build."""
        ask = partial(self.run_soe_step, self.executor) if plan.step.mode is Mode.SOE else None
        output = self.executor.run_llm_node(plan, fields, self.tracer.get_trace(plan), prompt, ask)
        if node.get("output_field") == plan.field:
            self.tracer.end_step(plan)
        return output

    def run_tool_node(self, tool_name: str, plan: StepPlan, fields: Fields) -> Values:
        """Return the output of the node of `plan` that calls the internal tool `tool_name`."""
        if tool_name == compiler.ROUND_TOOL:
            return self.executor.count_round(plan, fields)
        trace = self.tracer.get_trace(plan)
        if tool_name == compiler.INPUTS_TOOL:
            return self.executor.collect_child_inputs(plan, fields, trace)
        if tool_name == compiler.CONDITION_TOOL:
            output = {"holds": self.executor.should_run(plan, fields, trace)}
        else:
            output = self.executor.run_tool_node(plan, fields, trace)
        if tool_name == compiler.STEP_TOOL or trace.skipped:
            self.tracer.end_step(plan)
        return output

    def build_tools(self) -> dict[str, Callable[..., Any]]:
        """Return the internal tools by name, with the parameters that SOE renders for them."""

        def build_tool(name: str) -> Callable[..., Values]:
            def run_step(plan: str, context: str) -> Values:
                """Run a node of an evoproc procedure that calls no model."""
                fields = {key: value for key, value in json.loads(context) if value is not None}
                return self.run_tool_node(name, _parse_plan(plan), fields)

            run_step.__name__ = name
            return run_step

        def load_pool(rows: str) -> Values:
            """Load the demo pool of an evoproc procedure."""
            return {"digest": load_demo_pool(rows).digest}

        load_pool.__name__ = POOL_TOOL
        return {POOL_TOOL: load_pool} | {name: build_tool(name) for name in compiler.PLAN_TOOLS}

    def call_llm(self, envelope: Envelope, node: Node) -> str:
        """Return the reply to `envelope`, honouring any edit to the compiled `node`."""
        plan = self._apply_edits(_parse_plan(json.dumps(node[EXTENSION_KEY])), node)
        if envelope.stage is Stage.DECIDE:
            return self._request_decision(envelope, node, plan)
        if envelope.stage is Stage.ARGUMENTS:
            if envelope.retry_message:  # counted as a failed tool call, to stay within the limit
                raise NoReplyError("the arguments do not fit the tool")
            return self._request_agent_reply(envelope, node, plan)
        prompt = None if node["prompt"] == compiler.build_prompt_template(plan) else envelope.prompt
        if envelope.stage is Stage.RESPOND:
            follow_up = prompts.build_follow_up(plan.step, plan.reply_schema)
            prompt = "\n\n".join(filter(None, (envelope.prompt, envelope.history, follow_up)))
        return encode_reply(self.run_llm_node(node, plan, envelope.context, prompt))

    def _apply_edits(self, plan: StepPlan, node: Node) -> StepPlan:
        step = plan.step
        identity, model_name = step.identity, get_model_name(node)
        if self.identities is not None and step.mode is not Mode.AGENT:
            identity = self.identities.get(node.get("identity", ""))
        if (identity, model_name) == (step.identity, step.model):
            return plan
        return plan.but(step=step.but(identity=identity, model=model_name))

    def _request_decision(self, envelope: Envelope, node: Node, plan: StepPlan) -> str:
        """Enforce the step's call limit. A tool call takes two model calls, and the answer one."""
        is_within_limit = 2 * (envelope.tool_call_count + 1) + 1 <= plan.step.call_limit
        if is_within_limit and plan.get_visible_values(envelope.context):
            with contextlib.suppress(NoReplyError, json.JSONDecodeError):
                reply = json.loads(self._request_agent_reply(envelope, node, plan))
                is_call = isinstance(reply, dict) and reply.get("action") == "call_tool"
                if is_call and reply.get("tool_name") in node["tools"]:
                    return json.dumps({"action": "call_tool", "tool_name": reply["tool_name"]})
        return _FINISH_DECISION

    def _request_agent_reply(self, envelope: Envelope, node: Node, plan: StepPlan) -> str:
        model, seed = self.executor.models[plan.step.model], self.executor.seed
        trace = self.tracer.get_trace(plan)
        return request_node_reply(envelope, node, model, seed, trace, with_context=False)
