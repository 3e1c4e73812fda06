"""The one number that ranks candidates: estimated accuracy less the price of their cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from evoproc.evaluation.cost import Cost
from evoproc.search.candidate import START, Candidate

_ACCURACY_PER_RUN = 0.008  # what one more run of the most accurate candidate has to gain
_ACCURACY_PER_DOUBLING = 0.01  # across priced models: what twice the price has to gain
_NEGLIGIBLE_PRICE_RATIO = 0.02  # to the price of the most accurate candidate
# Per ensemble member. It favors the larger cascade when accuracy estimates are within noise.
_MEMBER_BONUS = 0.003
_START_BONUS = 0.01  # a start stays the best candidate unless another is better by this much
PERFECT_START_COUNT = 20  # with no failure on this many examples, nothing counts as better


def is_across_prices(candidates: Sequence[Candidate]) -> bool:
    """Return whether `candidates` use several models and are paid for in dollars."""
    models = frozenset().union(*(candidate.models for candidate in candidates))
    return len(models) > 1 and any(candidate.cost.dollars for candidate in candidates)


@dataclass(frozen=True)
class UtilityFunction:
    unit_expense: float  # of the most accurate candidate that is no ensemble
    is_across_prices: bool

    @classmethod
    def from_candidates(cls, candidates: Sequence[Candidate]) -> UtilityFunction:
        best = max(
            candidates,
            key=lambda candidate: (not candidate.is_ensemble, candidate.estimated_accuracy),
        )
        return cls(max(1.0, best.cost.expense), is_across_prices(candidates))

    def compute_utility(self, accuracy: float, cost: Cost, member_count: int = 1) -> float:
        ratio = cost.expense / self.unit_expense
        if self.is_across_prices:  # prices differ a hundredfold, so their ratio counts
            return accuracy - _ACCURACY_PER_DOUBLING * math.log2(_NEGLIGIBLE_PRICE_RATIO + ratio)
        return min(1.0, accuracy + _MEMBER_BONUS * member_count) - _ACCURACY_PER_RUN * ratio

    def __call__(self, candidate: Candidate, accuracy: float | None = None) -> float:
        """`accuracy` replaces the candidate's `estimated_accuracy`."""
        accuracy = candidate.estimated_accuracy if accuracy is None else accuracy
        bonus = _START_BONUS * (candidate.operator == START)
        if (
            bonus
            and candidate.summary.accuracy == 1
            and len(candidate.train) >= PERFECT_START_COUNT
        ):
            accuracy = 1
        return self.compute_utility(accuracy, candidate.cost, candidate.member_count) + bonus


def sort_by_utility(candidates: Sequence[Candidate], cost_cap: Cost) -> list[Candidate]:
    """Return the best first. Candidates over `cost_cap` come last."""
    utility = UtilityFunction.from_candidates(candidates)
    return sorted(
        candidates,
        key=lambda candidate: (not candidate.cost.is_within(cost_cap), -utility(candidate)),
    )
