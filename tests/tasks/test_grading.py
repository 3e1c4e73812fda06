import json

import pytest

import evoproc
from evoproc.procedure.extraction import read_number
from evoproc.tasks.grading.graders import GRADERS
from tests.fakes import ConstantModel


def is_correct(kind, prediction, gold):
    return GRADERS[kind].grade(prediction, gold, ()) == 1


@pytest.mark.parametrize(
    ("kind", "prediction", "gold", "expected"),
    [
        ("number", 137, 37, False),
        ("number", 8, -8, False),
        ("number", 2.5, 25, False),
        ("number", 11.6, 12, False),
        ("number", 0, 0.0002, False),
        ("number", 0.0002, 0, False),
        ("number", True, 1, False),
        ("number", 9_280_000_000_001, 9_280_000_000_000, False),
        ("number", 2880001, 2880000, False),
        ("number", None, 0, False),
        ("number", 46.0, 46, True),
        ("number", 385671, 385670.9999999999, True),
        ("number", 0.33333, 1 / 3, True),
        ("number", "$46.00", 46, True),
        ("boolean", False, False, True),
        ("boolean", 0, False, False),
        ("text", "the  PARIS.", "Paris", True),
        ("text", "7", "007", False),
        ("text", "1080", "1,080", True),
        ("text", "C", "C++", False),
        ("grid", [[1, 2]], [[1], [2]], False),
    ],
)
def test_grader_compares_by_kind(kind, prediction, gold, expected):
    assert is_correct(kind, prediction, gold) is expected


@pytest.mark.parametrize(
    ("row", "reply", "outcome"),
    [
        ({"answer": 5}, r"Put the result inside \boxed{}.", "no_answer"),
        ({"answer": 12}, "11.6", "wrong"),
        ({"answer": "C", "choices": ["x", "y", "z"]}, "ANSWER: Cannot tell", "no_answer"),
        ({"answer": "steam", "choices": ["ice", "steam", "rock"]}, "B", "correct"),
        ({"answer": "3", "choices": {"label": list("1234"), "text": list("4321")}}, "C", "correct"),
        ({"answer": "C", "choices": ["C", "H", "O"]}, "Answer: C", "correct"),
        ({"answer": "E", "choices": list("vwxyz")}, "E", "correct"),
        ({"answer": "A", "choices": list("xyz")}, "D", "no_answer"),
    ],
)
def test_reply_gets_its_outcome(tmp_path, row, reply, outcome):
    run = evoproc.evaluate(
        "cot", [{"question": "Which?"} | row], tmp_path / "run", model=ConstantModel(reply)
    )
    assert list(run.results.outcome) == [outcome]


def test_number_grader_agrees_with_openai_labels(data):
    golds = evoproc.load_benchmark("gsm8k").test
    lines = (data / "gsm8k" / "example_model_solutions.jsonl").read_text().splitlines()
    agreements = [
        is_correct("number", read_number(sample["solution"], gold.question), gold.target)
        == sample["is_correct"]
        for line, gold in zip(lines, golds, strict=True)
        for sample in json.loads(line).values()
        if isinstance(sample, dict)
    ]
    assert agreements == [True] * 5276
