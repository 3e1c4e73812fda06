import pytest

import evoproc
from tests.fakes import ConstantModel


def infer_labels(column, golds):
    rows = [{"text": f"q{index}", column: gold} for index, gold in enumerate(golds)]
    return evoproc.load_benchmark(rows, split="test").labels


@pytest.mark.parametrize("column", ["category", "intent", "answer"])
def test_many_recurring_classes_are_labels(column):
    assert len(infer_labels(column, [f"class_{n % 77}" for n in range(400)])) == 77


def test_many_class_numbers_are_labels():
    assert len(infer_labels("label", [n % 77 for n in range(400)])) == 77


def test_distinct_answers_in_a_class_column_are_not_labels():
    assert infer_labels("label", [f"city {n}" for n in range(100)]) == ()


def test_open_answers_with_a_long_tail_are_not_labels():
    assert infer_labels("answer", ["Oslo"] * 400 + [f"city {n}" for n in range(50)]) == ()


def test_banking77_has_77_labels(data):
    assert len(evoproc.load_benchmark(data / "banking77" / "train.csv").labels) == 77


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("boolean_expressions", "boolean"),
        ("date_understanding", "choice"),
        ("hyperbaton", "choice"),
        ("multistep_arithmetic_two", "number"),
        ("object_counting", "number"),
        ("word_sorting", "text"),
    ],
)
def test_big_bench_hard_task_has_its_kind(data, name, kind):
    assert evoproc.load_benchmark(data / "bbh" / f"{name}.json").kind == kind


def test_classes_of_the_training_file_are_offered(tmp_path):
    train = [{"text": f"t{n}", "label": label} for n, label in enumerate(["ham", "spam", "junk"])]
    test = [{"text": "q1", "label": "ham"}, {"text": "q2", "label": "spam"}]
    run = evoproc.evaluate("cot", test, tmp_path / "run", train=train, model=ConstantModel("ham"))
    assert "ham, junk, spam" in str(run.calls.messages[0])
