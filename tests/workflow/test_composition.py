"""Agents, subprocedures and loops, on the runtime and on unmodified SOE."""

import json

import pytest
import yaml

import evoproc
from evoproc.common.errors import InputError
from evoproc.models.functions import FunctionModel
from evoproc.procedure.diagram import render_diagram
from tests.fakes import Adder, ScriptedQuery, make_procedure, make_step, run_on_plain_soe

USE_CALCULATOR = {"action": "call_tool", "tool_name": "calculator"}
FIVE = {"final_answer": "5", "final_answer_numerical": 5}
ACCEPTED, REJECTED = {"ok": True}, {"ok": False}
CHECK_AND_REVISE = make_procedure(
    make_step("Check.", "problem_text draft", "ok:boolean"),
    make_step("Revise.", "problem_text draft", "draft:number", when="not ok"),
)
DRAFTING = make_procedure(
    make_step("Draft.", "problem_text", "draft:number"),
    make_step(
        "",
        "problem_text draft",
        "draft:number ok:boolean",
        mode="workflow",
        workflow=CHECK_AND_REVISE,
        repeat={"times": 3, "until": "ok"},
    ),
    make_step("", "draft", "final_answer", mode="formula", formula="draft"),
)


def run_on_both(procedure, *replies):
    """Return the state and the prompts, which must be the same on unmodified SOE."""
    direct, exported = ScriptedQuery(*replies), ScriptedQuery(*replies)
    state = evoproc.run_steps_stateful_minimal(procedure, "2 plus 3?", "gsm", "m", query_fn=direct)
    config = yaml.safe_load(evoproc.compile_to_yaml(procedure))
    assert run_on_plain_soe(config, "2 plus 3?", "m", query_fn=exported) == state
    assert direct.calls == exported.calls
    assert len(direct.calls) == len(replies)
    return state, [prompt for prompt, *_ in direct.calls]


def make_agent(**keys):
    return make_procedure(
        make_step(
            "Add.", "problem_text", "final_answer", mode="agent", tools=["calculator"], **keys
        )
    )


def test_agent_receives_the_result_of_its_tool():
    _, prompts = run_on_both(
        make_agent(), USE_CALCULATOR, {"expression": "20 + 31"}, {"action": "finish"}, FIVE
    )
    assert "[Tool: calculator]\n51" in prompts[-1]


def test_agent_step_compiles_to_an_agent_node():
    nodes = evoproc.compile_procedure(make_agent())["workflows"]["procedure"]
    assert nodes["answer"]["node_type"] == "agent"


@pytest.mark.parametrize("arguments", [{"expression": "1"}, {"expression": "1 / 0"}, "no JSON"])
def test_agent_answers_within_its_call_limit(arguments):
    state, _ = run_on_both(
        make_agent(max_calls=5), USE_CALCULATOR, arguments, USE_CALCULATOR, arguments, FIVE
    )
    assert state["final_answer"] == "5"


def test_loop_ends_when_its_condition_holds():
    state, _ = run_on_both(DRAFTING, {"draft": 4}, REJECTED, {"draft": 5}, ACCEPTED)
    assert state["final_answer_numerical"] == 5


def test_each_round_reads_the_output_of_the_previous_one():
    _, prompts = run_on_both(DRAFTING, {"draft": 4}, REJECTED, {"draft": 5}, ACCEPTED)
    assert prompts[-1].endswith("draft: 5")


def test_loop_ends_after_its_last_round():
    replies = [{"draft": 0}, REJECTED, {"draft": 1}, REJECTED, {"draft": 2}, REJECTED, {"draft": 3}]
    assert run_on_both(DRAFTING, *replies)[0]["final_answer_numerical"] == 3


def test_each_round_of_a_sampling_step_has_a_new_seed():
    sampled = make_step(
        "Guess.",
        "problem_text",
        "final_answer",
        temperature=1,
        repeat={"times": 3, "until": "answer > 9"},
    )
    model = ScriptedQuery(FIVE, FIVE, FIVE)
    evoproc.run_steps_stateful_minimal(make_procedure(sampled), "q", "gsm", "m", query_fn=model)
    assert len({seed for *_, seed in model.calls}) == 3


