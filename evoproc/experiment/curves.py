"""A learning curve: earlier incumbents on the held-out questions, after the search has ended."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from evoproc.analysis.stored_run import StoredRun
from evoproc.experiment.session import Session
from evoproc.store.metadata import CurvePoint
from evoproc.tasks.benchmark import Example


def score_curve(session: Session, point_count: int, examples: Sequence[Example]) -> None:
    """Score the incumbents of `session` on `examples`, at `point_count` equal shares of its tokens.

    The last point is the champion. A share at which there was no incumbent yet has no point.
    """
    run = StoredRun(session.run_directory)
    search_tokens = run.meta["search_charged"]["tokens"]
    evaluator = session.create_evaluator(session.setup.benchmark)
    has_grid_tasks = session.setup.benchmark.has_grid_tasks
    curve: list[CurvePoint] = []
    for index in range(point_count):
        share = (index + 1) / point_count
        tokens = share * search_tokens
        incumbents = reversed(run.meta.get("incumbents", []))
        incumbent_hash = next(
            (item["hash"] for item in incumbents if item["tokens"] <= tokens), None
        )
        stored_hash = run.best_hash if share == 1 else incumbent_hash
        if stored_hash is None:
            continue
        procedure_hash = evaluator.register_procedure(run.procedures[stored_hash])
        session.report_progress("curve", index, point_count)
        rollouts = evaluator.run_jobs([(procedure_hash, example) for example in examples])
        scores = defaultdict(list)  # ARC-AGI's score is a mean over tasks
        for position, rollout in enumerate(rollouts):
            scores[rollout.example.cluster if has_grid_tasks else position].append(rollout.score)
        accuracy = fmean(map(fmean, scores.values()))
        curve.append(
            {"share": share, "tokens": tokens, "hash": procedure_hash, "accuracy": accuracy}
        )
    session.report_progress("curve", point_count, point_count)
    session.store.set_meta(curve=curve)
