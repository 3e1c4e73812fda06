"""`compare`: the scores and tests of the procedures in any run directories."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from evoproc.analysis import breakdowns, methods
from evoproc.analysis.pairs import Mismatches, run_paired_tests
from evoproc.analysis.run_labels import RunLabeler, shorten_paths
from evoproc.analysis.run_warnings import list_warnings
from evoproc.analysis.stored_run import Row, RunLike, StoredRun, build_data_frame, open_runs
from evoproc.analysis.sweep_index import list_failure_notes
from evoproc.analysis.systems import System, build_score_row, collect_systems
from evoproc.common.lazy_imports import pandas

MAX_PAIRED_SYSTEMS = 12  # with more systems, not every pair is tested
_MAX_LISTED_SYSTEMS_WITH_SEEDS = 6  # with more, the pooled table replaces the list of pairs


@dataclass(frozen=True)
class Comparison:
    """`procedures`, `pairs`, `methods`, `seeds`, `curves` and `breakdown` are DataFrames.

    `key` gives the settings behind each variant name or letter in a label.
    """

    runs: list[StoredRun]
    systems: list[System]
    scores: list[Row]
    tests: list[Row]
    method_rows: list[Row]
    seed_groups: list[Row]
    curve_points: list[Row]
    groups: list[Row]
    classes: list[Row]
    key: dict[str, str]
    notes: list[str]

    @property
    def is_grid(self) -> bool:
        """Whether there are too many systems to list individually."""
        limit = _MAX_LISTED_SYSTEMS_WITH_SEEDS if self.seed_groups else MAX_PAIRED_SYSTEMS
        return len(self.systems) > limit and len(self.runs) > 1

    @property
    def procedures(self) -> pandas.DataFrame:
        return build_data_frame(self.scores)

    @property
    def pairs(self) -> pandas.DataFrame:
        return build_data_frame(self.tests)

    @property
    def methods(self) -> pandas.DataFrame:
        return build_data_frame(self.method_rows)

    @property
    def seeds(self) -> pandas.DataFrame:
        return build_data_frame(self.seed_groups)

    @property
    def curves(self) -> pandas.DataFrame:
        return build_data_frame(self.curve_points)

    @property
    def breakdown(self) -> pandas.DataFrame:
        return build_data_frame(self.groups)

    @property
    def warnings(self) -> list[str]:
        """The warnings of the runs. A warning that only some runs have starts with their paths."""
        paths_by_warning = defaultdict(list)
        for path, run in zip(shorten_paths(self.runs), self.runs, strict=True):
            for warning in list_warnings(run):
                paths_by_warning[warning].append(path)
        return [
            warning if len(paths) == len(self.runs) else f"{_abbreviate_list(paths)}: {warning}"
            for warning, paths in paths_by_warning.items()
        ]

    def to_dict(self) -> Row:
        """Return what `evoproc compare --json` prints."""
        return {
            "procedures": self.scores,
            "pairs": self.tests,
            "methods": self.method_rows,
            "seeds": self.seed_groups,
            "curves": self.curve_points,
            "breakdown": self.groups,
            "classification": self.classes,
            "key": self.key,
            "notes": self.notes,
            "warnings": self.warnings,
        }


def compare(*runs: RunLike, against: str | None = None, by: str | None = None) -> Comparison:
    """Score and test the procedures of one run or several. No model is called.

    Args:
        runs: Run directories, `Run`s, or a sweep directory.
        against: The method that the others are tested against; by default `cot`.
        by: A column of the data to break the scores down by.

    Returns:
        DataFrames: `.procedures` has each score, `.pairs` the paired tests, and `.methods` each
        method on each benchmark and model, pooled over its seeds.

    Example:
        print(evoproc.compare("runs/mine", "runs/cot").pairs)
    """
    opened_runs = open_runs(runs)
    labeler = RunLabeler(opened_runs)
    systems = collect_systems(opened_runs, labeler)
    mismatches = Mismatches()
    tests = run_paired_tests(_select_pairs(systems), mismatches)
    cells = methods.group_into_cells(systems)
    classes = list(filter(None, map(breakdowns.compute_classification_metrics, systems)))
    macro_f1 = {row["procedure"]: {"macro_f1": row["macro_f1"]} for row in classes}
    included_names = {run.folder.name for run in opened_runs if run.rows}
    failure_notes = [
        note
        for run in runs
        if not isinstance(run, StoredRun)
        for note in list_failure_notes(Path(run), included_names)
    ]
    return Comparison(
        opened_runs,
        systems,
        scores=[build_score_row(system) | macro_f1.get(system.label, {}) for system in systems],
        tests=tests,
        method_rows=methods.build_method_rows(cells, against, tests),
        seed_groups=methods.build_seed_rows(cells),
        curve_points=methods.build_curve_rows(cells),
        groups=breakdowns.compute_breakdown(systems, by) if by else [],
        classes=classes,
        key=labeler.key,
        notes=[*_list_notes(opened_runs, systems, tests), *mismatches.list_notes(), *failure_notes],
    )


def _select_pairs(systems: Sequence[System]) -> Iterable[tuple[System, System]]:
    """Return all pairs, champions first; of many `systems`, each run's first against its others."""
    ordered = sorted(systems, key=lambda system: system.name != "best")
    if len(systems) <= MAX_PAIRED_SYSTEMS:
        return combinations(ordered, 2)
    first_systems = {system.run: system for system in reversed(ordered)}
    pairs = [
        (first_systems[run], system)
        for system in systems
        for run in system.runs
        if first_systems.get(run, system) is not system
    ]
    return pairs or [(ordered[0], system) for system in ordered[1:]]


def _list_notes(
    runs: Sequence[StoredRun], systems: Sequence[System], tests: Sequence[Row]
) -> list[str]:
    notes = []
    paths = zip(shorten_paths(runs), runs, strict=True)
    if unfinished := [path for path, run in paths if not run.meta.get("finished")]:
        notes.append(
            f"Unfinished, and scored on the questions done so far: {_abbreviate_list(unfinished)}."
        )
    models = {system.label: system.run.meta["manifest"]["model"]["identity"] for system in systems}
    if any(models[test["a"]] != models[test["b"]] for test in tests):
        notes.append(
            "The runs used different models, so a difference may be the model's and not the"
            " procedure's."
        )
    if unstable := [
        system.label
        for system in systems
        if any(
            other.is_finished and other.fingerprint != system.fingerprint
            for other in system.duplicates
        )
    ]:
        notes.append(
            "Several searches scored the same baseline with the same seed and got different"
            f" results. The first is used: {_abbreviate_list(unstable)}."
        )
    return notes


def _abbreviate_list(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
