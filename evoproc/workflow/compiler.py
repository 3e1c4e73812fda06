"""Compiling a procedure to an SOE config. This module does not import SOE."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from evoproc.procedure import prompts
from evoproc.procedure.diagnostics import require_runnable
from evoproc.procedure.loading import load_procedure
from evoproc.procedure.model import PROBLEM, Mode, ProcedureLike
from evoproc.procedure.named_inputs import INPUTS_FIELD
from evoproc.procedure.retrieval.demo_pool import POOL_TOOL, DemoPool
from evoproc.procedure.schemas import resolve_answer_schema
from evoproc.procedure.soe_format.config import COMPILED_WORKFLOW, EXTENSION_KEY
from evoproc.procedure.soe_format.templates import escape_template_text, quote_string
from evoproc.workflow.modes import MODES
from evoproc.workflow.plan import Fields, StepPlan, list_named_inputs, plan_steps

WORKFLOW, START, DONE = COMPILED_WORKFLOW, "START", "DONE"
STEP_TOOL, CONDITION_TOOL = "evoproc_step", "evoproc_condition"
INPUTS_TOOL, ROUND_TOOL = "evoproc_inputs", "evoproc_round"
PLAN_TOOLS = (STEP_TOOL, CONDITION_TOOL, INPUTS_TOOL, ROUND_TOOL)  # they receive a step's plan
INTERNAL_TOOLS = (*PLAN_TOOLS, POOL_TOOL)
ALL_MODELS = "evoproc_models"
# Of the context fields that hold no step's outputs.
BOOKKEEPING_SUFFIXES = ("_when", "_replies", "_inputs", "_round", "_pool")
_DIRECT_NODE_SUFFIXES = ("", "_when", "_router", "_replies", "_inputs", "_round", "_loop")
CONTROL_NODE_NAME = re.compile(r"(step|answer)[_\d]*_(router|loop|child)")
_JINJA_BRACE = re.compile(r"\{(?=[{%#])")

Config = dict[str, Any]


def compile_procedure(proc: ProcedureLike, answer: str | Mapping[str, Any] | None = None) -> Config:
    """Compile the procedure `proc` to an SOE config.

    Args:
        proc: A procedure, or its file or dict.
        answer: The answer's schema or its name. By default the procedure's own, or else `gsm`.

    Returns:
        A dict with `workflows`, `context_schema` and `identities`, for `soe.orchestrate`.

    Example:
        config = evoproc.compile_procedure("best.json")
    """
    procedure = load_procedure(proc)
    require_runnable(procedure)
    if procedure.soe_config:
        return procedure.soe_config.to_dict()
    plans = plan_steps(procedure, resolve_answer_schema(procedure, answer))
    return build_config(plans, procedure.demo_pools)


def compile_to_yaml(proc: ProcedureLike, answer: str | Mapping[str, Any] | None = None) -> str:
    """Compile the procedure `proc` to an SOE config, as YAML text.

    Args:
        proc: A procedure, or its file or dict.
        answer: The answer's schema or its name. By default the procedure's own, or else `gsm`.

    Example:
        Path("workflow.yaml").write_text(evoproc.compile_to_yaml("best.json"))
    """
    # Through JSON, so that shared values are written out and not as YAML anchors.
    config = json.loads(json.dumps(compile_procedure(proc, answer)))
    return yaml.safe_dump(config, sort_keys=False, width=100)


def build_config(plans: Sequence[StepPlan], pools: Sequence[DemoPool] = ()) -> Config:
    """Return the config of `plans`. It embeds `pools`, for a process that does not hold them."""
    pool_nodes, trigger = {}, START
    for number, pool in enumerate(pools, 1):
        field, loaded = f"demo_{number}_pool", f"DEMO_POOL_{number}_LOADED"
        pool_nodes[field] = _build_pool_node(pool, trigger, loaded, field)
        trigger = loaded
    workflows = _build_workflows(WORKFLOW, plans, DONE, trigger)
    workflows[WORKFLOW] = pool_nodes | workflows[WORKFLOW]
    nodes = [node for workflow in workflows.values() for node in workflow.values()]
    fields = [INPUTS_FIELD] if list_named_inputs(plans) else []
    fields += [node["output_field"] for node in nodes if "output_field" in node]
    # Bare objects: SOE would drop enums and bounds from a full schema, and coerce the values.
    field_schemas = {field: {"type": "object"} for field in fields}
    identities = {
        node["identity"]: node[EXTENSION_KEY]["step"]["identity"]
        for node in nodes
        if "identity" in node
    }
    if model_names := list(dict.fromkeys(node["model"] for node in nodes if "model" in node)):
        for node in (node for node in nodes if EXTENSION_KEY in node):
            node[ALL_MODELS] = model_names  # so that `call_llm` can check them at the first node
    return {
        "workflows": workflows,
        "context_schema": {PROBLEM: {"type": "string"}} | field_schemas,
        "identities": identities,
    }


def index_plans(
    plans: Sequence[StepPlan], workflow_name: str = WORKFLOW
) -> dict[tuple[str, str], StepPlan]:
    """Return `plans` and their children, keyed by the workflow and the name of each node."""
    index: dict[tuple[str, str], StepPlan] = {}
    for plan in plans:
        index |= {(workflow_name, plan.field + suffix): plan for suffix in _DIRECT_NODE_SUFFIXES}
        index |= index_plans(plan.children, plan.field)
    return index


def select_router_signal(router: Config, plan: StepPlan, fields: Fields) -> str:
    """Return the signal whose condition in `router` holds, without rendering the condition."""
    if router["name"].endswith("_loop"):
        is_true = fields[plan.round_field]["again"]
    else:
        is_true = fields[plan.when_field]["holds"]
    return str(router["event_emissions"][0 if is_true else 1]["signal_name"])


def _build_pool_node(pool: DemoPool, trigger: str, emits: str, field: str) -> Config:
    """Return a node with the rows as one string, which SOE copies for each signal at no cost."""
    # JSON has these pairs only inside strings. With the brace escaped, SOE finds no template.
    rows = _JINJA_BRACE.sub(r"\\u007b", json.dumps(pool.rows, separators=(",", ":")))
    node = _build_base_node("tool", [trigger], emits, field)
    return node | {"tool_name": POOL_TOOL, "parameters": {"rows": rows}}


def _build_workflows(
    name: str, plans: Sequence[StepPlan], last_signal: str, trigger: str = START
) -> Config:
    """Return the workflow `name`, and those of its subprocedures."""
    workflows: Config = {name: {}}
    for plan in plans:
        done = last_signal if plan is plans[-1] else f"{plan.field.upper()}_DONE"
        workflows[name] |= _build_step_nodes(plan, trigger, done)
        if plan.children:
            workflows |= _build_workflows(
                plan.field, plan.children, _get_step_end_signal(plan, done)
            )
        trigger = done
    return workflows


def _get_step_end_signal(plan: StepPlan, done: str) -> str:
    return f"{plan.field.upper()}_ROUND" if plan.step.repeat else done


def _build_step_nodes(plan: StepPlan, trigger: str, done: str) -> Config:
    """Return a chain with one signal in flight at a time: SOE runs a node once per signal."""
    nodes, stem = {}, plan.field.upper()
    if plan.step.when:
        field = plan.when_field
        nodes[field] = _build_tool_node(plan, CONDITION_TOOL, [trigger], f"{stem}_TESTED", field)
        trigger = f"{stem}_NEEDED"
        condition = f"context['{field}']['holds']"
        nodes[f"{plan.field}_router"] = _build_router(f"{stem}_TESTED", condition, trigger, done)
    if not plan.step.repeat:
        return nodes | _build_body_nodes(plan, [trigger], done)

    again, round_done, counted = (
        f"{stem}_AGAIN",
        _get_step_end_signal(plan, done),
        f"{stem}_COUNTED",
    )
    nodes |= _build_body_nodes(plan, [trigger, again], round_done)
    nodes[plan.round_field] = _build_tool_node(
        plan, ROUND_TOOL, [round_done], counted, plan.round_field
    )
    condition = f"context['{plan.round_field}']['again']"
    return nodes | {f"{plan.field}_loop": _build_router(counted, condition, again, done)}


def _build_body_nodes(plan: StepPlan, triggers: list[str], done: str) -> Config:
    stem = plan.field.upper()
    if plan.children:
        inputs, gathered = plan.inputs_field, f"{stem}_GATHERED"
        return {
            inputs: _build_tool_node(plan, INPUTS_TOOL, triggers, gathered, inputs),
            f"{plan.field}_child": _build_child_node(plan, gathered, done),
        }
    handlers = MODES[plan.step.mode]
    if handlers.ask and handlers.compute:
        replies, written = plan.replies_field, f"{stem}_WRITTEN"
        return {
            replies: _build_llm_node(plan, triggers, written, replies),
            plan.field: _build_tool_node(plan, STEP_TOOL, [written], done, plan.field),
        }
    if handlers.compute:
        return {plan.field: _build_tool_node(plan, STEP_TOOL, triggers, done, plan.field)}
    return {plan.field: _build_llm_node(plan, triggers, done, plan.field)}


def _build_router(trigger: str, condition: str, if_true: str, if_false: str) -> Config:
    return {
        "node_type": "router",
        "event_triggers": [trigger],
        "event_emissions": [
            {"signal_name": if_true, "condition": f"{{{{ {condition} }}}}"},
            {"signal_name": if_false, "condition": f"{{{{ not {condition} }}}}"},
        ],
    }


def _build_child_node(plan: StepPlan, trigger: str, done: str) -> Config:
    return {
        "node_type": "child",
        "event_triggers": [trigger],
        "child_workflow_name": plan.field,
        "child_initial_signals": [START],
        "input_fields": [plan.inputs_field],
        "signals_to_parent": [done],
        "context_updates_to_parent": [plan.field],
    }


def _build_base_node(node_type: str, triggers: list[str], emits: str, field: str) -> Config:
    return {
        "node_type": node_type,
        "event_triggers": triggers,
        "output_field": field,
        "event_emissions": [{"signal_name": emits}],
    }


def _serialize_plan(plan: StepPlan) -> Config:
    return plan.model_dump(mode="json", exclude_defaults=True)


def _build_llm_node(plan: StepPlan, triggers: list[str], emits: str, field: str) -> Config:
    step = plan.step
    node = _build_base_node("llm", triggers, emits, field) | {
        "prompt": build_prompt_template(plan),
        "retries": 0,
    }
    if step.mode is Mode.AGENT:  # for an agent, `retries` limits tool failures
        node |= {"node_type": "agent", "tools": list(step.tools), "retries": step.call_limit}
    elif step.identity:  # an agent with one would see the history of all the other nodes
        node["identity"] = plan.field
    if step.model:
        node["model"] = step.model
    return node | {EXTENSION_KEY: _serialize_plan(plan)}


def _build_tool_node(
    plan: StepPlan, tool: str, triggers: list[str], emits: str, field: str
) -> Config:
    # SOE renders tool parameters to strings, so the plan and the values are passed as JSON text.
    fields = dict.fromkeys(source for sources in plan.sources.values() for source in sources)
    if plan.step.calls_model and tool == STEP_TOOL:
        fields[plan.replies_field] = None
    if tool == ROUND_TOOL:
        fields = dict.fromkeys([plan.field, plan.round_field])
    pairs = ", ".join(f"['{source}', context.get('{source}')]" for source in fields)
    parameters = {
        "plan": escape_template_text(json.dumps(_serialize_plan(plan))),
        "context": f"{{{{ [{pairs}] | tojson }}}}",
    }
    return _build_base_node("tool", triggers, emits, field) | {
        "tool_name": tool,
        "parameters": parameters,
    }


def build_prompt_template(plan: StepPlan) -> str:
    """Return the user prompt of `plan` as a Jinja template, for any `call_llm`."""
    before, after = ("", "\n") if plan.step.inputs_first else ("\n", "")
    parts = []
    for variable in plan.step.inputs:
        label = escape_template_text(before + prompts.format_input_label(plan.step, variable))
        name = quote_string(variable.name)
        for position, source in enumerate(plan.sources[variable.name]):
            value = f"context['{source}']" + ("" if source == PROBLEM else f"[{name}]")
            is_set = "true" if source == PROBLEM else f"{name} in context.get('{source}', ())"
            expression = f"{{{{ {value} if {value} is string else {value} | tojson }}}}"
            parts.append(
                f"{{% {'elif' if position else 'if'} {is_set} %}}{label}{expression}{after}"
            )
        parts.append("{% endif %}")
    if plan.step.inputs_first:
        parts.append(escape_template_text("\n" + plan.instruction))
    else:
        parts.insert(0, escape_template_text(plan.instruction + "\n"))
    if plan.step.repeat:  # prints nothing; SOE passes `call_llm` only the fields that are named
        parts.append(f"{{{{ context['{plan.round_field}'] and '' }}}}")
    return "".join(parts)
