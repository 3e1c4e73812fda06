"""User-written and exported SOE configs on the runtime."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import evoproc
from evoproc import Completion
from evoproc.common.errors import BackendError, InputError, ProcedureError
from evoproc.procedure.soe_format.config import SoeConfig
from evoproc.workflow.nodes.prepared import prepare_config
from evoproc.workflow.nodes.runtime import Runtime
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.trace import Tracer
from tests.fakes import Adder, ConstantModel, make_procedure, make_step, make_sums
from tests.workflow.builders import make_emissions, make_llm_node, make_tool_node, run_soe_workflow

EXAMPLE = Path(__file__).parents[2] / "examples" / "word_problems.yaml"
UNSAFE_TEMPLATE = "{{ cycler.__init__.__globals__.os.getpid() }}"
ANSWER_REPLY = '{"final_answer": 1}'


class CalculatingAgent:
    """Calls the calculator once on a sum, and then reports the result."""

    def __init__(self, outage_index=None):
        self.requests, self.outage_index = [], outage_index

    def complete(self, request):
        if len(self.requests) == self.outage_index:
            raise BackendError("the server is down")
        self.requests.append(request)
        prompt, fields = request.messages[-1][1], list(request.schema["properties"])
        result = re.search(r"(?:\[Tool: calculator\]\n|Working: )(\d+)", prompt)
        if fields[0] == "action":
            reply = {"action": "finish" if result else "call_tool", "tool_name": "calculator"}
        elif fields == ["expression"]:
            reply = {"expression": "+".join(re.search(r"(\d+) plus (\d+)", prompt).groups())}
        else:
            reply = {fields[0]: int(result[1])}
        return Completion(json.dumps(reply), 10, 5)


def solve_with_nodes(nodes, model=None, **options):
    return evoproc.solve({"main": nodes}, "q", model=model or CalculatingAgent(), **options)


def evaluate_example(directory, model, count):
    return evoproc.evaluate(EXAMPLE, make_sums(count), directory, model=model, concurrency=1)


def test_router_agent_and_child_nodes_are_scored(tmp_path):
    results = evaluate_example(tmp_path / "run", CalculatingAgent(), 2).results
    assert list(zip(results.correct, results.calls, strict=True)) == [(True, 5)] * 2


@pytest.mark.report
def test_each_node_is_traced_in_the_report(tmp_path):
    run = evaluate_example(tmp_path / "run", CalculatingAgent(), 1)
    labels = [step["label"] for step in run.trace(run.rows[0])]
    assert labels == ["main/Route", "main/Calculate", "main/Conclude", "conclude/State", "Step 1"]
    assert "conclude/State" in (run.folder / "report.html").read_text()


@pytest.fixture
def interrupted_directory(tmp_path):
    # Call 11 requests the tool's arguments, where SOE catches every exception.
    with pytest.raises(BackendError, match="is down"):
        evaluate_example(tmp_path / "run", CalculatingAgent(outage_index=11), 3)
    return tmp_path / "run"


def test_outage_inside_an_agent_is_not_scored(interrupted_directory):
    assert evoproc.load_run(interrupted_directory).results.correct.tolist() == [True, True]


def test_resume_makes_only_the_remaining_calls(interrupted_directory):
    model = CalculatingAgent()
    run = evaluate_example(interrupted_directory, model, 3)
    assert (run.results.correct.tolist(), len(model.requests)) == ([True] * 3, 3 * 5 - 11)


def test_prompts_are_the_same_in_every_process(tmp_path):
    script = f"""
import evoproc
class Model:
    def complete(self, request):
        print(request.messages)
        return evoproc.Completion('{{"a": 1, "b": 1, "c": 1, "final_answer": 1}}')
