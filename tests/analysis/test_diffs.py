"""Diffs match steps by content and data flow."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc import Procedure, Step
from evoproc.analysis.step_kinds import list_step_kinds
from evoproc.analysis.text_format import format_diff, list_changes
from evoproc.search.ensemble.cascades import build_cascade


def make_step(description, inputs="problem_text", output="final_answer", **keys):
    return Step(description=description, inputs=inputs.split(), outputs=[output], **keys)


def make_procedure(*steps):
    return Procedure(steps=steps).with_steps(*steps)


INSTRUCTIONS = (
    "Think first.",
    "Estimate, then check.",
    "Work backwards.",
    "Use algebra.",
    "Draw it.",
)
VOTERS = [make_procedure(make_step(text, mode="prose")) for text in INSTRUCTIONS]
FACTS = make_step("List the facts.", output="facts")
PLAN = make_step("Write a plan.", output="plan")
ANSWER = make_step("Answer the problem.", "facts plan")
CHAIN = make_procedure(FACTS, PLAN, ANSWER)


@given(st.permutations(VOTERS))
def test_reordering_a_cascade_changes_no_step(voters):
    assert list_changes(build_cascade(VOTERS, 2), build_cascade(voters, 2)) == []


def test_a_reordering_is_not_reported_as_identical():
    assert "another order" in format_diff(CHAIN, make_procedure(PLAN, FACTS, ANSWER))


def test_renaming_a_variable_changes_no_step():
    renamed = make_procedure(
        FACTS.but(outputs=["givens"]), PLAN, ANSWER.but(inputs=["givens", "plan"])
    )
    assert list_changes(CHAIN, renamed) == []


def test_a_moved_and_edited_step_shows_only_its_edit():
    edited = make_procedure(PLAN, FACTS.but(description="List every number."), ANSWER)
    assert format_diff(CHAIN, edited).splitlines() == [
        " Step 2 (json): problem_text -> facts",
        "-    List the facts.",
        "+    List every number.",
        " (2 unchanged steps)",
    ]


def test_a_rewritten_and_renamed_step_is_matched_by_data_flow():
    rewritten = make_step("Copy each quantity.", output="quantities")
    edited = make_procedure(rewritten, PLAN, ANSWER.but(inputs=["quantities", "plan"]))
    assert list_changes(CHAIN, edited) == ["Step 1: new instruction"]


def test_a_voter_added_in_front_changes_only_the_vote():
    changes = list_changes(build_cascade(VOTERS[1:], 2), build_cascade(VOTERS, 2))
    assert changes == ["Step 1: added", "Step 6: inputs"]


def test_a_removed_step_is_listed():
    shorter = make_procedure(PLAN, ANSWER.but(inputs=["plan"]))
    assert list_changes(CHAIN, shorter) == ["Step 2: inputs", "former Step 1: removed"]


def test_a_step_that_became_a_voter_is_unchanged():
    assert "Think first." not in format_diff(VOTERS[0], build_cascade(VOTERS[:3], 2))


def test_another_stopping_margin_is_one_change():
    lines = format_diff(build_cascade(VOTERS, 2), build_cascade(VOTERS, 3)).splitlines()
    assert lines[:2] == ["-Stops at a vote margin of 2", "+Stops at a vote margin of 3"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"when": "plan == 1"}, "+    when: plan == 1"),
        ({"outputs": [{"name": "facts", "type": "string"}]}, '"type": "string"'),
    ],
)
def test_any_changed_key_is_shown(keys, expected):
    old = make_procedure(PLAN, FACTS, ANSWER)
    assert expected in format_diff(old, make_procedure(PLAN, FACTS.but(**keys), ANSWER))


def test_step_kinds_ignore_wording():
    assert list_step_kinds(build_cascade(VOTERS[:3], 2)) == [
        *["prose answer"] * 3,
        "vote with early stopping",
    ]
