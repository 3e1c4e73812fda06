"""What each step contributes, from the results of a procedure and of its variants."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum
from statistics import fmean

from evoproc.analysis import statistics
from evoproc.analysis.ablations import Variant, list_resampled_steps
from evoproc.analysis.failures import Evidence, FailureOrigin, list_top_level_traces
from evoproc.analysis.pairs import Mismatches, run_paired_tests
from evoproc.analysis.stored_run import Row
from evoproc.analysis.systems import System, build_score_row
from evoproc.procedure.answers.equivalence import are_equivalent
from evoproc.procedure.dataflow import find_live_steps
from evoproc.procedure.model import Procedure

EQUIVALENCE_MARGIN = 0.05  # a step is useless only if the interval excludes a larger loss
_MIN_UNCHANGED_COUNT = 30  # or if it changes no answer on this many questions
_MIN_BOTTLENECK_RATE = 0.1  # the share of all questions that must fail at a bottleneck

_SCORE_KEYS = ("accuracy", "calls_per_question", "tokens_per_question", "dollars_per_question")
_TEST_KEYS = ("difference", "ci_low", "ci_high", "p_value", "p_holm")


class StepVerdict(StrEnum):
    FAULTY = "faulty"  # the score is significantly higher without it
    BOTTLENECK = "bottleneck"  # significantly more than half of the failures begin at it
    HELPFUL = "helpful"  # the score is significantly lower without it
    USELESS = "useless"
    INCONCLUSIVE = "no detectable effect"
    REQUIRED = "required"  # the procedure cannot run without it


def summarize_score(system: System) -> Row:
    """Return the mean score of `system`, and its cost for one question."""
    row = build_score_row(system)
    return {key: row[key] for key in _SCORE_KEYS}


def measure_removals(
    original: System, systems: Mapping[str, System], removals: Sequence[Variant]
) -> dict[int, Row]:
    """Return, by step index, the paired test of each of `removals` against `original`.

    `systems` holds their results by name. A positive `difference` favors the removal.
    """
    couples = [(systems[removal.name], original) for removal in removals]
    tests = run_paired_tests(couples, Mismatches())
    rows = {}
    for removal, (system, _), test in zip(removals, couples, tests, strict=True):
        changed_count = sum(
            not are_equivalent(row["prediction"], original.rows[key]["prediction"])
            for key, row in system.rows.items()
        )
        row = summarize_score(system) | {key: test[key] for key in _TEST_KEYS}
        rows[removal.step_index] = row | {"changed_answer_count": changed_count}
    return rows


def is_improvement(removal: Row) -> bool:
    """Return whether `removal`, from `measure_removals`, raises the score significantly."""
    return bool(removal["p_holm"] < statistics.ALPHA and removal["difference"] > 0)


def build_step_rows(
    procedure: Procedure,
    original: System,
    removals: Mapping[int, Row],
    voters: Mapping[int, System | None],
    origins: Mapping[str, FailureOrigin],
) -> list[Row]:
    """Return one row for each step of `procedure`.

    Args:
        procedure: The explained procedure.
        original: Its results.
        removals: The result of `measure_removals`.
        voters: By step index, each voter's own results on the questions where it ran, if any.
        origins: The origin of each failure in `original`.
    """
    question_count = len(original.rows)
    failure_counts = Counter(origin.step_index for origin in origins.values())
    run_counts = Counter(
        index
        for result in original.rows.values()
        for index, trace in enumerate(list_top_level_traces(result))
        if not trace.get("skipped")
    )
    live_indices, resampled_indices = find_live_steps(procedure), list_resampled_steps(procedure)
    rows = []
    for index, step in enumerate(procedure.steps):
        removal, failure_count = removals.get(index), failure_counts[index]
        is_bottleneck = (
            index in resampled_indices
            and failure_count >= _MIN_BOTTLENECK_RATE * question_count
            and statistics.compute_wilson_interval(failure_count, len(origins))[0] > 0.5
        )
        voter = None
        if index in voters:
            results = system.rows.values() if (system := voters[index]) else ()
            voter = {
                "n": len(results),
                "accuracy": fmean(result["score"] for result in results) if results else None,
                "deciding_rate": removal and removal["changed_answer_count"] / question_count,
            }
        verdict = _select_verdict(removal, question_count, is_bottleneck, index in live_indices)
        rows.append(
            {
                "step": procedure.format_step_label(index),
                "index": index,
                "mode": step.mode.value,
                "description": step.description,
                "outputs": step.output_names,
                "verdict": verdict.value,
                "run_rate": run_counts[index] / question_count,
                "failure_count": failure_count,
                "without": removal,
                "voter": voter,
            }
        )
    return rows


def _select_verdict(
    removal: Row | None, question_count: int, is_bottleneck: bool, is_live: bool
) -> StepVerdict:
    if removal and is_improvement(removal):
        return StepVerdict.FAULTY
    if is_bottleneck:
        return StepVerdict.BOTTLENECK
    if not removal:
        return StepVerdict.REQUIRED
    if removal["p_holm"] < statistics.ALPHA:
        return StepVerdict.HELPFUL
    changes_nothing = not removal["changed_answer_count"] and question_count >= _MIN_UNCHANGED_COUNT
    if changes_nothing or not is_live or removal["ci_low"] > -EQUIVALENCE_MARGIN:
        return StepVerdict.USELESS
    return StepVerdict.INCONCLUSIVE


def count_origins(procedure: Procedure, origins: Mapping[str, FailureOrigin]) -> list[Row]:
    """Return the number of `origins` for each step of `procedure` and kind of evidence."""
    counts = Counter(origins.values())
    step_count = len(procedure.steps)
    return [
        {
            "step": None if index is None else procedure.format_step_label(index),
            "evidence": evidence.value.replace("_", " "),
            "count": count,
        }
        for (index, evidence), count in sorted(
            counts.items(),
            key=lambda item: (step_count if item[0][0] is None else item[0][0], -item[1]),
        )
    ]


def is_provisional(origin: FailureOrigin) -> bool:
    """Return whether the failure may have begun before the step that `origin` names, if any."""
    return origin.evidence in (Evidence.FIRST_SEEN, Evidence.UNDETERMINED)
