"""SOE nodes for tests, and a run on unmodified SOE."""

import soe
from soe.local_backends import create_in_memory_backends

import evoproc


def make_llm_node(
    prompt="Solve. {{ context.problem_text }}", on="START", to="final_answer", **keys
):
    return {"node_type": "llm", "event_triggers": [on], "prompt": prompt, "output_field": to} | keys


def make_tool_node(name, on="START", to="result", **keys):
    node = {"node_type": "tool", "event_triggers": [on], "tool_name": name, "output_field": to}
    return node | keys


def make_emissions(*signals):
    return [{"signal_name": signal} for signal in signals]


def run_soe_workflow(config, question, call_llm, workflow="procedure", **fields):
    """Return the final context of `workflow` on unmodified SOE."""
    backends = create_in_memory_backends()
    _, broadcast = soe.create_all_nodes(backends, call_llm, evoproc.make_tools_registry())
    context = {"problem_text": question} | fields
    execution_id = soe.orchestrate(config, workflow, ["START"], context, backends, broadcast)
    return backends.context.get_context(execution_id)
