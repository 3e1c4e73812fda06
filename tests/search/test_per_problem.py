"""The `per-problem` strategy."""

import json
import re

import pytest

import evoproc
from evoproc.analysis.generalization import compute_accuracy_drops
from tests.fakes import Adder, make_worked_sums

TRAIN_ROWS = make_worked_sums(20)
TEST_ROWS = make_worked_sums(20, start=100)


class ExtractingAdder(Adder):
    """Also answers an extraction step, with the numbers of its question."""

    def complete(self, request):
        if "given_1" not in str(request.schema):
            return super().complete(request)
        numbers = re.findall(r"\d+", request.messages[-1][1].rpartition("\n")[2])
        outputs = {name: int(numbers[int(name[-1]) - 1]) for name in request.schema["properties"]}
        return evoproc.Completion(json.dumps(outputs), 50, 9)


class FaultyExtractingAdder(ExtractingAdder):
    """Extracts wrong numbers from the first test question."""

    def complete(self, request):
        if request.schema and "What is 100 " in request.messages[-1][1]:
            return evoproc.Completion('{"given_1": 1, "given_2": 1}')
        return super().complete(request)


@pytest.fixture(scope="module")
def run_search(tmp_path_factory):
    """Return a function that runs the strategy, and that module-scoped fixtures can call."""

    def run_search(benchmark, model=None, with_report=False, **test):
        directory = tmp_path_factory.mktemp("per_problem")
        config = {"benchmark": benchmark, "search": {"strategy": "per-problem"}, "test": test}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("EVOPROC_CACHE", str(directory / "cache"))
            if not with_report:
                patch.setattr("evoproc.analysis.exports.report", lambda run: None)
            return evoproc.evolve(config, directory / "run", model=model or ExtractingAdder())

    return run_search


def read_saved_procedures(run):
    return {path.name: path.read_text() for path in (run.folder / "procedures").iterdir()}


@pytest.fixture(scope="module")
def default_run(run_search):
    return run_search({"train": TRAIN_ROWS, "test": TEST_ROWS}, baselines=["cot"])


def test_evolved_procedures_beat_cot(default_run):
    best_accuracy, cot_accuracy = evoproc.compare(default_run).procedures.accuracy
    assert best_accuracy > cot_accuracy


def test_each_question_has_a_saved_procedure(default_run):
    assert len(read_saved_procedures(default_run)) == len(TEST_ROWS)


def test_gold_answers_do_not_affect_the_procedures(default_run, run_search):
    benchmark = {
        split: [row | {"answer": row["answer"] + "99"} for row in rows]
        for split, rows in {"train": TRAIN_ROWS, "test": TEST_ROWS}.items()
    }
    run = run_search(benchmark, baselines=[])
    assert not run.results.correct.any()  # the modified golds were used for scoring
    assert read_saved_procedures(run) == read_saved_procedures(default_run)


@pytest.fixture(scope="module")
def faulty_run(run_search):
    model = FaultyExtractingAdder(lambda request, mode: 1)
    return run_search({"train": TRAIN_ROWS, "test": TEST_ROWS[:2]}, model, baselines=[])


def test_procedure_that_fails_verification_is_replaced(faulty_run):
    paths = [faulty_run.folder / "procedures" / f"{index}.json" for index in (0, 1)]
    assert [evoproc.load_procedure(path).steps[0].mode for path in paths] == ["prose", "json"]


def test_replacement_procedure_answers_correctly(faulty_run):
    assert faulty_run.results.correct.all()


@pytest.fixture(scope="module")
def variant_run(run_search):
    model = ExtractingAdder(lambda request, mode: mode == "program")
    benchmark = {"train": TRAIN_ROWS, "test": TEST_ROWS[:12]}
    return run_search(benchmark, model, with_report=True, variants=3)


def test_saved_procedures_solve_all_variants(variant_run):
    best = compute_accuracy_drops(variant_run)[0]
    expected = {"problems": 12, "variants": 36, "variant_accuracy": 1, "drop": 0}
    assert {key: best[key] for key in expected} == expected


def test_interval_of_the_drop_counts_each_problem_once(variant_run):
    assert compute_accuracy_drops(variant_run)[0]["ci_low"] < -0.15


def test_baselines_also_run_on_variants(variant_run):
    assert len(compute_accuracy_drops(variant_run)[1:]) == 4


def test_report_has_a_section_on_variants(variant_run):
    assert "With new numbers" in (variant_run.folder / "report.html").read_text()


@pytest.fixture(scope="module")
def untrained_run(run_search):
    return run_search({"test": make_worked_sums(12)})


def test_training_split_is_optional(untrained_run):
    names = evoproc.compare(untrained_run).procedures.procedure.tolist()
    assert names == ["best", "direct", "cot", "self-consistency"]


def test_self_consistency_gets_the_tokens_of_the_search(untrained_run):
    scores = evoproc.compare(untrained_run).procedures.set_index("procedure")
    expected = untrained_run.meta["search_charged"]["tokens"] / 12
    assert scores.tokens_per_question["self-consistency"] == pytest.approx(expected, rel=0.1)


def test_summary_warns_of_the_search_cost_per_question(untrained_run):
    assert "on each question" in untrained_run.summary["warnings"][-1]


def test_distinct_ids_get_distinct_files(run_search):
    ids = ["题" * 30, "题" * 31, "a", "A", "../b"]
    rows = [row | {"id": name} for row, name in zip(make_worked_sums(5), ids, strict=True)]
    run = run_search({"test": rows}, baselines=[])
    assert len({name.lower() for name in read_saved_procedures(run)}) == 5
