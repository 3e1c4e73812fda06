"""Confidence gates: a cheap candidate answers, and a second is asked only at low confidence."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, quantiles

from evoproc.procedure.model import Procedure
from evoproc.search.candidate import Candidate, Summary
from evoproc.search.ensemble.cascades import build_gate, may_vote
from evoproc.search.ensemble.estimation import CascadeEstimate
from evoproc.search.rasch import RaschFit

_CANDIDATE_COUNT = 3  # on each side; few, to limit selection bias
_MIN_EXAMPLE_COUNT = 20  # with a confidence, to set a threshold on
_PRIOR_EXAMPLE_COUNT = 100  # a gain over both members is shrunk as if so many more showed none


@dataclass(frozen=True)
class GateSpec:
    voters: tuple[Candidate, Candidate]
    threshold: float  # the second is asked below this confidence of the first

    def build_procedure(self, accept: str | None) -> Procedure:
        first, second = self.voters
        return build_gate(first.procedure, second.procedure, self.threshold, accept)


def estimate_gates(
    candidates: Sequence[Candidate], fit: RaschFit
) -> Iterator[tuple[GateSpec, CascadeEstimate]]:
    """Yield gates at each quartile of confidence. `candidates` has the best first."""
    voters = [candidate for candidate in candidates if may_vote(candidate.procedure)]
    firsts = [
        voter
        for voter in voters
        if voter.procedure.steps[-1].confidence_name and len(voter.train) >= _MIN_EXAMPLE_COUNT
    ]
    seconds = sorted(voters, key=lambda voter: -voter.estimated_accuracy)[:_CANDIDATE_COUNT]
    for first in firsts[:_CANDIDATE_COUNT]:
        confidences = [_read_confidence(first, example_id) for example_id in first.train]
        thresholds = {math.floor(1000 * value) / 1000 for value in quantiles(confidences, n=4)}
        for second in seconds:
            for threshold in sorted(thresholds - {0}) if second is not first else ():
                spec = GateSpec((first, second), threshold)
                yield spec, _estimate_gate(spec, fit)


def _estimate_gate(spec: GateSpec, fit: RaschFit) -> CascadeEstimate:
    """Where the second has not answered, it is taken to be no better than its mean."""
    first, second = spec.voters
    predicted = dict(
        zip((example.id for example in fit.examples), fit.predict_scores(second), strict=True)
    )
    gains = [
        (
            second.train[key].score
            if key in second.train
            else min(float(predicted[key]), second.estimated_accuracy)
        )
        - rollout.score
        for key, rollout in first.train.items()
        if _read_confidence(first, key) < spec.threshold
    ]
    count = len(first.train)
    gain = math.fsum(gains) / count
    accuracy = first.estimated_accuracy + gain
    excess = max(0, accuracy - max(first.estimated_accuracy, second.estimated_accuracy))
    paired_count = len(first.train.keys() & second.train.keys())
    accuracy -= excess * _PRIOR_EXAMPLE_COUNT / (paired_count + _PRIOR_EXAMPLE_COUNT)
    cost = first.cost + second.cost * (len(gains) / count)
    training_accuracy = fmean(rollout.score for rollout in first.train.values()) + gain
    return CascadeEstimate(round(accuracy, 6), Summary(count, training_accuracy, cost))


@lru_cache(maxsize=4096)
def _read_confidence(candidate: Candidate, example_id: str) -> float:
    name = str(candidate.procedure.steps[-1].confidence_name)
    return float(candidate.train[example_id].steps[-1].outputs.get(name, 0))
