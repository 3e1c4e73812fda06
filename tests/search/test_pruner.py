import pytest

from evoproc.search.pruner import Pruner, Trial, Verdict
from tests.search.helpers import QUESTIONS, make_candidate, make_rollouts

SAMPLE_SIZE = 8


def run_trial(parent_answers, child_answers, child_tokens=100, **parameters):
    """Return the verdict and the child. The first `SAMPLE_SIZE` examples are the sample."""
    parent = make_candidate(parent_answers[:SAMPLE_SIZE])
    child = make_candidate("", "reflect", [parent])
    truth = {
        parent: make_rollouts(parent_answers),
        child: make_rollouts(child_answers, child_tokens),
    }
    trial = Trial(child, parent, list(parent.train.values()))
    examples = QUESTIONS[: len(parent_answers)]
    while not isinstance(result := Pruner(**parameters).review_trial(trial, examples, 4), Verdict):
        for candidate, rollouts in truth.items():
            pending = candidate.filter_unevaluated(result)
            candidate.add_rollouts([rollouts[int(example.id)] for example in pending])
    return result, child


@pytest.mark.parametrize(
    ("child_answers", "verdict", "example_count"),
    [
        pytest.param("10" * 20, Verdict.NO_FIX, 4, id="a copy"),
        pytest.param("01" + "00" * 19, Verdict.REGRESSION, 8, id="a regression"),
        pytest.param("11" * 20, Verdict.ACCEPTED, 12, id="a gain"),
        pytest.param("11" * 4 + "10" * 16, Verdict.NO_GAIN, 24, id="a memorised sample"),
        pytest.param("11" * 4 + "00" * 16, Verdict.NO_GAIN, 12, id="a loss on unseen examples"),
    ],
)
def test_a_trial_ends_as_early_as_its_evidence_allows(child_answers, verdict, example_count):
    result, child = run_trial("10" * 20, child_answers)
    assert (result, len(child.train)) == (verdict, example_count)


def test_a_much_cheaper_child_is_accepted_on_a_tie():
    assert run_trial("10" * 20, "10" * 20, child_tokens=50)[0] is Verdict.ACCEPTED


def test_a_child_is_not_accepted_without_an_unseen_example():
    assert run_trial("10" * 4, "11" * 4)[0] is Verdict.NO_GAIN


def test_without_screening_no_example_of_the_sample_is_evaluated():
    _, child = run_trial("10" * 20, "11" * 20, screening=False)
    assert min(map(int, child.train)) == SAMPLE_SIZE
