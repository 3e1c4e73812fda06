"""The commands, run through click against a fake server."""

import json
import re
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import evoproc
from evoproc.cli.main import main
from evoproc.common.errors import InputError
from evoproc.common.files import write_jsonl
from tests.fakes import (
    Adder,
    ConstantModel,
    Server,
    make_procedure,
    make_step,
    make_sums,
    make_worked_sums,
)


@pytest.fixture(scope="module")
def evolved(tmp_path_factory):
    """The output and the run directory of one `evoproc evolve`."""
    directory, server = tmp_path_factory.mktemp("evolve"), Server(Adder())
    write_jsonl(directory / "train.jsonl", make_worked_sums(80))
    write_jsonl(directory / "test.jsonl", make_worked_sums(10, start=500))
    (directory / "config.yaml").write_text("benchmark: {train: train.jsonl, test: test.jsonl}")
    arguments = ["evolve", directory / "config.yaml", "--out", directory / "run", "--limit", 4]
    arguments += ["--model", "fake", "--host", server.url, "--calls", 190]
    try:
        result = CliRunner().invoke(
            main,
            list(map(str, arguments)),
            env={"EVOPROC_CACHE": str(directory / "cache")},
            catch_exceptions=False,
        )
    finally:
        server.stop()
    assert result.exit_code == 0, result.output
    lines = (directory / "run" / "results.jsonl").read_text().splitlines()
    return SimpleNamespace(
        result=result, directory=directory / "run", rows=list(map(json.loads, lines))
    )


PROCEDURE_NAMES = ("best", "direct", "cot", "few-shot", "self-consistency")


@pytest.mark.parametrize(
    "pattern", ["search: 0%", r"generation 0: the incumbent is .* \+\d+ points on "]
)
def test_evolve_logs_its_progress(evolved, pattern):
    assert re.search(pattern, evolved.result.stderr)


@pytest.mark.parametrize("name", PROCEDURE_NAMES)
def test_evolve_prints_a_row_for_each_procedure(evolved, name):
    assert f"\n{name} " in evolved.result.stdout


def test_results_have_each_procedure_on_the_first_test_questions(evolved):
    keys = [(row["procedure"], row["split"], row["example_id"]) for row in evolved.rows]
    assert keys == [(name, "test", example_id) for name in PROCEDURE_NAMES for example_id in "0123"]


def test_a_result_is_correct_if_its_prediction_equals_its_target(evolved):
    assert all(row["correct"] is (row["prediction"] == row["target"]) for row in evolved.rows)


def test_evolve_writes_the_documented_files(evolved):
    expected = {"best.json", "summary.json", "report.html", "results.jsonl", "run.sqlite", "front"}
    assert {path.name for path in evolved.directory.glob("[!.]*")} == expected


def test_each_procedure_of_the_front_passes_check(evolved, cli):
    assert {cli("check", path).exit_code for path in (evolved.directory / "front").iterdir()} == {0}


@pytest.fixture
def run_eval(cli, server, tmp_path):
    """Return a function that runs `evoproc eval` on a file of 9 questions, into `run`."""
    write_jsonl(tmp_path / "rows.jsonl", make_sums(9))
    options = ["--benchmark", tmp_path / "rows.jsonl", "--out", tmp_path / "run"]
    return lambda *arguments: cli(
        "eval", *arguments, *options, "--model", "fake", "--host", server.url
    )


def test_eval_treats_a_file_as_the_requested_split(run_eval, tmp_path):
    run_eval("cot", "--split", "train", "--limit", 8)
    assert list(evoproc.load_run(tmp_path / "run").results.example_id) == list("01234567")


def test_few_shot_without_training_data_names_the_flag(run_eval):
    assert "--train FILE" in run_eval("few-shot", "--split", "train").stderr


def test_few_shot_takes_its_demos_from_the_train_flag(run_eval):
    assert run_eval("few-shot", "--split", "train", "--train", "wordmath").exit_code == 0


