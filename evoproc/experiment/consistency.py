"""Which prompt the `self-consistency` baseline samples."""

from collections.abc import Sequence

from evoproc.experiment.session import Session
from evoproc.procedure.model import Procedure
from evoproc.tasks.baselines import build_consistency_base, build_cot, list_unscored_examples
from evoproc.tasks.benchmark import Example
from evoproc.tasks.splitting import remove_demo_examples

_MAX_PILOT_EXAMPLES = 100


def select_consistency_base(session: Session, scored: Sequence[Example]) -> Procedure:
    """Return the better of `few-shot` and `cot` on training examples outside `scored`.

    Both answer as many as `scored` has, up to `_MAX_PILOT_EXAMPLES`. A tie goes to `few-shot`.
    """
    benchmark, default_model = session.setup.benchmark, session.setup.backends.default_name
    bases = [build_consistency_base(benchmark, session.setup.seed, scored), build_cot()]
    examples = remove_demo_examples(list_unscored_examples(benchmark, scored), bases)
    examples = examples[: min(_MAX_PILOT_EXAMPLES, len(scored))]
    evaluator = session.create_evaluator(benchmark)

    def compute_total_score(base: Procedure) -> float:
        procedure_hash = evaluator.register_procedure(base.with_default_model(default_model))
        rollouts = evaluator.run_jobs([(procedure_hash, example) for example in examples])
        return sum(rollout.score for rollout in rollouts)

    return max(bases, key=compute_total_score)
