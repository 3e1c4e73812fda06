"""Intervals and tests for scores from 0 to 1. All intervals are two-sided at 95%.

`groups` gives a key for each value; values with equal keys are not independent.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import NormalDist, fmean

ALPHA = 0.05
POWER = 0.8
Z = NormalDist().inv_cdf(1 - ALPHA / 2)
_MAX_ENUMERATED_GROUPS = 16  # with more, the sign-flip test uses the normal approximation
_BISECTION_STEPS = 50

Interval = tuple[float, float]


def compute_wilson_interval(successes: float, n: float) -> Interval:
    """Return Wilson's score interval for `successes` in `n` trials."""
    center = successes + Z**2 / 2
    spread = Z * math.sqrt(max(0, successes * (n - successes)) / n + Z**2 / 4)
    return max(0.0, (center - spread) / (n + Z**2)), min(1.0, (center + spread) / (n + Z**2))


def compute_score_interval(scores: Sequence[float], groups: Sequence[Hashable]) -> Interval:
    """Return Wilson's interval for the mean of `scores`, at their effective sample size."""
    n = len(scores) / compute_design_effect(scores, groups)
    mean = fmean(scores)
    if not are_binary(scores):
        # Partial scores have less variance. The added 0 and 1 keep it above zero.
        n *= max(1.0, mean * (1 - mean) / _compute_variance([*scores, 0, 1]))
    return compute_wilson_interval(mean * n, n)


def are_binary(values: Sequence[float]) -> bool:
    """Return whether `values` are binary scores, or differences of binary scores."""
    return all(value in (-1, 0, 1) for value in values)


def compute_mcnemar_p_value(only_a: int, only_b: int) -> float:
    """Return the exact two-sided p-value for the discordant counts `only_a` and `only_b`."""
    if only_a == only_b:
        return 1.0
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(only_a, only_b), only_a + only_b, 0.5)))


def compute_sign_flip_p_value(differences: Sequence[float], groups: Sequence[Hashable]) -> float:
    """Return the two-sided p-value of the sum of `differences`, with a random sign per group.

    For binary scores in singleton `groups`, this is McNemar's exact test.
    """
    totals = [round(total, 9) for total in _sum_by_group(differences, groups) if abs(total) > 1e-9]
    magnitudes = [abs(total) for total in totals]
    if len(set(magnitudes)) <= 1:
        positive_count = sum(total > 0 for total in totals)
        return compute_mcnemar_p_value(positive_count, len(totals) - positive_count)
    observed = abs(sum(totals))
    if len(totals) > _MAX_ENUMERATED_GROUPS:
        return 2 * NormalDist().cdf(-max(0, observed - min(magnitudes)) / math.hypot(*totals))
    sums = [0.0]
    for magnitude in magnitudes:
        sums = [total + sign * magnitude for total in sums for sign in (1, -1)]
    return sum(abs(total) >= observed - 1e-9 for total in sums) / len(sums)


def compute_tango_interval(only_a: float, only_b: float, n: float) -> Interval:
    """Return Tango's interval for a's accuracy minus b's, from the discordant counts in `n` pairs.

    Its width is positive even if `only_a` and `only_b` are 0.
    """

    def is_rejected(difference: float) -> bool:
        linear = -only_a - only_b + (2 * n - only_a + only_b) * difference
        discriminant = linear**2 + 8 * n * only_b * difference * (1 - difference)
        share_b = (math.sqrt(max(0, discriminant)) - linear) / (4 * n)
        variance = n * (2 * share_b + difference * (1 - difference))
        return (only_a - only_b - n * difference) ** 2 > Z**2 * variance

    def find_bound(outside: float) -> float:
        inside = (only_a - only_b) / n
        for _ in range(_BISECTION_STEPS):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if is_rejected(middle) else (middle, outside)
        return outside

    return find_bound(-1.0), find_bound(1.0)


def compute_mean_interval(differences: Sequence[float], design_effect: float = 1.0) -> Interval:
    """Return an interval for the mean of `differences` from -1 to 1, with `design_effect`.

    A 1 and a -1 are added, as Bonett and Price do, so that the width is positive.
    """
    padded = [*differences, 1, -1]
    spread = Z * math.sqrt(design_effect * _compute_variance(padded) / len(padded))
    return max(-1.0, fmean(padded) - spread), min(1.0, fmean(padded) + spread)


def compute_difference_interval(differences: Sequence[float], design_effect: float) -> Interval:
    """Return an interval for the mean of paired `differences`, with `design_effect`."""
    if not are_binary(differences):
        return compute_mean_interval(differences, design_effect)
    counts = (differences.count(1), differences.count(-1), len(differences))
    return compute_tango_interval(*(count / design_effect for count in counts))


def compute_detectable_difference(mean_square: float, n: float) -> float:
    """Return the smallest difference that `n` pairs with this `mean_square` detect at `POWER`."""
    factor = (Z + NormalDist().inv_cdf(POWER)) ** 2
    # A difference of d needs a discordant share of at least d, hence the second bound.
    return min(1.0, max(math.sqrt(factor * mean_square / n), factor / n))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return the Holm-adjusted `p_values`, in the same order."""
    adjusted, running_max = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_max = max(running_max, min(1.0, p_values[index] * (len(p_values) - rank)))
        adjusted[index] = running_max
    return adjusted


def compute_design_effect(values: Sequence[float], groups: Sequence[Hashable]) -> float:
    """Return the factor by which dependence in `groups` inflates the variance of the mean.

    The count of `values`, divided by it, is the effective sample size.
    """
    group_count = len(set(groups))
    if group_count == len(values):
        return 1.0
    mean = fmean(values)
    deviations = [value - mean for value in values]
    independent_sum = sum(deviation**2 for deviation in deviations)
    if not independent_sum or group_count == 1:  # it cannot be estimated: count each group once
        return len(values) / group_count
    grouped_sum = sum(total**2 for total in _sum_by_group(deviations, groups))
    return max(1.0, grouped_sum / independent_sum * group_count / (group_count - 1))


def _sum_by_group(values: Sequence[float], groups: Sequence[Hashable]) -> list[float]:
    totals: dict[Hashable, float] = defaultdict(float)
    for value, group in zip(values, groups, strict=True):
        totals[group] += value
    return list(totals.values())


def _compute_variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)
