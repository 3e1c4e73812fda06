import json

import pytest

import evoproc
from evoproc.common.errors import InputError
from tests.tasks.helpers import isolate_run

TASK = "Say how the reviewer felt."


def make_reviews(count, start=0):
    moods = [("fine", "positive"), ("poor", "negative"), ("mixed", "negative")]
    return [
        {"text": f"Film {n} was {moods[n % 3][0]}.", "label": moods[n % 3][1], "genre": "ab"[n % 2]}
        for n in range(start, start + count)
    ]


class ReviewClassifier:
    """Answers `negative` only for a poor film, so it misclassifies the mixed ones."""

    def __init__(self):
        self.prompts = []

    def complete(self, request):
        self.prompts.append(prompt := request.messages[-1][1])
        label = "negative" if "poor" in prompt else "positive"
        text = json.dumps({"final_answer": label}) if request.schema else f"Sentiment: {label}"
        return evoproc.Completion(text, 9, 9)


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """The path of a search's champion, and the prompts about films that the search sent."""
    directory, model = tmp_path_factory.mktemp("search"), ReviewClassifier()
    config = {
        "benchmark": {"train": make_reviews(60), "test": make_reviews(12, 99)},
        "budget": {"calls": 250},
        # With a free structure, `neighbors` solves this task and leaves no failure to reflect on.
        "search": {"operators": {"reflect": 99}, "structure": "fixed"},
    }
    with isolate_run(directory):
        evoproc.evolve(config, directory / "run", model=model, task=TASK)
    return directory / "run/best.json", [prompt for prompt in model.prompts if "Film" in prompt]


def test_every_search_prompt_has_the_task(search):
    assert {TASK in prompt for prompt in search[1]} == {True}


def test_proposer_prompt_has_the_task(search):
    assert {TASK in prompt for prompt in search[1] if "An assistant follows" in prompt} == {True}


def test_every_answer_prompt_has_the_labels(search):
    assert {"negative, positive" in prompt for prompt in search[1] if "nswer:" in prompt} == {True}


@pytest.mark.parametrize(
    "solve",
    [
        lambda path, model: evoproc.solve(path, "Fine.", model=model).state,
        lambda path, model: evoproc.solve_many(path, ["Fine."], model=model).iloc[0],
        lambda path, model: evoproc.run_steps_stateful_minimal(path, "Fine.", None, model),
        lambda path, model: evoproc.run_steps_stateful_minimal(path, "Fine.", "general", model),
    ],
    ids=["solve", "solve_many", "runner", "runner with a schema"],
)
def test_saved_champion_keeps_the_task_and_labels(search, solve):
    model = ReviewClassifier()
    assert solve(search[0], model)["final_answer"] == "positive"
    assert {TASK in prompt and "negative, positive" in prompt for prompt in model.prompts} == {True}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("eval")
    with isolate_run(directory):
        evoproc.evaluate("cot", make_reviews(12), directory / "run", model=ReviewClassifier())
    return directory / "run"


def test_confusion_table_counts_each_pair_of_labels(run_directory):
    assert evoproc.compare(run_directory).classes[0]["confusion"] == {
        "negative": {"negative": 4, "positive": 4},
        "positive": {"negative": 0, "positive": 4},
    }


def test_macro_f1_is_the_mean_over_classes(run_directory):
    assert evoproc.compare(run_directory).classes[0]["macro_f1"] == pytest.approx(2 / 3)


def test_breakdown_groups_by_a_column(run_directory):
    groups = evoproc.compare(run_directory, by="Genre").breakdown
    assert groups[["value", "n"]].values.tolist() == [["a", 6], ["b", 6]]


@pytest.mark.parametrize("text", ["macro-F1", "66.7% of 6"])
def test_compare_command_prints_class_scores(cli, run_directory, text):
    assert text in cli("compare", run_directory, "--by", "genre").stdout


def test_unknown_breakdown_column_gets_a_suggestion(cli, run_directory):
    assert "did you mean 'genre'" in cli("compare", run_directory, "--by", "gerne").stderr


def load_labels(column, golds, **layout):
    rows = [{"question": f"q{index}", column: gold} for index, gold in enumerate(golds)]
    return evoproc.load_benchmark(rows, split="test", **layout).labels


@pytest.mark.parametrize(
    ("column", "golds", "expected"),
    [
        ("label", [1, 0, 1], ("0", "1")),
        ("answer", ["ham", "Spam", "spam"] * 3, ("ham", "Spam")),
        ("answer", [1, 0] * 9, ()),
        ("answer", ["Oslo", "Rome"], ()),
    ],
)
def test_labels_are_inferred_from_recurring_classes(column, golds, expected):
    assert load_labels(column, golds) == expected


def test_empty_labels_disable_inference():
    assert load_labels("answer", ["ham", "spam"] * 9, labels=[]) == ()


def test_gold_outside_the_configured_labels_is_an_error():
    with pytest.raises(InputError, match="'ham', which is none of the labels"):
        load_labels("label", ["ham"], labels=["spam", "eggs"])
