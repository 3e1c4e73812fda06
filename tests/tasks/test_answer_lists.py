import json

import pytest

import evoproc
from evoproc.common.errors import InputError
from tests.fakes import ConstantModel


def score_reply(row, reply, **layout):
    benchmark = evoproc.load_benchmark([{"question": "Who?"} | row], split="test", **layout)
    return benchmark.score_prediction(reply, benchmark.test[0]).value


@pytest.mark.parametrize("gold", [["Ann", "Bo"], '["Ann", "Bo"]', "['Ann', 'Bo']", [3, 4]])
def test_ambiguous_list_names_the_setting(gold):
    with pytest.raises(InputError, match="item 0.*answer_list.*`any`.*`all`"):
        score_reply({"answer": gold}, "Ann")


@pytest.mark.parametrize(
    "row",
    [
        {"answers": ["Ann", "Bo"]},
        {"aliases": ["Ann", "Bo"]},
        {"answer": {"text": ["Ann", "Bo"]}},
        {"answer": {"value": "Ann", "aliases": ["Bo"]}},
    ],
)
def test_list_under_a_plural_name_holds_alternatives(row):
    assert score_reply(row, "Bo") == 1


@pytest.mark.parametrize(("reply", "score"), [("Bo", 1), ("Ann, Bo", 0)])
def test_any_accepts_one_item(reply, score):
    assert score_reply({"answer": ["Ann", "Bo"]}, reply, answer_list="any") == score


@pytest.mark.parametrize(
    ("gold", "reply", "score"),
    [
        (["Ann", "Bo"], "Ann", 0),
        (["Ann", "Bo"], "Ann, Bo", 1),
        (["Ann", "Bo"], "bo and ann", 1),
        (["Ann", "Bo"], "['Bo', 'Ann']", 1),
        (["Ann", "Bo"], "Ann, Bo, Cy", 0),
        (["1,080", 3], "3, 1080", 1),
        ([2, 2], "2", 0),
    ],
)
def test_all_requires_every_item(gold, reply, score):
    assert score_reply({"answer": gold}, reply, answer_list="all") == score


@pytest.mark.parametrize(("reply", "score"), [("C, A", 1), ("x and z", 1), ("A", 0)])
def test_all_requires_every_correct_option(reply, score):
    row = {"options": ["x", "y", "z"], "answer": ["A", "C"]}
    assert score_reply(row, reply, answer_list="all") == score


def test_training_file_is_read_with_the_same_setting(tmp_path):
    train, test = ([{"question": text, "answer": ["Ann", "Bo"]}] for text in ("Who?", "And who?"))
    benchmark = evoproc.load_benchmark(test, split="test", answer_list="all")
    run = evoproc.evaluate(
        "few-shot", benchmark, tmp_path / "run", train=train, model=ConstantModel("x")
    )
    assert run.procedure("few-shot").demos[0].reply == "Answer: Ann, Bo"


@pytest.fixture
def keyed_benchmark(saved):
    """A model-written file in TabMWP's layout, in which only some questions have options."""
    shared = {"table": "figs | 6\npears | 2", "table_for_pd": {"fruit": ["figs"]}, "grade": 3}
    rows = {
        "17": {"question": "How many in all?", "choices": None, "answer": "8"},
        "4": {"question": "Which is rarer?", "choices": ["figs", "pears"], "answer": "pears"},
    }
    path = saved("problems.json", json.dumps({key: row | shared for key, row in rows.items()}))
    return evoproc.load_benchmark(path, split="test")


def test_object_keyed_by_id_loads(keyed_benchmark):
    assert [(example.id, example.question) for example in keyed_benchmark.test] == [
        ("17", "figs | 6\npears | 2\nHow many in all?"),
        ("4", "figs | 6\npears | 2\nWhich is rarer?\nA. figs\nB. pears"),
    ]


@pytest.mark.parametrize(
    ("index", "reply", "score"),
    [
        (0, "8 fruits", 1),
        (0, "9", 0),
        (1, "Pears", 1),
        (1, "B", 1),
        (1, "B. pears", 1),
        (1, "A", 0),
    ],
)
def test_mixed_open_and_multiple_choice_questions_are_graded(keyed_benchmark, index, reply, score):
    assert keyed_benchmark.score_prediction(reply, keyed_benchmark.test[index]).value == score
