import pytest

from tests.search.helpers import fit_model, make_candidate


def test_a_candidate_is_not_penalized_for_the_right_answers_that_became_its_demos():
    references = [make_candidate("1" * 20 + "0" * 20) for _ in range(4)]
    bootstrapped = make_candidate("-" * 4 + "1" * 16 + "0" * 20)
    fit_model(bootstrapped, *references)
    assert bootstrapped.summary.accuracy < references[0].summary.accuracy - 0.05
    assert bootstrapped.estimated_accuracy == pytest.approx(
        references[0].estimated_accuracy, abs=0.01
    )


def test_a_few_right_answers_count_for_less_than_many():
    lucky, proven, plain = map(make_candidate, ("111", "1110111111" * 4, "1100" * 10))
    fit_model(lucky, proven, plain)
    assert plain.estimated_accuracy < lucky.estimated_accuracy < proven.estimated_accuracy


@pytest.mark.parametrize("answers", ["1000", "1100", "1111111110"])
def test_many_answers_give_the_observed_accuracy(answers):
    candidate = make_candidate((answers * 50)[:200])
    fit_model(candidate)
    assert candidate.estimated_accuracy == pytest.approx(candidate.summary.accuracy, abs=0.01)


def test_an_unevaluated_child_is_estimated_at_its_parent():
    parent, other = make_candidate("1110" * 20), make_candidate("1000" * 20)
    child = make_candidate("", "reflect", [parent])
    fit_model(parent, other, child)
    assert child.estimated_accuracy == pytest.approx(parent.estimated_accuracy, abs=1e-3)


def test_answers_to_examples_that_the_proposer_read_do_not_count():
    parent = make_candidate("0" * 10 + "10" * 20)
    child = make_candidate("1" * 10 + "10" * 20, "reflect", [parent])
    child.exposed_ids = frozenset(map(str, range(10)))
    fit_model(parent, child)
    assert child.estimated_accuracy < parent.estimated_accuracy + 0.04


def test_calls_go_to_split_examples_and_then_to_unused_ones():
    solvers = [make_candidate("1" * 15 + mixed * 5 + "0" * 15) for mixed in ("10", "01") * 4]
    newcomer = make_candidate("")
    indices = [
        int(candidate.id)
        for candidate in fit_model(*solvers, newcomer).select_informative(newcomer, 14)
    ]
    assert sorted(indices) == [*range(15, 25), *range(40, 44)]
