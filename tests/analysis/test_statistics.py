from functools import cache

import numpy
import pytest
from scipy.stats import binomtest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from evoproc.analysis import statistics


@pytest.mark.parametrize(("successes", "n"), [(0, 10), (10, 10), (1, 1), (81, 263), (700, 1319)])
def test_wilson_agrees_with_scipy(successes, n):
    assert statistics.compute_wilson_interval(successes, n) == pytest.approx(
        tuple(binomtest(successes, n).proportion_ci(method="wilson")), abs=1e-9
    )


@pytest.mark.parametrize(
    ("only_a", "only_b"), [(0, 0), (0, 1), (6, 0), (5, 5), (121, 59), (900, 1000)]
)
def test_mcnemar_agrees_with_statsmodels(only_a, only_b):
    assert statistics.compute_mcnemar_p_value(only_a, only_b) == pytest.approx(
        mcnemar([[7, only_a], [only_b, 3]], exact=True).pvalue
    )


def test_holm_agrees_with_statsmodels():
    p_values = [0.04, 0.001, 0.03, 0.5, 0.03, 1.0]
    assert statistics.apply_holm_correction(p_values) == pytest.approx(
        multipletests(p_values, method="holm")[1]
    )


def test_without_discordant_pairs_the_interval_is_wilsons_bound_on_their_share():
    bound = binomtest(0, 50).proportion_ci(method="wilson").high
    assert statistics.compute_tango_interval(0, 0, 50) == pytest.approx((-bound, bound))
    assert statistics.compute_tango_interval(50, 0, 50)[1] == 1


@pytest.mark.parametrize(
    ("n", "share_a", "share_b"),
    [(50, 0.2, 0.1), (200, 0.1, 0.1), (300, 0.2, 0.03), (1319, 0.04, 0.05)],
)
def test_the_compute_interval_a_difference_covers_the_truth(n, share_a, share_b):
    tables = (
        numpy.random.default_rng(0)
        .multinomial(n, [share_a, share_b, 1 - share_a - share_b], 4000)
        .tolist()
    )
    compute_interval = cache(statistics.compute_tango_interval)
    intervals = [compute_interval(a, b, n) for a, b, _ in tables]
    assert 0.93 <= numpy.mean([low <= share_a - share_b <= high for low, high in intervals]) <= 0.97


def test_the_detectable_difference_is_detected_about_four_times_in_five():
    difference = statistics.compute_detectable_difference(0.2, 500)
    tables = numpy.random.default_rng(0).multinomial(
        500, [0.1 + difference / 2, 0.1 - difference / 2, 0.8], 1000
    )
    assert (
        0.72
        <= numpy.mean([statistics.compute_mcnemar_p_value(a, b) < 0.05 for a, b, _ in tables])
        <= 0.86
    )


def test_copies_of_a_question_add_no_certainty():
    scores = [1, 0, 0, 1, 1] * 20
    assert statistics.compute_design_effect(scores, range(100)) == 1
    assert statistics.compute_design_effect(scores * 3, [*range(100)] * 3) == pytest.approx(
        3, rel=0.02
    )
