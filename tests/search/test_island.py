from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

import evoproc
from evoproc.search.allocation import RACING
from evoproc.search.initial_population import make_label_candidates
from evoproc.search.island import Island
from evoproc.search.settings import BatchShape, SearchSettings
from tests.search.helpers import QUESTIONS, fit_model, make_candidate


def plan_work(members, weights=(), busy=()):
    """Return the first work of an island whose `members` are past their initialization."""
    context = SimpleNamespace(
        settings=SearchSettings(),
        offspring=SimpleNamespace(models=[None], weights=dict(weights), proposer=None),
        evaluator=SimpleNamespace(
            set_state=None,
            evaluator=SimpleNamespace(model=None),
            count_failed_attempts=lambda example: 0,
        ),
        examples=QUESTIONS,
        shape=BatchShape(minibatch_size=4, slot_count=12),
        user_starts=[],
    )
    island = Island(context, members, is_user_lineage=False)
    island.archive.bootstrapped_kinds.update(member.kind for member in members)
    return island.plan_work(fit_model(*members), Counter(dict(busy)), False, Random(0))


@pytest.mark.parametrize(("new_example_count", "is_raced"), [(0, True), (4, False)])
def test_a_parent_is_raced_unless_its_trial_has_new_examples_for_it(new_example_count, is_raced):
    parent, other = make_candidate("110" * 10), make_candidate("101" * 10)
    account, work = plan_work([parent, other], busy={parent: new_example_count})
    assert (account, parent in work, other in work) == (RACING, is_raced, True)


def test_parameterize_edits_the_best_member_if_it_writes_python():
    coder, other = make_candidate("110" * 10, mode="python"), make_candidate("1100" * 8)
    account, (proposal,) = plan_work([other, coder], {"parameterize": 100})
    assert (account, proposal.parents[0]) == ("parameterize", coder)


def test_parameterize_has_no_turn_if_the_best_member_writes_prose():
    coder, other = make_candidate("1100" * 8, mode="python"), make_candidate("1110" * 8)
    assert plan_work([other, coder], {"parameterize": 100})[0] == RACING


@pytest.mark.parametrize(("max_calls", "expected"), [(1, 1), (2.5, 2), (float("inf"), 4)])
def test_initial_permutations_keep_within_the_cap_on_calls(max_calls, expected):
    rows = [{"question": f"Item {n}?", "choices": list("wxyz"), "answer": "B"} for n in range(8)]
    benchmark = evoproc.load_benchmark(rows, split="train")
    procedures = make_label_candidates(benchmark, evoproc.build_demo_pool(benchmark), max_calls)
    assert max(procedure.steps[0].permutations for procedure in procedures) == expected
