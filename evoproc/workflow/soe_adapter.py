"""The `call_llm` and the tools that expose the runtime's node handlers to unmodified SOE."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from evoproc.common.errors import ProcedureError
from evoproc.models.base import Model
from evoproc.models.entries import ModelsLike
from evoproc.models.functions import QueryFn, ScriptModels
from evoproc.procedure.model import PROBLEM, Step
from evoproc.procedure.named_inputs import INPUTS_FIELD
from evoproc.procedure.soe_format.config import EXTENSION_KEY, get_model_name
from evoproc.workflow.compiler import ALL_MODELS, BOOKKEEPING_SUFFIXES, WORKFLOW, Config
from evoproc.workflow.nodes.compiled import CompiledNodes, is_compiled
from evoproc.workflow.nodes.runtime import run_soe_step
from evoproc.workflow.nodes.soe_compat import Envelope
from evoproc.workflow.nodes.user_nodes import build_registry_entry, request_node_reply
from evoproc.workflow.plan import Values
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.tools import get_all_tools, load_tools
from evoproc.workflow.trace import StepTrace, Tracer

# SOE's tool nodes catch exceptions, and then emit this signal.
FAILURE_SIGNAL = "PROCEDURE_FAILED"


def make_call_llm(
    model: str | Model,
    *,
    query_fn: QueryFn | None = None,
    seed: int = 1234,
    models: ModelsLike | None = None,
    tools: Iterable[Any] = (),
    identities: Mapping[str, str] | None = None,
) -> Callable[[str, Config], str]:
    """Return a `call_llm` for unmodified SOE, for both compiled and user-written nodes.

    Args:
        model: A model's name, or an object with `complete`.
        query_fn: `query_fn(prompt, model, schema, seed)` returns a reply, in place of a backend.
        seed: Passed to the model.
        models: The models that nodes name: a config's `models` section, or that config's file.
        tools: As a config's `tools`, for SOE workflows that are voters in a cascade.
        identities: That section of a compiled config, if you have edited it.

    Example:
        nodes, broadcast = soe.create_all_nodes(
            backends, evoproc.make_call_llm("gemma3"), evoproc.make_tools_registry()
        )
    """
    script_models, user_tools = ScriptModels(model, query_fn, models), load_tools(tools)

    def call_llm(prompt: str, config: Config) -> str:
        envelope, model_name = Envelope.from_text(prompt), get_model_name(config)
        if not is_compiled(config, envelope):
            # Without `models`, a node's `model` is meant for another `call_llm`.
            (node_model,) = script_models.open_models([model_name if models else None]).values()
            return request_node_reply(envelope, config, node_model, seed, StepTrace(config["name"]))
        script_models.require_names(config.get(ALL_MODELS, ()))
        step = config[EXTENSION_KEY]["step"]
        model_names = Step.model_validate(step).models if step.get("soe") else [model_name]
        executor = StepExecutor(
            script_models.open_models(model_names), seed, get_all_tools(user_tools)
        )
        nodes = CompiledNodes(executor, Tracer(), run_soe_step, identities)
        return nodes.call_llm(envelope, config)

    return call_llm


def make_tools_registry(tools: Iterable[Any] = ()) -> dict[str, Any]:
    """Return an SOE registry of `tools`, and of those that run the steps that call no model.

    Create one for each run, since SOE writes into it.

    Args:
        tools: As a config's `tools`. Those of `register_tool` are always included.

    Example:
        soe.create_all_nodes(backends, call_llm, evoproc.make_tools_registry(["my_tools.py"]))
    """
    all_tools = get_all_tools(load_tools(tools))
    nodes = CompiledNodes(StepExecutor({}, tools=all_tools), Tracer(), run_soe_step, None)
    registry = {
        name: build_registry_entry(name, tool, handled=Exception)
        for name, tool in all_tools.items()
    }
    return registry | {
        name: {"function": function, "failure_signal": FAILURE_SIGNAL}
        for name, function in nodes.build_tools().items()
    }


def state_from_context(config: Config, context: Mapping[str, Any]) -> Values:
    """Return the state that `run_steps_stateful_minimal` would, after a run on unmodified SOE.

    Args:
        config: The result of `compile_procedure`.
        context: The finished execution's context.

    Example:
        evoproc.state_from_context(config, backends.context.get_context(execution_id))
    """
    state: Values = {PROBLEM: context[PROBLEM][-1]} | context.get(INPUTS_FIELD, [{}])[-1]
    for name, node in config["workflows"][WORKFLOW].items():
        (field,) = node.get("context_updates_to_parent") or [node.get("output_field", "")]
        if field in context:
            outputs = context[field][-1]
            if isinstance(outputs, str):  # SOE stores a tool's error in place of its output
                raise ProcedureError(outputs)
            if not field.endswith(BOOKKEEPING_SUFFIXES):
                state |= outputs
        elif node["node_type"] == "child" and name.replace("_child", "_inputs") in context:
            raise ProcedureError(f"the child workflow {field!r} failed")
    return state
