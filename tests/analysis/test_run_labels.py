"""Which runs are pooled as seeds, and what the others are called."""

import json
import shutil
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

import evoproc
from evoproc.analysis.reporting.headline import build_headlines
from evoproc.common.files import write_jsonl
from tests.analysis.builders import evaluate_sums, make_search_config
from tests.fakes import Adder, ConstantModel, make_procedure, make_step, make_sums, make_worked_sums


@pytest.fixture(scope="module", autouse=True)
def skip_sweep_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evoproc.experiment.sweep.write_report", lambda *_, **__: None)
        yield


def count_seeds(comparison):
    return {row["method"]: row["seeds"] for row in comparison.method_rows}


@pytest.fixture(scope="module")
def search(module_directory):
    return evoproc.evolve(make_search_config(), module_directory / "search")


@pytest.fixture
def copy_search(search, tmp_path):
    """Return a function that copies `search`, with top-level keys of its manifest merged."""
    numbers = count()

    def copy_run(*statements, **changes):
        directory = shutil.copytree(search.folder, tmp_path / f"copy{next(numbers)}")
        manifest = search.meta["manifest"] | {
            key: search.meta["manifest"][key] | value if isinstance(value, dict) else value
            for key, value in changes.items()
        }
        with closing(sqlite3.connect(directory / "run.sqlite")) as store, store:
            store.execute(
                "UPDATE meta SET value = ? WHERE key = 'manifest'", [json.dumps(manifest)]
            )
            for statement in statements:
                store.execute(statement)
        return directory

    return copy_run


@pytest.fixture(scope="module")
def training_sweep(module_directory):
    for name, start in (("a", 0), ("b", 100), ("test", 500)):
        write_jsonl(module_directory / f"{name}.jsonl", make_worked_sums(10, start))
    config = make_search_config(
        benchmark={"test": module_directory / "test.jsonl"},
        test={"baselines": ["cot", "few-shot"], "curve": 0},
        sweep={
            "benchmark.train": [module_directory / f"{name}.jsonl" for name in "ab"],
            "seed": [0, 1, 2],
        },
    )
    return evoproc.sweep(config, module_directory / "training")


def test_each_training_file_is_one_method_with_all_its_seeds(training_sweep):
    assert count_seeds(evoproc.compare(training_sweep.folder)) == {
        "best [train a.jsonl]": 3,
        "best [train b.jsonl]": 3,
        "cot": 1,
        "few-shot [train a.jsonl]": 3,
        "few-shot [train b.jsonl]": 3,
    }


def test_other_training_data_is_no_seed(training_sweep):
    runs = list(training_sweep.runs.values())
    assert not evoproc.compare(runs[0], runs[4]).seed_groups


def test_a_sweep_over_seeds_has_one_headline(training_sweep):
    (headline,) = build_headlines(evoproc.compare(*list(training_sweep.runs.values())[:2]))
    assert "averaged over 2 seeds" in headline


def test_other_golds_are_another_column(tmp_path):
    other_rows = [row | {"answer": 1} for row in make_sums(4)]
    comparison = evoproc.compare(
        evaluate_sums(tmp_path / "a", 2, make_sums(4)),
        evaluate_sums(tmp_path / "b", 2, other_rows, seed=1),
    )
    assert len({row["column"] for row in comparison.method_rows}) == 2


def test_test_files_with_one_name_are_distinguished_by_directory(tmp_path):
    runs = []
    for start, name in enumerate(("easy", "hard")):
        (tmp_path / name).mkdir()
        write_jsonl(tmp_path / name / "test.jsonl", make_sums(2, start))
        runs.append(evaluate_sums(tmp_path / f"{name}-run", 1, tmp_path / name / "test.jsonl"))
    assert list(evoproc.compare(*runs).methods.column) == ["easy/test.jsonl", "hard/test.jsonl"]


def test_different_procedures_with_one_file_name_are_no_seeds(saved, tmp_path):
    runs = []
    for seed, name in enumerate("ab"):
        procedure = make_procedure(make_step(f"Use {name}.", "problem_text", "final_answer"))
        path = saved(f"{name}/mine.json", json.dumps(procedure))
        runs.append(evaluate_sums(tmp_path / f"run-{name}", 1, make_sums(2), path, seed=seed))
    assert count_seeds(evoproc.compare(*runs)) == {"run-a/mine": 1, "run-b/mine": 1}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"new_key": 3}, "best [new_key 3]"),
        ({"prompts": 99}, "best [prompts 99]"),
        ({"benchmark": {"task": "Add."}}, "best [task Add.]"),
    ],
)
def test_any_manifest_key_separates_methods(search, copy_search, changes, expected):
    assert count_seeds(evoproc.compare(search, copy_search(seed=1, **changes)))[expected] == 1


