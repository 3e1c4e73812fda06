import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc.procedure.expressions.arithmetic_correction import correct_arithmetic
from evoproc.procedure.extraction import read_number


def test_correction_propagates_to_later_uses():
    reply = "412 boxes * $36 = $14,000. Then 14,000 - 2 = 13,998.\nAnswer: 13998"
    assert (
        correct_arithmetic(reply, "")
        == "412 boxes * $36 = $14832. Then 14832 - 2 = 14830.\nAnswer: 14830"
    )


@pytest.mark.parametrize(
    "reply",
    [
        "10 / 3 = 3.33",
        "2x + 3 * 4 = 20",
        "1 / 2 = 50%",
        "6 / 8 = 3 / 4",
        "20% * 50 = 10",
        "1 / 0 = 4",
    ],
)
def test_correct_or_ambiguous_equation_is_unchanged(reply):
    assert correct_arithmetic(reply, "") == reply


def test_number_from_the_question_is_not_replaced():
    assert (
        correct_arithmetic("3 * 3 = 8. He has 8 pens.", "He has 8 pens.")
        == "3 * 3 = 9. He has 8 pens."
    )


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.integers(1, 10**6))
def test_answer_is_the_exact_product_for_any_stated_result(a, b, stated):
    assert read_number(correct_arithmetic(f"{a} * {b} = {stated}.\nAnswer: {stated}", "")) == a * b
