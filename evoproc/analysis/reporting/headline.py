"""The sentences at the top of the report."""

from collections.abc import Sequence

from evoproc.analysis.comparison import Comparison
from evoproc.analysis.generalization import VARIANTS
from evoproc.analysis.pairs import format_question_count, is_significant
from evoproc.analysis.prices import SINGLE_MODEL_SUFFIX
from evoproc.analysis.stored_run import Row
from evoproc.analysis.systems import System
from evoproc.analysis.tables import (
    format_dollars,
    format_interval,
    format_p_value,
    format_percent,
    format_points,
    format_signed_interval,
)

_MAX_HEADLINES = 2


def select_subjects(comparison: Comparison) -> list[System]:
    """Return the champions in `comparison`, or else its first system."""
    systems = comparison.systems
    champions = [system for system in systems if system.name == "best" and system.split != VARIANTS]
    return champions or systems[:1]


def has_pooled_headline(comparison: Comparison) -> bool:
    """Return whether `comparison` gets one headline about methods, not one for each champion."""
    subjects = select_subjects(comparison)
    has_seeds = len({system.method for system in subjects}) < len(subjects)
    is_large = comparison.is_grid or len(subjects) > _MAX_HEADLINES
    return is_large or has_seeds or bool(comparison.seed_groups)


def build_headlines(comparison: Comparison) -> list[str]:
    """Return the paragraphs that summarize `comparison`."""
    if not comparison.systems:
        return ["No question has been tested yet."]
    subjects = select_subjects(comparison)
    if has_pooled_headline(comparison):
        return [_describe_methods(comparison.method_rows, {system.method for system in subjects})]
    scores = {score["procedure"]: score for score in comparison.scores}
    # Each champion is compared with the baselines here, and with other champions in the table.
    labels = {system.label for system in subjects}
    tests = [test for test in comparison.tests if test["b"] not in labels]
    return [
        _describe_system(
            system, scores[system.label], [test for test in tests if test["a"] == system.label]
        )
        for system in subjects
    ]


def _describe_system(system: System, score: Row, tests: Sequence[Row]) -> str:
    name = "The champion" if system.label == "best" else system.label
    distinct_tests = [test for test in tests if not test["same_procedure"]]
    closest = min(distinct_tests, key=lambda test: test["difference"], default=None)
    # The score and the margin are on the same questions.
    accuracy, count = (
        (closest["accuracy_a"], closest["n"]) if closest else (score["accuracy"], score["n"])
    )
    questions = format_question_count(count, system.repeat_count, system.split)
    if closest and count < score["n"]:
        questions = f"the {questions} that it shares with {closest['b']}"
    sentences = [f"{name} scores {format_percent(accuracy)} on {questions}."]
    if closest:
        sentences.append(
            f"That is {format_points(closest['difference'])} points on the best alternative,"
            f" {closest['b']} {_describe_uncertainty(closest, format_signed_interval(closest))}."
        )
    if sentence := describe_price_comparison(tests):
        sentences.append(sentence)
    if copy := next((test["b"] for test in tests if test["same_procedure"]), None):
        sentences.append(f"It is the same procedure as {copy}.")
    sentences.append(
        f"A question costs it {score['calls_per_question']:.1f} calls and"
        f" {_describe_cost(score['tokens_per_question'], score['dollars_per_question'])}."
    )
    if system.name == "best" and (cost := system.run.meta.get("search_charged")):
        sentences.append(
            f"The search cost {cost['calls']:,.0f} calls and"
            f" {_describe_cost(cost['tokens'], cost.get('dollars') or None)}."
        )
    return " ".join(sentences)


def _describe_cost(tokens: float, dollars: float | None) -> str:
    return f"{tokens:,.0f} tokens" + ("" if dollars is None else f", or {format_dollars(dollars)}")


def _describe_uncertainty(test: Row, interval: str) -> str:
    verdict = "" if is_significant(test) else ", which may be chance"
    return f"(95% interval {interval}; Holm-corrected p {format_p_value(test['p_holm'])}){verdict}"


def describe_price_comparison(tests: Sequence[Row]) -> str | None:
    """Return a sentence on one procedure against the most accurate single model in its `tests`."""
    priced_tests = [
        test
        for test in tests
        if test["b"].split(" [")[0].endswith(SINGLE_MODEL_SUFFIX) and "price_share" in test
    ]
    test = min(priced_tests, key=lambda test: test["difference"], default=None)
    if test is None or test["same_procedure"]:
        return None
    verdict = "It has no detectable difference in accuracy from"
    if is_significant(test):
        verdict = f"It is {'more' if test['difference'] > 0 else 'less'} accurate than"
    return (
        f"{verdict} {test['b']} ({format_points(test['difference'])} points on {test['n']:,}"
        f" questions, 95% interval {format_signed_interval(test)}; Holm-corrected p"
        f" {format_p_value(test['p_holm'])}), for {test['price_share']:.0%} of its price"
        f" ({test['price_share_low']:.0%} to {test['price_share_high']:.0%})."
    )


def _describe_methods(rows: Sequence[Row], subjects: set[str]) -> str:
    subject_rows = [row for row in rows if row["method"] in subjects]
    tested_rows = [row for row in rows if row["difference"] is not None]
    is_one_subject = len(subject_rows) == 1
    if is_one_subject and (subject_rows[0] in tested_rows or not tested_rows):
        return _describe_method(subject_rows[0], has_several_columns=False)
    if not tested_rows:
        method_count = len({row["method"] for row in rows})
        return f"No paired comparison is possible among these {method_count} methods."
    top = max(tested_rows, key=lambda row: row["difference"])
    ahead_count = sum(is_significant(row) and row["difference"] > 0 for row in tested_rows)
    has_several_columns = len({row["column"] for row in rows}) > 1
    return (
        f"{ahead_count} of {len(tested_rows)} comparisons show a method ahead of {top['against']}."
        f" The largest margin: {_describe_method(top, has_several_columns)}"
    )


def _describe_method(row: Row, has_several_columns: bool) -> str:
    name = "The champion" if row["method"] == "best" and not has_several_columns else row["method"]
    column = f" of {row['column']}" if has_several_columns else ""
    seeds = f", averaged over {row['seeds']} seeds" if row["seeds"] > 1 else ""
    text = (
        f"{name} scores {format_percent(row['accuracy'])} on {row['n']:,} questions{column}{seeds}"
        f" (95% interval {format_interval(row)})."
    )
    if row["difference"] is not None:
        interval = " to ".join(format_points(row[f"difference_{end}"]) for end in ("low", "high"))
        shared = f" on the {row['paired_n']:,} that they share" * (row["paired_n"] < row["n"])
        text += (
            f" That is {format_points(row['difference'])} points on {row['against']}{shared}"
            f" {_describe_uncertainty(row, interval)}."
        )
    cost = _describe_cost(row["tokens_per_question"], row["dollars_per_question"])
    search = f" A search cost {row['search_tokens']:,.0f} tokens." if row["search_tokens"] else ""
    return f"{text} A question costs it {cost}.{search}"
