"""A procedure with a demo pool as a file, as a compiled config, and in cost estimates."""

import json

import pytest

import evoproc
from evoproc.evaluation.estimate import estimate_steps
from tests.fakes import make_step, run_on_plain_soe
from tests.workflow.test_retrieval import QUESTION, ROWS, RecordingModel, build_procedure

TEMPLATE_ROW = {"inputs": {"problem_text": "new card {{ 6*7 }} {% x %} {{{#"}, "answer": "card"}
GATED = build_procedure("json", rows=[*ROWS, TEMPLATE_ROW]).but(
    steps=[
        make_step("", "problem_text", "a:answer", mode="neighbors", retrieve=3),
        make_step(
            "",
            "problem_text",
            "a:answer",
            mode="choice",
            retrieve=6,
            permutations=2,
            when="a_confidence < 1",
        ),
        make_step("", "a", "final_answer", mode="vote"),
    ]
)


def test_unmodified_soe_gives_the_same_requests_and_state():
    direct, exported = RecordingModel(), RecordingModel()
    expected = evoproc.run_steps_stateful_minimal(GATED, QUESTION, None, direct)
    state = run_on_plain_soe(evoproc.compile_procedure(GATED), QUESTION, exported)
    assert (state, exported.requests) == (expected, direct.requests)


def test_compiled_config_holds_the_pool_once():
    assert json.dumps(evoproc.compile_procedure(GATED)).count("I would like a refund") == 1


def test_compiled_config_runs_in_a_process_without_the_pool():
    rows = [{"inputs": {"problem_text": "held by no other test"}, "answer": "fee"}]
    config = evoproc.compile_procedure(build_procedure("neighbors", 1, rows))
    state = evoproc.run_steps_stateful_minimal(config, QUESTION, "general", RecordingModel())
    assert state["final_answer"] == "fee"


def test_json_file_with_a_large_pool_loads(tmp_path):
    rows = [{"inputs": {"problem_text": f"Question {n}"}, "answer": "fee"} for n in range(52_000)]
    (tmp_path / "best.json").write_text(json.dumps(GATED.to_dict() | {"demo_pool": rows}))
    assert len(evoproc.load_procedure(tmp_path / "best.json").demo_pool) == len(rows)


@pytest.mark.parametrize(
    ("procedure", "expected"),
    [(build_procedure("neighbors"), 0), (build_procedure("choice", permutations=3), 3)],
)
def test_estimated_call_count(procedure, expected):
    assert sum(estimate.calls for estimate in estimate_steps(procedure)) == expected


def test_estimated_tokens_grow_with_the_retrieved_count():
    (few,), (many,) = (estimate_steps(build_procedure("json", count)) for count in (1, 5))
    assert many.fixed_tokens > 2 * few.fixed_tokens