@pytest.fixture
def drafting_traces():
    query = ScriptedQuery({"draft": 4}, REJECTED, {"draft": 5}, ACCEPTED)
    return evoproc.solve(DRAFTING, "q", model=FunctionModel(query, "")).steps


def test_each_round_is_traced_after_its_inner_steps(drafting_traces):
    inner = ["Step 2 > Step 1", "Step 2 > Step 2"]
    expected = ["Step 1", *inner, "Step 2, round 1", *inner, "Step 2", "Step 3"]
    assert [trace.label for trace in drafting_traces] == expected


def test_each_step_has_one_outer_trace(drafting_traces):
    labels = [trace.label for trace in drafting_traces if not trace.inner]
    assert labels == ["Step 1", "Step 2", "Step 3"]


def test_diagram_shows_the_loop_condition():
    assert "until ok" in render_diagram(evoproc.load_procedure(DRAFTING))


def test_subprocedure_from_a_file_receives_only_its_input(saved):
    saved(
        "parts/solver.json",
        json.dumps(make_procedure(make_step("Solve.", "problem_text", "final_answer"))),
    )
    parent = make_procedure(
        make_step("Ask.", "problem_text", "easier:string"),
        make_step("", "easier", "part:number", mode="workflow", workflow="parts/solver.json"),
        make_step("", "part", "final_answer", mode="formula", formula="part + 1"),
    )
    state, prompts = run_on_both(
        saved("parent.json", json.dumps(parent)), {"easier": "2 plus 2?"}, {"part": 4}
    )
    assert state["final_answer_numerical"] == 5
    assert prompts[1].endswith("2 plus 2?")
    assert "2 plus 3" not in prompts[1]


def test_subprocedure_makes_the_calls_that_it_makes_alone():
    subprocedure = make_procedure(
        make_step("Note.", "problem_text", "a", mode="prose"),
        make_step("Solve.", "problem_text a", "final_answer", mode="prose"),
    )
    parent = make_procedure(
        make_step("", "problem_text", "final_answer", mode="workflow", workflow=subprocedure)
    )
    alone, nested = Adder(), Adder()
    answers = [
        evoproc.solve(procedure, "What is 1 plus 2?", model=model).state["final_answer"]
        for procedure, model in ((subprocedure, alone), (parent, nested))
    ]
    assert alone.requests == nested.requests
    assert answers[0] == answers[1]


def test_failed_subprocedure_abstains_from_a_vote():
    voting = make_procedure(
        make_step("", "problem_text", "a:answer", mode="workflow", workflow=DRAFTING),
        make_step("Solve.", "problem_text", "b:answer"),
        make_step("", "a b", "final_answer", mode="vote"),
    )
    assert run_on_both(voting, "no JSON", FIVE)[0]["final_answer"] == "5"


def test_diagnostics_locate_steps_inside_a_subprocedure():
    subprocedure = make_procedure(make_step("Solve.", "secret", "total"))
    parent = make_procedure(
        make_step(
            "",
            "problem_text",
            "total rest",
            mode="workflow",
            workflow=subprocedure,
            repeat={"times": 2, "until": "done"},
        ),
        make_step("Add.", "total rest", "final_answer", mode="agent"),
    )
    assert [(issue.step, issue.code) for issue in evoproc.check(parent) if issue.fatal] == [
        ("Step 1", "bad-expression"),
        ("Step 1 > Step 1", "unresolved-input"),
        ("Step 1", "unresolved-output"),
        ("Step 2", "mode-key"),
    ]


def test_recursive_procedure_is_refused(saved):
    recursive = make_procedure(
        make_step("", "problem_text", "final_answer", mode="workflow", workflow="a.json")
    )
    with pytest.raises(InputError, match="run themselves"):
        evoproc.load_procedure(saved("a.json", json.dumps(recursive)))
