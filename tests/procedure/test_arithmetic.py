import contextlib
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc.procedure.expressions.arithmetic import (
    ExpressionError,
    evaluate_expression,
    to_json_number,
)
from evoproc.procedure.expressions.programs import run_program


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0.1 + 0.2", Fraction(3, 10)),
        ("third * 3", 1),
        ("2 ^ 3 * 2", 16),
        ("7 // 2 + 7 % 2", 4),
        ("round(2.5) + round(-0.125, 2)", Fraction(287, 100)),
        ("max(price, 2) × 2", 2160),
        ("sqrt(144) + ceil(1 / 3)", 13),
        ("1 if price > 5 else 2", 1),
        ("price == 1080", False),
        ("absent == absent", False),
        ("absent != 1 and not absent < 1", True),
        ("lead(third, absent, third, 4)", 1),
        ("present(third) and not present(third, absent)", True),
    ],
)
def test_expression_has_its_exact_value(expression, expected):
    assert evaluate_expression(expression, {"third": 1 / 3, "price": "1,080"}) == expected


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "open('f')",
            "x.real",
            "[1]",
            "(lambda: 1)()",
            "'a' * 9",
            "1 / 0",
            "absent + 1",
            "max()",
            "1e999",
            "1j",
        ),
        *(
            "9 ** 9 ** 9",
            "round(1, 10 ** 9)",
            "2 ** 900 * 2 ** 900",
            "(-8) ** 0.5",
            "-" * 500 + "1",
            "1" * 3000,
        ),
    ],
)
def test_unsupported_or_oversized_expression_is_rejected(expression):
    with pytest.raises(ExpressionError):
        evaluate_expression(expression, {"x": 1})


@given(st.integers(-999, 999), st.integers(1, 999), st.integers(1, 999))
def test_quotient_round_trips_through_json(a, b, c):
    stored = to_json_number(evaluate_expression("a / b", {"a": a, "b": b}))
    assert evaluate_expression("stored * b / c", {"stored": stored, "b": b, "c": c}) == Fraction(
        a, c
    )


@given(st.text("0123456789.+-*/%^()=<>, \nabx'\\\x00", max_size=30))
def test_any_text_has_a_value_or_raises_expression_error(text):
    with contextlib.suppress(ExpressionError):
        assert isinstance(run_program(f"a = 2\nb = {text}", {})["a"], Fraction | bool | str)
