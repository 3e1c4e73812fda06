import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc.procedure.expressions.arithmetic import ExpressionError
from evoproc.procedure.expressions.programs import inline_assignments, run_program


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("eggs = 16\neggs -= 3\nanswer = eggs * 2", 26),
        ("x = 2\nx *= 3 + 1\nanswer = x", 8),
        ("x = 2; x = 5\nanswer = x", 5),
        ("1. x = 2\n- x = x + 1\n`answer = x`", 3),
        ("x: int = 2\ny = 3\nprint(x * y)", 6),
        ("x = 4\nSo 2 * 2 = 4 eggs.\nanswer = x", 4),
    ],
)
def test_every_statement_takes_effect(program, expected):
    assert run_program(program, {})["answer"] == expected


@pytest.mark.parametrize(
    "lines",
    [
        "if x > 5:\n  x = 100",
        "for i in range(3):\n  x = x + 1",
        "x, y = 3, 4",
        "x[0] = 1",
        "x++",
        "y = z = 2",
        "total cost = 3",
    ],
)
def test_unsupported_statement_is_an_error(lines):
    with pytest.raises(ExpressionError, match="cannot follow"):
        run_program(f"x = 2\n{lines}\nanswer = x", {})


@pytest.mark.parametrize("transform", [str, inline_assignments], ids=["original", "inlined"])
@given(st.lists(st.tuples(st.sampled_from("+-*"), st.booleans(), st.integers(0, 99)), max_size=8))
def test_program_matches_python_arithmetic(transform, operations):
    lines, value = ["x = 1"], 1
    for sign, is_augmented, number in operations:
        lines.append(f"x {sign}= {number}" if is_augmented else f"x = x {sign} {number}")
        value = {"+": value + number, "-": value - number, "*": value * number}[sign]
    assert run_program(transform("\n".join([*lines, "answer = x"])), {})["answer"] == value


def test_inlined_program_has_one_assignment():
    assert inline_assignments("x = 1 + 2\nanswer = x * 3") == "answer = (1 + 2) * 3"


def test_prose_and_comments_are_ignored():
    assert run_program("Here it is:\n```\ncost = $3 * 4  # eggs\n```", {}) == {"cost": 12}


def test_stated_result_is_ignored():
    assert run_program("cost = 3 * 4 = 11", {}) == {"cost": 12}


def test_program_reads_its_inputs():
    assert run_program("answer = cost + 1", {"cost": 12}) == {"answer": 13}


def test_use_before_assignment_is_an_error():
    with pytest.raises(ExpressionError, match="'later'"):
        run_program("a = later\nlater = 1", {})


def test_percent_sign_is_a_percentage_unless_an_operand_follows():
    program = "a = 30% * 1000\nb = (1 - 12.5%) * 8\nc = 7%2 + 7 % 4 + 7% b"
    assert run_program(program, {}) == {"a": 300, "b": 7, "c": 4}