def test_eval_repeats_each_question(run_eval, tmp_path):
    run_eval("cot", "--limit", 1, "--repeats", 2)
    assert list(evoproc.load_run(tmp_path / "run").results.example_id) == ["0#1", "0#2"]


def test_the_rubric_flag_reaches_the_judge(run_eval, server):
    run_eval("cot", "--limit", 1, "--rubric", "The sum is exact.")
    assert "The sum is exact." in json.dumps(server.bodies[-1])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--judge", "fake"), "--judge requires --rubric"),
        (("--rubric", "Exact.", "--scorer", "f1"), "cannot be combined with --scorer"),
    ],
)
def test_conflicting_scorer_flags_are_a_usage_error(run_eval, flags, expected):
    assert expected in run_eval("cot", *flags).stderr


@pytest.mark.parametrize("expected", ["reply: \\x1b[2J So 5.", '"final_answer_numerical": 5'])
def test_solve_prints_an_escaped_trace(cli, serve, expected):
    host = serve(ConstantModel("\x1b[2J So 5.")).url
    assert (
        expected
        in cli("solve", "cot", "What is 2 plus 3?", "--model", "fake", "--host", host).stdout
    )


def test_solve_finds_demos_for_few_shot(cli, server):
    cli("solve", "few-shot", "What is 2 plus 3?", "--model", "fake", "--host", server.url)
    assert "assistant" in [message["role"] for message in server.bodies[0]["messages"]]


def test_solve_many_keeps_the_order_of_its_questions():
    rows = make_sums(20)
    table = evoproc.solve_many("cot", [row["question"] for row in rows], model=Adder(lambda *_: 1))
    assert list(table.final_answer_numerical) == [row["answer"] for row in rows]


def test_solve_many_has_no_error_for_an_answered_question():
    assert evoproc.solve_many("cot", ["q"], model=ConstantModel("1")).error.isna().all()


def test_solve_many_reports_a_failure_in_its_row():
    assert (
        "cut off" in evoproc.solve_many("cot", ["q"], model=ConstantModel("1", "cut_off")).error[0]
    )


def test_a_dry_run_of_evolve_estimates_each_stage(cli, config):
    output = cli("evolve", config, "--dry-run").stdout
    assert re.search(r"search +190 .*\ntest +130 \(\d+ to .*\ntotal +320 ", output)


def test_a_dry_run_of_eval_counts_samples(cli):
    result = cli("eval", "self-consistency", "--benchmark", "wordmath", "--limit", 5, "--dry-run")
    assert re.search(r"total +25 ", result.stdout)


def test_a_dry_run_has_no_side_effect(cli, config, server, tmp_path):
    cli("evolve", config, "--dry-run", "--out", tmp_path / "run", "--host", server.url)
    assert (server.bodies, (tmp_path / "run").exists()) == ([], False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("benchmark: wordmath\nbugdet: {tokens: 5}", "unknown key 'bugdet'; did you mean 'budget'"),
        (
            "benchmark: wordmath\nbudget: {Tokens: 5}",
            "budget: unknown key 'Tokens'; did you mean 'tokens'",
        ),
        ("benchmark: wordmath\nbudget: {tokens: 1,000,000}", "without commas"),
        ("benchmark: wordmath\nbudget: {tokens: -5}", "greater than 0"),
        ("benchmark: wordmath\nsearch: {operators: {refelct: 0}}", "did you mean 'reflect'"),
        ("benchmark: wordmath\ntest: {split: train}", "the search sees"),
        ("benchmark: wordmath\nstart: gone.json", "gone.json: no such file"),
        ("benchmark: gsm8", "did you mean 'gsm8k'"),
        ("benchmark: {trian: a.csv}", "did you mean 'train'"),
        ("benchmark: wordmath\nsearch: {strategy: rase}", "did you mean 'race'"),
        ("benchmark: wordmath\napi_key_env: sk-secret", "not the key"),
        ("seed: 1", "benchmark: Field required"),
    ],
)
def test_an_invalid_config_is_a_usage_error(cli, tmp_path, text, expected):
    (tmp_path / "config.yaml").write_text(text)
    result = cli("evolve", tmp_path / "config.yaml", "--out", tmp_path / "run")
    assert result.exit_code == 2
    assert expected in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_custom_scorer_receives_the_outputs_of_a_custom_schema(tmp_path):
    schema = {
        "type": "object",
        "properties": {"low": {"type": "number"}, "high": {"type": "number"}},
    }
    benchmark = evoproc.load_benchmark(
        make_sums(4),
        split="test",
        answer_schema=schema,
        scorer=lambda prediction, target: prediction["low"] <= target <= prediction["high"],
    )
    run = evoproc.evaluate(
        "direct", benchmark, tmp_path / "run", model=ConstantModel('{"low": 5, "high": 20}')
    )
    assert list(run.results.correct) == [False, True, True, False]


