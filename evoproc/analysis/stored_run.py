"""A run directory, opened for reading."""

import json
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from evoproc.analysis.sweep_index import INDEX_NAME, read_sweep_index
from evoproc.common.errors import InputError, Outcome
from evoproc.common.files import format_suggestion
from evoproc.common.lazy_imports import pandas
from evoproc.procedure.model import Procedure
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.store import queries
from evoproc.store.database import STORE_NAME, Store
from evoproc.store.metadata import RunMetadata, load_metadata
from evoproc.store.records import (
    CallRecord,
    CandidateRecord,
    ResultRecord,
    StepTraceRecord,
    restore_inputs,
)

RESULT_COLUMNS = (
    "procedure split example_id prediction target correct outcome prompt_tokens completion_tokens"
    " calls score cost"
).split()
METRIC_PREFIX = "metric_"

Row = dict[str, Any]  # a row of a displayed or exported table


class EmptyRunError(InputError):
    """The store has no manifest: its command was stopped, or has only just started."""


def parse_step_traces(result: ResultRecord) -> list[StepTraceRecord]:
    """Return the trace of each step of `result`."""
    steps: list[StepTraceRecord] = json.loads(result["trace_text"])
    return steps


def export_result(result: ResultRecord) -> Row:
    """Return the `RESULT_COLUMNS` of `result`."""
    return {name: cast(Row, result)[name] for name in RESULT_COLUMNS}


def export_results(results: Sequence[ResultRecord]) -> list[Row]:
    """Return the lines of results.jsonl, with metric and feedback columns if `results` have any."""
    metric_names = list(dict.fromkeys(name for row in results for name in row["metrics"] or ()))
    has_feedback = bool(metric_names) or any(row["feedback"] for row in results)
    return [
        export_result(row)
        | {METRIC_PREFIX + name: (row["metrics"] or {}).get(name) for name in metric_names}
        | ({"feedback": row["feedback"]} if has_feedback else {})
        for row in results
    ]


def build_data_frame(rows: Sequence[Row], columns: Sequence[str] | None = None) -> pandas.DataFrame:
    """Return `rows` as a DataFrame with `columns`, in which predictions keep their types."""
    table = pandas.DataFrame(list(rows), columns=list(columns) if columns else None)
    for name in {"prediction", "target"} & set(table.columns):
        # Beside a missing value, pandas would convert 7 to 7.0.
        table[name] = pandas.Series([row[name] for row in rows], dtype=object)
    return table


