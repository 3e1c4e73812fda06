"""The user's tools, templates and scorers: their bugs stop a run, and their results are stored."""

import itertools
import json
import sqlite3
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evoproc
from evoproc.common.errors import InputError, ProcedureError
from evoproc.procedure.soe_format import templates
from evoproc.search.operators.registry import OPERATORS
from evoproc.store.database import Store
from evoproc.workflow.tool_calls import ToolCaller
from evoproc.workflow.tools import Tool
from tests.fakes import Adder, ConstantModel, make_procedure, make_step, make_sums
from tests.workflow.builders import make_emissions, make_llm_node, make_tool_node

TOOL_STEP = make_procedure(
    make_step("", "problem_text", "final_answer", mode="tool", tool="lookup")
)
TOOL_NODE = make_tool_node("lookup", parameters={"problem_text": "{{ context.problem_text }}"})
TOOL_CONFIG = {
    "main": {
        "find": TOOL_NODE | {"event_emissions": make_emissions("FOUND")},
        "ask": make_llm_node("{{ context.problem_text }} Hint: {{ context.result }}", on="FOUND"),
    }
}
AGENT = make_procedure(
    make_step("Add.", "problem_text", "final_answer", mode="agent", tools=["lookup"])
)
EACH_CALLER = pytest.mark.parametrize("caller", [TOOL_STEP, TOOL_CONFIG, AGENT])


class ToolUser(Adder):
    """As an agent, calls `lookup` once."""

    def complete(self, request):
        fields = list(request.schema["properties"])
        if fields[0] not in ("action", "problem_text"):
            return super().complete(request)
        self.requests.append(request)
        action = "finish" if "[Tool" in request.messages[-1][1] else "call_tool"
        reply = {"action": action, "tool_name": "lookup", "problem_text": "q"}
        return evoproc.Completion(json.dumps({name: reply[name] for name in fields}), 10, 5)


def run_eval(caller, directory, model=None, **options):
    return evoproc.evaluate(
        caller, make_sums(3), directory / "run", model=model or ToolUser(), **options
    )


@EACH_CALLER
def test_a_bug_in_a_tool_stops_the_run_with_its_traceback(caller, tmp_path):
    def lookup(problem_text: str):
        return problem_txet  # noqa: F821

    with pytest.raises(ProcedureError, match=r"(?s)in lookup.*NameError.*problem_txet"):
        run_eval(caller, tmp_path, tools=[lookup])
    assert not evoproc.load_run(tmp_path / "run").rows


def test_a_tool_that_shares_a_sqlite_connection_stops_the_command(cli, server, saved, tmp_path):
    source = (
        "import sqlite3\ndatabase = sqlite3.connect(':memory:')\n"
        "def lookup(problem_text):\n    return database.execute('SELECT 1').fetchall()\n"
    )
    result = cli(
        *("eval", saved("soe.json", json.dumps(TOOL_CONFIG)), "--out", tmp_path / "run"),
        *("--benchmark", saved("test.json", json.dumps(make_sums(3)))),
        *("--tools", saved("database_tools.py", source)),
        *("--model", "ollama:fake", "--host", server.url),
    )
    assert result.exit_code == 1
    assert "sqlite3.ProgrammingError" in result.output


def test_an_agent_reads_a_declared_error(tmp_path):
    def lookup(problem_text: str):
        raise evoproc.ToolError("no such entry")

    model = ToolUser()
    run_eval(AGENT, tmp_path, model, tools=[lookup])
    assert "no such entry" in model.requests[-1].messages[-1][1]


@EACH_CALLER
def test_declared_errors_are_counted_in_the_summary(caller, tmp_path):
    def lookup(problem_text: str):
        raise evoproc.ToolError("no such entry")

    run = run_eval(caller, tmp_path, tools=[lookup])
    assert "3 calls of the tool 'lookup' returned an error" in " ".join(run.summary["warnings"])


@pytest.mark.parametrize(
    ("options", "error", "expected"),
    [
        ({}, KeyError(), ProcedureError),
        ({"errors": [KeyError]}, KeyError(), evoproc.ToolError),
        ({"failure_signal": "FAILED"}, KeyError(), evoproc.ToolError),
        ({"failure_signal": "FAILED"}, NameError(), ProcedureError),
        ({"failure_signal": "FAILED"}, sqlite3.ProgrammingError(), ProcedureError),
        ({"failure_signal": "FAILED", "errors": [ValueError]}, KeyError(), ProcedureError),
    ],
)
def test_options_declare_a_tools_errors(options, error, expected):
    def lookup():
        raise error

    with pytest.raises(expected):
        ToolCaller().call_tool("lookup", Tool(lookup, options), (), {})


