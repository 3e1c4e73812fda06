import json
import re

import pytest

from evoproc import check
from tests.fakes import make_procedure, make_step

FIRST, LAST = make_step("Find.", "problem_text", "a"), make_step("Answer.", "a", "final_answer")


@pytest.mark.parametrize(
    ("steps", "label", "code", "fatal"),
    [
        ([make_step("Find.", "", "a"), LAST], "Step 1", "first-input", True),
        ([FIRST, make_step("Answer.", "a", "result")], "Step 2", "final-output", True),
        ([FIRST, make_step("Answer.", "a b", "final_answer")], "Step 2", "unresolved-input", True),
        ([FIRST, make_step("Again.", "a", "a"), LAST], "Step 2", "redefined-variable", False),
        ([make_step("Find.", "problem_text", "a b"), LAST], "Step 1", "unused-output", False),
        ([FIRST, make_step("Muse.", "a", "b"), LAST], "Step 2", "dead-step", False),
        ([FIRST, LAST | {"when": "a > 1"}], "Step 2", "final-when", True),
        (
            [FIRST, LAST | {"mode": "formula", "formula": "a + b"}],
            "Step 2",
            "undeclared-input",
            True,
        ),
        ([FIRST, LAST | {"mode": "formula", "formula": "a.b"}], "Step 2", "bad-expression", True),
        ([FIRST, LAST | {"formula": "a"}], "Step 2", "mode-key", True),
    ],
)
def test_issue_is_reported_with_its_step_and_code(steps, label, code, fatal):
    assert [
        (diagnostic.step, diagnostic.code, diagnostic.fatal)
        for diagnostic in check(make_procedure(*steps))
    ] == [(label, code, fatal)]


def test_missing_subprocedure_output_is_reported_by_name():
    subprocedure = make_procedure(make_step("Find.", "problem_text", "final_answer"))
    step = make_step("", "problem_text", "a input_count", mode="workflow", workflow=subprocedure)
    (error,) = [diagnostic for diagnostic in check(make_procedure(step, LAST)) if diagnostic.fatal]
    assert error.problem.endswith("produces the output 'input_count'")


@pytest.fixture
def misspelled_file(tmp_path):
    path = tmp_path / "misspelled.json"
    path.write_text(json.dumps(make_procedure(FIRST, make_step("Answer.", "A", "final_answer"))))
    return path


def test_check_command_fails_on_an_error(cli, misspelled_file):
    assert cli("check", misspelled_file).exit_code == 1


def test_check_command_prints_the_step_and_a_suggestion(cli, misspelled_file):
    assert re.search("Step 2.*did you mean 'a'", cli("check", misspelled_file).stdout)


def test_check_command_succeeds_after_a_repair(cli, misspelled_file, tmp_path):
    assert cli("check", misspelled_file, "--repair", tmp_path / "repaired.yaml").exit_code == 0


def test_check_command_fails_on_a_missing_file(cli, tmp_path):
    assert cli("check", tmp_path / "missing.json").exit_code == 1
