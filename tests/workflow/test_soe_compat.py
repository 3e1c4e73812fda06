"""The contract with the pinned version of SOE: the patched names, and the text that is parsed."""

import ast
import json
import subprocess
import sys
from importlib.resources import files

import jinja2
import pytest
import soe.lib.jinja_render
from soe.lib.jinja_render import render_prompt
from soe.nodes.lib import output

import evoproc
from evoproc.common.errors import ProcedureError
from evoproc.workflow.nodes.soe_compat import (
    PATCHES,
    Envelope,
    Stage,
    has_user_description,
    install_patches,
    sandbox_templates,
)
from tests.fakes import Adder
from tests.workflow.builders import make_emissions, make_llm_node, run_soe_workflow

UNSAFE_TEMPLATE = "{{ ''.__class__.__name__ }}"
ANSWER = {"final_answer": 5}
USE_CALCULATOR = {"action": "call_tool", "tool_name": "calculator"}
FINISH = {"action": "finish"}


def find_importers(library):
    """Return the modules of SOE that import `library`, with the names that each imports."""
    root, importers = files("soe"), {}
    for path in root.rglob("*.py"):
        source = path.read_text()
        if path.name == "docs_index.py" or library not in source:
            continue
        module = ".".join(("soe", *path.relative_to(root).with_suffix("").parts))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom) and library in ast.unparse(node):
                importers.setdefault(module, set()).update(alias.name for alias in node.names)
    return importers


def capture_envelopes(nodes, *replies, **sections):
    envelopes, remaining = [], list(replies)

    def call_llm(prompt, node):
        envelopes.append(Envelope.from_text(prompt))
        return json.dumps(remaining.pop(0))

    run_soe_workflow({"workflows": {"main": nodes}} | sections, "2 plus 3?", call_llm, "main")
    return envelopes


def capture_agent_envelopes(*replies):
    node = make_llm_node(node_type="agent", tools=["calculator"])
    return capture_envelopes({"agent": node}, *replies)


def test_importing_changes_nothing_in_soe():
    script = """
from evoproc.workflow import execution, soe_adapter
from evoproc.workflow.nodes.soe_compat import PATCHES
assert not any(getattr(*target) is patch for target, patch in PATCHES.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("library", "name"), [("jinja2", "Environment"), ("uuid", "uuid4")])
def test_every_use_of_a_library_is_patched(library, name):
    unpatched_names = {"BaseLoader", "TemplateSyntaxError"}
    uses = {
        (module, imported)
        for module, names in find_importers(library).items()
        for imported in names - unpatched_names
    }
    assert uses == {(module.__name__, name) for module, target in PATCHES if target == name}


def test_run_installs_a_missing_patch(monkeypatch):
    monkeypatch.setattr(soe.lib.jinja_render, "Environment", jinja2.Environment)
    with pytest.raises(ProcedureError, match="unsafe attribute '__class__'"):
        evoproc.solve({"main": {"a": make_llm_node(UNSAFE_TEMPLATE)}}, "q", model=Adder())


def test_missing_patch_target_is_an_error(monkeypatch):
    monkeypatch.delattr(soe.lib.jinja_render, "Environment")
    with pytest.raises(AttributeError, match="Environment"), sandbox_templates(frozenset()):
        pass


def test_patches_are_inactive_outside_the_sandbox():
    install_patches()
    assert render_prompt(UNSAFE_TEMPLATE, {})[0] == "str"


def test_response_model_is_reused_only_for_the_same_schema():
    with sandbox_templates(frozenset()):
        first, same, other = (
            output.schema_to_root_model({"type": name}, "A") for name in ("int", "int", "str")
        )
    assert (same is first, other is first) == (True, False)


def test_llm_envelope_has_the_rendered_prompt():
    (envelope,) = capture_envelopes({"a": make_llm_node()}, ANSWER)
    assert (envelope.stage, envelope.prompt) == (Stage.PROMPT, "Solve. 2 plus 3?")


def test_llm_envelope_has_the_fields_of_the_template():
    (envelope,) = capture_envelopes({"a": make_llm_node()}, ANSWER)
    assert envelope.context == {"problem_text": "2 plus 3?"}


def test_generated_description_is_recognized():
    (envelope,) = capture_envelopes({"a": make_llm_node()}, ANSWER)
    field = envelope.schema["properties"]["final_answer"]
    assert ("description" in field, has_user_description(field)) == (True, False)


def test_only_a_retry_has_a_retry_message():
    first, second = capture_envelopes({"a": make_llm_node()}, {"wrong": 1}, ANSWER)
    assert (first.retry_message, second.retry_message[:18]) == ("", "Previous response:")


@pytest.mark.parametrize(("signals", "expected"), [(["A"], False), (["A", "B"], True)])
def test_several_emissions_request_a_selection(signals, expected):
    node = make_llm_node(event_emissions=make_emissions(*signals))
    assert capture_envelopes({"a": node}, ANSWER)[0].requests_signals is expected


def test_history_is_parsed_into_messages():
    nodes = {
        "a": make_llm_node("First.", identity="tutor", event_emissions=make_emissions("GO")),
        "b": make_llm_node("Second.", on="GO", identity="tutor"),
    }
    _, second = capture_envelopes(nodes, ANSWER, ANSWER, identities={"tutor": "Be kind."})
    assert second.parse_history() == [
        ("system", "Be kind."),
        ("user", "First."),
        ("assistant", "5"),
    ]


def test_agent_stages_are_detected():
    envelopes = capture_agent_envelopes(USE_CALCULATOR, {"expression": "2 + 3"}, FINISH, ANSWER)
    expected = [Stage.DECIDE, Stage.ARGUMENTS, Stage.DECIDE, Stage.RESPOND]
    assert [envelope.stage for envelope in envelopes] == expected


@pytest.mark.parametrize(
    "replies",
    [
        [USE_CALCULATOR, {"expression": "2 + 3"}],
        [USE_CALCULATOR, {"expression": "1 / 0"}],
        [USE_CALCULATOR | {"tool_name": "unknown"}],
    ],
    ids=["result", "tool error", "unknown tool"],
)
def test_agent_history_counts_each_tool_call(replies):
    envelopes = capture_agent_envelopes(*replies, FINISH, ANSWER)
    assert (envelopes[0].tool_call_count, envelopes[-1].tool_call_count) == (0, 1)
