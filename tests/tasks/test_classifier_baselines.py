"""The baselines `nearest-neighbor` and `majority-class`."""

import json

import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.tasks import demo_pools
from evoproc.tasks.baselines import CLASSIFIER_BASELINES, build_baseline, select_baselines
from tests.fakes import make_worked_sums


def build_reviews(count, start=0):
    moods = [("fine", "positive"), ("poor", "negative"), ("awful", "negative")]
    return [
        {"text": f"Film {n} was {moods[n % 3][0]}.", "label": moods[n % 3][1]}
        for n in range(start, start + count)
    ]


class UnusedModel:
    def complete(self, request):
        raise AssertionError("a zero-call baseline called the model")


SPLITS = {"train": build_reviews(60), "test": build_reviews(12, 900)}


@pytest.mark.parametrize(
    ("name", "expected"), [("nearest-neighbor", 1), ("majority-class", pytest.approx(2 / 3))]
)
def test_baseline_is_evaluated_without_calls(tmp_path, name, expected):
    run = evoproc.evaluate(name, SPLITS, tmp_path / "run", model=UnusedModel())
    assert run.results.correct.mean() == expected


def test_training_examples_in_the_pool_are_still_scored(tmp_path):
    run = evoproc.evaluate(
        "nearest-neighbor", SPLITS, tmp_path / "run", split="train", model=UnusedModel()
    )
    assert len(run.results) == len(evoproc.load_benchmark(SPLITS).train)


@pytest.mark.parametrize("name", CLASSIFIER_BASELINES)
def test_baseline_without_training_examples_is_an_error(name):
    benchmark = evoproc.load_benchmark(build_reviews(12), split="test")
    with pytest.raises(InputError, match="--train"):
        build_baseline(name, benchmark, seed=0)


def test_classification_selects_the_classifier_baselines():
    assert set(CLASSIFIER_BASELINES) < set(select_baselines(evoproc.load_benchmark(SPLITS)))


@pytest.mark.parametrize(
    "rows",
    [
        make_worked_sums(8),
        [{"question": f"Pick {n}", "choices": ["x", "y"], "answer": "A"} for n in range(8)],
    ],
)
def test_other_tasks_select_no_classifier_baseline(rows):
    benchmark = evoproc.load_benchmark(rows, split="train")
    assert not set(CLASSIFIER_BASELINES) & set(select_baselines(benchmark))


def test_worked_solutions_become_replies():
    pool = demo_pools.build_demo_pool(evoproc.load_benchmark(make_worked_sums(8), split="train"))
    assert all(row["replies"].keys() == {"prose", "program"} for row in pool.rows)


def test_examples_beyond_the_row_limit_are_sampled(monkeypatch):
    monkeypatch.setattr(demo_pools, "MAX_POOL_ROWS", 10)
    assert len(demo_pools.build_demo_pool(evoproc.load_benchmark(SPLITS))) == 10


def test_program_synthesis_is_refused_without_grid_tasks():
    with pytest.raises(InputError, match="demonstration pairs of grids"):
        build_baseline("program-synthesis", evoproc.load_benchmark(SPLITS), seed=0)


def test_grid_tasks_select_program_synthesis(tmp_path):
    pair = {"input": [[1]], "output": [[2]]}
    (tmp_path / "task.json").write_text(json.dumps({"train": [pair], "test": [pair]}))
    assert "program-synthesis" in select_baselines(evoproc.load_benchmark(tmp_path, split="test"))
