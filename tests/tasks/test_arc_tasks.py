import itertools
import json

import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.procedure.questions.grid_tasks import GridTask, parse_grid_task
from evoproc.tasks.baselines import build_cot, build_self_consistency
from evoproc.tasks.sampling import select_examples


def make_task(color, test_count=1):
    pairs = [{"input": [[color, n]], "output": [[n, color]]} for n in range(2 + test_count)]
    return {"train": pairs[:2], "test": pairs[2:]}


@pytest.fixture
def repository(saved, tmp_path):
    saved("arc/data/training/t.json", json.dumps(make_task(7)))
    saved("arc/data/evaluation/a.json", json.dumps(make_task(8, test_count=2)))
    saved("arc/data/evaluation/b.json", json.dumps(make_task(9), indent=2))
    return tmp_path / "arc"


@pytest.mark.parametrize("subdirectory", ["", "data", "data/evaluation"])
def test_directory_loads_every_test_input(repository, subdirectory):
    benchmark = evoproc.load_benchmark(repository / subdirectory, split="test")
    assert [(example.id, example.target) for example in benchmark.test] == [
        ("a:0", [[2, 8]]),
        ("a:1", [[3, 8]]),
        ("b", [[2, 9]]),
    ]


def test_repository_keeps_its_official_splits(repository):
    benchmark = evoproc.load_benchmark(repository)
    assert [example.id for example in (*benchmark.train, *benchmark.validation)] == ["t"]


def test_question_parses_to_its_grids(repository):
    question = evoproc.load_benchmark(repository).test[1].question
    assert parse_grid_task(question) == GridTask(make_task(8)["train"], [[8, 3]])


def test_task_json_parses_to_its_grids():
    assert parse_grid_task(json.dumps(make_task(8))) == GridTask(make_task(8)["train"], [[8, 2]])


@pytest.mark.parametrize("question", ["What is 2 + 2?", "{}", '{"train": [], "test": [1]}'])
def test_other_question_has_no_task(question):
    assert parse_grid_task(question) is None


@pytest.mark.parametrize(
    ("test_pair", "message"),
    [
        ({"input": [[1]]}, r"c.json: test\[0\] has no 'output'"),
        ({"input": [[1], [1, 2]], "output": [[1]]}, r"test\[0\].input is not a rectangular"),
    ],
)
def test_invalid_task_names_its_file_and_pair(repository, saved, test_pair, message):
    saved("arc/data/evaluation/c.json", json.dumps(make_task(1) | {"test": [test_pair]}))
    with pytest.raises(InputError, match=message):
        evoproc.load_benchmark(repository)


def test_limit_counts_whole_tasks(repository):
    examples = select_examples(evoproc.load_benchmark(repository), "test", limit=1)
    assert [example.id for example in examples] == ["a:0", "a:1"]


class CyclingModel:
    def __init__(self, grids):
        self.grids = itertools.cycle(grids)

    def complete(self, request):
        return evoproc.Completion(f"Answer: {next(self.grids)}", 9, 9)


@pytest.mark.parametrize(
    ("grids", "score"),
    [
        ([[[0]], [[0]], [[2, 9]]], 1),
        ([[[0]], [[0]], [[1]], [[1]], [[2, 9]]], 0),
    ],
    ids=["runner-up", "third"],
)
def test_only_the_two_leading_samples_are_attempts(repository, tmp_path, grids, score):
    procedure = build_self_consistency(build_cot(), len(grids))
    task_file = repository / "data/evaluation/b.json"
    run = evoproc.evaluate(procedure, task_file, tmp_path / "run", model=CyclingModel(grids))
    assert list(run.results.score) == [score]


def test_other_grid_benchmark_has_one_attempt(tmp_path):
    rows, model = [{"question": "q", "answer": [[2]]}], CyclingModel([[[0]], [[0]], [[2]]])
    run = evoproc.evaluate(
        build_self_consistency(build_cot(), 3), rows, tmp_path / "run", model=model
    )
    assert list(run.results.score) == [0]
