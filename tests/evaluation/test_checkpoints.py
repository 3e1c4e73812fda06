"""A resumed run restores finished batches from checkpoints, with the result of a full replay."""

import contextlib
import shutil

import pytest

import evoproc
from evoproc.store.database import Store
from evoproc.workflow.execution import Workflow
from tests.fakes import Adder, make_sums


@pytest.fixture
def executions(monkeypatch):
    """The questions on which workflows have run. Checkpoints apply after five replies."""
    questions, run_workflow = [], Workflow.run

    def record_run(workflow, question, *arguments):
        questions.append(question)
        return run_workflow(workflow, question, *arguments)

    monkeypatch.setattr(Workflow, "run", record_run)
    monkeypatch.setattr("evoproc.evaluation.truncation._MAX_REPLY_COUNT", 5)
    monkeypatch.setattr("evoproc.evaluation.evaluator._CHUNK_SIZE", 5)
    return questions


def set_meta(directory, **values):
    with contextlib.closing(Store(directory / "run.sqlite")) as store:
        store.set_meta(**values)


def test_a_repeated_evaluation_restores_its_later_batches(tmp_path, executions):
    first = evoproc.evaluate("cot", make_sums(18), tmp_path / "run", model=Adder())
    first_rows, charged = first.rows, first.meta["usage"]["charged"]
    executions.clear()
    second = evoproc.evaluate("cot", make_sums(18), tmp_path / "run", model=Adder())
    assert (second.rows, second.meta["usage"]["charged"]) == (first_rows, charged)
    assert len(executions) == 5


def test_another_installation_replays_every_rollout(tmp_path, executions):
    evoproc.evaluate("cot", make_sums(18), tmp_path / "run", model=Adder())
    set_meta(tmp_path / "run", installation="another")
    executions.clear()
    evoproc.evaluate("cot", make_sums(18), tmp_path / "run", model=Adder())
    assert len(executions) == 18


def test_a_search_continues_from_checkpoints_as_from_a_replay(config, tmp_path, executions):
    def run_search(name, tokens):
        executions.clear()
        options = {"budget": {"tokens": tokens, "calls": None}, "test": {"baselines": []}}
        run = evoproc.evolve(
            config, tmp_path / name, model=Adder(), max_tokens=50, concurrency=1, **options
        )
        return run.candidate_records, run.rows, run.meta["usage"]["charged"]

    run_search("restored", 25_000)
    shutil.copytree(tmp_path / "restored", tmp_path / "replayed")
    set_meta(tmp_path / "replayed", installation="another")
    expected, replayed_count = run_search("replayed", 35_000), len(executions)
    assert run_search("restored", 35_000) == expected
    assert len(executions) < replayed_count