def test_a_custom_scorer_receives_a_list_of_accepted_answers(tmp_path):
    rows = [{"question": "Capital of Norway?", "answer": ["Oslo", "Christiania"]}]
    benchmark = evoproc.load_benchmark(
        rows, split="test", scorer=lambda prediction, target: prediction in target
    )
    run = evoproc.evaluate("cot", benchmark, tmp_path / "run", model=ConstantModel("Oslo"))
    assert list(run.results.correct) == [True]


def test_a_score_above_one_is_an_input_error(tmp_path):
    benchmark = evoproc.load_benchmark(
        make_sums(4), split="test", scorer=lambda prediction, target: 5
    )
    with pytest.raises(InputError, match="True or False"):
        evoproc.evaluate("cot", benchmark, tmp_path / "run", model=ConstantModel("5"))


def test_the_quick_start_runs_on_a_server(cli, serve, tmp_path):
    host = serve(ConstantModel('{"final_answer": "7", "final_answer_numerical": 7}')).url
    result = cli(
        "evolve", "--model", "fake", "--host", host, "--out", tmp_path / "run", "--calls", 60
    )
    assert re.search(r"\nbest +40 ", result.stdout)


def test_a_budget_flag_is_merged_with_the_configs_budget(cli, config, server, tmp_path):
    config.write_text(json.dumps(json.loads(config.read_text()) | {"budget": {"tokens": 20_000}}))
    cli(
        "evolve",
        config,
        "--out",
        tmp_path / "run",
        "--host",
        server.url,
        "--calls",
        600,
        "--limit",
        1,
    )
    metadata = evoproc.load_run(tmp_path / "run").meta
    assert metadata["search_charged"]["tokens"] <= 20_000
    assert metadata["budget"]["calls"] == 600


@pytest.fixture
def broken_procedure(tmp_path):
    path = tmp_path / "broken.json"
    path.write_text(json.dumps(make_procedure(make_step("Say.", "text", "out"))))
    return path


@pytest.mark.parametrize("command", ["check", "report", "perturb"])
def test_a_command_does_not_overwrite_a_file_that_it_did_not_write(
    cli, broken_procedure, tmp_path, command
):
    run = evoproc.evaluate("cot", make_sums(2), tmp_path / "run", model=Adder())
    arguments = {
        "check": (broken_procedure, "--repair"),
        "report": (run.folder, "--out"),
        "perturb": ("--benchmark", "wordmath", "--limit", 1, "--out"),
    }
    path = tmp_path / "existing.jsonl"
    path.write_text('{"existing": 1}')
    result = cli(command, *arguments[command], path)
    assert "exists" in result.stderr
    assert (bool(result.exit_code), path.read_text()) == (True, '{"existing": 1}')


def test_a_repair_can_be_repeated(cli, broken_procedure, tmp_path):
    arguments = ("check", broken_procedure, "--repair", tmp_path / "repaired.json")
    assert [cli(*arguments).exit_code for _ in range(2)] == [0, 0]


def test_every_public_name_has_an_example_in_its_docstring():
    assert [
        name for name in evoproc.__all__ if "Example:" not in getattr(evoproc, name).__doc__
    ] == []
