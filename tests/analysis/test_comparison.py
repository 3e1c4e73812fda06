import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest

import evoproc
from evoproc.analysis.reporting.headline import build_headlines, describe_price_comparison
from evoproc.analysis.tables import render_comparison
from tests.analysis.builders import evaluate_sums, make_search_config
from tests.fakes import make_sums


@pytest.fixture(scope="module")
def runs(module_directory):
    """Three runs on 40 questions, with 30, 20 and 29 correct."""
    return [
        evaluate_sums(module_directory / "a", 30),
        evaluate_sums(module_directory / "b", 20),
        evaluate_sums(module_directory / "c", 29, proc="direct"),
    ]


@pytest.fixture(scope="module")
def comparison(runs):
    return evoproc.compare(*runs)


def test_scores_have_accuracies_and_outcome_counts(comparison):
    scores = [(row["procedure"], row["accuracy"], row["wrong"]) for row in comparison.scores]
    assert scores == [("a/cot", 0.75, 10), ("b/cot", 0.5, 20), ("direct", 0.725, 11)]


def test_json_has_the_paired_table(cli, runs):
    pair = json.loads(cli("compare", *(run.folder for run in runs), "--json").stdout)["pairs"][0]
    keys = ("n", "difference", "both_right", "only_a", "only_b", "both_wrong")
    assert [pair[key] for key in keys] == [40, 0.25, 20, 10, 0, 10]


def test_p_values_are_corrected_over_all_pairs(comparison):
    test = comparison.tests[0]
    assert (test["p_value"], test["p_holm"]) == pytest.approx((2 / 2**10, 6 / 2**10))


def test_verdicts_name_the_winner_or_the_detectable_difference(comparison):
    assert [test["verdict"] for test in comparison.tests[:2]] == [
        "a/cot is better",
        "no detectable difference (40 questions could detect about 20 points)",
    ]


def test_questions_are_paired_by_text(runs, tmp_path):
    reversed_run = evaluate_sums(tmp_path, 30, make_sums(40)[::-1])
    assert evoproc.compare(runs[0], reversed_run).tests[0]["only_a"] == 0


@pytest.mark.parametrize(
    ("rows", "note", "pair_count"),
    [
        (make_sums(4, start=40), "no question in common", 0),
        ([make_sums(1)[0] | {"answer": 1}], "1 gold answers differ", 0),
        (make_sums(10), "on the 10 that they share", 1),
    ],
)
def test_incomplete_pairing_gets_a_note(runs, tmp_path, rows, note, pair_count):
    comparison = evoproc.compare(runs[0], evaluate_sums(tmp_path / "run", 30, rows))
    assert note in comparison.notes[0]
    assert len(comparison.tests) == pair_count


def test_many_disjoint_runs_get_one_note(tmp_path):
    runs = [evaluate_sums(tmp_path / str(n), 0, make_sums(2, start=10 * n)) for n in range(4)]
    (note,) = evoproc.compare(*runs).notes
    assert "5 other pairs" in note


def test_repeats_of_a_question_are_one_group(tmp_path):
    runs = [evaluate_sums(tmp_path / str(limit), limit, make_sums(5) * 10) for limit in (4, 2)]
    (test,) = evoproc.compare(*runs).tests
    assert test["p_value"] == 0.5


def test_a_copy_adds_no_hypothesis_to_the_correction(runs, tmp_path):
    copy = evaluate_sums(tmp_path / "copy", 20)
    test = evoproc.compare(runs[0], runs[1], copy).tests[0]
    assert test["p_holm"] == test["p_value"]


def test_a_pair_has_one_corrected_p_value_in_both_tables(runs):
    comparison = evoproc.compare(*runs, against="direct")
    pair = next(test for test in comparison.tests if (test["a"], test["b"]) == ("b/cot", "direct"))
    method = next(row for row in comparison.method_rows if row["method"] == "b/cot")
    assert (method["p_holm"], method["difference_low"]) == (pair["p_holm"], pair["ci_low"])


@pytest.mark.parametrize(
    ("p_holm", "expected"), [(0.2, "no detectable difference"), (0.01, "more accurate")]
)
def test_the_price_sentence_follows_the_corrected_verdict(comparison, p_holm, expected):
    price = {"price_share": 0.5, "price_share_low": 0.4, "price_share_high": 0.6}
    test = comparison.tests[0] | price | {"b": "large alone", "p_holm": p_holm}
    assert test["ci_low"] > 0
    assert expected in describe_price_comparison([test])


def test_the_headline_says_that_its_p_value_is_corrected(comparison):
    assert "Holm-corrected p 1.000" in build_headlines(comparison)[0]


def test_an_unfinished_headline_uses_only_the_shared_questions(tmp_path):
    run = evoproc.evolve(make_search_config(), tmp_path / "run")
    with closing(sqlite3.connect(run.folder / "run.sqlite")) as store, store:
        store.execute("DELETE FROM results WHERE procedure = 'cot' AND example_id > '1'")
    comparison = evoproc.compare(run.folder)
    best, cot = comparison.systems
    accuracy = sum(best.rows[key]["score"] for key in cot.rows) / len(cot.rows)
    assert len(cot.rows) < len(best.rows)
    assert f"{accuracy:.1%} on the {len(cot.rows)} test questions" in build_headlines(comparison)[0]


def test_named_metrics_are_averaged_and_exported(tmp_path):
    def score_length(prediction, gold):
        return {"score": float(prediction == gold), "size": gold}

    benchmark = evoproc.load_benchmark(make_sums(2), split="test", scorer=score_length)
    run = evaluate_sums(tmp_path, 2, benchmark)
    assert list(run.results.metric_size) == [3, 11]
    assert run.summary["procedures"][0]["metric_size"] == 7


@pytest.fixture(scope="module")
def hostile_comparison(module_directory):
    return evoproc.compare(
        evaluate_sums(module_directory / "formula", 1, make_sums(4), name="=1+1"),
        evaluate_sums(module_directory / "markup", 3, make_sums(4), name=r"50%_\input|<b>"),
    )


def test_csv_escapes_formulas_but_not_negative_numbers(hostile_comparison):
    pair = list(csv.DictReader(io.StringIO(render_comparison(hostile_comparison, "csv"))))[2]
    assert (pair["a"], pair["difference"]) == ("'=1+1", "-0.5")


@pytest.mark.parametrize(
    ("style", "expected"),
    [("markdown", r"50%\_\\input\|\<b\>"), ("latex", r"50\%\_\textbackslash{}input")],
)
def test_names_are_escaped(hostile_comparison, style, expected):
    assert expected in render_comparison(hostile_comparison, style)