def test_a_tool_is_retried_up_to_max_retries():
    divisors = iter([0, 0, 2])
    flaky = Tool(lambda: 6 / next(divisors), {"max_retries": 2})
    assert ToolCaller().call_tool("flaky", flaky, (), {}) == 3


@dataclass
class Price:
    amount: Decimal


@pytest.mark.parametrize(
    ("returned", "expected"),
    [([(1, "a")], [(1, "a")]), ({1: None}, {1: None}), (Price(Decimal("1.5")), {"amount": "1.5"})],
)
def test_a_tools_result_is_converted_to_plain_data(returned, expected):
    assert ToolCaller().call_tool("lookup", Tool(lambda: returned), (), {}) == expected


@pytest.mark.parametrize("caller", [TOOL_STEP, TOOL_CONFIG])
def test_parameters_that_do_not_fit_the_tool_are_refused_before_any_call(caller, tmp_path):
    def lookup(text): ...

    with pytest.raises(ProcedureError, match=r"cannot be called with \['problem_text'\]"):
        run_eval(caller, tmp_path, tools=[lookup])


def test_a_models_wrong_arguments_fail_only_the_question():
    def lookup(text): ...

    nodes = {
        "write": make_llm_node(to="arguments", event_emissions=make_emissions("GO")),
        "find": make_tool_node("lookup", "GO", "final_answer", context_parameter_field="arguments"),
    }
    model = ConstantModel('{"arguments": {"txet": 1}}')
    assert "lookup()" in str(
        evoproc.solve({"main": nodes}, "q", model=model, tools=[lookup]).failure
    )


@EACH_CALLER
def test_a_repeated_run_replays_a_varying_tool(caller, tmp_path):
    counter = itertools.count()

    def lookup(problem_text: str):
        return next(counter)

    first_rows, model = run_eval(caller, tmp_path, tools=[lookup]).rows, ToolUser()
    assert run_eval(caller, tmp_path, model, tools=[lookup]).rows == first_rows
    assert (next(counter), model.requests) == (3, [])


def test_equal_calls_on_one_question_are_each_executed(tmp_path):
    counter = itertools.count()

    def lookup(problem_text):
        return next(counter)

    twice = make_procedure(TOOL_STEP["steps"][0] | {"repeat": 2})
    run_eval(twice, tmp_path, tools=[lookup])
    assert next(counter) == 6


def test_a_changed_tool_is_refused_without_changing_the_results(saved, tmp_path):
    first = saved("first.py", "def lookup(problem_text):\n    return 3\n")
    second = saved("second.py", "def lookup(problem_text):\n    return 4\n")
    rows = run_eval(TOOL_STEP, tmp_path, tools=[first]).rows
    with pytest.raises(InputError, match="the code of your tool 'lookup' has changed"):
        run_eval(TOOL_STEP, tmp_path, tools=[second])
    assert evoproc.load_run(tmp_path / "run").rows == rows


def test_a_fixed_tool_resumes_a_run_that_has_no_results(saved, tmp_path):
    with pytest.raises(ProcedureError):
        run_eval(TOOL_STEP, tmp_path, tools=[saved("bad.py", "def lookup(problem_text): oops")])
    fixed = saved("fixed.py", "def lookup(problem_text): return 3")
    assert len(run_eval(TOOL_STEP, tmp_path, tools=[fixed]).rows) == 3


def test_a_finished_run_without_a_digest_is_returned_with_a_notice(saved, tmp_path):
    first = saved("first.py", "def lookup(problem_text):\n    return 3\n")
    second = saved("second.py", "def lookup(problem_text):\n    return 4\n")
    rows = run_eval(TOOL_STEP, tmp_path, tools=[first]).rows
    store = Store(tmp_path / "run" / "run.sqlite")
    store.select("UPDATE meta SET value = json_remove(value, '$.code') WHERE key = 'manifest'")
    store.clear_table("computed")
    store.close()
    run = run_eval(TOOL_STEP, tmp_path, tools=[second])
    assert run.rows == rows
    assert [notice["kind"] for notice in run.summary["notices"]] == ["unverified_code"]


def test_a_repeated_run_replays_the_users_scorer(tmp_path):
    counter = itertools.count(1)
    benchmark = evoproc.load_benchmark(
        make_sums(3), split="test", scorer=lambda *_: 1 / next(counter), check_golds=False
    )
    first, second = (
        evoproc.evaluate("cot", benchmark, tmp_path / "run", model=Adder()).rows for _ in range(2)
    )
    assert first == second


