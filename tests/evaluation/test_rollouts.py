import pytest

import evoproc
from evoproc.evaluation.rollouts import compute_amortized_cost
from tests.fakes import Adder, make_procedure, make_step


def count_tokens(demo_reply):
    """Return the amortized and the actual token count of a call with one demo."""
    demos = [{"inputs": {"problem_text": "q"}, "reply": demo_reply}]
    step = make_step("Add.", "problem_text", "final_answer", mode="prose", demos=demos)
    execution = evoproc.solve(make_procedure(step), "What is 1 plus 2?", model=Adder())
    return compute_amortized_cost(execution).tokens, execution.steps[0].calls[0][1].tokens


def test_shared_prefix_costs_a_tenth():
    short_amortized, short_actual = count_tokens("x")
    long_amortized, long_actual = count_tokens("x" * 4001)
    expected = (long_actual - short_actual) / 10
    assert long_amortized - short_amortized == pytest.approx(expected, abs=1)
