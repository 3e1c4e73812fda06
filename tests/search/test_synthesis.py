"""Synthesis of a procedure from a program, and from a task description."""

import json

import pytest

import evoproc
from evoproc.search.per_problem.synthesis import synthesize_from_program
from tests.fakes import ConstantModel, ScriptedQuery

QUESTION = "A coat costs $80 and is 25% off. A hat costs $5. What do both cost?"
PROGRAM = "coat = 80\ncoat = coat - coat * 0.25\nunused = 7\nanswer = coat + 5 * 1"
TASK = "Name the mood of a poem."


@pytest.fixture(scope="module")
def procedure():
    return synthesize_from_program(QUESTION, PROGRAM)


def test_synthesized_procedure_has_no_diagnostics(procedure):
    assert evoproc.check(procedure) == []


def test_each_used_assignment_becomes_a_formula_step(procedure):
    assert [step.mode for step in procedure.steps] == ["json", *["formula"] * 3]


def test_extraction_demo_has_the_numbers_of_the_question(procedure):
    expected = {"given_1": 80, "given_2": 25, "given_3": 5}
    assert json.loads(procedure.steps[0].demos[0].reply) == expected


def test_synthesized_procedure_computes_with_new_numbers(procedure):
    query = ScriptedQuery({"given_1": 200, "given_2": 10, "given_3": 7})
    state = evoproc.run_steps_stateful_minimal(procedure, "q", "gsm", "m", query_fn=query)
    assert state["final_answer"] == "187"


@pytest.mark.parametrize("program", ["answer = 65", "bake bread"])
def test_program_without_a_number_of_the_question_gives_no_procedure(program):
    assert synthesize_from_program(QUESTION, program) is None


def test_numbers_in_words_are_extracted():
    question = (
        "Seventeen hens lay sixty-four eggs."
        " Two-thirds are white, one breaks, and six go in each of 6 boxes."
    )
    procedure = synthesize_from_program(question, "answer = 64 * 2 / 3 - 1 - 6 + 17")
    expected = {"given_1": 17, "given_2": 64, "given_4": 6}
    assert json.loads(procedure.steps[0].demos[0].reply) == expected


class SelfCorrectingModel:
    """Writes a step with the unresolved input `zzz` until the prompt reports that error."""

    def complete(self, request):
        input_name = "a" if "'zzz'" in request.messages[-1][1] else "zzz"
        steps = [
            {"stepDescription": "Find.", "inputs": ["text"], "output": ["a"]},
            {"stepDescription": "Say.", "inputs": [input_name], "output": ["b"]},
        ]
        return evoproc.Completion(json.dumps({"steps": steps}))


def test_errors_are_sent_back_to_the_model():
    assert evoproc.check(evoproc.write_procedure(TASK, model=SelfCorrectingModel())) == []


def test_reply_that_is_a_file_path_fails_after_three_attempts(procedure, tmp_path):
    procedure.save(path := tmp_path / "valid.json")
    with pytest.raises(RuntimeError, match="in 3 attempts"):
        evoproc.write_procedure(TASK, model=ConstantModel(json.dumps(str(path))))


@pytest.fixture
def write_result(cli, serve, tmp_path):
    options = ["--model", "fake", "--host", serve(ConstantModel(PROGRAM)).url]
    return cli("write", QUESTION, "--out", tmp_path / "written.yaml", *options)


def test_write_command_prints_the_formulas(write_result):
    assert "formula: coat - coat * (given_2 / 100)" in write_result.stdout


def test_write_command_saves_a_runnable_procedure(write_result, tmp_path):
    assert evoproc.check(tmp_path / "written.yaml") == []
