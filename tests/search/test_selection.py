from unittest.mock import Mock

import pytest

from evoproc.evaluation.cost import Cost
from evoproc.search import selection
from evoproc.search.settings import SearchSettings
from evoproc.search.utility import sort_by_utility
from tests.search.helpers import QUESTIONS, make_candidate, make_rollouts

COST_CAP = SearchSettings().cost_cap


def make_estimated(accuracy, **options):
    candidate = make_candidate("10" * 6, **options)
    candidate.estimated_accuracy = accuracy
    return candidate


def test_cost_must_buy_accuracy_and_the_start_wins_a_tie():
    start, same = make_estimated(0.5, operator="start"), make_estimated(0.505)
    costly, better = make_estimated(0.51, tokens=900), make_estimated(0.6, tokens=200)
    assert sort_by_utility([costly, same, start, better], COST_CAP) == [
        better,
        start,
        same,
        costly,
    ]
    assert sort_by_utility([better, same], Cost(150, 6))[0] is same


def test_the_front_holds_what_nothing_beats_in_both():
    cheap, beaten, best = (
        make_estimated(0.4, tokens=10),
        make_estimated(0.3, tokens=20),
        make_estimated(0.6, tokens=30),
    )
    lucky = make_candidate("1111", tokens=5)
    lucky.estimated_accuracy = 0.5
    assert selection.compute_pareto_front([best, beaten, cheap, lucky], best, COST_CAP) == [
        cheap,
        best,
    ]


@pytest.mark.parametrize(("questions", "overturned"), [(10, False), (200, True)])
def test_validation_overturns_an_estimate_only_when_there_is_enough_of_it(questions, overturned):
    favourite, other = make_estimated(0.6), make_estimated(0.55)
    favourite.add_rollouts(make_rollouts(("10" * 100)[:questions], split="validation"))
    other.add_rollouts(make_rollouts(("1110" * 50)[:questions], split="validation"))
    assert (selection.select_best_candidate([favourite, other], COST_CAP) is other) is overturned


def test_no_call_goes_to_a_validation_too_small_to_decide():
    evaluator = Mock(can_afford=lambda assignments: False)
    selection.validate_finalists(evaluator, [make_estimated(0.6), make_estimated(0.5)], QUESTIONS)
    evaluator.evaluate_batch.assert_not_called()
