"""The state of one command in one run directory."""

import contextlib
import itertools
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evoproc import __version__
from evoproc.analysis.exports import write_outputs
from evoproc.analysis.run import Run
from evoproc.common.notices import add_notices, forward_notices
from evoproc.evaluation.budget import Budget
from evoproc.evaluation.checkpoints import Checkpoints
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.dollar_plan import DollarPlan
from evoproc.evaluation.evaluator import Evaluator, Progress
from evoproc.evaluation.limits import Limits
from evoproc.evaluation.rollouts import Rollout
from evoproc.evaluation.spend_ledger import SpendLedger
from evoproc.evaluation.truncation import TruncationMonitor
from evoproc.experiment.backends import BackendSet
from evoproc.experiment.manifest import record_unverified_code, require_same_run
from evoproc.models.base import Backend
from evoproc.models.cache import CachedModel, open_shared_cache
from evoproc.procedure.model import Procedure
from evoproc.store.database import Store
from evoproc.store.metadata import Manifest, RunDescription, UsageRecord
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.grading.rubric import JUDGE
from evoproc.workflow.tools import Tools

NamedJob = tuple[str, Procedure, Example]  # the name is the procedure's in the results
_EXPORTED_FILES = ("results.jsonl", "summary.json", "report.html")


@dataclass(frozen=True)
class Setup:
    """The inputs of a command."""

    backends: BackendSet
    benchmark: Benchmark
    seed: int
    manifest: Manifest
    config: Mapping[str, Any]  # as the user gave it
    progress: Progress | None
    tools: Tools


@dataclass
class Session:
    setup: Setup
    store: Store
    shared_cache: Store
    budget: Budget
    start_time: float = field(default_factory=time.perf_counter)
    truncation_monitor: TruncationMonitor = field(default_factory=TruncationMonitor)

    @property
    def run_directory(self) -> Path:
        return self.store.path.parent

    def report_progress(self, stage: str, done: float, total: float) -> None:
        if self.setup.progress:
            self.setup.progress(stage, done, total)

    def create_cached_model(self, backend: Backend) -> CachedModel:
        return CachedModel(backend, self.store, self.shared_cache, self.budget)

    @contextlib.contextmanager
    def open_control_search(self) -> Iterator[Session]:
        """Yield a session for the control search, with its own budget of the same size."""
        control = replace(self, budget=self.budget.create_control_budget())
        yield control
        self.budget.newly_spent += control.budget.newly_spent
        self.store.set_meta(control_charged=control.budget.charged.to_dict())
        self.budget.add_charges(control.budget)

    def create_evaluator(self, benchmark: Benchmark) -> Evaluator:
        backends = self.setup.backends
        models = backends.wrap_with_cache(self.create_cached_model)
        return Evaluator(
            models,
            benchmark,
            self.store,
            self.setup.seed,
            backends.concurrency,
            self.setup.tools,
            Checkpoints(self.store, self.budget),
            self.truncation_monitor,
        )

    def score_jobs(self, stage: str, jobs: Sequence[NamedJob]) -> list[Rollout]:
        """Run `jobs` as rows of the run's results, and report their progress as `stage`."""
        evaluator = self.create_evaluator(self.setup.benchmark)
        procedures = {id(procedure): procedure for _, procedure, _ in jobs}
        hashes = {
            key: evaluator.register_procedure(
                procedure.with_default_model(self.setup.backends.default_name)
            )
            for key, procedure in procedures.items()
        }
        hashed_jobs = [(hashes[id(procedure)], example) for _, procedure, example in jobs]
        rows = [
            {"procedure": name, "split": example.split, "example_id": example.id, "hash": key}
            for (name, _, _), (key, example) in zip(jobs, hashed_jobs, strict=True)
        ]
        self.store.insert_rows("results", *rows, replace=True)

        counter = itertools.count(1)
        spent_before = self.budget.newly_spent

        def report_rollout() -> None:
            done_count = next(counter)
            is_replay = self.budget.newly_spent == spent_before
            in_flight = 0 if is_replay else min(evaluator.workers, len(jobs) - done_count)
            # A batching engine has done much of the work in flight, so each counts as half.
            self.report_progress(stage, done_count + in_flight / 2, len(jobs))

        self.report_progress(stage, 0, len(jobs))
        evaluator.on_rollout = report_rollout
        return evaluator.run_jobs(hashed_jobs)

    def mark_finished(self) -> None:
        usage: UsageRecord = {
            "charged": self.budget.charged.to_dict(),
            "newly_spent": self.budget.newly_spent.to_dict(),
            "seconds": time.perf_counter() - self.start_time,
        }
        if self.budget.ledger:
            usage["billed"] = self.budget.ledger.billed.to_dict()
        self.store.set_meta(usage=usage, finished=True, published=False)


@contextlib.contextmanager
def open_session(
    store: Store, setup: Setup, limits: Limits | None = None, dollar_plan: DollarPlan | None = None
) -> Iterator[Session]:
    """Start the run in `store`, or resume it if its manifest equals that of `setup`."""
    require_same_run(store, setup.manifest)
    record_unverified_code(store, setup.manifest)
    solvers = {
        id(backend): backend for name, backend in setup.backends.backends.items() if name != JUDGE
    }
    description: RunDescription = {
        "model": " + ".join(backend.name for backend in solvers.values()),
        "benchmark": setup.benchmark.name,
        "dropped_from_train": setup.benchmark.dropped_count,
        "versions": {
            "evoproc": __version__,
            "soe-ai": version("soe-ai"),
            "python": platform.python_version(),
        },
    }
    task_context = {"task": setup.benchmark.task, "answer": setup.benchmark.answer}
    store.set_meta(
        about=description, manifest=setup.manifest, config=setup.config, told=task_context
    )
    with open_shared_cache() as shared_cache, forward_notices(store.add_notice):
        add_notices(setup.benchmark.notices)
        ledger = SpendLedger(store) if setup.backends.default.price else None
        yield Session(setup, store, shared_cache, Budget(store, limits, ledger, dollar_plan))


def record_repeated_command(store: Store, manifest: Manifest) -> None:
    """Record that the last command found the run in `store` finished, and made no call."""
    record_unverified_code(store, manifest)
    store.set_meta(usage=store.meta["usage"] | {"newly_spent": Cost().to_dict()})


def export_run(store: Store, *, only_missing: bool = False) -> Run:
    """Write the run's files from `store`; with `only_missing`, only if they are not current."""
    run = Run(store.path.parent)
    is_current = run.meta.get("published") and all(
        (run.folder / name).exists() for name in _EXPORTED_FILES
    )
    if not (only_missing and is_current):
        write_outputs(run)
        store.set_meta(published=True)
    return run
