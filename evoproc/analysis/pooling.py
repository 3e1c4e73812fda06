"""A mean or a difference over several seeds, with both questions and seeds as random.

The variance of the mean is that between questions, plus that between each method's seeds. The test
is Student's, with each component's critical value weighted by its share, as Cochran and Cox do.
Pooled degrees of freedom would make the interval too narrow for few seeds.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evoproc.analysis.statistics import ALPHA

_MIN_P_VALUE = 1e-12

Scores = NDArray[np.float64]  # a row for each seed and a column for each independent question


@dataclass(frozen=True)
class PooledEstimate:
    mean: float
    low: float
    high: float
    p_value: float  # against a mean of 0


def pool_seeds(scores: Scores, reference: Scores | None = None) -> PooledEstimate:
    """Return the mean of `scores`, or their mean difference from `reference` by question."""
    from scipy.optimize import brentq
    from scipy.special import stdtrit

    methods = [scores] if reference is None else [scores, reference]
    by_question = scores.mean(axis=0) - (0 if reference is None else reference.mean(axis=0))
    samples = [by_question, *(method.mean(axis=1) for method in methods)]
    # Each component is the variance of a sample's mean, and its degrees of freedom.
    components = [
        (sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1
    ]
    mean, variance = float(by_question.mean()), sum(component for component, _ in components)
    min_mean = 0.0 if reference is None else -1.0
    if len(by_question) < 2 or variance < 1e-18:
        # The variance cannot be estimated, so use the rule of three and the sign test.
        margin = min(2.0, 3 / len(by_question))
        p_value = min(1.0, 2 * 0.5 ** len(by_question)) if mean else 1.0
        return PooledEstimate(mean, max(min_mean, mean - margin), min(1.0, mean + margin), p_value)

    def compute_half_width(alpha: float) -> float:
        weighted_sum = sum(
            component * -stdtrit(degrees_of_freedom, alpha / 2)
            for component, degrees_of_freedom in components
        )
        return float(weighted_sum / math.sqrt(variance))

    p_value = _MIN_P_VALUE
    if compute_half_width(_MIN_P_VALUE) > abs(mean):
        p_value = float(
            brentq(lambda alpha: compute_half_width(alpha) - abs(mean), _MIN_P_VALUE, 1.0 + 1e-9)
        )
    margin = compute_half_width(ALPHA)
    return PooledEstimate(
        mean, max(min_mean, mean - margin), min(1.0, mean + margin), min(1.0, p_value)
    )
