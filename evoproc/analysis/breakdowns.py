"""Scores by a column of the data, and by class."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from evoproc.analysis.stored_run import Row
from evoproc.analysis.systems import System, summarize_scores
from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion
from evoproc.procedure.answers.equivalence import normalize_text
from evoproc.store.records import ResultRecord
from evoproc.tasks.example import normalize_column_name

NO_ANSWER = "(none)"
_MAX_GROUP_COUNT = 60  # in the report; MMLU has 57 subjects


def collect_column_values(systems: Sequence[System]) -> dict[str, set[str]]:
    """Return the values of each metadata column in the results of `systems`."""
    values = defaultdict(set)
    for system in systems:
        for row in system.rows.values():
            for column, value in row["metadata"].items():
                values[column].add(value)
    return values


def list_grouping_columns(systems: Sequence[System]) -> list[str]:
    """Return the metadata columns of `systems` that have few, recurring values."""
    max_count = min(_MAX_GROUP_COUNT, max((len(system.rows) for system in systems), default=0) // 2)
    return [
        column
        for column, values in collect_column_values(systems).items()
        if 2 <= len(values) <= max_count
    ]


def compute_breakdown(systems: Sequence[System], by: str) -> list[Row]:
    """Return the score of each of `systems` for each value of the metadata column `by`."""
    columns = collect_column_values(systems)
    column = next(
        (name for name in columns if normalize_column_name(name) == normalize_column_name(by)), None
    )
    if column is None:
        raise InputError(f"the data has no column {by!r}; {format_suggestion(by, columns)}")
    rows = []
    for system in systems:
        groups: dict[str, list[ResultRecord]] = defaultdict(list)
        for result in system.rows.values():
            groups[result["metadata"].get(column, "")].append(result)
        for value in sorted(groups):
            group = {"procedure": system.label, "column": column, "value": value}
            rows.append(group | summarize_scores(groups[value]))
    return rows


def compute_classification_metrics(system: System) -> Row | None:
    """Return the macro-F1 and confusion matrix of `system`, or None if the task has no labels."""
    labels = system.run.meta["manifest"]["benchmark"].get("labels")
    if not labels:
        return None
    canonical_labels = {normalize_text(label): label for label in labels}

    def as_label(value: object) -> str:
        return (
            NO_ANSWER
            if value is None
            else canonical_labels.get(normalize_text(str(value)), str(value))
        )

    counts = Counter(
        (as_label(row["target"]), as_label(row["prediction"])) for row in system.rows.values()
    )
    golds, predictions = Counter[str](), Counter[str]()
    for (gold, answer), count in counts.items():
        golds[gold] += count
        predictions[answer] += count
    classes = [
        label for label in dict.fromkeys([*labels, *golds]) if golds[label] or predictions[label]
    ]
    answers = [*classes, NO_ANSWER] if predictions[NO_ANSWER] else classes
    return {
        "procedure": system.label,
        "macro_f1": fmean(
            2 * counts[label, label] / (golds[label] + predictions[label]) for label in classes
        ),
        "confusion": {gold: {label: counts[gold, label] for label in answers} for gold in classes},
    }
