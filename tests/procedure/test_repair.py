from hypothesis import given
from hypothesis import strategies as st

from evoproc import check, load_procedure, repair
from tests.fakes import make_procedure, make_step

_NAMES = st.lists(st.sampled_from(["problem_text", "a", "A", "b", "final_answer"]), max_size=2)
_STEPS = st.builds(
    lambda inputs, outputs, extra: make_step("Do.", " ".join(inputs), " ".join(outputs), **extra),
    _NAMES,
    _NAMES,
    st.sampled_from([{}, {"mode": "vote"}, {"formula": "a + 1"}, {"when": "b"}, {"accept": "a"}]),
)


_PROCEDURES = st.lists(_STEPS, min_size=1, max_size=4).map(lambda steps: make_procedure(*steps))

BROKEN = make_procedure(
    make_step("Extract the problem text.", "problem_text", "problem_text"),
    make_step("Find.", "question", "unit_price"),
    make_step("Muse.", "problem_text", "x"),
    make_step("Double.", "UnitPrice", "total", formula="unit_price * 2"),
)


def is_runnable(procedure):
    return not any(diagnostic.fatal for diagnostic in check(procedure))


def test_unambiguous_fixes_are_applied():
    expected = make_procedure(
        make_step("Find.", "problem_text", "unit_price"),
        make_step(
            "Double.", "unit_price", "final_answer", formula="unit_price * 2", mode="formula"
        ),
    )
    assert repair(BROKEN) == load_procedure(expected)


def test_repaired_procedure_has_no_diagnostics():
    assert check(repair(BROKEN)) == []


def test_unresolved_input_leaves_all_steps_unchanged():
    procedure = make_procedure(
        make_step("Find.", "problem_text", "a"), make_step("Answer.", "b", "final_answer")
    )
    assert repair(procedure) == load_procedure(procedure)


def test_step_that_becomes_the_first_is_fixed():
    procedure = make_procedure(
        make_step("Read.", "problem_text", ""), make_step("Say.", "", "final_answer")
    )
    assert check(repair(procedure)) == []


@given(_PROCEDURES)
def test_repair_is_idempotent_across_serialization(procedure):
    repaired = repair(procedure)
    assert repair(repaired.to_dict()) == repaired


@given(_PROCEDURES)
def test_repair_keeps_a_procedure_runnable(procedure):
    assert not is_runnable(procedure) or is_runnable(repair(procedure))
