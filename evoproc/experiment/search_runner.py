"""Running a job's search in a session, with its progress and its best procedure so far."""

import logging
from dataclasses import replace
from functools import partial

from evoproc.analysis.exports import write_best
from evoproc.analysis.prices import SINGLE_MODEL_SUFFIX
from evoproc.analysis.text_format import summarize_procedure
from evoproc.experiment.config import NO_EVOLUTION
from evoproc.experiment.job import EVOLVED_SUFFIX, Job
from evoproc.experiment.session import Session
from evoproc.models.base import Backend
from evoproc.procedure.model import Procedure
from evoproc.search.candidate_evaluator import CandidateEvaluator
from evoproc.search.loop import Checkpoint, SearchResult, run_search
from evoproc.search.per_problem.evolution import evolve_per_problem
from evoproc.search.plan import SearchPlan
from evoproc.search.settings import BatchShape
from evoproc.store.database import Store
from evoproc.store.memo import StoredMemo
from evoproc.store.metadata import IncumbentRecord
from evoproc.tasks.baselines import build_cot
from evoproc.workflow.step_executor import StepExecutor

log = logging.getLogger("evoproc")


def find_best_procedures(
    session: Session, job: Job, proposer: Backend | None
) -> tuple[list[Procedure], dict[str, Procedure]]:
    """Return the procedure for each test example of `job`, and by name the others to test."""
    _show_progress(session, 0)
    # Kept from the first command, so that a raised budget or another concurrency changes nothing.
    shape = job.config.search.choose_batch_shape(
        job.expected_call_count, session.setup.backends.concurrency
    )
    shape = BatchShape(*session.store.meta.get("batch_shape", shape))
    session.store.set_meta(batch_shape=shape)
    others: dict[str, Procedure] = {}
    if job.plan:
        result = _run_search(session, job, job.plan, proposer, shape)
        procedures, others = (
            [result.best] * len(job.test_examples),
            _list_extra_procedures(result, job),
        )
    else:
        procedures = _run_per_problem_search(session, job, shape.minibatch_size)
    _show_progress(session, 1)
    session.store.set_meta(search_charged=session.budget.charged.to_dict())
    if job.plan and NO_EVOLUTION in job.config.test.baselines:
        others[NO_EVOLUTION] = _run_control_search(session, job, job.plan, shape)
    return procedures, others


def _list_extra_procedures(result: SearchResult, job: Job) -> dict[str, Procedure]:
    others, config = _name_evolved_procedures(result, job), job.config
    if config.test.each_model and len(config.names) > 1:
        for name in config.names:
            default = build_cot().with_default_model(name)
            others[(name or "model") + SINGLE_MODEL_SUFFIX] = result.best_per_model.get(
                name, default
            )
    if config.test.front:
        others |= {f"front {number}": procedure for number, procedure in enumerate(result.front, 1)}
    return others


def _name_evolved_procedures(result: SearchResult, job: Job) -> dict[str, Procedure]:
    return {
        name + EVOLVED_SUFFIX: result.evolved[start.hash]
        for name, start in job.named_starts.items()
    }


def _show_progress(session: Session, share: float) -> None:
    session.report_progress("search", 100 * share, 100)


def _make_evaluator(
    session: Session, job: Job, stage: str, store: Store | None
) -> CandidateEvaluator:
    open_splits = {"train": job.benchmark.train, "validation": job.benchmark.validation}
    evaluator = session.create_evaluator(replace(job.benchmark, splits=open_splits))
    evaluator.on_rollout = lambda: session.report_progress(
        stage, 100 * session.budget.share_used, 100
    )
    return CandidateEvaluator(evaluator, session.budget, store, job.config.default_name)


def _run_search(
    session: Session, job: Job, plan: SearchPlan, proposer: Backend | None, shape: BatchShape
) -> SearchResult:
    result = run_search(
        plan,
        _make_evaluator(session, job, "search", session.store),
        session.create_cached_model(proposer) if proposer else None,
        job.expected_call_count,
        shape,
        on_checkpoint=partial(_record_checkpoint, session),
    )
    session.store.set_meta(
        front=[procedure.hash for procedure in result.front],
        champion=result.best.hash,
        evolved={
            name: procedure.hash
            for name, procedure in _name_evolved_procedures(result, job).items()
        },
        rejected_proposals=result.rejection_counts,
    )
    _write_best_procedure(session, result.best)
    return result


def _run_control_search(
    session: Session, job: Job, plan: SearchPlan, shape: BatchShape
) -> Procedure:
    with session.open_control_search() as control:
        evaluator = _make_evaluator(control, job, NO_EVOLUTION, store=None)
        return run_search(
            plan.without_evolution(), evaluator, None, job.expected_call_count, shape
        ).best


def _write_best_procedure(session: Session, procedure: Procedure) -> None:
    benchmark = session.setup.benchmark
    completed = procedure.but(task=benchmark.task, answer=benchmark.answer)
    write_best(completed, session.run_directory, benchmark.name)


def _record_checkpoint(session: Session, checkpoint: Checkpoint) -> None:
    incumbent, reference = checkpoint.incumbent, checkpoint.reference
    record: IncumbentRecord = {"hash": incumbent.hash, "tokens": session.budget.charged.tokens}
    history = session.store.meta.get("incumbents", [])
    if history and history[-1]["tokens"] >= record["tokens"]:  # this is only a replay
        return
    session.store.set_meta(incumbents=[*history, record])
    _write_best_procedure(session, incumbent.procedure)
    log.info(
        "generation %d: the incumbent is %s; estimated %.0f%%, %+.0f points on %s",
        checkpoint.generation,
        summarize_procedure(incumbent.procedure),
        100 * incumbent.estimated_accuracy,
        100 * (incumbent.estimated_accuracy - reference.estimated_accuracy),
        reference.procedure.name or "your start",
    )


def _run_per_problem_search(session: Session, job: Job, minibatch_size: int) -> list[Procedure]:
    backend = session.setup.backends.default
    return evolve_per_problem(
        [example.question for example in job.test_examples],
        StepExecutor(
            {None: session.create_cached_model(backend)},
            session.setup.seed,
            memo=StoredMemo(session.store),
        ),
        backend.concurrency,
        session.budget,
        job.config.search,
        minibatch_size,
        on_batch=partial(_show_progress, session),
    )
