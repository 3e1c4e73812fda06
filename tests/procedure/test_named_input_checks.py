"""The key `inputs` of a procedure, in diagnostics, repair and the hash."""

import pytest

from evoproc import Procedure, Step, check, repair


def make_procedure(*input_names, inputs=("context", "question")):
    step = Step(description="Answer.", inputs=input_names, outputs=["final_answer"])
    return Procedure(steps=[step], inputs=inputs)


@pytest.mark.parametrize("names", [["context"], ["context", "question"], ["problem_text"]])
def test_first_step_may_read_named_inputs(names):
    assert check(make_procedure(*names)) == []


def test_undeclared_input_is_an_error():
    codes = [diagnostic.code for diagnostic in check(make_procedure("context", "title"))]
    assert codes == ["first-input", "unresolved-input"]


@pytest.mark.parametrize(("name", "expected"), [("Context", "context"), ("text", "problem_text")])
def test_repair_resolves_the_input_of_the_first_step(name, expected):
    assert repair(make_procedure(name)).steps[0].input_names == [expected]


def test_subprocedure_reads_only_the_inputs_that_its_step_passes():
    parent = make_procedure("question")
    step = parent.steps[0].but(mode="workflow", workflow=make_procedure("context"))
    assert "unresolved-input" in [diagnostic.code for diagnostic in check(parent.with_steps(step))]


def test_inputs_do_not_change_the_hash():
    assert make_procedure("problem_text").hash == make_procedure("problem_text", inputs=()).hash
