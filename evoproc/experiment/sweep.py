"""`evoproc sweep`: one run for each cell of a grid, and one report of them all."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from evoproc.analysis.reporting.report import REPORT_NAME, check_report_path, write_report
from evoproc.analysis.run import Run
from evoproc.analysis.stored_run import open_nested_runs
from evoproc.analysis.sweep_index import CellEntry, SweepIndex, read_sweep_index
from evoproc.common.errors import EvoprocError, InputError
from evoproc.common.notices import collect_notices
from evoproc.common.seeds import compute_digest
from evoproc.evaluation.cost_range import format_estimate
from evoproc.evaluation.evaluator import Progress
from evoproc.experiment.backends import Connections
from evoproc.experiment.config import read_raw_config
from evoproc.experiment.evolve import estimate_job, run_job
from evoproc.experiment.grid import Cell, Grid
from evoproc.experiment.job import load_job
from evoproc.store.database import STORE_NAME

log = logging.getLogger("evoproc")

SweepConfig = str | Path | Mapping[str, Any]

_LOCK_NAME = ".sweep.lock"
# For each stage, its start and its length as shares of a cell's progress.
_STAGE_SHARES = {"search": (0.0, 0.5), "test": (0.5, 0.4)}
_LAST_STAGE_SHARES = (0.9, 0.0)


@dataclass(frozen=True)
class Sweep:
    """`runs` has each finished cell by its directory's name, and `failures` the others' errors."""

    folder: Path
    runs: dict[str, Run]
    failures: dict[str, str]


def sweep(
    config: SweepConfig, out: str | Path, *, progress: Progress | None = None, **overrides: Any
) -> Sweep:
    """Run `evolve` for every combination of the values under the config's `sweep`.

    The same call resumes, and an added value runs only its own cells. A cell that fails is
    reported, and the others continue.

    Args:
        config: A file or dict as for `evolve`, with a `sweep`. Each of its entries is a dotted key
            with a list of values, or an axis with its variants by name.
        out: The directory that gets a run directory for each cell, and report.html.
        progress: Called as `progress(stage, done, total)`.
        overrides: Config keys for all cells.

    Returns:
        The finished runs and the failures. `compare(out)` gives the table.

    Example:
        grid = {"benchmark": "wordmath", "budget": {"calls": 300}, "sweep": {"seed": [0, 1, 2]}}
        evoproc.sweep(grid, "runs/seeds", model="ollama:gemma3")
    """
    directory, grid = Path(out), _load_grid(config, overrides)
    if directory.is_file() or (directory / STORE_NAME).exists():
        raise InputError(f"{directory} is a file or a single run; give a sweep its own directory")
    check_report_path(directory / REPORT_NAME)
    cells = grid.build_cells()
    total, failures = _estimate_cells(cells)
    if len(failures) == len(cells):
        raise InputError(next(iter(failures.values())))
    log.info("%d cells, of about %s", len(cells), _format_total(total))

    exported_config = grid.export_config()
    config_digest = compute_digest(exported_config)[:12]
    directory.mkdir(parents=True, exist_ok=True)
    with _edit_index(directory) as index:
        index.configs[config_digest] = exported_config
        for cell in cells:
            entry = index.cells.setdefault(cell.name, CellEntry())
            entry.variants, entry.has_failed = cell.variants, cell.name in failures

    runs: dict[str, Run] = {}
    # Cells are grouped by model, so that each model is loaded once.
    pending = sorted((cell for cell in cells if cell.name not in failures), key=_get_model_key)
    for _, group in itertools.groupby(pending, key=_get_model_key):
        with Connections() as connections:
            for cell in group:
                done_count = len(runs) + len(failures)
                callback = progress and partial(_report_progress, progress, done_count, len(cells))
                try:
                    runs[cell.name] = _run_cell(cell, directory, connections, callback)
                except Exception as error:  # user code may raise anything
                    failures[cell.name] = _log_failure(cell, error)
                _record_outcome(directory, cell, config_digest if cell.name in runs else None)

    _write_sweep_report(directory)
    return Sweep(
        directory, {cell.name: runs[cell.name] for cell in cells if cell.name in runs}, failures
    )


def estimate_sweep(config: SweepConfig, **overrides: Any) -> dict[str, dict[str, float]]:
    """Estimate the cost of `sweep`, if no call were shared or stored. No model is called.

    Args:
        config: A file or dict as for `sweep`.
        overrides: Config keys for all cells.

    Returns:
        `{"total": {"calls": ..., "tokens": ...}}`, with the keys of `estimate_evolution`.

    Example:
        evoproc.estimate_sweep("grid.yaml")["total"]["tokens"]
    """
    total, failures = _estimate_cells(_load_grid(config, overrides).build_cells())
    for name, failure in failures.items():
        raise InputError(f"{name}: {failure}")
    return {"total": total}


def _load_grid(config: SweepConfig, overrides: Mapping[str, Any]) -> Grid:
    config_directory = None if isinstance(config, Mapping) else Path(config).parent
    return Grid(read_raw_config(config), config_directory, overrides)


def _estimate_cells(cells: Sequence[Cell]) -> tuple[dict[str, float], dict[str, str]]:
    """Return the total cost of `cells`, and the error of each whose config is unusable."""
    total: dict[str, float] = {}
    failures = {}
    for index, cell in enumerate(cells):
        try:
            estimate = estimate_job(load_job(cell.config, {}, quiet=index > 0))
        except EvoprocError as error:
            failures[cell.name] = str(error)
        except Exception as error:
            failures[cell.name] = _log_failure(cell, error)
        else:
            for unit, amount in estimate["total"].items():
                total[unit] = total.get(unit, 0) + amount
    return total, failures


def _log_failure(cell: Cell, error: Exception) -> str:
    """Log and return the message of `error`. An unexpected error is logged with its traceback."""
    is_expected = isinstance(error, EvoprocError)
    message = str(error) if is_expected else f"{type(error).__name__}: {error}"
    log.warning("%s failed: %s", cell.name, message, exc_info=not is_expected)
    return message


def _get_model_key(cell: Cell) -> str:
    return repr([cell.config.get("model"), cell.config.get("models")])


def _run_cell(
    cell: Cell, directory: Path, connections: Connections, progress: Progress | None
) -> Run:
    with collect_notices():
        job = load_job(cell.config, {}, quiet=True)
        return run_job(job, directory / cell.name, connections, progress)


def _record_outcome(directory: Path, cell: Cell, config_digest: str | None) -> None:
    """Record that `cell` finished under the config with `config_digest`, or, for None, failed."""
    with _edit_index(directory) as index:
        entry = index.cells[cell.name]
        entry.has_failed = config_digest is None
        entry.config_digest = config_digest or entry.config_digest


@contextmanager
def _edit_index(directory: Path) -> Iterator[SweepIndex]:
    """Yield the index of `directory` and save it, under a lock that concurrent sweeps share."""
    with filelock.FileLock(directory / _LOCK_NAME):
        index = read_sweep_index(directory)
        yield index
        index.save(directory)


def _write_sweep_report(directory: Path) -> None:
    """Report every finished cell in `directory`, including those of other commands."""
    with filelock.FileLock(directory / _LOCK_NAME):
        if runs := [run for run in open_nested_runs(directory) if run.meta.get("finished")]:
            write_report(runs, directory / REPORT_NAME, sweep_directories=[directory])


def _format_total(total: Mapping[str, float]) -> str:
    units = (unit for unit in ("calls", "tokens", "dollars") if unit in total)
    return " and ".join(f"{format_estimate(total, unit)} {unit}" for unit in units)


def _report_progress(
    progress: Progress, done_count: int, cell_count: int, stage: str, done: float, total: float
) -> None:
    start, length = _STAGE_SHARES.get(stage, _LAST_STAGE_SHARES)
    progress("sweep", done_count + start + length * done / total, cell_count)
