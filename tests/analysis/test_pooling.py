import numpy as np
import pandas
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from evoproc.analysis.pooling import pool_seeds
from evoproc.analysis.statistics import compute_score_interval, compute_sign_flip_p_value


def simulate_scores(rng, easiness, seeds, seed_sd, ability=0):
    probabilities = 1 / (1 + np.exp(-(easiness + ability + rng.normal(0, seed_sd, (seeds, 1)))))
    return (rng.random(probabilities.shape) < probabilities).astype(float)


def measure_rejection_rate(trials, reference_seeds, seed_sd, ability=0):
    rng = np.random.default_rng(0)
    count = 0
    for _ in range(trials):
        easiness = rng.normal(0, 1.5, 200)
        reference = simulate_scores(
            rng, easiness, reference_seeds, seed_sd if reference_seeds > 1 else 0
        )
        count += (
            pool_seeds(simulate_scores(rng, easiness, 3, seed_sd, ability), reference).p_value
            < 0.05
        )
    return count / trials


@pytest.mark.parametrize("reference_seeds", [1, 3])
@pytest.mark.parametrize("seed_sd", [0.3, 1])
def test_seeds_that_differ_are_not_taken_for_a_better_method(reference_seeds, seed_sd):
    assert measure_rejection_rate(1000, reference_seeds, seed_sd) <= 0.06


def test_a_true_difference_is_found():
    assert measure_rejection_rate(100, 1, seed_sd=0.1, ability=1) > 0.8


def test_it_agrees_with_statsmodels_mean_squares_and_scipys_test():
    scores = np.random.default_rng(1).random((3, 12))
    cells = [{"seed": s, "question": q, "score": value} for (s, q), value in np.ndenumerate(scores)]
    squares = anova_lm(ols("score ~ C(seed) + C(question)", pandas.DataFrame(cells)).fit())[:2]
    variances = squares.mean_sq / scores.size
    critical = np.average(stats.t.ppf(0.975, squares.df), weights=variances)
    assert pool_seeds(scores).high - scores.mean() == pytest.approx(
        critical * variances.sum() ** 0.5
    )
    assert pool_seeds(scores[:1], scores[1:2]).p_value == pytest.approx(
        stats.ttest_rel(*scores[:2]).pvalue
    )


def test_the_test_for_partial_scores_is_scipys_permutation_test():
    differences = np.random.default_rng(2).uniform(-0.3, 0.6, 10)
    exact = stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", n_resamples=np.inf
    )
    assert compute_sign_flip_p_value(differences, range(10)) == pytest.approx(exact.pvalue)


def test_the_interval_for_partial_scores_covers_the_true_mean():
    rng = np.random.default_rng(3)
    intervals = [compute_score_interval(list(rng.beta(1, 3, 40)), range(40)) for _ in range(400)]
    assert np.mean([low <= 0.25 <= high for low, high in intervals]) >= 0.94
    assert np.mean([high - low for low, high in intervals]) < 0.17  # binary scores would give 0.26
