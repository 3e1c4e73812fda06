import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.tasks.sampling import select_examples
from tests.fakes import ConstantModel

SORTED_ROWS = [{"text": f"q{n}", "category": f"class_{n // 40}"} for n in range(77 * 40)]


@pytest.fixture(scope="module")
def sorted_benchmark():
    return evoproc.load_benchmark(SORTED_ROWS, split="test")


def test_limit_that_drops_most_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match="only 5 of its 77 classes.*--sample 200"):
        evoproc.evaluate("cot", SORTED_ROWS, tmp_path / "run", limit=200, model=ConstantModel("x"))


def test_limit_on_sorted_booleans_is_refused():
    rows = [{"question": f"q{n}", "answer": n >= 50} for n in range(100)]
    with pytest.raises(InputError, match="only 1 of its 2 classes"):
        select_examples(evoproc.load_benchmark(rows, split="test"), "test", limit=40)


def test_small_limit_on_unsorted_rows_is_accepted():
    rows = [{"text": f"q{n}", "category": f"class_{n % 77}"} for n in range(400)]
    assert len(select_examples(evoproc.load_benchmark(rows, split="test"), "test", limit=10)) == 10


def test_sample_covers_most_classes(sorted_benchmark):
    examples = select_examples(sorted_benchmark, "test", sample=200)
    assert len({example.target for example in examples}) > 60


def test_larger_sample_contains_smaller_one(sorted_benchmark):
    small, large = (select_examples(sorted_benchmark, "test", sample=size) for size in (20, 50))
    assert {example.id for example in small} < {example.id for example in large}


def test_limit_with_sample_is_refused(sorted_benchmark):
    with pytest.raises(InputError, match="mutually exclusive"):
        select_examples(sorted_benchmark, "test", limit=2, sample=2)


def test_eval_scores_the_sample(cli, saved, serve, tmp_path):
    path = saved("q.csv", "question,answer\n" + "".join(f"q{n},{n}\n" for n in range(50)))
    options = ("--model", "fake", "--host", serve(ConstantModel("Answer: 3")).url, "--sample", 4)
    cli("eval", "cot", "--benchmark", path, "--out", tmp_path / "run", *options)
    expected = select_examples(evoproc.load_benchmark(path, split="test"), "test", sample=4)
    assert list(evoproc.load_run(tmp_path / "run").results.example_id) == [
        example.id for example in expected
    ]
