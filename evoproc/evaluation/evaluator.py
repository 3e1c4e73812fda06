"""Running procedures on examples, and scoring and storing the rollouts."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from evoproc.common.errors import Outcome
from evoproc.common.seeds import derive_seed
from evoproc.evaluation.checkpoints import Checkpoints
from evoproc.evaluation.checkpoints import Job as Job
from evoproc.evaluation.estimate import StepEstimate, estimate_steps
from evoproc.evaluation.judge_cost import build_judge_procedure
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.evaluation.rollouts import (
    Rollout,
    build_rollout_row,
    compute_amortized_cost,
    read_steps,
)
from evoproc.evaluation.truncation import TruncationMonitor
from evoproc.models.base import Completion, Finish, Request
from evoproc.models.cache import CachedModel, CacheMiss
from evoproc.procedure.model import PROBLEM, Procedure
from evoproc.procedure.named_inputs import Problem
from evoproc.procedure.schemas import get_answer_field
from evoproc.store.database import Store
from evoproc.store.memo import MemoMiss, ReplayMemo, StoredMemo
from evoproc.store.records import DEMO_POOL_KIND
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.grading.rubric import JUDGE, Judge
from evoproc.tasks.grading.score import Score
from evoproc.workflow.execution import Execution, Workflow
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.tools import Tools
from evoproc.workflow.trace import StepTrace

Progress = Callable[[str, float, float], None]  # stage, completed amount, total amount

_CHUNK_SIZE = 500  # jobs in one checkpoint, and in one commit of a replay


class _Verdict(NamedTuple):
    prediction: Any
    answer: Any
    outcome: Outcome
    score: Score = Score(0.0)


class _JobResult(NamedTuple):
    rollout: Rollout
    call_keys: tuple[str, ...] | None  # None if a call failed, since a resumed run may retry it


@dataclass(frozen=True)
class _ReplayModel:
    """A model that returns only stored replies, and raises `CacheMiss` for any other request."""

    model: CachedModel

    def complete(self, request: Request) -> Completion:
        return self.model.replay_request(request)


class Evaluator:
    """Runs, scores and stores rollouts."""

    def __init__(
        self,
        models: Mapping[str | None, CachedModel],
        benchmark: Benchmark,
        store: Store,
        seed: int,
        workers: int,
        tools: Tools,
        checkpoints: Checkpoints | None = None,
        truncation_monitor: TruncationMonitor | None = None,
    ) -> None:
        """`models` are keyed by a step's `model`: the default by None, and a judge by `JUDGE`."""
        self.model = models[None]
        self.prices = {name: model.price for name, model in models.items() if model.price}
        self.benchmark = benchmark
        self.workers = workers
        self.on_rollout: Callable[[], None] = lambda: None
        self.judge_estimates: list[StepEstimate] = []  # of the calls that score one rollout
        if benchmark.rubric:
            judge_procedure = build_judge_procedure(benchmark.rubric, benchmark.train)
            self.judge_estimates = estimate_steps(judge_procedure)
        self._store = store
        self._checkpoints = checkpoints
        self._live_executor = StepExecutor(models, seed, tools, memo=StoredMemo(store))
        replay_models = {name: _ReplayModel(model) for name, model in models.items()}
        self._replay_executor = StepExecutor(replay_models, seed, tools, memo=ReplayMemo(store))
        self._truncation_monitor = truncation_monitor or TruncationMonitor()
        self._procedures: dict[str, Procedure] = {}
        self._stored_pools: set[str] = set()
        self._stored_examples: set[tuple[str, str]] = set()
        self._get_workflow = lru_cache(maxsize=256)(self._compile_workflow)
        self._get_schema = lru_cache(maxsize=256)(benchmark.get_answer_schema)

    def _compile_workflow(self, procedure_hash: str, labels: tuple[str, ...]) -> Workflow:
        procedure = self._procedures[procedure_hash].but(task=self.benchmark.task)
        return Workflow(procedure, self._get_schema(labels))

    def register_procedure(self, procedure: Procedure) -> str:
        """Store `procedure`, and return the hash by which jobs refer to it."""
        procedure_hash = procedure.hash
        if procedure_hash not in self._procedures:
            if self.benchmark.input_names:
                procedure = procedure.but(inputs=self.benchmark.input_names)
            self._procedures[procedure_hash] = procedure
            row = {"hash": procedure_hash, "definition": procedure.to_dict(inline_pools=False)}
            for pool in procedure.demo_pools:
                if pool.digest not in self._stored_pools:
                    self._stored_pools.add(pool.digest)
                    pool_row = {
                        "key": pool.digest,
                        "kind": DEMO_POOL_KIND,
                        "value": list(pool.rows),
                    }
                    self._store.insert_rows("computed", pool_row)
            self._store.insert_rows("procedures", row)
        return procedure_hash

    def run_jobs(self, jobs: Sequence[Job]) -> list[Rollout]:
        """Return one rollout for each of `jobs`, in the same order."""
        self._store_examples([example for _, example in jobs])
        rollouts: list[Rollout] = []
        for chunk in itertools.batched(jobs, _CHUNK_SIZE, strict=False):
            if restored := self._restore_chunk(chunk):
                rollouts += restored
                continue
            executed = self._replay_jobs(chunk)
            remaining = jobs[len(rollouts) :]
            is_live = len(executed) < len(chunk)
            if is_live:
                executed += map_in_parallel(
                    self._run_live_job, remaining[len(executed) :], self.workers
                )
            self._save_checkpoints(remaining, executed)
            rollouts += [result.rollout for result in executed]
            if is_live:
                break
        return rollouts

    def count_replayable_steps(self, job: Job) -> int | None:
        """Return how many leading steps of `job` the store can replay, or None if it holds all.

        Nothing is called, scored or stored.
        """
        traces: list[StepTrace] = []
        try:
            self._run_workflow(job, self._replay_executor, traces.append)
        except CacheMiss, MemoMiss:
            return sum(not trace.inner for trace in traces)
        return None

    def _restore_chunk(self, jobs: Sequence[Job]) -> list[Rollout] | None:
        if not (self._checkpoints and self._truncation_monitor.is_done):
            return None  # the monitor has yet to read some replies
        rollouts = self._checkpoints.restore_batch(jobs)
        for _ in rollouts or ():
            self.on_rollout()
        return rollouts

    def _save_checkpoints(self, jobs: Sequence[Job], executed: Sequence[_JobResult]) -> None:
        """`executed` holds the results of the leading `jobs`."""
        for start in range(0, len(executed), _CHUNK_SIZE):
            chunk = executed[start : start + _CHUNK_SIZE]
            if self._checkpoints and all(result.call_keys is not None for result in chunk):
                self._checkpoints.save_batch(
                    jobs[start : start + len(chunk)],
                    [result.rollout for result in chunk],
                    (key for result in chunk for key in result.call_keys or ()),
                )

    def _store_examples(self, examples: Sequence[Example]) -> None:
        rows = []
        for example in examples:
            if (example.split, example.id) in self._stored_examples:
                continue
            self._stored_examples.add((example.split, example.id))
            rows.append(
                {
                    "split": example.split,
                    "example_id": example.id,
                    "question": example.question,
                    "target": example.target,
                    "cluster": example.cluster,
                    "metadata": example.metadata or {},
                }
            )
        self._store.insert_rows("examples", *rows)

    def _replay_jobs(self, jobs: Sequence[Job]) -> list[_JobResult]:
        """Return the results of the leading `jobs` whose calls and tool results are all stored.

        They do no I/O wait, so one thread and one commit are several times faster than workers.
        """
        executed, rows = [], []
        for job in jobs:
            try:
                result, row = self._execute_job(job, self._replay_executor)
            except CacheMiss, MemoMiss:
                break
            executed.append(result)
            rows.append(row)
            self.on_rollout()
        self._store.insert_rows("rollouts", *rows, replace=True)
        return executed

    def _run_live_job(self, job: Job) -> _JobResult:
        result, row = self._execute_job(job, self._live_executor)
        self._store.insert_rows("rollouts", row, replace=True)
        self.on_rollout()
        return result

    def _execute_job(self, job: Job, executor: StepExecutor) -> tuple[_JobResult, dict[str, Any]]:
        procedure_hash, example = job
        execution = self._run_workflow(job, executor)
        self._truncation_monitor.check_execution(execution, self.model.max_tokens)
        judge = None
        if self.benchmark.rubric:
            judge = Judge(executor.models[JUDGE], executor.memo, self.benchmark.task)
        prediction, answer, outcome, score = self._grade_execution(execution, job, judge)
        rollout = Rollout(
            example,
            prediction,
            answer,
            outcome,
            score.value,
            score.feedback,
            compute_amortized_cost(execution),
            partial(read_steps, self._store, procedure_hash, example),
        )
        replies = [reply for step in execution.steps for _, reply in step.calls]
        replies += judge.completions if judge else ()
        has_failed_call = any(reply.finish == Finish.SERVER_ERROR for reply in replies)
        call_keys = None if has_failed_call else tuple(str(reply.key) for reply in replies)
        row = build_rollout_row(
            procedure_hash, rollout, score.metrics, execution, bool(self.prices)
        )
        return _JobResult(rollout, call_keys), row

    def _run_workflow(
        self, job: Job, executor: StepExecutor, on_step: Callable[[StepTrace], None] | None = None
    ) -> Execution:
        procedure_hash, example = job
        if example.repeat_number > 1:  # the first repeat shares its replies with a plain run
            seed = derive_seed(executor.seed, "repeat", example.repeat_number)
            executor = replace(executor, seed=seed)
        workflow = self._get_workflow(procedure_hash, example.labels)
        return workflow.run(self._build_problem(example), executor, on_step)

    def _build_problem(self, example: Example) -> Problem:
        if not self.benchmark.input_names:
            return example.question
        inputs = example.inputs or {}  # one split may lack a column that another has
        values = {name: inputs.get(name, "") for name in self.benchmark.input_names}
        return {PROBLEM: example.question} | values

    def _grade_execution(self, execution: Execution, job: Job, judge: Judge | None) -> _Verdict:
        procedure_hash, example = job
        if execution.failure:
            return _Verdict(None, None, execution.failure.outcome)
        outputs, schema = execution.steps[-1].outputs, self._get_schema(example.labels)
        prediction = self.benchmark.extract_prediction(outputs, schema)
        if prediction is None or prediction == "":
            return _Verdict(None, None, Outcome.NO_ANSWER)
        compute_score = partial(
            self.benchmark.score_prediction, prediction, example, execution.state, judge
        )
        if self.benchmark.scorer and not self.benchmark.scorer.is_built_in:
            # A user's function may be slow, billed or nondeterministic, so its result is stored.
            key = [procedure_hash, example.split, example.id, prediction]
            score = Score(*self._live_executor.memo.get_or_compute("score", key, compute_score))
        else:
            score = compute_score()
        outcome = Outcome.CORRECT if score.value == 1 else Outcome.WRONG
        return _Verdict(prediction, outputs.get(get_answer_field(schema)), outcome, score)
