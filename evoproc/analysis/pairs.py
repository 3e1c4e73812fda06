"""Paired tests between systems, on the questions that both were given."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from evoproc.analysis import statistics
from evoproc.analysis.prices import compute_price_share
from evoproc.analysis.run_settings import get_judge_identity
from evoproc.analysis.stored_run import Row
from evoproc.analysis.systems import System, aggregate_scores
from evoproc.store.records import ResultRecord

ResultPair = tuple[ResultRecord, ResultRecord]


@dataclass
class Mismatches:
    """One message for each pair of systems that was compared in part or not at all."""

    disjoint: list[str] = field(default_factory=list)
    incompatible: list[str] = field(default_factory=list)
    partial: list[str] = field(default_factory=list)

    def list_notes(self) -> list[str]:
        """Return the first message of each kind, with the count of the others."""
        return [
            first + (f" The same holds for {len(others)} other pairs." if others else "")
            for first, *others in filter(None, (self.disjoint, self.incompatible, self.partial))
        ]


def pair_results(a: System, b: System, mismatches: Mismatches) -> list[ResultPair]:
    """Return the results of `a` and `b` by shared question, or none if they are not comparable.

    The reason for any missing pair is added to `mismatches`.
    """
    pairs = [(row, b.rows[key]) for key, row in a.rows.items() if key in b.rows]
    names = f"{a.label} and {b.label}"
    if not pairs:
        if a.split == b.split or not set(a.runs) & set(b.runs):
            mismatches.disjoint.append(f"{names} have no question in common, and are not compared.")
        return []
    if ids := [left["example_id"] for left, right in pairs if left["target"] != right["target"]]:
        mismatches.incompatible.append(
            f"{names} are not compared: {len(ids)} gold answers differ, the first at id {ids[0]}."
        )
        return []
    if _have_different_scorers(a, b):
        mismatches.incompatible.append(f"{names} are not compared: their scorers differ.")
        return []
    if len(pairs) < max(len(a.rows), len(b.rows)):
        mismatches.partial.append(
            f"{names} had different questions,"
            f" and are compared on the {len(pairs)} that they share."
        )
    return pairs


def _have_different_scorers(a: System, b: System) -> bool:
    """Compare the scorers' names and judges, and their code digests if both runs stored one."""
    manifests = [system.run.meta["manifest"] for system in (a, b)]
    names = {manifest["benchmark"].get("scorer") or "exact" for manifest in manifests}
    digests = {manifest.get("code", {}).get("scorer") for manifest in manifests}
    judges = {get_judge_identity(system.run) for system in (a, b)}
    return len(names) > 1 or len(judges) > 1 or len(digests - {None}) > 1


def run_paired_tests(
    system_pairs: Iterable[tuple[System, System]], mismatches: Mismatches
) -> list[Row]:
    """Return a test for each comparable one of `system_pairs`, and fill `mismatches`."""
    tests, hypotheses, repeat_counts = [], [], []
    for a, b in system_pairs:
        if pairs := pair_results(a, b, mismatches):
            is_copy = a.fingerprint == b.fingerprint
            hypotheses.append(None if is_copy else frozenset((a.fingerprint, b.fingerprint)))
            names = {"a": a.label, "b": b.label}
            tests.append(names | compute_paired_test(pairs) | {"same_procedure": is_copy})
            repeat_counts.append(min(a.repeat_count, b.repeat_count))
    add_holm_p_values(tests, hypotheses)
    return [
        test | {"verdict": _format_verdict(test, repeat_count)}
        for test, repeat_count in zip(tests, repeat_counts, strict=True)
    ]


def add_holm_p_values(tests: Sequence[Row], hypotheses: Sequence[Hashable | None]) -> None:
    """Set `p_holm` in `tests`. Equal `hypotheses` count once, and None is no hypothesis."""
    p_values = {
        hypothesis: test["p_value"]
        for hypothesis, test in zip(hypotheses, tests, strict=True)
        if hypothesis is not None
    }
    adjusted = statistics.apply_holm_correction(list(p_values.values()))
    by_hypothesis: dict[Hashable, float] = dict(zip(p_values, adjusted, strict=True))
    for hypothesis, test in zip(hypotheses, tests, strict=True):
        test["p_holm"] = by_hypothesis.get(hypothesis, 1.0)


def compute_paired_test(pairs: Sequence[ResultPair]) -> Row:
    """Return the mean score difference in `pairs`, with its interval, p-value and 2x2 table."""
    rows = [left for left, _ in pairs]
    differences, group_keys = aggregate_scores(
        rows, [left["score"] - right["score"] for left, right in pairs]
    )
    design_effect = statistics.compute_design_effect(differences, group_keys)
    low, high = statistics.compute_difference_interval(differences, design_effect)
    p_value = statistics.compute_sign_flip_p_value(differences, group_keys)
    mean_square = fmean(difference**2 for difference in differences)
    effective_count = len(differences) / design_effect
    counts = Counter((left["correct"], right["correct"]) for left, right in pairs)
    return {
        "n": len(pairs),
        "accuracy_a": fmean(aggregate_scores(rows, [row["score"] for row in rows])[0]),
        "difference": fmean(differences),
        "ci_low": low,
        "ci_high": high,
        "p_value": p_value,
        "p_clustered": p_value,
        "both_right": counts[True, True],
        "only_a": counts[True, False],
        "only_b": counts[False, True],
        "both_wrong": counts[False, False],
        "detectable": statistics.compute_detectable_difference(mean_square, effective_count),
        **compute_price_share(pairs),
    }


def is_significant(test: Row) -> bool:
    """Return whether `test` found a difference. Every table and headline decides by this."""
    return bool(test["p_holm"] < statistics.ALPHA)


def format_question_count(row_count: int, repeat_count: int, split: str = "") -> str:
    """Return text such as "40 test questions x 3 repeats" for `row_count` results on `split`."""
    questions = f"{split} questions".lstrip()
    if repeat_count == 1 or row_count % repeat_count:
        return f"{row_count:,} {questions}"
    return f"{row_count // repeat_count:,} {questions} x {repeat_count} repeats"


def _format_verdict(test: Row, repeat_count: int) -> str:
    if test["same_procedure"]:
        return "the same procedure"
    if is_significant(test):
        return f"{test['a'] if test['difference'] > 0 else test['b']} is better"
    questions = format_question_count(test["n"], repeat_count)
    if test["detectable"] >= 1:
        return f"no detectable difference ({questions} are too few to detect any)"
    points = 100 * test["detectable"]
    return f"no detectable difference ({questions} could detect about {points:.0f} points)"
