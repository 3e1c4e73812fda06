import functools

import pytest

import evoproc
from evoproc.procedure.expressions.programs import run_program
from evoproc.procedure.extraction import read_json
from evoproc.procedure.schemas import get_graded_schema
from evoproc.tasks.baselines import PROMPT_BASELINES
from evoproc.tasks.benchmarks.catalogue import CATALOGUE
from evoproc.tasks.solutions import build_demo
from evoproc.workflow.values import read_value

load_benchmark = functools.cache(evoproc.load_benchmark)


@pytest.fixture(params=CATALOGUE)
def name(request):
    if not request.param.startswith("wordmath"):
        request.getfixturevalue("data")
    return request.param


@functools.cache
def load_published_splits(name):
    return CATALOGUE[name].load()


def list_examples(benchmark):
    return [
        *benchmark.train,
        *benchmark.validation,
        *benchmark.splits.get("dev", ()),
        *benchmark.test,
    ]


def test_splits_have_the_published_sizes(name):
    sizes = {
        split: len({example.cluster or example.id for example in examples})
        for split, examples in load_published_splits(name).items()
    }
    assert sizes == CATALOGUE[name].published_sizes


def test_files_have_the_published_checksums(name):
    assert load_benchmark(name).name == name


def test_every_row_is_kept_or_counted_as_dropped(name):
    benchmark, row_count = load_benchmark(name), sum(map(len, load_published_splits(name).values()))
    assert len(list_examples(benchmark)) + benchmark.dropped_count == row_count


def test_no_test_question_is_a_training_question(name):
    benchmark = load_benchmark(name)
    training = {example.question for example in (*benchmark.train, *benchmark.validation)}
    assert training.isdisjoint(example.question for example in benchmark.test)


@pytest.mark.parametrize("mode", ["prose", "json"])
def test_every_gold_is_correct_as_a_reply(name, mode):
    benchmark = load_benchmark(name)
    for example in list_examples(benchmark):
        schema = benchmark.get_answer_schema(example.labels)
        reply = build_demo(example, mode, schema).reply
        if mode == "json":
            prediction = benchmark.extract_prediction(read_json(reply), schema)
        else:
            prediction = read_value(reply, get_graded_schema(schema), example.question)
        assert benchmark.score_prediction(prediction, example).value, example.id


@pytest.mark.parametrize("baseline", PROMPT_BASELINES)
@pytest.mark.parametrize("name", ["svamp", "arc-challenge", "strategyqa", "arc-agi"])
def test_baseline_supports_every_kind(data, tmp_path, name, baseline):
    benchmark = load_benchmark(name)
    examples = (*benchmark.test, *benchmark.train)  # self-consistency has a pilot on train

    class Oracle:
        def complete(self, request):
            prompt = request.messages[-1][1]
            example = next(example for example in examples if example.question in prompt)
            mode = "json" if request.schema else "prose"
            schema = benchmark.get_answer_schema(example.labels)
            return evoproc.Completion(build_demo(example, mode, schema).reply)

    run = evoproc.evaluate(baseline, benchmark, tmp_path / "run", limit=3, model=Oracle())
    assert list(run.results.correct) == [True] * 3


@pytest.mark.parametrize(("name", "count"), [("gsm8k", 0), ("arc-easy", 3), ("arc-agi", 1)])
def test_known_duplicates_are_dropped(data, name, count):
    assert load_benchmark(name).dropped_count == count


def test_arc_questions_keep_their_own_labels(data):
    labels = {"".join(example.labels) for example in load_benchmark("arc-challenge").test}
    assert labels == {"ABC", "ABCD", "ABCDE", "123", "1234"}


def test_gsm_hard_hides_its_code(data):
    examples = load_benchmark("gsm-hard").get_split("all")
    assert not any("def solution" in example.question or example.solution for example in examples)


@pytest.mark.parametrize("name", ["svamp", "strategyqa"])
def test_fields_that_reveal_the_answer_are_hidden(data, name):
    examples = load_benchmark(name).test
    assert not any("\n" in example.question or example.solution for example in examples)


def test_most_gsm8k_solutions_become_programs(data):
    demos = [build_demo(example, "program", {}) for example in load_benchmark("gsm8k").train[:500]]
    assert sum(map(bool, demos)) > 400


def test_wordmath_holds_out_its_test_templates():
    benchmark = load_benchmark("wordmath")
    train, test = (
        {example.id.partition("-")[0] for example in split}
        for split in (benchmark.train, benchmark.test)
    )
    assert (len(train), len(test - train)) == (24, 12)


def test_wordmath_programs_compute_their_golds():
    examples = load_benchmark("wordmath").test
    assert all(run_program(example.program, {})["answer"] == example.target for example in examples)


def test_benchmarks_command_lists_the_sizes(cli):
    assert "train 7473, test 1319" in cli("benchmarks").stdout
