"""Which elite is edited next, and which of its rollouts the operator is given."""

import math
import re
from collections.abc import Callable, Sequence
from random import Random

from pydantic import PositiveFloat, PositiveInt

from evoproc.common.config_model import ConfigModel
from evoproc.evaluation.rollouts import Rollout
from evoproc.search.candidate import Candidate
from evoproc.search.utility import is_across_prices
from evoproc.tasks.benchmark import Example


class ParentSelector(ConfigModel):
    """A softmax over the elites' estimated accuracies.

    Args:
        temperature: An elite this much more accurate is e times as likely to be the parent.
        failure_count: The most failures of the parent that an operator is given.
        min_examples: A start answers this many first. Testing a child costs more than finding
            failures does, so one large edit is cheaper than several small ones.
        min_failures: A parent with fewer, and fewer than `min_examples`, is not edited yet.
    """

    temperature: PositiveFloat = 0.08
    failure_count: PositiveInt = 24
    min_failures: PositiveInt = 3
    min_examples: PositiveInt = 24

    def select_parent(self, elites: Sequence[Candidate], rng: Random) -> Candidate:
        best = max(elite.estimated_accuracy for elite in elites)
        weights = [
            math.exp((elite.estimated_accuracy - best) / self.temperature) for elite in elites
        ]
        if is_across_prices(elites):  # the children of an expensive parent are expensive to test
            prices = [max(1, elite.cost.expense) for elite in elites]
            weights = [weight / price for weight, price in zip(weights, prices, strict=True)]
        return rng.choices(elites, weights)[0]

    def is_ready(self, parent: Candidate, sample: Sequence[Rollout], example_count: int) -> bool:
        """Return whether `sample` has enough failures to edit `parent` by."""
        has_answered_enough = len(parent.train) >= min(self.min_examples, example_count // 2)
        failure_count = sum(not rollout.correct for rollout in sample)
        return failure_count >= (1 if has_answered_enough else self.min_failures)

    def sample_rollouts(
        self, parent: Candidate, max_count: int, is_excluded: Callable[[Example], bool], rng: Random
    ) -> list[Rollout]:
        """Return a random sample of at most `max_count`, its most diverse failures first.

        The parent's other examples are then a fair sample too, and can test the child.
        """
        failures: list[Rollout] = []
        successes: list[Rollout] = []
        for rollout in rng.sample(list(parent.train.values()), min(max_count, len(parent.train))):
            if len(failures) == self.failure_count:
                break
            if not is_excluded(rollout.example):
                (successes if rollout.correct else failures).append(rollout)
        return sort_by_diversity(failures) + successes


def sort_by_diversity(failures: Sequence[Rollout]) -> list[Rollout]:
    """Order `failures` so that each is the least like those before it.

    Failures are compared by the words of their feedback, or else of their outcome and question.
    """
    words = [
        set(re.findall(r"\w+", failure.feedback or f"{failure.outcome} {failure.example.question}"))
        for failure in failures
    ]
    similarity = dict.fromkeys(range(len(failures)), 0.0)  # to any failure already in `order`
    order = []
    while similarity:
        chosen = min(similarity, key=similarity.__getitem__)
        order.append(failures[chosen])
        del similarity[chosen]
        for index in similarity:
            jaccard = len(words[index] & words[chosen]) / (len(words[index] | words[chosen]) or 1)
            similarity[index] = max(similarity[index], jaccard)
    return order
