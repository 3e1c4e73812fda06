"""The results directory: `settings.json`, and each task's `results.jsonl` and `searches.json`."""

import json
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from evoproc.common.files import write_json, write_jsonl

SYSTEMS = ("best", "no-evolution", "gepa", "dspy", "expert-dspy", "cot", "few-shot")
SELF_CONSISTENCY = "self-consistency"
_ROWS_FILE, _SEARCHES_FILE = "results.jsonl", "searches.json"


@dataclass(frozen=True)
class SystemResult:
    """One system's rows on one task, sorted by example id so that systems pair up."""

    rows: list[dict]

    @property
    def scores(self):
        return [float(row["correct"]) for row in self.rows]

    @property
    def token_counts(self):
        return [row["prompt_tokens"] + row["completion_tokens"] for row in self.rows]

    @property
    def accuracy(self):
        return fmean(self.scores)

    @property
    def tokens(self):
        return fmean(self.token_counts)


def group_by_system(rows):
    """Return a `SystemResult` by name. Raises `ValueError` unless all have the same examples."""
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["example_id"]):
        groups[row["procedure"]].append(row)
    if len({tuple(row["example_id"] for row in group) for group in groups.values()}) > 1:
        row_counts = {name: len(group) for name, group in groups.items()}
        raise ValueError(f"the systems were scored on different examples: {row_counts}")
    return {name: SystemResult(group) for name, group in groups.items()}


def read_rows(directory):
    return [json.loads(line) for line in (directory / _ROWS_FILE).read_bytes().splitlines()]


def read_commit(directory):
    return json.loads((directory / _SEARCHES_FILE).read_bytes())["commit"]


def has_rows(results_directory, task_name):
    return (results_directory / task_name / _ROWS_FILE).exists()


def write_task(results_directory, task_name, rows, searches):
    directory = results_directory / task_name
    directory.mkdir(parents=True, exist_ok=True)
    write_json(directory / _SEARCHES_FILE, searches)
    write_jsonl(directory / _ROWS_FILE, rows)  # last, since it marks the task as complete


def require_settings(results_directory, settings):
    """Store `settings`, or exit if `results_directory` holds a study with different ones."""
    path = results_directory / "settings.json"
    if not path.exists():
        results_directory.mkdir(parents=True, exist_ok=True)
        write_json(path, settings)
    if (stored := json.loads(path.read_bytes())) != settings:
        raise SystemExit(f"{results_directory} holds a study with {stored}; give another --out")
