import pytest

import evoproc
from evoproc.common.errors import InputError, ScorerError
from evoproc.tasks.grading.score import Score
from tests.fakes import ConstantModel, make_procedure, make_step, make_sums

ROW = {"question": "Which?", "answer": "gold", "Test Cases": [1, 2], "notes": "x" * 200}


def score_prediction(scorer, row=ROW):
    benchmark = evoproc.load_benchmark([row], split="test", scorer=scorer)
    return benchmark.score_prediction("reply", benchmark.test[0], {"draft": "state"})


def run_evaluation(scorer, directory, rows=(ROW,), procedure="cot", reply="Answer: gold"):
    benchmark = evoproc.load_benchmark(list(rows), split="test", scorer=scorer)
    return evoproc.evaluate(procedure, benchmark, directory / "run", model=ConstantModel(reply))


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        (lambda a, b: (1, f"{a} {b}"), "reply gold"),
        (lambda a: (1, a), "reply"),
        (lambda *arguments: (1, " ".join(arguments)), "reply gold"),
        (lambda a, b, example: (1, f"{a} {b} {example.question}"), "reply gold Which?"),
        (lambda a, example: (1, f"{a} {example.target}"), "reply gold"),
        (lambda example, a, b: (1, f"{a} {b} {example.id}"), "reply gold 0"),
        (lambda a, b, *, state: (1, f"{a} {b} {state['draft']}"), "reply gold state"),
        (lambda a, b=None, state=None: (1, f"{a} {b} {state['draft']}"), "reply gold state"),
        (lambda state, gold: (1, f"{state['draft']} {gold}"), "state gold"),
        (lambda a, example, limit=3, state=None: (1, f"{limit} {state['draft']}"), "3 state"),
    ],
)
def test_parameters_get_their_arguments(scorer, expected):
    assert score_prediction(scorer).feedback == expected


async def score_async(prediction, gold):
    return 1


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (lambda a, b, row: 1, "required parameter 'row'"),
        (lambda: 1, "no parameter for the prediction"),
        (score_async, "is async"),
    ],
)
def test_unusable_signature_is_refused_at_loading(scorer, message):
    with pytest.raises(InputError, match=message):
        evoproc.load_benchmark([ROW], scorer=scorer)


@pytest.mark.parametrize(
    "scorer",
    [
        lambda prediction, example: example.test_cases == [1, 2],
        lambda prediction, example: example["Test Cases"] == [1, 2],
        lambda prediction, example: len(example.notes) == 200,
        lambda prediction, example: example.get("absent", 7) == 7,
    ],
)
def test_example_has_each_column_unchanged(scorer):
    assert score_prediction(scorer).value == 1


def test_unknown_column_gets_a_suggestion():
    with pytest.raises(ScorerError, match="no column 'note'; did you mean 'notes'"):
        score_prediction(lambda prediction, example: example.note)


def test_state_has_the_outputs_of_earlier_steps(tmp_path):
    procedure = make_procedure(
        make_step("Draft.", "problem_text", "draft:string", mode="prose"),
        make_step("Answer.", "draft", "final_answer", mode="prose"),
    )
    run = run_evaluation(
        lambda state: state["draft"] == "Answer: gold", tmp_path, procedure=procedure
    )
    assert list(run.results.score) == [1]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (True, Score(1)),
        ({"score": 0.5, "feedback": "Short."}, Score(0.5, "Short.")),
        ({"words": 120, "score": 0.5}, Score(0.5, None, {"words": 120})),
        ({"exact": False, "words": 3}, Score(0, None, {"exact": 0, "words": 3})),
        (({"f1": 0.25}, "Short."), Score(0.25, "Short.", {"f1": 0.25})),
    ],
)
def test_result_is_parsed(result, expected):
    assert score_prediction(lambda prediction: result) == expected


@pytest.mark.parametrize("result", [2, float("nan"), None, "yes", (1, 2), {}, {"words": 120}])
def test_score_outside_0_to_1_is_an_error(result):
    with pytest.raises(InputError, match="from 0 to 1"):
        score_prediction(lambda prediction: result)


