"""`transfer`, and the lineage and shared steps of the champions that it takes."""

import json
import re

import pytest

import evoproc
from evoproc.analysis.history import build_lineage_tree
from evoproc.analysis.reporting.report import write_report
from evoproc.common.errors import InputError
from evoproc.common.files import write_jsonl
from tests.fakes import Adder, make_sums, make_worked_sums


def make_model(identity, accuracy, salt=0):
    model = Adder(lambda request, mode: accuracy, salt=salt)
    model.identity = identity
    return model


@pytest.fixture(scope="module", autouse=True)
def isolate_module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVOPROC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("evoproc.analysis.exports.report", lambda run: None)
        patch.setattr("evoproc.experiment.transfer.write_report", lambda *_, **__: None)
        yield


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Two searches that differ only in their seed, under `seeds`, and two target benchmarks."""
    directory = tmp_path_factory.mktemp("transfer")
    for name, rows in {
        "train": make_worked_sums(40),
        "test": make_worked_sums(3, start=100),
        "near": make_sums(8, start=200),
        "far": make_sums(8, start=300),
    }.items():
        write_jsonl(directory / f"{name}.jsonl", rows)
    config = {
        "benchmark": {split: directory / f"{split}.jsonl" for split in ("train", "test")},
        "budget": {"calls": 150},
        "search": {"operators": {"reflect": 0}},
        "test": {"baselines": []},
    }
    for seed in (0, 1):
        evoproc.evolve(
            config, directory / "seeds" / str(seed), seed=seed, model=make_model("source", 0.55)
        )
    return directory


@pytest.fixture(scope="module")
def matrix(directory):
    result = evoproc.transfer(
        directory / "seeds",
        benchmarks=[directory / "near.jsonl", directory / "far.jsonl"],
        target_models=[make_model("strong", 1), make_model("weak", 0)],
        out=directory / "matrix",
    )
    return result.comparison.methods


def test_the_matrix_has_each_method_on_each_benchmark_and_model(matrix):
    assert matrix.groupby("method").column.nunique().to_dict() == {"best": 4, "cot": 4}


def test_the_champions_seeds_are_pooled(matrix):
    assert set(matrix.query("method == 'best'").seeds) == {2}


def test_each_column_is_scored_with_its_own_model(matrix):
    assert {("strong" in row.column, row.accuracy) for row in matrix.itertuples()} == {
        (True, 1),
        (False, 0),
    }


def test_questions_that_a_search_used_are_excluded(directory, tmp_path):
    used = [
        row["question"]
        for row in evoproc.load_run(directory / "seeds" / "0").select(
            "SELECT question FROM examples WHERE split = 'train'"
        )
    ]
    rows = [{"question": used[0], "answer": 1}, *make_sums(2, start=400)]
    result = evoproc.transfer(
        directory / "seeds" / "0", benchmarks=[rows], target_models=[Adder()], out=tmp_path / "out"
    )
    assert set(result.comparison.procedures.n) == {2}


def test_a_failing_cell_does_not_stop_the_others(directory, tmp_path, serve):
    result = evoproc.transfer(
        directory / "seeds" / "0",
        target_models=["ollama:absent", "ollama:fake"],
        hosts=[serve().url],
        out=tmp_path / "out",
    )
    assert (len(result.failures), len(result.runs)) == (2, 2)


def test_the_report_notes_a_failed_cell(directory, tmp_path, server, monkeypatch):
    monkeypatch.setattr("evoproc.experiment.transfer.write_report", write_report)
    models = ["ollama:absent", "ollama:fake"]
    evoproc.transfer(
        directory / "seeds" / "0", target_models=models, hosts=[server.url], out=tmp_path / "out"
    )
    assert re.search(
        r"The cell \S+absent\S+ failed", (tmp_path / "out" / "report.html").read_text()
    )


def test_the_command_prints_the_matrix_for_the_runs_own_benchmark(directory, tmp_path, cli, server):
    result = cli(
        "transfer",
        directory / "seeds",
        "--model",
        "fake",
        "--host",
        server.url,
        "--out",
        tmp_path / "out",
    )
    assert re.search(r"test\.jsonl.*\nbest .*\ncot ", result.stdout)


def test_a_dry_run_counts_every_cell(directory):
    one_model_calls, two_model_calls = (
        evoproc.estimate_transfer(directory / "seeds", target_models=models)["total"]["max_calls"]
        for models in (["a"], ["a", "b"])
    )
    assert two_model_calls == 2 * one_model_calls > 0


def test_a_run_without_a_champion_is_refused(tmp_path):
    run = evoproc.evaluate("cot", make_sums(2), tmp_path / "run", model=Adder())
    with pytest.raises(InputError, match="has no champion"):
        evoproc.transfer(run, out=tmp_path / "out")


def test_the_lineage_tree_has_every_parent_of_the_champion(directory):
    run = evoproc.load_run(directory / "seeds" / "0")
    (parents,) = run.candidates.query("hash == @run.best_hash").parents
    assert [node["hash"] for node in build_lineage_tree(run) if node["depth"] == 1] == parents != []


def test_each_edge_of_the_lineage_shows_its_operator_and_gain(directory, cli):
    lines = cli("show", directory / "seeds" / "0", "--lineage").stdout.splitlines()
    assert re.fullmatch(
        r"  from #\d+ .*, by \w+.* \([-+][\d.]+ points(, estimated| on \d+ questions)\)", lines[1]
    )


def test_a_sweeps_directory_shows_the_steps_that_its_champions_share(directory, cli):
    modes = [
        {step.get("mode", "json") for step in json.loads(path.read_text())["steps"]}
        for path in directory.glob("seeds/*/best.json")
    ]
    shared = re.findall(r"^(\w+) .* 2 of 2", cli("show", directory / "seeds").stdout, re.MULTILINE)
    assert set() < set(shared) <= set.intersection(*modes)
