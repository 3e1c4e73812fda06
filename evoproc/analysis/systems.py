"""A system is one named procedure's results on one split of one run."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import fmean

from evoproc.analysis import statistics
from evoproc.analysis.generalization import VARIANTS
from evoproc.analysis.prices import SINGLE_MODEL_SUFFIX
from evoproc.analysis.run_labels import RunLabel, RunLabeler, Scope, shorten_paths
from evoproc.analysis.run_settings import is_search, uses_training_data
from evoproc.analysis.stored_run import METRIC_PREFIX, Row, StoredRun
from evoproc.common.errors import Outcome
from evoproc.common.seeds import compute_digest
from evoproc.procedure.questions.duplicates import normalize_question
from evoproc.store.records import ResultRecord
from evoproc.tasks.baselines import BASELINES

QuestionKey = tuple[str, int]  # the question's text, and its index among repeats of that text

# The sample count of self-consistency follows the champion's cost.
_SEARCH_PRODUCTS = re.compile(
    rf"best|self-consistency|no-evolution|.*-evolved|front \d+|.*{SINGLE_MODEL_SUFFIX}"
)
_normalize_question_cached = lru_cache(maxsize=2**16)(normalize_question)


@dataclass(eq=False)
class System:
    name: str
    split: str
    run: StoredRun
    rows: dict[QuestionKey, ResultRecord]  # by text, since many files' ids are only row numbers
    label: str = ""  # unique in one comparison
    method: str = ""  # systems with equal `method` and `column` differ only in the seed
    column: str = ""
    duplicates: list[System] = field(default_factory=list)  # the same baseline in other searches

    @property
    def model(self) -> str:
        return self.run.meta["about"]["model"]

    @property
    def benchmark(self) -> str:
        return self.run.meta["about"]["benchmark"]

    @property
    def seed(self) -> int:
        return self.run.meta["manifest"]["seed"]

    @property
    def repeat_count(self) -> int:
        """How many times `eval` asked each question."""
        return self.run.meta["manifest"].get("repeats", 1)

    @property
    def is_finished(self) -> bool:
        return bool(self.run.meta.get("finished"))

    @property
    def runs(self) -> list[StoredRun]:
        """Its own run, and those of its `duplicates`."""
        return [self.run, *(duplicate.run for duplicate in self.duplicates)]

    @property
    def is_search_product(self) -> bool:
        return is_search(self.run) and bool(_SEARCH_PRODUCTS.fullmatch(self.name))

    @cached_property
    def procedure_hashes(self) -> frozenset[str]:
        return frozenset(row["hash"] for row in self.rows.values())

    @cached_property
    def fingerprint(self) -> str:
        """Equal for copies: the same procedure, model, questions, predictions and scores."""
        results = [
            (key, row["hash"], row["target"], row["prediction"], row["score"])
            for key, row in sorted(self.rows.items())
        ]
        return compute_digest(self.run.meta["manifest"]["model"]["identity"], results)


def collect_systems(runs: Sequence[StoredRun], labeler: RunLabeler | None = None) -> list[System]:
    """Return the systems of `runs`, labelled by `labeler` or else relative to each other.

    A baseline that several searches repeat is returned once, with the others as its `duplicates`.
    """
    labeler = labeler or RunLabeler(runs)
    systems = [system for run in runs for system in _split_run(run)]
    labels = {system: labeler.get_label(system.run, _get_scope(system)) for system in systems}
    groups = defaultdict(list)
    for system, label in labels.items():
        groups[system.name, system.split, label.method, label.column].append(system)
    paths = dict(zip(runs, shorten_paths(runs), strict=True))
    for group in groups.values():
        _assign_labels(_merge_duplicates(group, labeler), labels, paths)
    return [system for system in systems if system.label]


def _split_run(run: StoredRun) -> list[System]:
    systems: dict[tuple[str, str], System] = {}
    repeat_counts: Counter[tuple[str, str, str]] = Counter()
    for row in run.rows:
        name, split, question = row["procedure"], row["split"], row["question"]
        if (name, split) not in systems:
            systems[name, split] = System(name, split, run, {})
        systems[name, split].rows[question, repeat_counts[name, split, question]] = row
        repeat_counts[name, split, question] += 1
    return list(systems.values())


def _get_scope(system: System) -> Scope:
    if system.is_search_product:
        return Scope.SEARCH
    return Scope.TRAINED_BASELINE if uses_training_data(system.name) else Scope.FIXED_PROCEDURE


def _merge_duplicates(group: Sequence[System], labeler: RunLabeler) -> list[System]:
    """Return `group` without the baselines that another search in it has scored too."""

    def is_duplicate(system: System, original: System) -> bool:
        if system.is_search_product or not (is_search(system.run) and is_search(original.run)):
            return False
        # A server need not give the same replies twice, so a duplicate need not be a copy.
        return system.fingerprint == original.fingerprint or (
            (system.seed, system.procedure_hashes) == (original.seed, original.procedure_hashes)
            and labeler.get_label(system.run).method != labeler.get_label(original.run).method
        )

    originals: list[System] = []
    for system in sorted(group, key=lambda system: not system.is_finished):
        if original := next((other for other in originals if is_duplicate(system, other)), None):
            original.duplicates.append(system)
        else:
            originals.append(system)
    return originals


def _assign_labels(
    group: Sequence[System], labels: dict[System, RunLabel], paths: dict[StoredRun, str]
) -> None:
    """Set `label`, `method` and `column` in a `group` of systems with one name and settings."""
    texts = {}
    for system in group:
        has_one_seed = all(duplicate.seed == system.seed for duplicate in system.duplicates)
        texts[system] = labels[system].text if has_one_seed else labels[system].unseeded_text
    text_counts = Counter(texts.values())
    first_by_hash = {system.procedure_hashes: system for system in reversed(group)}
    are_namesakes = len(first_by_hash) > 1 and not all(map(_is_identified_by_name, group))
    fingerprints: dict[tuple[str, int], str] = {}
    for system in group:
        label = labels[system]
        qualified_name = f"{paths[system.run]}/{system.name}"
        name = qualified_name if are_namesakes or text_counts[texts[system]] > 1 else system.name
        suffix = " on variants" if system.split == VARIANTS else ""
        system.label = _qualify_name(name + suffix, texts[system])

        method = system.name
        if are_namesakes:
            method = f"{paths[first_by_hash[system.procedure_hashes].run]}/{system.name}"
        if not system.is_finished and group[0].is_finished:
            method += " (unfinished)"  # pooling would reduce all seeds to its few questions
        if fingerprints.setdefault((method, system.seed), system.fingerprint) != system.fingerprint:
            method = qualified_name  # the same seed and settings gave other results
        system.method, system.column = _qualify_name(method, label.method), label.column


def _is_identified_by_name(system: System) -> bool:
    """Return whether the name of `system` stands for a method whose procedure varies by seed."""
    if is_search(system.run):
        return system.is_search_product or system.name in BASELINES
    source = (system.run.meta.get("config") or {}).get("procedure", system.name)
    if source in BASELINES:
        return True
    default_name = source.get("name") if isinstance(source, dict) else Path(source).stem
    return system.name != (default_name or "procedure")  # the user gave it this name


def _qualify_name(name: str, qualifier: str) -> str:
    return f"{name} [{qualifier}]" if qualifier else name


def get_group_key(row: ResultRecord) -> str:
    """Return a key that `row` shares with repeats of its question and variants of its problem."""
    return row["cluster"] or _normalize_question_cached(row["question"])


def count_result_tokens(row: ResultRecord) -> int:
    """Return the prompt and completion tokens of `row`."""
    return row["prompt_tokens"] + row["completion_tokens"]


def aggregate_scores(
    rows: Sequence[ResultRecord], values: Sequence[float]
) -> tuple[list[float], list[str]]:
    """Return equally weighted `values` and their group keys: per row, or per ARC-AGI task."""
    group_keys = [get_group_key(row) for row in rows]
    if rows[0].get("average_by") != "cluster":
        return list(values), group_keys
    groups: dict[str, list[float]] = defaultdict(list)
    for group_key, value in zip(group_keys, values, strict=True):
        groups[group_key].append(value)
    return [fmean(group) for group in groups.values()], list(groups)


def summarize_scores(rows: Sequence[ResultRecord]) -> Row:
    """Return the count of `rows`, and their mean score as `accuracy` with its interval."""
    scores, group_keys = aggregate_scores(rows, [row["score"] for row in rows])
    low, high = statistics.compute_score_interval(scores, group_keys)
    return {"n": len(rows), "accuracy": fmean(scores), "ci_low": low, "ci_high": high}


def summarize_costs(rows: Sequence[ResultRecord]) -> Row:
    """Return the mean tokens of `rows`, and their mean dollars if all are priced."""
    prices = [row["cost"] for row in rows if row["cost"] is not None]
    return {
        "tokens_per_question": fmean(map(count_result_tokens, rows)),
        "dollars_per_question": fmean(prices) if len(prices) == len(rows) else None,
    }


def build_score_row(system: System) -> Row:
    """Return the score, outcome counts and mean costs of `system`."""
    rows = list(system.rows.values())
    outcome_counts = Counter(row["outcome"] for row in rows)
    return {
        "procedure": system.label,
        "model": system.model,
        "benchmark": system.benchmark,
        "split": system.split,
        **summarize_scores(rows),
        **{outcome.value: outcome_counts[outcome] for outcome in Outcome},
        "calls_per_question": fmean(row["calls"] for row in rows),
        **summarize_costs(rows),
        **_summarize_metrics(rows),
    }


def _summarize_metrics(rows: Sequence[ResultRecord]) -> Row:
    values = defaultdict(list)
    for row in rows:
        for name, value in (row["metrics"] or {}).items():
            values[name].append(value)
    return {METRIC_PREFIX + name: fmean(group) for name, group in values.items()}
