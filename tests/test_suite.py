"""The study's logic, with the real peers on a fake model."""

import importlib.util
import json
import re
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy
import pytest
from scipy.stats import binomtest

import evoproc
from evoproc import sandbox
from evoproc.common.errors import BackendError
from evoproc.evaluation.parallel import map_in_parallel
from experiments.suite import paired_statistics, results
from experiments.suite.__main__ import main
from experiments.suite.report import write_report
from experiments.suite.runner import Study, run_task
from experiments.suite.scoring import TokenMeter, open_peer_context
from experiments.suite.tasks import LAST_PART, TASKS, Task, hold_out_training_rows
from tests.fakes import Adder, ConstantModel, make_worked_sums

TOKEN_BUDGET = 16_000
TEST_QUESTION = re.compile(r"What is 5\d\d ")


class PeerAdder(Adder):
    """An `Adder` that also replies in DSPy's chat format, and proposes prompts for GEPA."""

    identity = "fake"

    def complete(self, request):
        reply, prompt = super().complete(request), request.messages[-1][1]
        if fields := re.findall(r"`\[\[ ## (\w+) ## \]\]`", prompt):
            total = re.findall(r"\d+", reply.text)[-1]
            values = {name: f"print({total})" if "code" in name else total for name in fields}
            return replace(reply, text=format_chat_reply(**values))
        if "new instruction" in prompt:
            return replace(reply, text=f"```Add with care, {request.seed}.```")
        return reply


def format_chat_reply(**fields):
    return "".join(f"[[ ## {name} ## ]]\n{value}\n\n" for name, value in fields.items())


def load_sums():
    splits = {
        "train": make_worked_sums(40),
        "validation": make_worked_sums(6, start=100),
        "test": make_worked_sums(8, start=500),
    }
    return evoproc.load_benchmark(splits)


def add_numbers(source, *arguments):
    """Replaces the sandbox for `Adder`, whose programs only add their numbers."""
    return sandbox.Execution(stdout=str(sum(map(int, re.findall(r"\d+", source)))))


@pytest.fixture(scope="module")
def peers(tmp_path_factory, absent):
    if not all(map(importlib.util.find_spec, ("dspy", "gepa", "optuna"))):
        absent('needs the peers: pip install ".[study]"')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSPY_CACHEDIR", str(tmp_path_factory.mktemp("dspy")))
        from experiments.suite import dspy_modules, dspy_peer, gepa_peer

        yield SimpleNamespace(modules=dspy_modules, dspy=dspy_peer, gepa=gepa_peer)


@pytest.fixture(scope="module")
def study(peers, tmp_path_factory):
    """A finished study of one task and the last part."""
    directory = tmp_path_factory.mktemp("study")
    study = Study(directory / "runs", directory / "results", {"model": PeerAdder()}, TOKEN_BUDGET)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVOPROC_CACHE", str(directory / "cache"))
        patch.setattr("evoproc.analysis.exports.report", lambda run: None)
        patch.setattr(sandbox, "run_script", add_numbers)
        run_task(study, "gsm8k", Task(load_sums, "program"))
        run_task(study, LAST_PART, Task(load_sums, None, max_calls_per_question=6))
    return study


@pytest.fixture
def open_context(tmp_path):
    def open_for(model, benchmark=None):
        settings = {"model": model, "retries": 0}
        store_path = tmp_path / "peers.sqlite"
        return open_peer_context(benchmark or load_sums(), settings, 4000, store_path)

    return open_for


def read_systems(study, task_name):
    return results.group_by_system(results.read_rows(study.results_directory / task_name))


def read_searches(study):
    return json.loads((study.results_directory / "gsm8k" / "searches.json").read_text())["searches"]


def make_result(scores, tokens=100):
    rows = [
        {"example_id": f"{index:03}", "correct": bool(score)}
        | {"prompt_tokens": tokens, "completion_tokens": 0}
        for index, score in enumerate(scores)
    ]
    return results.SystemResult(rows)


def test_every_system_answers_some_test_questions(study):
    accuracies = {name: system.accuracy for name, system in read_systems(study, "gsm8k").items()}
    assert {name for name in accuracies if accuracies[name] > 0} == set(results.SYSTEMS)


def test_peers_rows_have_the_columns_of_a_run(study):
    rows = results.read_rows(study.results_directory / "gsm8k")
    assert len({tuple(row) for row in rows}) == 1


