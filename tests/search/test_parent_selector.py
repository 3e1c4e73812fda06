from collections import Counter
from dataclasses import replace
from random import Random

from evoproc.search.parent_selector import ParentSelector, sort_by_diversity
from tests.search.helpers import make_candidate, make_rollouts


def test_a_weaker_elite_is_a_parent_less_often():
    strong, weak = make_candidate("1"), make_candidate("1")
    strong.estimated_accuracy, weak.estimated_accuracy = 0.6, 0.44
    counts = Counter(ParentSelector().select_parent([weak, strong], Random(n)) for n in range(500))
    assert 30 < counts[weak] < 90


def test_a_sample_omits_excluded_examples():
    sample = ParentSelector().sample_rollouts(
        make_candidate("0" * 10), 10, lambda example: int(example.id) < 7, Random(0)
    )
    assert sorted(rollout.example.id for rollout in sample) == ["7", "8", "9"]


def test_a_sample_leaves_examples_for_the_paired_test():
    parent = make_candidate("10" * 100)
    sample = ParentSelector(failure_count=5).sample_rollouts(
        parent, 100, lambda _: False, Random(0)
    )
    assert [rollout.correct for rollout in sample] == [False] * 5 + [True] * (len(sample) - 5)


def test_failures_with_new_feedback_come_before_repeats():
    feedback = ["mind the sign", "mind the sign", "mind the unit", "mind the sign", "round it"]
    failures = [
        replace(rollout, feedback=text)
        for rollout, text in zip(make_rollouts("00000"), feedback, strict=True)
    ]
    assert {rollout.feedback for rollout in sort_by_diversity(failures)[:3]} == set(feedback)