@pytest.mark.parametrize("metric", ["text", float("inf"), None])
def test_metric_that_is_no_finite_number_is_an_error(metric):
    with pytest.raises(InputError, match="the metric 'size'"):
        score_prediction(lambda prediction: {"score": 1, "size": metric})


def test_metrics_are_in_the_results(tmp_path):
    run = run_evaluation(lambda prediction: {"score": 1, "chars": len(prediction)}, tmp_path)
    assert list(run.results.metric_chars) == [4]


def test_exception_stops_the_run_without_a_score(tmp_path):
    with pytest.raises(ScorerError, match="ZeroDivisionError"):
        run_evaluation(
            lambda prediction, gold: gold / prediction, tmp_path, make_sums(2), reply="0"
        )
    assert evoproc.load_run(tmp_path / "run").results.empty


def test_changed_column_that_the_scorer_can_read_refuses_resume(tmp_path):
    def score_cases(prediction, example):
        return example.test_cases == [1, 2]

    run_evaluation(score_cases, tmp_path)
    with pytest.raises(InputError, match="data has changed"):
        run_evaluation(score_cases, tmp_path, [ROW | {"Test Cases": [3]}])


def test_file_without_golds_is_scored(saved, tmp_path):
    path = saved("q.csv", "question,topic\nSay hi.,greeting\n")
    benchmark = evoproc.load_benchmark(path, split="test", scorer=lambda text: len(text) == 12)
    model = ConstantModel("Answer: Hi. Bye.\nOK.")
    run = evoproc.evaluate("cot", benchmark, tmp_path / "run", model=model)
    assert run.results[["target", "score"]].values.tolist() == [[None, 1]]


def test_scorer_that_only_compares_with_the_gold_needs_an_answer_column():
    with pytest.raises(InputError, match="no answer column"):
        evoproc.load_benchmark([{"question": "q"}], scorer=lambda prediction, gold: 1)


def test_built_in_scorer_is_refused_on_a_benchmark_without_golds():
    benchmark = evoproc.load_benchmark([{"question": "q"}], scorer=lambda prediction: 1)
    with pytest.raises(InputError, match="f1 needs golds"):
        evoproc.load_benchmark(benchmark, scorer="f1")


def test_golds_in_only_one_split_are_an_error():
    with pytest.raises(InputError, match="test has no answer column"):
        evoproc.load_benchmark({"train": [ROW], "test": [{"question": "q"}]}, scorer=lambda a: 1)


@pytest.fixture
def scorer_directory(saved, tmp_path):
    saved(
        "sub/marks.py", "def near(guess, gold):\n    return 1 / (1 + abs(guess - gold)), 'Off.'\n"
    )
    saved("sub/q.csv", "question,answer\n" + "".join(f"q{n},{n % 2 + 3}\n" for n in range(40)))
    return tmp_path / "sub"


def test_scorer_module_is_found_beside_the_config(saved, scorer_directory, tmp_path):
    text = "benchmark: {source: q.csv, scorer: 'marks:near'}\nbudget: {calls: 40}"
    settings = {"model": ConstantModel("Answer: 3"), "test": {"limit": 4, "baselines": []}}
    run = evoproc.evolve(saved("sub/c.yaml", text), tmp_path / "run", **settings)
    assert set(run.results.score) == {0.5, 1}


def test_scorer_flag_names_a_module_in_the_working_directory(
    cli, serve, scorer_directory, monkeypatch
):
    monkeypatch.chdir(scorer_directory)
    options = ("--model", "fake", "--host", serve(ConstantModel("Answer: 3")).url, "--limit", 2)
    cli("eval", "cot", "--benchmark", "q.csv", "--scorer", "marks:near", "--out", "run", *options)
    results = evoproc.load_run("run").results
    assert results[["score", "correct"]].values.tolist() == [[1, True], [0.5, False]]