def test_results_hold_no_question_text(study):
    texts = [path.read_text() for path in study.results_directory.rglob("*.json*")]
    assert len(texts) == 4
    assert not any("What is" in text for text in texts)


def test_no_test_question_is_a_demo_or_shown_to_a_proposer(study):
    for request in study.model_settings["model"].requests:
        text = "".join(content for _, content in request.messages)
        questions = re.findall(r"What is \d+ ", text)
        assert not any(map(TEST_QUESTION.match, questions[:-1]))


def test_gepa_gets_at_least_the_budget_of_our_search(study):
    searches = read_searches(study)
    assert searches["best"]["tokens"] <= TOKEN_BUDGET <= searches["gepa"]["tokens"]


def test_dspy_enters_its_better_optimizer_on_validation(study):
    search = read_searches(study)["dspy"]
    finalists = {name: value for name, value in search["validation"].items() if "pilot" not in name}
    assert {name.split()[-1] for name in finalists} == {"bootstrap", "mipro"}
    assert finalists[search["selected"]] == max(finalists.values())


def test_self_consistency_matches_the_tokens_of_best(study):
    systems = read_systems(study, LAST_PART)
    expected = max(3, round(systems["best"].tokens / systems["cot"].tokens))
    assert {row["calls"] for row in systems["self-consistency"].rows} == {expected}


def test_a_complete_task_is_not_run_again(study, tmp_path):
    run_task(replace(study, run_directory=tmp_path / "runs"), "gsm8k", Task(pytest.fail, "program"))
    assert not (tmp_path / "runs").exists()


def test_an_interrupted_task_resumes_without_a_new_call(study, tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "run_script", add_numbers)
    model = PeerAdder()
    resumed = replace(study, results_directory=tmp_path, model_settings={"model": model})
    run_task(resumed, "gsm8k", Task(load_sums, "program"))
    assert read_systems(resumed, "gsm8k") == read_systems(study, "gsm8k")
    assert not model.requests


def test_report_names_the_missing_tasks(study):
    missing = ", ".join(name for name in TASKS if name != "gsm8k")
    assert f"Not run: {missing}." in write_report(study.results_directory)