class StoredRun:
    """What the run in the directory `folder` has stored so far. It need not be finished."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not (self.folder / STORE_NAME).is_file():
            raise InputError(f"{folder} is not a run directory: it has no {STORE_NAME}")
        self._migrated_store: Store | None = None
        self.meta: RunMetadata = load_metadata(self)
        if "manifest" not in self.meta:
            raise EmptyRunError(f"the run in {folder} was stopped before it began")

    def select(self, query: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Return the rows of the SQL `query`, with its `parameters`, on the run's store."""
        store = self._migrated_store or Store(self.folder / STORE_NAME, read_only=True)
        if store.is_temporary_copy and not self._migrated_store:  # too slow to copy per query
            self._migrated_store = store
            weakref.finalize(self, store.close)
        try:
            return store.select(query, parameters)
        finally:
            if not self._migrated_store:  # an open reader would block a writer's WAL merge
                store.close()

    @cached_property
    def rows(self) -> list[ResultRecord]:
        """The results, each with its question, its trace and the hash of its procedure."""
        return self._build_results(queries.list_results(self))

    def _build_results(self, rows: list[Row]) -> list[ResultRecord]:
        average_by = self.meta["manifest"]["benchmark"].get("average_by")
        for row in rows:
            row["average_by"] = average_by
            row["outcome"] = Outcome(row["outcome"])
            row["correct"] = row["outcome"] is Outcome.CORRECT
            for name in ("procedure", "hash", "split"):  # few distinct values, in every row
                row[name] = sys.intern(row[name])
        return cast(list[ResultRecord], rows)

    @cached_property
    def candidate_records(self) -> list[CandidateRecord]:
        return queries.list_candidates(self)

    @property
    def results(self) -> pandas.DataFrame:
        """One row for each procedure and question, as in results.jsonl."""
        rows = [row | {"outcome": row["outcome"].value} for row in export_results(self.rows)]
        return build_data_frame(rows, None if rows else RESULT_COLUMNS)

    @property
    def candidates(self) -> pandas.DataFrame:
        """Every procedure that the search tried: its parents, operator, scores, cost and state."""
        records = self.candidate_records
        return build_data_frame([record.model_dump(mode="json") for record in records])

    @property
    def calls(self) -> pandas.DataFrame:
        """Every distinct model call, with its exact request and raw reply."""
        calls = queries.list_calls(self)
        for call in calls:
            call |= call.pop("request") | {"from_cache": bool(call["from_cache"])}
        return build_data_frame(calls)

    def get_call_records(self, keys: Sequence[str]) -> dict[str, CallRecord]:
        """Return the calls that have one of `keys`, by key."""
        return queries.get_calls(self, keys)

    @property
    def best(self) -> Procedure:
        """The champion or, during the search, the incumbent."""
        return self.procedure("best")

    @cached_property
    def procedures(self) -> dict[str, Procedure]:
        """Every procedure that ran, by hash, with the run's task and answer type."""
        task_context = self.meta.get("told", {})
        # A definition names its pool by digest, which resolves while this reference exists.
        _pools = list(map(DemoPool.from_rows, queries.list_demo_pools(self)))
        return {
            procedure_hash: Procedure.model_validate(definition | task_context)
            for procedure_hash, definition in queries.get_procedure_definitions(self).items()
        }

    @property
    def best_hash(self) -> str | None:
        """The hash of the champion or, during the search, of the incumbent."""
        incumbents = self.meta.get("incumbents")
        return self.meta.get("champion") or (incumbents[-1]["hash"] if incumbents else None)

    def resolve_hash(self, name: str) -> str:
        """Return the hash for `name`, which is a name in the results or a hash prefix."""
        if name == "best" and self.best_hash:
            return self.best_hash
        named = queries.list_result_procedures(self)
        matches = [row["hash"] for row in named if row["procedure"] == name]
        matches = matches or [key for key in self.procedures if key.startswith(name)]
        if not matches:
            hint = format_suggestion(name, (row["procedure"] for row in named))
            raise InputError(f"{self.folder} has no procedure {name!r}; {hint}")
        if len(matches) > 1:
            raise InputError(
                f"{name!r} stands for {len(matches)} procedures in {self.folder};"
                " give a file or a hash"
            )
        return str(matches[0])

    def procedure(self, name: str) -> Procedure:
        """Return the procedure for `name`, which is a name in the results or a hash prefix."""
        return self.procedures[self.resolve_hash(name)]

    def rollouts(self, name: str) -> list[ResultRecord]:
        """Return the results of the procedure `name`; for a hash, its rollouts on any split."""
        named = [row for row in self.rows if row["procedure"] == name]
        return named or self._build_results(
            queries.list_rollouts(self, name, self.resolve_hash(name))
        )

    def trace(self, result: ResultRecord) -> list[Row]:
        """Return each step of `result`: its inputs, its requests and replies, and its outputs."""
        steps = parse_step_traces(result)
        calls = self.get_call_records([key for step in steps for key in step.get("calls", ())])
        return [
            {
                "outputs": {},
                **step,
                "inputs": restore_inputs(step, result["question"]),
                "calls": [calls[key] for key in step.get("calls", ())],
            }
            for step in steps
        ]

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"


RunLike = str | Path | StoredRun


def open_runs(runs: Sequence[RunLike]) -> list[StoredRun]:
    """Open each of `runs` once. A directory of run directories stands for all of them."""
    if not runs:
        raise InputError("give at least one run directory")
    opened_runs: list[StoredRun] = []
    for run in runs:
        if isinstance(run, StoredRun):
            opened_runs.append(run)
        elif nested_runs := open_nested_runs(Path(run)):
            opened_runs += nested_runs
        elif (Path(run) / INDEX_NAME).is_file():
            raise InputError(f"no cell of the sweep in {run} has started")
        else:
            opened_runs.append(StoredRun(run))
    return list({run.folder.resolve(): run for run in opened_runs}.values())


def open_nested_runs(directory: Path) -> list[StoredRun]:
    """Open the runs in `directory` that have started."""
    runs = []
    for run_directory in list_run_directories(directory):
        with suppress(EmptyRunError):
            runs.append(StoredRun(run_directory))
    return runs


def list_run_directories(directory: Path) -> list[Path]:
    """Return the run directories in `directory`: a sweep's in grid order, others by name."""
    if (directory / STORE_NAME).exists():
        return []
    order = {name: index for index, name in enumerate(read_sweep_index(directory).cells)}
    paths = (store.parent for store in directory.glob(f"*/{STORE_NAME}"))
    return sorted(paths, key=lambda path: (order.get(path.name, len(order)), path))
