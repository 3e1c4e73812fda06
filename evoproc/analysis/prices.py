"""The price of one procedure as a share of another's."""

import math
from collections.abc import Sequence
from statistics import stdev

from evoproc.analysis.statistics import Z
from evoproc.analysis.stored_run import Row
from evoproc.store.records import ResultRecord

SINGLE_MODEL_SUFFIX = " alone"  # after a model's name: the best procedure with only that model


def compute_price_share(pairs: Sequence[tuple[ResultRecord, ResultRecord]]) -> Row:
    """Return the ratio of first to second dollars in `pairs`, with a delta-method interval.

    The result is empty if any price is missing.
    """
    costs = [(left["cost"], right["cost"]) for left, right in pairs]
    prices = [(left, right) for left, right in costs if left is not None and right is not None]
    reference_total = sum(right for _, right in prices)
    if len(prices) < max(2, len(pairs)) or not reference_total:
        return {}
    share = sum(left for left, _ in prices) / reference_total
    residual_sd = stdev(left - share * right for left, right in prices)
    standard_error = residual_sd * math.sqrt(len(prices)) / reference_total
    return {
        "price_share": share,
        "price_share_low": max(0.0, share - Z * standard_error),
        "price_share_high": share + Z * standard_error,
    }