evoproc.solve({tmp_path.joinpath("w.json").as_posix()!r}, "q", model=Model())
"""
    template = (
        "{{ context.a + context.b + context.c }} {{ context.__operational__.main_execution_id }}"
    )
    nodes = {name: make_llm_node(to=name) for name in "abc"} | {"last": make_llm_node(template)}
    (tmp_path / "w.json").write_text(json.dumps({"main": nodes}))
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            env={
                "PYTHONHASHSEED": seed,
                "EVOPROC_CACHE": str(tmp_path),
                "PYTHONPATH": EXAMPLE.parents[1],
            },
        )
        for seed in "12"
    }
    assert len(outputs) == 1


@pytest.fixture
def tutor_run():
    """Two nodes with one identity. The first selects the signal that starts the second."""
    requests = []

    def complete(request):
        requests.append(request)
        reply = {"kind": "sum", "selected_signals": ["EASY"], "final_answer": "It is 7."}
        return Completion(json.dumps(reply))

    emissions = make_emissions("EASY", "HARD")
    nodes = {
        "sort": make_llm_node(to="kind", identity="tutor", event_emissions=emissions),
        "easy": make_llm_node("Now answer.", on="EASY", identity="tutor"),
        "hard": make_llm_node("Never asked.", on="HARD"),
    }
    config = {"workflows": {"main": nodes}, "identities": {"tutor": "Be kind."}}
    execution = evoproc.solve(config, "3 plus 4?", model=SimpleNamespace(complete=complete))
    return SimpleNamespace(state=execution.state, requests=requests)


def test_text_answer_is_parsed(tutor_run):
    assert tutor_run.state["final_answer_numerical"] == 7


def test_schema_lists_the_signals_to_select(tutor_run):
    signals = tutor_run.requests[0].schema["properties"]["selected_signals"]
    assert signals["items"]["enum"] == ["EASY", "HARD"]


def test_identity_history_is_sent_as_messages(tutor_run):
    _, second = tutor_run.requests
    assert second.messages[:3] == (
        ("system", "Be kind."),
        ("user", "Solve. 3 plus 4?"),
        ("assistant", "sum"),
    )


ENTRY_OPTIONS = "--workflow other --signal GO --question-field q --answer-field result".split()


@pytest.fixture
def two_workflows(saved):
    nodes = {"ask": make_llm_node("{{ context.q }}", on="GO", to="result")}
    return saved("two.yaml", yaml.safe_dump({"one": nodes, "other": nodes}))


def test_ambiguous_entry_workflow_names_the_option(cli, server, two_workflows):
    result = cli("solve", two_workflows, "q", "--model", "ollama:fake", "--host", server.url)
    assert "--workflow" in result.output


def test_check_accepts_the_entry_options(cli, two_workflows):
    assert cli("check", two_workflows, *ENTRY_OPTIONS).exit_code == 0


def test_solve_uses_the_entry_options(cli, server, two_workflows):
    options = ["--model", "ollama:fake", "--host", server.url, *ENTRY_OPTIONS]
    assert cli("solve", two_workflows, "What is 1 plus 2?", *options).exit_code == 0
    assert server.bodies[0]["messages"][0]["content"].startswith("What is 1 plus 2?")


@pytest.mark.parametrize(
    ("node", "limit"),
    [(make_llm_node(), "50 calls"), ({"node_type": "router"}, "2,000 nodes")],
)
def test_endless_workflow_stops_at_a_limit(node, limit):
    loop = node | {"event_triggers": ["START"], "event_emissions": make_emissions("START")}
    nodes = {"loop": loop, "answer": make_llm_node(on="NEVER")}
    failure = solve_with_nodes(nodes, ConstantModel(ANSWER_REPLY)).failure
    assert (limit in str(failure), failure.outcome) == (True, "no_answer")


def test_outage_after_a_tool_node_is_raised():
    def get_constant():
        return 1

    nodes = {
        "first": make_tool_node("get_constant", event_emissions=make_emissions("GO")),
        "ask": make_llm_node(on="GO"),
    }
    with pytest.raises(BackendError, match="is down"):
        solve_with_nodes(nodes, CalculatingAgent(outage_index=0), tools=[get_constant])


def solve_with_tool(function):
    node = make_tool_node(function.__name__, to="final_answer")
    return solve_with_nodes({"a": node}, tools=[function])


def test_wrapped_connection_error_of_a_tool_is_an_outage():
    def fetch_page():
        raise RuntimeError("cannot reach the index") from ConnectionRefusedError()

    with pytest.raises(BackendError, match="'fetch_page' is unavailable"):
        solve_with_tool(fetch_page)


@pytest.mark.parametrize(
    ("status", "error"), [(503, BackendError), (429, BackendError), (404, ProcedureError)]
)
def test_http_error_of_a_tool_is_classified_by_status(status, error):
    def fetch_page():
        httpx.Response(status, request=httpx.Request("GET", "http://index")).raise_for_status()

    with pytest.raises(error):
        solve_with_tool(fetch_page)


def test_tool_error_in_the_answer_field_is_no_answer():
    def fetch_page():
        raise evoproc.ToolError("error 404")

    failure = solve_with_tool(fetch_page).failure
    assert (failure.outcome, "error 404" in str(failure)) == ("no_answer", True)


def test_truncated_reply_keeps_its_outcome():
    execution = solve_with_nodes({"a": make_llm_node()}, ConstantModel(ANSWER_REPLY, "cut_off"))
    assert execution.failure.outcome == "cut_off"


def test_template_is_sandboxed():
    with pytest.raises(ProcedureError, match="__init__"):
        solve_with_nodes({"a": make_llm_node(UNSAFE_TEMPLATE)})


@pytest.fixture
def injection_run():
    """The model injects a node with templates on the first question, and none on the second."""
    injected = make_llm_node(
        "{{ 6 * 7 }} " + UNSAFE_TEMPLATE,
        on="GO",
        event_emissions=[{"signal_name": "LEAK", "condition": "{{ true }}"}],
    )
    prompts = []

    def complete(request):
        prompts.append(request.messages[-1][1].splitlines()[0])
        name, node = ("new", injected) if "first" in prompts[-1] else ("unused", {})
        arguments = {
            "workflow_name": "main",
            "node_name": name,
            "node_config_data": json.dumps(node),
        }
        return Completion(json.dumps({"arguments": arguments, "final_answer": 1}))

    nodes = {
        "write": make_llm_node(to="arguments", event_emissions=make_emissions("WRITTEN")),
        "inject": make_tool_node(
            "soe_inject_node",
            "WRITTEN",
            context_parameter_field="arguments",
            event_emissions=make_emissions("GO"),
        ),
        "leak": make_llm_node("Leaked.", on="LEAK"),
    }
    model = SimpleNamespace(complete=complete)
    table = evoproc.solve_many({"main": nodes}, ["first", "second"], model=model, concurrency=1)
    return SimpleNamespace(prompts=prompts, is_answered=table.error.isna().tolist())


def test_templates_of_an_injected_node_are_not_rendered(injection_run):
    expected = ["Solve. first", "{{ 6 * 7 }} " + UNSAFE_TEMPLATE, "Solve. second"]
    assert injection_run.prompts == expected


def test_injected_node_does_not_reach_the_next_question(injection_run):
    assert injection_run.is_answered == [True, False]


@pytest.fixture
def tools_file(saved):
    source = "from os import system\n\ndef listed(): ...\n\ndef secret():\n    raise SystemExit\n"
    return saved("mine.py", source)


def test_agent_cannot_call_an_unlisted_tool(tools_file):
    agent = make_llm_node(node_type="agent", tools=["listed"], retries=1)
    model = ConstantModel('{"action": "call_tool", "tool_name": "secret"}')
    failure = solve_with_nodes({"a": agent}, model, tools=[tools_file]).failure
    assert "'secret' not found" in str(failure)


def test_imported_function_is_not_a_tool(tools_file):
    agent = make_llm_node(node_type="agent", tools=["system"])
    with pytest.raises(ProcedureError, match="no tool named 'system'"):
        solve_with_nodes({"a": agent}, tools=[tools_file])


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (make_llm_node(to="result"), "no node writes 'final_answer'"),
        (make_llm_node(on="GO"), "triggered by 'START'"),
        (make_llm_node(prompt=""), "'prompt' is required"),
        (make_llm_node(model="large"), "'large', which is not in `models`"),
    ],
)
def test_invalid_config_is_refused_before_any_call(node, cause):
    model = Adder()
    with pytest.raises((ProcedureError, InputError), match=cause):
        solve_with_nodes({"a": node}, model)
    assert not model.requests


CASCADE = make_procedure(
    make_step(
        "Think.",
        "problem_text",
        "a:answer",
        mode="prose",
        identity="Be exact.",
        demos=[{"inputs": {"problem_text": "1 plus 1?"}, "reply": "2"}],
    ),
    make_step("Compute.", "problem_text", "b:answer", mode="program"),
    make_step("Again.", "problem_text a", "c:answer", when="a != b", samples=3),
    make_step("", "c a b", "final_answer", mode="vote"),
)


def test_unedited_export_makes_the_calls_of_its_procedure(tmp_path, saved):
    path = saved("compiled.yaml", evoproc.compile_to_yaml(CASCADE))
    direct, exported = (
        evoproc.evaluate(procedure, make_sums(25), tmp_path / name, model=Adder(), name="it")
        for name, procedure in {"direct": CASCADE, "exported": path}.items()
    )
    assert len(set(direct.results.calls)) > 1, "both branches of `when` must be covered"
    assert exported.calls.key.equals(direct.calls.key)
    assert exported.results.equals(direct.results)


@pytest.fixture
def edited_requests():
    config, model = evoproc.compile_procedure(CASCADE), Adder(lambda request, mode: 1)
    node = config["workflows"]["procedure"]["step_1"]
    node["prompt"] = node["prompt"].replace("Think.", "Ponder.")
    node["event_emissions"] = make_emissions("STEP_3_DONE")  # skips to the vote
    config["identities"]["step_1"] = "Be quick."
    assert evoproc.solve(config, "What is 2 plus 3?", model=model).state["final_answer"] == "5"
    return model.requests


def test_edited_signal_skips_steps(edited_requests):
    assert len(edited_requests) == 1


def test_edited_identity_is_the_system_message(edited_requests):
    assert edited_requests[0].messages[0] == ("system", "Be quick.")


def test_edited_instruction_also_applies_to_demos(edited_requests):
    _, demo, _, question = edited_requests[0].messages
    assert demo[1][:7] == question[1][:7] == "Ponder."


def test_user_config_gets_the_same_prompts_on_unmodified_soe():
    question, expected, actual = "What is 2 plus 3?", CalculatingAgent(), CalculatingAgent()
    evoproc.solve(EXAMPLE, question, model=expected)
    context = run_soe_workflow(EXAMPLE.read_text(), question, evoproc.make_call_llm(actual), "main")
    assert context["final_answer"] == [5]
    assert [r.messages for r in actual.requests] == [r.messages for r in expected.requests]


SPECIAL_TOKENS = [*'a {}[]"\\\n`', "```", "<think>", "</think>", "{{ 1 }}"]


@given(
    st.lists(st.sampled_from(SPECIAL_TOKENS)).map("".join),
    st.sampled_from([{}, {"final_answer": "string"}]),
)
def test_any_text_passes_through_soe_unchanged(text, context_schema):
    def echo_prompt(request):
        prompt, _, _ = request.messages[-1][1].rpartition("\n\nReply in JSON")
        return Completion(json.dumps({"final_answer": prompt}))

    text = f"a{text}a"
    nodes = {"echo": make_llm_node("{{ context.problem_text }}")}
    config = SoeConfig(workflows={"main": nodes}, context_schema=context_schema)
    executor = StepExecutor({None: SimpleNamespace(complete=echo_prompt)})
    runtime = Runtime(prepare_config(config), executor, Tracer())
    runtime.run_config({"problem_text": text})
    assert runtime.get_answer() == text


def test_bug_in_tracing_is_raised(monkeypatch):
    monkeypatch.setattr("evoproc.workflow.nodes.telemetry.to_json_data", lambda value: 1 / 0)
    node = make_llm_node(event_emissions=make_emissions("DONE"))
    with pytest.raises(ZeroDivisionError):
        solve_with_nodes({"a": node}, ConstantModel(ANSWER_REPLY))