def test_a_finished_search_refuses_a_changed_scorer_or_operator(
    config, saved, tmp_path, monkeypatch
):
    def run_search():
        options = {"scorer": f"{tmp_path / 'my_scorer.py'}:score", "test": {"baselines": []}}
        return evoproc.evolve(
            config, tmp_path / "run", model=Adder(), budget={"calls": 100}, **options
        )

    saved("my_scorer.py", "def score(prediction, target):\n    return prediction >= target\n")
    run_search()
    saved("my_scorer.py", "def score(answer, target):\n    return answer == target\n")
    monkeypatch.setitem(OPERATORS, "mine", None)
    evoproc.register_operator("mine", lambda procedure, context: None)
    with pytest.raises(InputError, match=r"(?s)scorer has changed.*operator 'mine' is new"):
        run_search()


@pytest.mark.parametrize(
    ("node", "name"),
    [
        (make_llm_node("{{ context.problem_txet }}"), "context.problem_txet"),
        (make_llm_node("{% for line in context['lines'] %}.{% endfor %}"), "context.lines"),
        (make_llm_node("{{ problem_text }}"), "variable 'problem_text'"),
        (
            make_llm_node(
                event_emissions=[{"signal_name": "A", "condition": "{{ context.scroe > 1 }}"}]
            ),
            "context.scroe",
        ),
        (
            make_tool_node("calculator", to="final_answer", parameters={"a": ["{{ context.x }}"]}),
            "context.x",
        ),
        (
            make_tool_node("calculator", to="final_answer", context_parameter_field="args"),
            "context.args",
        ),
    ],
)
def test_check_names_an_unknown_template_variable(node, name):
    assert name in " ".join(map(str, evoproc.check({"main": {"a": node}})))


@pytest.mark.parametrize(
    "prompt",
    [
        "{{ context.hint | default('') }}",
        "{% if context.hint is defined %}{{ context.hint }}{% endif %}",
        "{{ context.get('hint', '') }}",
        "{% for word in context.problem_text.split() %}{{ loop.index }} {{ word }}{% endfor %}",
    ],
)
def test_check_accepts_optional_fields_and_local_variables(prompt):
    assert not evoproc.check({"main": {"a": make_llm_node(prompt)}})


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (make_llm_node("{{ context.problem_text + 1 }}"), "TypeError"),
        (make_llm_node("{{ context.problem_text.lenght }}"), "lenght"),
        (
            make_llm_node(
                event_emissions=[
                    {"signal_name": "A", "condition": "{{ context.problem_text > 1 }}"}
                ]
            ),
            "TypeError",
        ),
    ],
)
def test_a_template_that_fails_on_the_users_values_stops_the_run(node, cause):
    with pytest.raises(ProcedureError, match=f"main/a: the template .*{cause}"):
        evoproc.solve({"main": {"a": node}}, "q", model=ConstantModel('{"final_answer": 1}'))


def test_a_template_that_fails_on_a_models_output_fails_only_the_question(tmp_path):
    nodes = {
        "guess": make_llm_node(to="guess", event_emissions=make_emissions("GO")),
        "ask": make_llm_node("Is it {{ context.guess + 1 }}?", on="GO"),
    }
    run = run_eval({"main": nodes}, tmp_path, ConstantModel('{"guess": "five"}'))
    assert set(run.results.outcome) == {"invalid_reply"}
    assert "On 3 questions a template of main/ask" in " ".join(run.summary["warnings"])


FRAGMENTS = ["{{", "}}", "{%", "%}", "{#", "#}", "{", " context.nope ", " raw ", " 1/0 ", "-", "\n"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join))
def test_a_models_edit_of_a_template_is_rejected_or_runs(new_text):
    edited = templates.replace_instruction("Solve it now.{{ context.problem_text }}", new_text)
    config = {"main": {"a": make_llm_node(edited or "The edit was rejected.")}}
    state = evoproc.run_steps_stateful_minimal(
        config, "q", "gsm", ConstantModel('{"final_answer": 1}')
    )
    assert state["final_answer_numerical"] == 1


def test_a_search_survives_edits_that_break_a_template(config, tmp_path):
    class TemplateWriter(Adder):
        def _make_value(self, name, schema, total, rng):
            if name == "instruction":
                return rng.choice(
                    ["Add {{ context.nope }} up.", "Add {% if %} up.", "Add {{ 1/0 }}."]
                )
            return super()._make_value(name, schema, total, rng)

    model, start = TemplateWriter(), {"main": {"a": make_llm_node()}}
    options = {"start": [start], "budget": {"calls": 150}, "test": {"baselines": []}}
    assert evoproc.evolve(config, tmp_path / "run", model=model, **options).summary["finished"]
    assert any(
        "instruction" in (request.schema or {}).get("properties", ()) for request in model.requests
    )
