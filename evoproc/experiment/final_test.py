"""The final test: the best candidate, the starts and the baselines on held-out examples."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from evoproc.experiment.config import CONSISTENCY
from evoproc.experiment.consistency import select_consistency_base
from evoproc.experiment.job import Job
from evoproc.experiment.session import NamedJob, Session
from evoproc.procedure.model import MAX_SAMPLES, Procedure
from evoproc.store import queries
from evoproc.tasks.baselines import build_self_consistency
from evoproc.tasks.benchmark import Example

_MIN_SAMPLES = 3  # the smallest number in which a majority can overrule a sample
# With an expensive best candidate, a free default model would otherwise get unbounded samples.
_MAX_MULTI_MODEL_SAMPLES = 15


def run_final_test(
    session: Session,
    job: Job,
    best_procedures: Sequence[Procedure],
    extra_procedures: Mapping[str, Procedure],
) -> None:
    """Store the results of the best procedures and the reference procedures.

    Args:
        session: The run.
        job: Its test examples, variants, starts and baselines.
        best_procedures: One for each test example. A variant uses that of its source example.
        extra_procedures: Other results of the search to test, by name.
    """
    references = {**job.reference_procedures, **extra_procedures}
    consistency_base = None
    if CONSISTENCY in job.config.test.baselines:
        consistency_base = select_consistency_base(session, job.test_examples)
        references[str(consistency_base.name)] = consistency_base  # its cost sets the sample count

    pairs = list(zip(best_procedures, job.test_examples, strict=True))
    jobs = [("best", procedure, example) for procedure, example in pairs]
    jobs += _list_jobs(references, job.test_examples)
    expenses: dict[str, float] = defaultdict(float)
    for (name, _, _), rollout in zip(jobs, session.score_jobs("test", jobs), strict=True):
        expenses[name] += rollout.cost.expense

    if consistency_base:
        sample_count = _choose_sample_count(session, job, str(consistency_base.name), expenses)
        baseline = {CONSISTENCY: build_self_consistency(consistency_base, sample_count)}
        session.score_jobs(CONSISTENCY, _list_jobs(baseline, job.test_examples))
        references |= baseline

    if job.variants:
        best_by_id = {example.id: procedure for procedure, example in pairs}
        jobs = [("best", best_by_id[str(variant.cluster)], variant) for variant in job.variants]
        session.score_jobs("variants", jobs + _list_jobs(references, job.variants))


def _choose_sample_count(
    session: Session, job: Job, base_name: str, expenses: Mapping[str, float]
) -> int:
    """Return the number of samples of `base_name` that cost as much as the best procedure."""
    if job.plan:
        cost_ratio = max(1.0, expenses["best"]) / max(1.0, expenses[base_name])
    else:  # a per-problem search is part of the cost of each answer
        base_tokens = max(1.0, queries.sum_result_tokens(session.store, base_name))
        cost_ratio = session.store.meta["search_charged"]["tokens"] / base_tokens
    max_samples = MAX_SAMPLES if len(job.config.names) == 1 else _MAX_MULTI_MODEL_SAMPLES
    return min(max_samples, max(_MIN_SAMPLES, round(cost_ratio)))


def _list_jobs(procedures: Mapping[str, Procedure], examples: Sequence[Example]) -> list[NamedJob]:
    return [
        (name, procedure, example) for name, procedure in procedures.items() for example in examples
    ]