def test_report_compares_with_the_better_peer_of_each_task(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.suite.report.draw_chart", lambda tasks, path: None)
    for task_name, peer in (("gsm8k", "gepa"), ("banking77", "dspy")):
        scores = dict.fromkeys(results.SYSTEMS, [0] * 4) | {"best": [1] * 4, peer: [1, 1, 1, 0]}
        rows = [
            row | {"procedure": name} for name in scores for row in make_result(scores[name]).rows
        ]
        results.write_task(tmp_path, task_name, rows, {"commit": "abc"})
    assert "`gepa` and `dspy` | +25.0 points" in write_report(tmp_path)


def test_tasks_weigh_equally_whatever_their_size():
    pairs = [(make_result([1] * 10), make_result([0] * 10)), (make_result([1] * 90),) * 2]
    assert paired_statistics.estimate_accuracy_difference(pairs) == (0.5, 0.5, 0.5)


def test_interval_of_one_task_is_near_the_normal_interval():
    pair = (make_result([1] * 150 + [0] * 50), make_result([1] * 100 + [0] * 100))
    half_width = 1.96 * (0.25 * 0.75 / 200) ** 0.5
    expected = (0.25, 0.25 - half_width, 0.25 + half_width)
    assert paired_statistics.estimate_accuracy_difference([pair]) == pytest.approx(
        expected, abs=0.006
    )


def test_p_value_of_one_task_is_mcnemars():
    pair = (make_result([1] * 14 + [0] * 6 + [1] * 30), make_result([0] * 14 + [1] * 36))
    expected = binomtest(14, 20).pvalue
    assert paired_statistics.compute_p_value([pair]) == pytest.approx(expected, abs=0.01)


def test_token_ratio_is_the_mean_of_the_tasks_ratios():
    pairs = [(make_result([1], a), make_result([1], b)) for a, b in ((300, 100), (1000, 1000))]
    assert paired_statistics.estimate_token_ratio(pairs).value == 2


def test_systems_with_different_examples_are_refused():
    rows = [{"procedure": "best", "example_id": "1"}, {"procedure": "cot", "example_id": "2"}]
    with pytest.raises(ValueError, match="different examples"):
        results.group_by_system(rows)


def test_results_of_other_settings_are_refused(tmp_path):
    main(["--report-only", "--out", str(tmp_path), "--tokens", "20000"])
    with pytest.raises(SystemExit, match="give another --out"):
        main(["--report-only", "--out", str(tmp_path), "--tokens", "30000"])


def test_a_rehearsal_moves_training_rows_into_the_test():
    benchmark = load_sums()
    rehearsal = hold_out_training_rows(benchmark, 5)
    questions = [example.question for example in (*rehearsal.train, *rehearsal.test)]
    assert sorted(questions) == sorted(example.question for example in benchmark.train)


@pytest.mark.parametrize(
    ("name", "first_row", "count"),
    [("word_sorting", 150, 100), ("boolean_expressions", 150, 100), ("gsm8k", 800, 150)],
)
def test_only_reserved_rows_are_tested(data, name, first_row, count):
    test_ids = [int(example.id) for example in TASKS[name].load_benchmark().test]
    assert test_ids == list(range(first_row, first_row + count))


def test_a_repeated_request_is_counted_once(open_context):
    with open_context(ConstantModel("5")) as context:
        meter = TokenMeter(context.model)
        for prompt in ("a", "b", "a"):
            meter.complete(evoproc.Request((("user", prompt),)))
    assert meter.tokens == 30


def test_an_outage_stops_dspy_and_is_no_score(peers, open_context):
    class FailsOnTraining(PeerAdder):
        def complete(self, request):
            if re.search(r"What is \d\d? ", request.messages[-1][1]):
                raise BackendError("the model is unavailable")
            return super().complete(request)

    with open_context(FailsOnTraining(lambda *_: 0)) as context, pytest.raises(BackendError):
        peers.dspy.search_dspy(replace(context, token_budget=50_000))


def test_dspy_evaluations_can_start_concurrently(peers, monkeypatch):
    """tqdm calls `_get_free_pos` for a hidden bar, and then expects that bar in its global set."""
    dspy = peers.modules.dspy

    def evaluate(delay):
        time.sleep(delay)
        examples = [dspy.Example(question="?").with_inputs("question")]
        return dspy.Evaluate(devset=examples, metric=lambda *_: 1)(lambda question: 0).score

    monkeypatch.setattr("tqdm.tqdm._get_free_pos", staticmethod(lambda bar: time.sleep(0.2) or 0))
    assert map_in_parallel(evaluate, (0, 0.1), 2) == [100, 100]


def test_program_of_thought_rewrites_a_failed_program(peers, monkeypatch, users_cache):
    from experiments.suite.dspy_engine import use_model

    class FixesNameError:
        def complete(self, request):
            source = "print(6 * 7)" if "NameError" in request.messages[-1][1] else "print(six)"
            return evoproc.Completion(format_chat_reply(python_code=source))

    monkeypatch.setenv("EVOPROC_CACHE", str(users_cache))  # it has the compiled sandbox
    with use_model(FixesNameError(), peers.modules.dspy.ChatAdapter()):
        assert peers.modules.ProgramOfThought()(question="6 times 7?").output == "42"


def test_retrieval_shows_the_nearest_demo_last(peers, open_context, monkeypatch):
    class CopiesLastDemo:
        def complete(self, request):
            return evoproc.Completion(request.messages[-2][1])

    def embed_texts(texts):
        angles = numpy.array([int(re.findall(r"\d+", text)[0]) for text in texts]) / 1000
        return numpy.stack([numpy.cos(angles), numpy.sin(angles)], axis=1)

    monkeypatch.setattr(peers.modules, "embed_texts", embed_texts)
    benchmark = load_sums()
    with open_context(CopiesLastDemo(), benchmark) as context:
        (variant,), _ = peers.dspy.build_expert_variants(context, "retrieval")
        prediction = variant.predict(benchmark.test[0], context.model)
    assert prediction == next(e.target for e in benchmark.train if "is 39 " in e.question)


@pytest.mark.parametrize(("reply", "expected"), [("lost card", "lost_card"), ("0.5 miles", "fee")])
def test_retrieval_maps_a_reply_to_a_neighbors_class(peers, reply, expected):
    from experiments.suite.dspy_engine import dspy, use_model

    demos = [dspy.Example(question="?", answer=label) for label in ("fee", "lost_card")]
    benchmark = replace(load_sums(), labels=("fee", "lost_card", "refund"))
    module = peers.modules.NearestFewShot(benchmark, lambda question: demos)
    with use_model(ConstantModel(format_chat_reply(answer=reply)), dspy.ChatAdapter()):
        assert module(question="?").answer == expected
