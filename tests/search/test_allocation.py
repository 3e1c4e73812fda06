from collections import Counter

import pytest

from evoproc.search.allocation import AllocationSettings, OperatorAllocator


def count_choices(weights, gains=(), count=400, is_informed=False):
    allocator = OperatorAllocator(weights, AllocationSettings(), trial_calls=10)
    allocator.gains.update(gains)
    return Counter(allocator.select_operator(is_informed) for _ in range(count))


def test_without_gains_the_calls_follow_the_weights():
    assert count_choices({"a": 3, "b": 1})["a"] == pytest.approx(300, abs=5)


def test_an_operator_that_gains_gets_most_calls():
    assert count_choices({"a": 1, "b": 1, "c": 1}, {"c": 0.5})["c"] > 320


def test_informed_reflection_goes_first():
    assert count_choices({"reflect": 1, "b": 1}, count=20, is_informed=True) == {"reflect": 20}


def test_reflection_that_gains_nothing_loses_its_head_start():
    counts = count_choices({"reflect": 1, "b": 1}, {"b": 0.5}, is_informed=True)
    assert counts["reflect"] < 60
