"""Ending a search early, the rows of the final test, and raising a finished run's budget."""

import json
import re
import shutil

import pytest

import evoproc
from evoproc.common.errors import BackendError, InputError
from tests.fakes import Adder, make_procedure, make_step

LARGE_BUDGET = {"calls": 590}
INTERRUPTED_CALL_COUNT = 130


class FailingModel(Adder):
    """Fails after `max_calls` calls; never, if that is None."""

    def __init__(self, max_calls):
        super().__init__()
        self.max_calls = max_calls

    def complete(self, request):
        if len(self.requests) == self.max_calls:
            raise BackendError("the server is down")
        return super().complete(request)


def read_result_files(directory):
    return [(directory / name).read_text() for name in ("best.json", "results.jsonl")]


@pytest.fixture
def evolve(config):
    def run_search(directory, max_calls=None, model=None, **options):
        model = model or FailingModel(max_calls)
        return evoproc.evolve(config, directory, model=model, concurrency=1, **options)

    return run_search


@pytest.fixture
def interrupted_run(compute_once, evolve):
    def interrupt_search(directory):
        with pytest.raises(BackendError):
            evolve(directory, INTERRUPTED_CALL_COUNT, budget=LARGE_BUDGET)
        return directory

    return compute_once(interrupt_search)


@pytest.fixture
def ended_run(compute_once, evolve, interrupted_run):
    """`interrupted_run` after `finish=True`, and the requests of that command."""

    def end_search(directory):
        shutil.copytree(interrupted_run, directory, dirs_exist_ok=True)
        model = FailingModel(None)
        return evolve(directory, model=model, budget=LARGE_BUDGET, finish=True), model.requests

    return compute_once(end_search)


def test_finish_requires_a_search(evolve, tmp_path):
    with pytest.raises(InputError, match="no search to finish"):
        evolve(tmp_path / "run", finish=True)


def test_an_interrupted_search_has_saved_its_incumbent(interrupted_run):
    incumbent = evoproc.load_run(interrupted_run).best
    assert evoproc.load_procedure(interrupted_run / "best.json").hash == incumbent.hash


def test_finish_makes_no_more_search_calls(ended_run):
    run, requests = ended_run
    prompts = [str(request.messages[-1]) for request in requests]
    # Only self-consistency's choice of a base uses training examples: 10 for each of two prompts.
    assert sum(not re.search(r"What is 50\d", prompt) for prompt in prompts) <= 20
    assert run.meta["search_charged"]["calls"] <= INTERRUPTED_CALL_COUNT


def test_finish_tests_the_best_candidate(ended_run):
    assert len(ended_run[0].rollouts("best")) == 10


def test_finish_is_reported_in_the_summary(ended_run):
    assert "ended with --finish" in " ".join(ended_run[0].summary["warnings"])


def test_a_repeat_without_finish_does_not_continue_the_search(ended_run, evolve):
    run, _ = ended_run
    assert evolve(run.folder, max_calls=0, budget=LARGE_BUDGET).best == run.best


def test_starts_are_tested_under_their_names(evolve, saved, tmp_path):
    start = make_procedure(make_step("Add up.", "problem_text", "final_answer"))
    starts = [saved("mine.json", json.dumps(start)), start | {"NameDescription": "best"}, "direct"]
    run = evolve(tmp_path / "run", start=starts, test={"baselines": []})
    expected = ["best", "mine", "best (start)", "direct", "mine-evolved", "best (start)-evolved"]
    assert list(run.results.procedure.unique()) == expected


def test_self_consistency_has_three_samples_beside_a_cheap_best_candidate(evolve, tmp_path):
    run = evolve(tmp_path / "run", model=Adder(lambda *_: 1), start="direct")
    assert run.best.name == "direct"
    assert run.procedure("self-consistency").steps[0].samples == 3


@pytest.fixture
def finished_run(compute_once, evolve):
    def finish_search(directory):
        return evolve(directory).folder

    return compute_once(finish_search)


@pytest.fixture
def partly_raised_run(compute_once, evolve, finished_run):
    def interrupt_raise(directory):
        shutil.copytree(finished_run, directory, dirs_exist_ok=True)
        with pytest.raises(BackendError):
            evolve(directory, max_calls=60, budget={"calls": 500})
        return directory

    return compute_once(interrupt_raise)


@pytest.fixture
def raised_run(compute_once, evolve, partly_raised_run):
    def complete_raise(directory):
        shutil.copytree(partly_raised_run, directory, dirs_exist_ok=True)
        return evolve(directory, budget={"calls": 500})

    return compute_once(complete_raise)


def test_an_interrupted_raise_keeps_the_finished_result(partly_raised_run, finished_run):
    assert read_result_files(partly_raised_run) == read_result_files(finished_run)
    assert len(evoproc.compare(partly_raised_run).scores) == 5


def test_after_an_interrupted_raise_the_old_budget_returns_the_result(partly_raised_run, evolve):
    assert len(evolve(partly_raised_run, max_calls=0).results) == 50


def test_a_raise_continues_the_same_search(raised_run, finished_run):
    candidates = evoproc.load_run(finished_run).candidate_records
    initial_hashes = [candidate.hash for candidate in candidates if candidate.generation < 1]
    assert list(raised_run.candidates.hash[: len(initial_hashes)]) == initial_hashes
    assert raised_run.meta["search_charged"]["calls"] > 190


def test_a_raise_replaces_the_result(raised_run, finished_run):
    assert read_result_files(raised_run.folder) != read_result_files(finished_run)
    assert len(raised_run.results) == 50


def test_a_raise_removes_its_staging_directory(raised_run, partly_raised_run):
    assert (partly_raised_run / "raising").exists()
    assert not (raised_run.folder / "raising").exists()


def test_a_raise_archives_the_replaced_run(raised_run, finished_run):
    archive = raised_run.folder / "earlier" / "1"
    assert read_result_files(archive) == read_result_files(finished_run)
    assert evoproc.load_run(archive).meta["budget"]["calls"] == 190


def test_a_raise_warns_that_the_test_was_used_before(raised_run):
    assert "test number 2" in " ".join(raised_run.summary["warnings"])


@pytest.mark.parametrize("strategy", ["race", "per-problem"])
def test_a_release_with_other_prompts_returns_a_finished_run(
    evolve, tmp_path, monkeypatch, strategy
):
    expected = evolve(tmp_path / "run", search={"strategy": strategy}).rows
    monkeypatch.setattr("evoproc.procedure.prompts._PROSE_RULE", "Say {}.")
    monkeypatch.setattr("evoproc.procedure.prompts.VERSION", 99)
    assert evolve(tmp_path / "run", max_calls=0, search={"strategy": strategy}).rows == expected
