import pytest

import evoproc
from evoproc import load_benchmark
from evoproc.common.errors import InputError
from tests.fakes import Adder, make_procedure, make_step, make_sums


def collect_questions(split):
    return {example.question for example in split}


def test_training_duplicates_of_test_questions_are_dropped():
    leaked = [row | {"question": row["question"].upper()} for row in make_sums(3, start=100)]
    benchmark = load_benchmark({"train": make_sums(40) + leaked, "test": make_sums(10, start=100)})
    assert (len(benchmark.train) + len(benchmark.validation), benchmark.dropped_count) == (40, 3)


def test_duplicate_rows_stay_in_one_split():
    benchmark = load_benchmark(make_sums(40) * 2)
    splits = (benchmark.train, benchmark.validation, benchmark.test)
    assert sum(len(collect_questions(split)) for split in splits) == 40


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_split_of_a_row_depends_only_on_its_content(split):
    rows = make_sums(200)
    before, after = (load_benchmark(source).get_split(split) for source in (rows, rows[:0:-1]))
    assert collect_questions(after) == collect_questions(before) - {rows[0]["question"]}


def test_single_source_is_divided_about_in_half():
    assert 80 < len(load_benchmark(make_sums(200)).test) < 120


def make_demo_procedure(*rows):
    demos = [{"inputs": {"problem_text": f" {row['question']}"}, "reply": "3"} for row in rows]
    return make_procedure(
        make_step("Add.", "problem_text", "final_answer", mode="prose", demos=demos)
    )


def test_procedure_is_not_scored_on_its_demo(tmp_path):
    run = evoproc.evaluate(
        make_demo_procedure(*make_sums(1)), make_sums(3), tmp_path / "run", model=Adder()
    )
    assert list(run.results.example_id) == ["1", "2"]


def test_excluded_demo_is_reported(tmp_path):
    run = evoproc.evaluate(
        make_demo_procedure(*make_sums(1)), make_sums(3), tmp_path / "run", model=Adder()
    )
    assert any("demo" in warning for warning in run.summary["warnings"])


def test_evaluation_on_demos_alone_is_an_error(tmp_path):
    with pytest.raises(InputError, match="own demos"):
        evoproc.evaluate(
            make_demo_procedure(*make_sums(3)), make_sums(3), tmp_path / "all", model=Adder()
        )


def test_demo_of_a_start_is_excluded_for_all_procedures(config, tmp_path):
    run = evoproc.evolve(
        config,
        tmp_path / "run",
        model=Adder(),
        budget={"calls": 60},
        start=make_demo_procedure(*make_sums(1, start=500)),
    )
    assert set(run.results.example_id) == set("123456789")


def test_few_shot_excludes_scored_questions_despite_spacing(tmp_path):
    respaced = [row | {"question": row["question"].replace(" ", "  ")} for row in make_sums(5)]
    train = respaced + make_sums(1, start=50)
    run = evoproc.evaluate("few-shot", make_sums(5), tmp_path / "run", train=train, model=Adder())
    assert [demo.source for demo in run.procedure("few-shot").demos] == ["5"]
