import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc.procedure.voting import (
    ABSTENTION,
    canonicalize_answer,
    compute_vote_margin,
    find_majority_index,
    find_weighted_majority,
    tally_running_votes,
)

CODES = st.lists(st.integers(0, 3), min_size=1, max_size=8)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (18, "18.0", True),
        ("The Paris.", "paris", True),
        (r"\frac{1}{2}", 0.5, True),
        ("x + 1", "1+x", True),
        (r"2\sqrt{2}", r"\sqrt8", True),
        (r"\left( 1, 2 \right)", r"\left(1,2\right)", True),
        ({"a": "Oslo", "b": 1}, {"b": 1.0, "a": "oslo"}, True),
        ("x + 1", "y + 1", False),
        ("2020-01-05", "2020-02-04", False),
        (1, True, False),
    ],
)
def test_only_equivalent_answers_share_a_canonical_key(left, right, expected):
    assert (canonicalize_answer(left) == canonicalize_answer(right)) is expected


def test_tie_goes_to_the_first_value():
    assert find_majority_index([2, 1, "1", "2"]) == 0


@pytest.mark.parametrize(("values", "expected"), [([], 0), ([2, 1, "1", "2"], 0), ([1, "1", 2], 1)])
def test_margin_is_the_difference_to_the_runner_up(values, expected):
    assert compute_vote_margin(values) == expected


def test_weighted_majority_sums_the_weights():
    assert find_weighted_majority(["a", "b", "b"], [0.5, 0.25, 0.5]) == (1, 0.75)


@given(CODES)
def test_equal_weights_give_the_unweighted_majority(codes):
    assert find_weighted_majority(codes, [1] * len(codes))[0] == find_majority_index(codes)


@given(CODES, st.booleans())
def test_array_tally_agrees_with_the_vote_on_every_prefix(codes, ties_to_last):
    (winners,), (margins,) = tally_running_votes(np.array([codes]), ties_to_last)
    for index in range(len(codes)):
        votes = [code for code in codes[: index + 1] if code != ABSTENTION]
        votes = votes[::-1] if ties_to_last else votes
        answer = votes[find_majority_index(votes)] if votes else ABSTENTION
        assert (codes[winners[index]], margins[index]) == (answer, compute_vote_margin(votes))
