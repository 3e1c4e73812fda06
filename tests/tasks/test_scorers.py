import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.tasks.grading.graders import score_structure
from evoproc.tasks.grading.scorers import SCORERS
from tests.fakes import ConstantModel


@pytest.mark.parametrize(
    ("name", "prediction", "gold", "score"),
    [
        ("f1", "The red fox!", "a red hen", 0.5),
        ("f1", "fox", ["hen", "red fox"], pytest.approx(2 / 3)),
        ("f1", "275 metres", "2.75 metres", 0.5),
        ("f1", "8 degrees", "-8 degrees", 0.5),
        ("f1", "14.0", "14", 1),
        ("f1", "1080 km", "1,080 km.", 1),
        ("f1", "12 cup", "1/2 cup", 0.5),
        ("f1", "1030", "10:30", 0),
        ("f1", "102", "10²", 0),
        ("f1", "v25", "v2.5", 0),
        ("f1", "C", "C++", 0),
        ("f1", "the US army", "U.S. Army", 1),
        ("f1", "1914 to 1918", "1914-1918", 0.8),
        ("f1", "北京市", "北京", 0.8),
        ("exact", {"city": "oslo", "year": 1}, {"city": "Oslo", "year": 2}, 0.5),
        ("exact", {"tags": ["a"]}, {"tags": ["a", "b"]}, 0),
        ("math", r"\{2, 1\}", r"\{1, 2\}", 1),
        ("math", r"(-\infty, 2]", r"\left( -\infty, 2 \right]", 1),
        ("math", r"(-\infty, 2)", r"(-\infty, 2]", 0),
        ("math", "__import__('os')", "1", 0),
    ],
)
def test_built_in_scorer(name, prediction, gold, score):
    assert score_structure(prediction, gold, SCORERS[name]) == score


MULTILINE_ROWS = [{"question": "q", "answer": "One line.\nAnd another."}]


def test_rejected_golds_stop_the_run_before_it_starts(tmp_path):
    with pytest.raises(InputError, match="1 of 1 golds would be marked wrong"):
        evoproc.evaluate("cot", MULTILINE_ROWS, tmp_path / "run", model=ConstantModel("x"))
    assert not (tmp_path / "run").exists()


def test_gold_check_can_be_disabled(tmp_path):
    benchmark = evoproc.load_benchmark(MULTILINE_ROWS, split="test", check_golds=False)
    run = evoproc.evaluate("cot", benchmark, tmp_path / "run", model=ConstantModel("x"))
    assert len(run.results) == 1


OBJECT_ROWS = [{"question": "q", "answer": {"city": "Oslo", "year": 1814}}]
PREDICTED_OBJECT = '{"city": "Oslo", "year": 1900}'


@pytest.mark.parametrize(
    ("baseline", "reply"),
    [("cot", f"Answer: {PREDICTED_OBJECT}"), ("direct", f'{{"final_answer": {PREDICTED_OBJECT}}}')],
)
def test_object_is_scored_field_by_field(tmp_path, baseline, reply):
    run = evoproc.evaluate(baseline, OBJECT_ROWS, tmp_path / "run", model=ConstantModel(reply))
    assert list(run.results.score) == [0.5]


def test_prompt_names_the_fields_of_an_object_gold(tmp_path):
    model = ConstantModel(f"Answer: {PREDICTED_OBJECT}")
    run = evoproc.evaluate("cot", OBJECT_ROWS, tmp_path / "run", model=model)
    assert "object with city, year" in str(run.calls.messages[0])
