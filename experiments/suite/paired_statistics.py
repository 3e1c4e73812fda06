"""Means over tasks of paired comparisons. Tasks are fixed; only their examples are resampled.

Each function takes `pairs`: for each task, the `SystemResult` of ours and of its reference.
"""

from typing import NamedTuple

import numpy as np

_RESAMPLE_COUNT = 10_000


class Estimate(NamedTuple):
    """A value with its 95% percentile bootstrap interval."""

    value: float
    low: float
    high: float


def estimate_accuracy_difference(pairs):
    """Estimate the mean over tasks of our accuracy minus the reference's."""
    return _bootstrap_mean([(ours.scores, other.scores) for ours, other in pairs], np.subtract)


def estimate_token_ratio(pairs):
    """Estimate the mean over tasks of our tokens per question divided by the reference's."""
    return _bootstrap_mean([(a.token_counts, b.token_counts) for a, b in pairs], np.divide)


def compute_p_value(pairs):
    """Return the two-sided p-value of the difference, from a sign-flip test of `pairs`."""
    rng, null_statistics, statistic = np.random.default_rng(0), 0, 0
    for ours, other in pairs:
        differences = np.subtract(ours.scores, other.scores)
        signs = rng.choice((-1, 1), (_RESAMPLE_COUNT, len(differences)))
        null_statistics += (signs * differences).mean(axis=1)
        statistic += differences.mean()
    extreme_count = np.count_nonzero(np.abs(null_statistics) >= abs(statistic) - 1e-12)
    return (extreme_count + 1) / (_RESAMPLE_COUNT + 1)


def _bootstrap_mean(samples_by_task, compare_means):
    rng, values, resampled = np.random.default_rng(0), [], []
    for samples in map(np.array, samples_by_task):
        example_count = samples.shape[1]
        indices = rng.integers(example_count, size=(_RESAMPLE_COUNT, example_count))
        values.append(compare_means(*samples.mean(axis=1)))
        resampled.append(compare_means(*samples[:, indices].mean(axis=2)))
    return Estimate(np.mean(values), *np.quantile(np.mean(resampled, axis=0), (0.025, 0.975)))
