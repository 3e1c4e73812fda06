import pytest

import evoproc
from evoproc.common.errors import InputError
from tests.fakes import Adder, make_procedure, make_step, make_sums
from tests.tasks.helpers import FunctionModel

SAMPLER = make_procedure(
    make_step("Add.", "problem_text", "final_answer", mode="prose", temperature=0.7)
)


def run_evaluation(directory, model, repeats, procedure=SAMPLER, rows=None):
    rows = rows or make_sums(4)
    return evoproc.evaluate(procedure, rows, directory, model=model, repeats=repeats)


def collect_seeds(directory, repeats):
    model = Adder()
    run_evaluation(directory, model, repeats)
    return {request.seed for request in model.requests}


def test_each_repeat_has_its_own_samples(tmp_path):
    assert len(collect_seeds(tmp_path, 3)) == 12


def test_first_repeat_has_the_samples_of_a_plain_run(tmp_path):
    assert collect_seeds(tmp_path / "plain", 1) < collect_seeds(tmp_path / "repeated", 2)


def test_each_repeat_is_a_result_row(tmp_path):
    run = run_evaluation(tmp_path, Adder(), 2, rows=make_sums(2))
    assert list(run.results.example_id) == ["0#1", "1#1", "0#2", "1#2"]


def test_resumed_run_makes_no_call(tmp_path):
    collect_seeds(tmp_path, 3)
    assert collect_seeds(tmp_path, 3) == set()


@pytest.mark.parametrize(("first", "second"), [(1, 2), (2, 1), (2, 3)])
def test_changed_repeats_refuse_resume(tmp_path, first, second):
    run_evaluation(tmp_path, Adder(), first)
    with pytest.raises(InputError, match="repeats"):
        run_evaluation(tmp_path, Adder(), second)


def test_identical_repeats_do_not_narrow_the_interval(tmp_path):
    rows = [{"question": f"q{index}", "answer": index % 2} for index in range(20)]
    model = FunctionModel(lambda request: "Answer: 1")
    runs = [run_evaluation(tmp_path / str(count), model, count, rows=rows) for count in (1, 5)]
    single, repeated = (evoproc.compare(run).scores[0]["ci_low"] for run in runs)
    assert repeated == pytest.approx(single, abs=0.01)


def test_greedy_repeats_are_reported(tmp_path):
    run = run_evaluation(tmp_path, Adder(), 2, procedure="cot")
    assert any("repeats share their replies" in warning for warning in run.summary["warnings"])


def test_scorer_sees_the_original_id(tmp_path):
    benchmark = evoproc.load_benchmark(
        make_sums(1), split="test", scorer=lambda prediction, example: example.id == "0"
    )
    assert list(run_evaluation(tmp_path, Adder(), 2, rows=benchmark).results.score) == [1, 1]


@pytest.mark.parametrize(("procedure", "call_count"), [(SAMPLER, 12), ("cot", 4)])
def test_estimate_counts_the_repeats_that_sample(procedure, call_count):
    estimate = evoproc.estimate_evaluation(procedure, make_sums(4), repeats=3)
    assert estimate["total"]["calls"] == call_count


@pytest.mark.parametrize("repeats", [0, 1.5, "2", True, 1001])
def test_invalid_repeats_are_refused(tmp_path, repeats):
    with pytest.raises(InputError, match="`repeats` must be an integer from 1 to 1000"):
        run_evaluation(tmp_path, Adder(), repeats)
