"""`evoproc transfer`: score several champions on several benchmarks and models."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from evoproc.analysis.comparison import Comparison, compare
from evoproc.analysis.reporting.report import REPORT_NAME, check_report_path, write_report
from evoproc.analysis.run import Run
from evoproc.analysis.run_labels import label_runs, shorten_paths
from evoproc.analysis.stored_run import RunLike, StoredRun, open_runs
from evoproc.analysis.sweep_index import CellEntry, read_sweep_index
from evoproc.common.errors import EvoprocError, InputError
from evoproc.common.seeds import compute_digest
from evoproc.evaluation.evaluator import Progress
from evoproc.experiment.evaluate import estimate_evaluation, evaluate
from evoproc.experiment.stored_config import (
    get_stored_model_settings,
    get_stored_setting,
    get_stored_tools,
)
from evoproc.procedure.model import Procedure
from evoproc.procedure.questions.duplicates import normalize_question
from evoproc.store import queries
from evoproc.store.database import STORE_NAME
from evoproc.tasks.benchmark import Benchmark
from evoproc.tasks.loading import load_benchmark

log = logging.getLogger("evoproc")

_SPLIT = "test"
_REFERENCE = "cot"
_MAX_DIRECTORY_NAME_CHARS = 100


@dataclass(frozen=True)
class Transfer:
    """The finished `runs` of a transfer and the `failures` of the others, by cell name."""

    runs: dict[str, Run]
    failures: dict[str, str]

    @property
    def comparison(self) -> Comparison:
        """The matrix, in `.methods`: each champion on each benchmark and model, over its seeds."""
        return compare(*self.runs.values(), against=_REFERENCE)


@dataclass(frozen=True)
class _Cell:
    """One call of `evaluate`."""

    name: str  # of its run directory
    procedure_name: str
    procedure: Procedure | str
    benchmark: Benchmark
    settings: Mapping[str, Any]


def transfer(
    *runs: RunLike,
    out: str | Path,
    benchmarks: Sequence[Any] = (),
    target_models: Sequence[Any] = (),
    limit: int | None = None,
    sample: int | None = None,
    progress: Progress | None = None,
    **model_settings: Any,
) -> Transfer:
    """Score the champion of each run, and `cot`, on each benchmark with each model.

    The same call resumes. A cell that cannot run is reported, and the others go on.

    Args:
        runs: Runs of `evolve`, their directories, or a sweep's directory.
        out: The directory that gets a run directory for each cell, and report.html.
        benchmarks: Anything that `load_benchmark` takes. By default those of `runs`.
        target_models: Models, or names in `models`. By default those of `runs`.
        limit: Use only the first so many test questions of each benchmark.
        sample: Use a seeded random sample of this size instead.
        progress: Called as `progress(stage, done, total)`.
        model_settings: `hosts`, `models`, `concurrency` and a config's other model keys.

    Returns:
        An object with `runs`, `failures` and `comparison`, whose `methods` is the matrix.

    Example:
        result = evoproc.transfer("runs/seeds", benchmarks=["gsm8k", "svamp"], out="runs/transfer")
        print(result.comparison.methods)
    """
    output_directory = Path(out)
    if output_directory.is_file() or (output_directory / STORE_NAME).exists():
        raise InputError(f"out={output_directory} is a file or a single run; expected a directory")
    report_path = output_directory / REPORT_NAME
    check_report_path(report_path)
    cells = _list_cells(runs, benchmarks, target_models, model_settings)
    result = Transfer({}, {})
    for number, cell in enumerate(cells):
        try:
            result.runs[cell.name] = evaluate(
                cell.procedure,
                cell.benchmark,
                output_directory / cell.name,
                limit=limit,
                sample=sample,
                name=cell.procedure_name,
                progress=progress and partial(_report_progress, progress, number, len(cells)),
                **cell.settings,
            )
        except EvoprocError as error:
            result.failures[cell.name] = str(error)
            if not result.runs and number == len(cells) - 1:
                raise
    index = read_sweep_index(output_directory)
    index.cells |= {cell.name: CellEntry(has_failed=cell.name in result.failures) for cell in cells}
    index.save(output_directory)
    write_report(list(result.runs.values()), report_path, sweep_directories=[output_directory])
    return result


def estimate_transfer(
    *runs: RunLike,
    benchmarks: Sequence[Any] = (),
    target_models: Sequence[Any] = (),
    limit: int | None = None,
    sample: int | None = None,
    **model_settings: Any,
) -> dict[str, dict[str, float]]:
    """Estimate the cost of `transfer` if no reply were shared or stored. No model is opened.

    Args:
        runs: Runs of `evolve`, their directories, or a sweep's directory.
        benchmarks: Anything that `load_benchmark` takes. By default those of `runs`.
        target_models: Models, or names in `models`. By default those of `runs`.
        limit: Use only the first so many test questions of each benchmark.
        sample: Use a seeded random sample of this size instead.
        model_settings: `models`, `max_tokens` and a config's other model keys.

    Returns:
        `{"total": {"calls": ..., "tokens": ...}}`, with the keys of `estimate_evaluation`.

    Example:
        evoproc.estimate_transfer("runs/seeds", benchmarks=["svamp"])["total"]["tokens"]
    """
    total: dict[str, float] = {}
    for cell in _list_cells(runs, benchmarks, target_models, model_settings):
        try:
            estimate = estimate_evaluation(
                cell.procedure, cell.benchmark, limit=limit, sample=sample, **cell.settings
            )
        except InputError as error:
            if cell.procedure_name == _REFERENCE:  # it runs on any benchmark with valid settings
                raise
            log.warning("%s cannot run, and is not counted: %s", cell.name, error)
            continue
        for unit, amount in estimate["total"].items():
            total[unit] = total.get(unit, 0) + amount
    return {"total": total}


def _list_cells(
    sources: Sequence[RunLike],
    benchmark_sources: Sequence[Any],
    target_models: Sequence[Any],
    overrides: Mapping[str, Any],
) -> list[_Cell]:
    for key, value in (("benchmarks", benchmark_sources), ("target_models", target_models)):
        if not isinstance(value, list | tuple):
            raise InputError(f"{key} must be a list, got {value!r:.60}")
    if reserved := overrides.keys() & {"model", "seed"}:
        raise InputError(
            f"transfer takes no `{min(reserved)}`: give `target_models`, and each champion keeps"
            " the seed of its run"
        )
    runs = open_runs(sources)
    for run in runs:
        if not run.meta.get("champion"):
            raise InputError(f"{run.folder} has no champion; expected a finished run of `evolve`")
    benchmarks = list(_load_benchmarks(runs, benchmark_sources))
    entries: list[tuple[str, Procedure | str, dict[str, Any]]] = [
        (
            name,
            _remove_sole_model_name(run.best).but(name=None),
            {
                "seed": run.meta["manifest"]["seed"],
                "tools": overrides.get("tools", get_stored_tools(run)),
            },
        )
        for name, run in zip(_name_champions(runs), runs, strict=True)
    ]
    entries.append((_REFERENCE, _REFERENCE, {"seed": 0}))
    cells = {}
    for model_name, settings in _list_targets(runs, target_models, overrides):
        for benchmark in benchmarks:
            for name, procedure, run_settings in entries:
                parts = (name, f"seed {run_settings['seed']}", benchmark.name, model_name)
                readable = "_".join(
                    re.sub(r"[^\w.]+", "-", part, flags=re.ASCII).strip("-") for part in parts
                )
                # Two benchmarks may have one name, and two names one spelling here.
                suffix = compute_digest(parts, benchmark.compute_digests()[_SPLIT])[:6]
                cell_name = f"{readable[:_MAX_DIRECTORY_NAME_CHARS]}_{suffix}"
                cells[cell_name] = _Cell(
                    cell_name, name, procedure, benchmark, settings | run_settings
                )
    return list(cells.values())


def _name_champions(runs: Sequence[StoredRun]) -> list[str]:
    """Return a name for each champion. Runs that differ only in their seed share one."""
    texts = [label.unseeded_text for label in label_runs(runs)]
    keys = [(text, run.meta["manifest"]["seed"]) for text, run in zip(texts, runs, strict=True)]
    counts = Counter(keys)
    origins = [
        path if counts[key] > 1 else key[0]
        for key, path in zip(keys, shorten_paths(runs), strict=True)
    ]
    return [f"best from {origin}" if origin else "best" for origin in origins]


def _remove_sole_model_name(procedure: Procedure) -> Procedure:
    """Return `procedure` on the default model, unless it combines several models."""
    if len(procedure.models) > 1:
        return procedure
    steps = [
        step.but(model=None, workflow=step.workflow and _remove_sole_model_name(step.workflow))
        for step in procedure.steps
    ]
    return procedure.but(steps=steps)


def _load_benchmarks(runs: Sequence[StoredRun], sources: Sequence[Any]) -> Iterator[Benchmark]:
    """Yield the test split of each of `sources`, without the questions that a search has used."""
    loaded = [load_benchmark(source, split=_SPLIT) for source in sources]
    if not sources:
        stored = [get_stored_setting(run, "benchmark") for run in runs]
        loaded = [load_benchmark(source) for source in {repr(key): key for key in stored}.values()]
    searched = {
        normalize_question(text) for run in runs for text in queries.list_search_questions(run)
    }
    for benchmark in loaded:
        examples = benchmark.get_split(_SPLIT)
        unseen = tuple(
            example for example in examples if normalize_question(example.question) not in searched
        )
        if not unseen:
            raise InputError(f"every test question of {benchmark.name} was used by a search")
        if excluded_count := len(examples) - len(unseen):
            log.warning(
                "excluding %d questions of %s that a search used", excluded_count, benchmark.name
            )
        yield replace(benchmark, splits={**benchmark.splits, _SPLIT: unseen})


def _list_targets(
    runs: Sequence[StoredRun], target_models: Sequence[Any], overrides: Mapping[str, Any]
) -> list[tuple[str, dict[str, Any]]]:
    """Return a name and the model settings for each of `target_models`, or each model of `runs`."""
    if not target_models:
        runs_by_model = {run.meta["about"]["model"]: run for run in runs}
        return [
            (name, get_stored_model_settings(run, overrides)) for name, run in runs_by_model.items()
        ]
    return [
        (model if isinstance(model, str) else f"model {number}", {**overrides, "model": model})
        for number, model in enumerate(target_models, 1)
    ]


def _report_progress(
    progress: Progress, finished_count: int, cell_count: int, stage: str, done: float, total: float
) -> None:
    progress("transfer", finished_count + done / total, cell_count)
