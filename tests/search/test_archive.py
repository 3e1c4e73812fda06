from dataclasses import replace

from evoproc.evaluation.cost import Cost
from evoproc.search.archive import Archive, ArchiveSettings
from evoproc.search.settings import SearchSettings
from evoproc.store.records import CandidateState
from tests.search.helpers import fit_model, make_candidate


def make_archive(*members, capacity=16):
    def set_state(state, candidate):
        candidate.state = state

    archive = Archive(ArchiveSettings(), capacity, SearchSettings().cost_cap, set_state, members)
    return archive, fit_model(*members)


def test_the_elites_are_the_best_of_each_kind():
    best, second = make_candidate("1110" * 10), make_candidate("1100" * 10)
    coder = make_candidate("1000" * 10, mode="python")
    assert make_archive(second, coder, best)[0].get_elites() == [best, coder]


def test_a_weak_kind_is_pruned_only_after_its_bootstrapped_child():
    best, coder = make_candidate("1" * 40), make_candidate("1000" * 10, mode="python")
    archive, fit = make_archive(best, coder)
    archive.prune_members(fit)
    assert coder.state is CandidateState.SURVIVED
    archive.bootstrapped_kinds.add(coder.kind)
    archive.prune_members(fit)
    assert coder.state is CandidateState.PRUNED


def test_a_kind_with_no_success_is_pruned_without_one():
    coder = make_candidate("0" * 12, mode="python")
    archive, fit = make_archive(make_candidate("1" * 40), coder)
    archive.prune_members(fit)
    assert coder not in archive.list_all()


def test_an_evicted_member_may_still_vote():
    best, second = make_candidate("11101" * 8), make_candidate("1110" * 10)
    archive, fit = make_archive(best, second, capacity=1)
    archive.prune_members(fit)
    assert (archive.members, archive.list_all()) == ([best], [best, second])


def test_racing_prefers_the_less_certain_of_two_equals():
    known, new = make_candidate("10" * 50), make_candidate("10" * 2, mode="python")
    archive, fit = make_archive(known, new, make_candidate("01" * 50))
    assert archive.rank_by_upper_bound(fit)[0] is new


def test_a_start_that_is_far_behind_stays_but_is_not_raced():
    best, start = make_candidate("1110" * 10), make_candidate("1000" * 10, operator="start")
    archive, fit = make_archive(best, start)
    archive.prune_members(fit)
    assert (archive.members, archive.rank_by_upper_bound(fit)) == ([best, start], [best])


def make_priced_candidate(answers, model, dollars):
    candidate = make_candidate(answers)
    candidate.procedure = candidate.procedure.with_default_model(model)
    candidate.summary = replace(candidate.summary, cost=Cost(100, 1, dollars))
    return candidate


def test_a_cheap_model_with_little_spend_is_evaluated_further():
    expensive = make_priced_candidate("1" * 40, "large", 0.01)
    medium = make_priced_candidate("1110" * 4, "medium", 0.005)
    cheap = make_priced_candidate("1110" * 4, "small", 0.0001)
    assert make_archive(expensive, medium, cheap)[0].list_undersampled() == [cheap]
