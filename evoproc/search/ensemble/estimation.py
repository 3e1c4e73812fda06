"""The accuracy and cost to expect of a vote.

A vote's score on a few training examples is mostly noise, and favors the voters that those same
examples chose. So the vote is also run on Monte Carlo samples, drawn from the Rasch fit and the
similarity of the voters' errors. The real examples count for more as there are more.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from evoproc.evaluation.cost import Cost
from evoproc.search.candidate import Candidate, Summary
from evoproc.search.ensemble.cascades import MAX_VOTERS
from evoproc.search.ensemble.response_matrix import Integers, ResponseMatrix
from evoproc.search.ensemble.simulation import CascadeSimulator
from evoproc.search.rasch import Floats, RaschFit, compute_sigmoid

_SAMPLE_COUNT = 2000
_PRIOR_EXAMPLE_COUNT = 200  # as many real examples as this weigh as much as all the samples
_CORRECT, _COMMON_ERROR = 1, 2  # codes of sampled answers; each voter's own error follows


class CascadeEstimate(NamedTuple):
    accuracy: float
    training: Summary


class CascadeEstimator:
    """Estimates cascades over a prefix of `voters`."""

    def __init__(
        self,
        voters: Sequence[Candidate],
        fit: RaschFit,
        responses: ResponseMatrix,
        escalates: bool = False,
    ) -> None:
        self._voters = voters
        self._example_count = fit.answered_count
        real_codes, real_scores = responses.impute_answers(voters)
        sampled_codes = _sample_answers(voters, fit, responses)
        sampled_scores = (sampled_codes == _CORRECT).astype(float)
        self._real = CascadeSimulator(real_codes, real_scores, escalates)
        self._sampled = CascadeSimulator(sampled_codes, sampled_scores, escalates)
        # Gains are measured from the leading voter alone, so that they add to its own estimate.
        index = -1 if escalates else 0
        self._leader_accuracy = voters[index].estimated_accuracy
        self._leader_means = real_scores[:, index].mean(), sampled_scores[:, index].mean()

    def estimate_cascade(self, size: int, margin: int) -> CascadeEstimate:
        real = self._real.simulate_cascade(size, margin)
        sampled = self._sampled.simulate_cascade(size, margin)
        weight = self._example_count / (self._example_count + _PRIOR_EXAMPLE_COUNT)
        real_gain, sampled_gain = np.subtract(
            (real.scores.mean(), sampled.scores.mean()), self._leader_means
        )
        gain = float(weight * real_gain + (1 - weight) * sampled_gain)
        call_rates = weight * real.call_rates + (1 - weight) * sampled.call_rates
        costs = (voter.cost * float(r) for voter, r in zip(self._voters, call_rates, strict=False))
        training = Summary(self._example_count, float(real.scores.mean()), sum(costs, Cost()))
        return CascadeEstimate(min(1.0, round(self._leader_accuracy + gain, 6)), training)


@cache
def _draw_common_random_numbers() -> Floats:
    """The same draws for every vote, so that two votes differ only by their voters."""
    return np.random.default_rng(0).random((MAX_VOTERS, 3, _SAMPLE_COUNT))


def _sample_answers(
    voters: Sequence[Candidate], fit: RaschFit, responses: ResponseMatrix
) -> Integers:
    draws = _draw_common_random_numbers()
    quantiles = (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT
    difficulty = fit.difficulties[fit.mean_posterior.cumsum().searchsorted(quantiles)]
    columns = responses.get_columns(voters)
    codes = np.zeros((_SAMPLE_COUNT, len(voters)), dtype=np.int64)
    for index, voter in enumerate(voters):
        success_draw, error_draw, copy_draw = draws[index]
        is_common = error_draw < responses.error_agreement_rate**0.5
        error = np.where(is_common, _COMMON_ERROR, _COMMON_ERROR + 1 + index)
        is_correct = success_draw < compute_sigmoid(fit.ability[voter] - difficulty)
        codes[:, index] = np.where(is_correct, _CORRECT, error)
        if index:
            similarity = responses.error_similarity[columns[index], columns[:index]]
            is_copy = copy_draw < similarity.max()
            codes[is_copy, index] = codes[is_copy, similarity.argmax()]
    return codes
