"""The manual's grid of 2 benchmarks, 2 models, 3 seeds and 3 ablations."""

import pytest

import evoproc
from benchmarks.paper_table import run_paper_sweep
from evoproc.analysis.tables import render_comparison


@pytest.fixture(scope="module")
def comparison(module_directory):
    sweep = run_paper_sweep(module_directory / "paper", call_count=30, question_count=4)
    assert len(sweep.runs) == 36
    return evoproc.compare(sweep.folder)


def test_the_table_has_a_row_for_each_ablation_and_a_column_for_each_pair(comparison):
    table = comparison.methods.pivot(index="method", columns="column", values="seeds")
    assert list(table.columns) == ["easy, large", "easy, small", "hard, large", "hard, small"]
    assert table.T.to_dict("list") == {
        "best [full]": [3] * 4,
        "best [no-racing]": [3] * 4,
        "best [no-votes]": [3] * 4,
        "cot": [1] * 4,
    }


def test_each_row_is_one_line_of_at_most_120_columns(comparison):
    text = render_comparison(comparison, "table")
    assert max(map(len, text.splitlines())) <= 120
    assert [len(block.splitlines()) for block in text.split("\n\n")[:3]] == [5, 4, 5]


def test_each_latex_table_is_one_tabular_that_fits_an_article(comparison, compile_latex):
    latex = render_comparison(comparison, "latex")
    assert latex.count(r"\begin{tabular}") == 4  # scores, margins, costs and the key
    assert compile_latex(latex) == []


def test_the_key_explains_each_variant(comparison):
    assert comparison.key["no-racing"] == "racing false, recombination true"


def test_against_takes_a_variant_name(comparison):
    rows = evoproc.compare(*comparison.runs[:6], against="full").method_rows
    assert rows[1]["difference"] == pytest.approx(rows[1]["accuracy"] - rows[0]["accuracy"])
