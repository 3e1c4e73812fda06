"""Progress on stderr: bars on a terminal, and an occasional line in a log."""

import contextlib
import threading
import time
from collections.abc import Iterator
from datetime import timedelta

import click
from rich.console import Console
from rich.progress import BarColumn, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as ProgressBars

from evoproc.evaluation.evaluator import Progress

_LOG_SECONDS = 30
_REPLAY_SECONDS = 2
_MIN_COMPLETED_FRACTION = 0.04


class _Stage:
    def __init__(self, task: TaskID) -> None:
        self.task = task
        self.start_time = self.last_log_time = time.monotonic()
        self.replayed_count = 0.0

    def format_time_remaining(self, done: float, total: float) -> str:
        """Return the estimated time until `done` reaches `total`, or "" if it is too early.

        It uses the mean rate since the start, because a batch's replies arrive in bursts. Work that
        finishes in the first `_REPLAY_SECONDS` was replayed, and is excluded from that rate.
        """
        elapsed = time.monotonic() - self.start_time
        if elapsed < _REPLAY_SECONDS:
            self.replayed_count = done
        # The first replies of a batch come only when most of its work is done.
        if not self.replayed_count + _MIN_COMPLETED_FRACTION * total < done < total:
            return ""
        seconds = elapsed * (total - done) / (done - self.replayed_count)
        return f"about {timedelta(seconds=round(seconds))} left"


@contextlib.contextmanager
def display_progress() -> Iterator[Progress]:
    """Yield a `progress` callback that writes to stderr."""
    console = Console(stderr=True)
    bars = ProgressBars(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[left]}"),
        console=console,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
    stages: dict[str, _Stage] = {}
    lock = threading.Lock()
    context = click.get_current_context()

    def update_stage(name: str, done: float, total: float) -> None:
        with lock:
            context.meta["stage"] = name  # selects the resume hint after an error
            is_new = name not in stages
            if is_new:
                stages[name] = _Stage(bars.add_task(name, total=total, left=""))
                bars.start()
            stage = stages[name]
            time_remaining = stage.format_time_remaining(done, total)
            bars.update(stage.task, completed=done, total=total, left=time_remaining)
            is_due = is_new or time.monotonic() - stage.last_log_time > _LOG_SECONDS
            if is_due and not console.is_terminal:
                stage.last_log_time = time.monotonic()
                click.echo(f"{name}: {done / total:.0%} {time_remaining}".rstrip(), err=True)

    try:
        yield update_stage
    finally:
        if console.is_terminal and stages:
            bars.stop()
