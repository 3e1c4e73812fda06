"""One search, from its plan to the best candidate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evoproc.evaluation.budget import Phase
from evoproc.models.base import Model
from evoproc.procedure.model import Procedure
from evoproc.search import selection
from evoproc.search.candidate import BASELINE, INITIAL, START, Candidate
from evoproc.search.candidate_evaluator import CandidateEvaluator
from evoproc.search.context import SearchContext
from evoproc.search.ensemble.selection import EnsembleBuilder
from evoproc.search.offspring import OffspringGenerator
from evoproc.search.plan import SearchPlan
from evoproc.search.rasch import RaschFit
from evoproc.search.settings import BatchShape
from evoproc.search.strategies import STRATEGIES
from evoproc.search.utility import sort_by_utility
from evoproc.store.records import CandidateState

_VALIDATION_SHARE = 0.15
_MIN_VALIDATION_CALLS = 700  # a smaller share would decide nothing, and is better spent exploring


@dataclass(frozen=True)
class Checkpoint:
    generation: int
    incumbent: Candidate
    reference: Candidate  # the best of the starts and baselines


@dataclass(frozen=True)
class SearchResult:
    best: Procedure
    front: list[Procedure]
    best_per_model: dict[str | None, Procedure]  # each model's best single call
    evolved: dict[str, Procedure]  # by a start's hash: its best descendant, or else itself
    rejection_counts: dict[str, int]  # of proposals, by reason


def run_search(
    plan: SearchPlan,
    evaluator: CandidateEvaluator,
    proposer: Model | None,
    expected_call_count: float,
    shape: BatchShape,
    on_checkpoint: Callable[[Checkpoint], None] | None = None,
) -> SearchResult:
    """Explore on training examples, then choose. With no `proposer`, the solver proposes."""
    settings, cost_cap = plan.settings, plan.settings.cost_cap
    user_starts = evaluator.add_candidates(plan.user_starts, START)
    for start in user_starts:
        start.is_written = True
    baselines = evaluator.add_candidates(plan.baseline_starts, START)
    baselines += evaluator.add_candidates(plan.baselines, BASELINE)
    population = baselines + evaluator.add_candidates(plan.initial_population, INITIAL)
    reference_candidates = user_starts + baselines
    offspring = OffspringGenerator(
        evaluator,
        proposer or evaluator.evaluator.model,
        settings,
        plan.demo_pool,
        plan.retrieval_pool,
        plan.weights,
        plan.models,
        plan.tools,
    )
    max_voters = settings.population + len(plan.models) - 1
    builder = EnsembleBuilder(evaluator, settings.ensemble, plan.constraints, cost_cap, max_voters)

    def add_ensembles(candidates: Sequence[Candidate], fit: RaschFit | None) -> list[Candidate]:
        ensembles = (
            builder.build_ensembles(candidates, fit) if plan.builds_ensembles and fit else []
        )
        evaluator.set_state(CandidateState.EVICTED, *ensembles)
        return sort_by_utility([*candidates, *ensembles], cost_cap)

    def report_checkpoint(candidates: Sequence[Candidate], fit: RaschFit | None) -> None:
        if on_checkpoint and candidates:
            incumbent = add_ensembles(candidates, fit)[0]
            reference = max(
                reference_candidates,
                key=lambda candidate: (bool(candidate.train), candidate.estimated_accuracy),
            )
            evaluator.save_records()
            on_checkpoint(Checkpoint(evaluator.generation, incumbent, reference))

    evaluator.budget.begin_phase(
        Phase.EXPLORE, reserved_share=_get_validation_share(plan, expected_call_count)
    )
    context = SearchContext(
        evaluator,
        offspring,
        settings,
        plan.scoring,
        shape,
        plan.seed,
        user_starts,
        population,
        report_checkpoint,
    )
    singles, fit = STRATEGIES[settings.strategy](context)
    eligible = add_ensembles(singles, fit) if singles else reference_candidates[:1]

    evaluator.budget.begin_phase(Phase.VALIDATE)
    finalists = selection.select_finalists(eligible, cost_cap)
    selection.validate_finalists(evaluator, finalists, plan.validation)
    best = selection.select_best_candidate(finalists, cost_cap)
    evaluator.set_state(CandidateState.FINALIST, *finalists)
    evaluator.set_state(CandidateState.CHAMPION, best)
    evaluator.save_records(*evaluator.candidates.values())
    evaluator.budget.remove_limits()

    def find_best_descendant(start: Candidate) -> Candidate:
        singles = (candidate for candidate in (best, *eligible) if not candidate.is_ensemble)
        return next((candidate for candidate in singles if candidate.lineage[0] is start), start)

    best_per_model = selection.find_best_per_model(evaluator.candidates.values())
    return SearchResult(
        best.procedure,
        [
            candidate.procedure
            for candidate in selection.compute_pareto_front(eligible, best, cost_cap)
        ],
        {name: candidate.procedure for name, candidate in best_per_model.items()},
        {start.hash: find_best_descendant(start).procedure for start in user_starts},
        dict(offspring.rejection_counts.most_common()),
    )


def _get_validation_share(plan: SearchPlan, expected_call_count: float) -> float:
    is_enough = _MIN_VALIDATION_CALLS <= _VALIDATION_SHARE * expected_call_count < math.inf
    return _VALIDATION_SHARE if is_enough and plan.validation else 0.0