def test_other_weights_under_one_model_name_are_no_seed(search, copy_search):
    other_weights = copy_search(seed=1, model={"identity": "python:Adder weights=2"})
    assert not evoproc.compare(search, other_weights).seed_groups


def test_seeds_that_find_the_same_champion_all_count(search, copy_search):
    assert count_seeds(evoproc.compare(search, copy_search(seed=1))) == {"best": 2, "cot": 1}


def test_an_unfinished_run_is_not_pooled(search, copy_search):
    unfinished = copy_search(
        "DELETE FROM meta WHERE key = 'finished'", "DELETE FROM results WHERE rowid > 1", seed=1
    )
    seed_counts = count_seeds(evoproc.compare(search, unfinished))
    assert seed_counts == {"best": 1, "best (unfinished)": 1, "cot": 1}


def test_a_baseline_with_other_replies_in_another_ablation_stays_one_row(search, copy_search):
    ablation = copy_search("UPDATE rollouts SET prediction = '0'", search={"racing": False})
    comparison = evoproc.compare(search, ablation)
    assert [row["procedure"] for row in comparison.scores if "cot" in row["procedure"]] == ["cot"]
    assert "The first is used" in comparison.notes[0]


def test_identical_baselines_of_four_cells_give_ten_pairs(tmp_path):
    def get_accuracy(request, mode):
        """Only `cot` fails, on the questions from 501."""
        is_cot = len(request.messages) == 1 and "step by step" in request.messages[0][1]
        return not is_cot or "What is 500" in request.messages[0][1]

    config = make_search_config(
        benchmark={"train": make_worked_sums(12), "test": make_worked_sums(10, start=500)},
        model=Adder(get_accuracy),
        sweep={"seed": [0, 1, 2, 3]},
    )
    tests = evoproc.compare(evoproc.sweep(config, tmp_path).folder).tests
    assert len(tests) == 10
    assert all(test["p_holm"] <= 10 * 2 / 2**9 for test in tests if test["b"] == "cot")


def test_named_variants_that_set_only_the_seed_are_pooled(tmp_path):
    config = make_search_config(sweep={"trial": {"first": {"seed": 0}, "second": {"seed": 1}}})
    assert count_seeds(evoproc.compare(evoproc.sweep(config, tmp_path).folder))["best"] == 2


def test_copies_of_a_fixed_procedure_are_one_seed(tmp_path):
    runs = [
        evaluate_sums(tmp_path / str(seed), limit, make_sums(4), seed=seed)
        for seed, limit in enumerate((3, 2, 2))
    ]
    (group,) = evoproc.compare(*runs).seed_groups
    assert (group["seeds"], group["mean"]) == ([0, 1], 0.625)


def test_labels_name_the_model_if_it_differs(tmp_path):
    comparison = evoproc.compare(
        evaluate_sums(tmp_path / "a", 1, make_sums(2)),
        evaluate_sums(tmp_path / "b", 1, make_sums(2), model=ConstantModel("3")),
    )
    assert comparison.scores[1]["procedure"] == "cot [python:ConstantModel]"
    assert "different models" in comparison.notes[0]


def test_ablations_are_named_by_the_keys_that_they_set(tmp_path):
    long_variant = {"racing": False, "recombination": False, "population": 5}
    axes = {"search": [{}, {"racing": False}, {"generations": 1}, long_variant]}
    comparison = evoproc.compare(evoproc.sweep(make_search_config(sweep=axes), tmp_path).folder)
    names = ["best [default]", "best [racing false]", "best [generations 1]", "best [A]", "cot"]
    assert list(count_seeds(comparison)) == names
    assert "population 5" in comparison.key["A"]


def test_runs_of_every_stored_format_get_distinct_labels():
    fixtures = sorted((Path(__file__).parents[1] / "fixtures").glob("run-format-*"))
    labels = [row["procedure"] for row in evoproc.compare(*fixtures).scores]
    assert len(set(labels)) == len(labels) > len(fixtures)
