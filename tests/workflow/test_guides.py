"""Each workflow in SOE's guides ends in the same context on the runtime as on unmodified SOE."""

import copy
import json
import re
from importlib.resources import files

import pytest
import soe
import yaml
from soe.builtin_tools import BUILTIN_TOOLS
from soe.local_backends import create_in_memory_backends

from evoproc import Completion
from evoproc.common.errors import ProcedureError, StepFailure
from evoproc.procedure.soe_format.config import SoeConfig, is_soe_config
from evoproc.workflow.nodes.prepared import PreparedConfig
from evoproc.workflow.nodes.runtime import Runtime
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.tools import Tool
from evoproc.workflow.trace import Tracer

MAX_CALLS = 50
# With these inputs and replies, SOE raises an error or never ends. See docs/workflows.md.
FAILING_EXAMPLES = {
    *("guide_08_child #1", "guide_08_child #9", "operational #9"),  # a required key is missing
    *("guide_08_child #10", "guide_08_child #11", "guide_fanout_and_aggregations #7"),  # no child
    *("hybrid_intelligence #3", "operational #6", "operational #15"),  # endless
}

NEW_NODE = {
    "node_type": "router",
    "event_triggers": ["X"],
    "event_emissions": [{"signal_name": "Y"}],
}
ARGUMENTS = {
    "soe_inject_node": {"node_name": "New", "node_config_data": json.dumps(NEW_NODE)},
    "soe_inject_workflow": {"workflow_name": "new", "workflow_data": json.dumps({"New": NEW_NODE})},
    "soe_update_context": {"updates": {"status": "changed"}},
    "soe_inject_identity": {"identity_name": "new", "system_prompt": "Be new."},
    "soe_explore_docs": {"path": "/", "action": "list"},
}


def iterate_examples():
    for page in sorted(files("soe").joinpath("docs").rglob("*.md")):
        for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S), 1):
            try:
                document = yaml.safe_load(text)
            except yaml.YAMLError:
                continue
            if is_soe_config(document):
                yield f"{page.stem} #{number}", document


EXAMPLES = dict(iterate_examples())


def make_value(schema, number, root):
    """Return the scripted value for call `number`, under SOE's schema or its simplified form."""
    if "$ref" in schema:
        return make_value(root["$defs"][schema["$ref"].rpartition("/")[2]], number, root)
    if "anyOf" in schema:
        return make_value(schema["anyOf"][0], number, root)
    if "enum" in schema:
        return schema["enum"][number % len(schema["enum"])]
    if "properties" in schema:
        return {
            name: make_value(field, number, root) for name, field in schema["properties"].items()
        }
    if "items" in schema:
        return [make_value(schema["items"], number, root)]
    plain = {"integer": number, "number": number, "boolean": True, "array": [1], "object": {"k": 1}}
    return plain.get(str(schema.get("type")), f"reply {number}")


class ScriptedModel:
    """An agent uses its first tool on even calls, and finishes on odd ones."""

    def __init__(self):
        self.calls = 0

    def build_reply(self, schema, tools):
        self.calls += 1
        if "action" in schema.get("properties", ()) and "path" not in schema["properties"]:
            if tools and self.calls < 3:
                return json.dumps({"action": "call_tool", "tool_name": tools[0]})
            return json.dumps({"action": "finish"})
        return json.dumps(make_value(schema, self.calls, schema))

    def call_llm(self, prompt, node):
        if self.calls == MAX_CALLS:
            raise SystemExit("it never ends")  # SOE would swallow an ordinary exception
        return self.build_reply(
            json.loads(prompt.split("schema:\n")[1].splitlines()[0]), node.get("tools")
        )

    def complete(self, request):
        tools = request.schema.get("properties", {}).get("tool_name", {}).get("enum")
        return Completion(self.build_reply(request.schema, tools))


def make_fake_tool(name, is_agent_tool):
    def run_node_tool(**arguments):
        return {"status": "success", "valid": True, "score": 0.9, "given": arguments}

    def run_agent_tool(query: str):
        return f"found {query}"

    function = run_agent_tool if is_agent_tool else run_node_tool
    function.__name__ = name
    return function


def make_inputs(config):
    """Return a value for each field that the config reads and no node writes."""
    text = json.dumps(config.workflows)
    context = dict.fromkeys(re.findall(r"context\.([a-z]\w*)", text), 1)
    for _, node in config.iterate_nodes():
        context |= dict.fromkeys(node.get("input_fields") or (), 1)
        if field := node.get("fan_out_field"):
            context[field] = ["first", "second"]
        if field := node.get("context_parameter_field"):
            context[field] = ARGUMENTS.get(node.get("tool_name"), {})
            if node.get("tool_name") == "soe_inject_node":
                context[field] = context[field] | {"workflow_name": config.entry_workflow}
    return {name: value for name, value in context.items() if name not in config.output_fields}


def mask_ids(context):
    return json.loads(re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "ID", json.dumps(context)))


def iterate_entry_configs(document):
    """Yield a config for each workflow of `document`, started by that workflow's first trigger."""
    config = SoeConfig.parse(document, "the example")
    for workflow, nodes in config.workflows.items():
        triggers = [signal for node in nodes.values() for signal in node.get("event_triggers", ())]
        yield config.but(evoproc={"workflow": workflow, "signal": next(iter(triggers), "START")})


def run_on_soe(document, config, tools):
    backends = create_in_memory_backends()
    _, broadcast = soe.create_all_nodes(backends, ScriptedModel().call_llm, dict(tools))
    first, signals = config.entry_workflow, [config.evoproc.signal]
    run = soe.orchestrate(
        copy.deepcopy(document), first, signals, make_inputs(config), backends, broadcast
    )
    return backends.context.get_context(run)


def run_on_runtime(config, tools):
    executor = StepExecutor(
        {None: ScriptedModel()}, tools={name: Tool(function) for name, function in tools.items()}
    )
    runtime = Runtime(PreparedConfig(config), executor, Tracer())
    runtime.run_config(make_inputs(config))
    return runtime.context


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_ends_in_the_same_context(name, monkeypatch):
    monkeypatch.setattr("soe.nodes.child.factory.time.sleep", lambda seconds: None)
    has_failed = False
    for config in iterate_entry_configs(EXAMPLES[name]):
        agent_tools = {tool for _, node in config.iterate_nodes() for tool in node.get("tools", ())}
        user_tools = [tool for tool in config.tool_names if tool not in BUILTIN_TOOLS]
        tools = {tool: make_fake_tool(tool, tool in agent_tools) for tool in user_tools}
        try:
            expected = run_on_soe(EXAMPLES[name], config, tools)
        except Exception, SystemExit:
            has_failed = True
            with pytest.raises((ProcedureError, StepFailure)):
                run_on_runtime(config, tools)
        else:
            assert mask_ids(run_on_runtime(config, tools)) == mask_ids(expected)
    assert has_failed == (name in FAILING_EXAMPLES)


def test_most_guides_are_found():
    assert len(EXAMPLES) > 80


def test_examples_cover_every_node_type():
    configs = [SoeConfig.parse(document, name) for name, document in EXAMPLES.items()]
    kinds = {node.get("node_type") for config in configs for _, node in config.iterate_nodes()}
    assert kinds >= {"llm", "tool", "router", "agent", "child"}
