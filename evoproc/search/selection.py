"""From the eligible candidates to the Pareto front, the finalists and the best candidate."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from evoproc.evaluation.budget import BudgetExhausted
from evoproc.evaluation.cost import Cost
from evoproc.search.candidate import START, Candidate
from evoproc.search.candidate_evaluator import CandidateEvaluator
from evoproc.search.utility import UtilityFunction, sort_by_utility
from evoproc.tasks.benchmark import Example

_MIN_FRONT_EXAMPLES = 12  # on fewer, being on the front is mostly chance
_MIN_VALIDATION_EXAMPLES = 100  # fewer cannot separate close finalists
_ESTIMATE_WEIGHT = 200  # an `estimated_accuracy` weighs as much as this many validation examples
_VALIDATION_BATCH_SIZE = 64  # a budget in minutes is checked between batches


def compute_pareto_front(
    candidates: Sequence[Candidate], best: Candidate, cost_cap: Cost
) -> list[Candidate]:
    """Return those that no other beats in both estimated accuracy and cost, the cheapest first."""
    eligible = [
        candidate
        for candidate in candidates
        if candidate.cost.is_within(cost_cap)
        and candidate.summary.example_count >= _MIN_FRONT_EXAMPLES
    ]
    front: list[Candidate] = []
    for candidate in sorted(
        [best, *eligible],
        key=lambda candidate: (candidate.cost.expense, -candidate.estimated_accuracy),
    ):
        if not front or candidate.estimated_accuracy > front[-1].estimated_accuracy:
            front.append(candidate)
    return front


def find_best_per_model(candidates: Iterable[Candidate]) -> dict[str | None, Candidate]:
    """Return each model's best candidate of one call, whatever the cost cap."""
    by_model = defaultdict(list)
    for candidate in candidates:
        steps = candidate.procedure.steps
        if candidate.train and len(steps) == 1 and steps[0].samples == 1 and steps[0].calls_model:
            by_model[steps[0].model].append(candidate)
    return {
        name: max(group, key=UtilityFunction.from_candidates(group))
        for name, group in by_model.items()
    }


def select_finalists(candidates: Sequence[Candidate], cost_cap: Cost) -> list[Candidate]:
    """Return the two best, the best that is no ensemble, and the best start."""
    ranked = sort_by_utility(candidates, cost_cap)
    singles = [candidate for candidate in ranked if not candidate.is_ensemble]
    starts = [candidate for candidate in ranked if candidate.operator == START]
    return list(dict.fromkeys([*ranked[:2], *singles[:1], *starts[:1]]))


def validate_finalists(
    evaluator: CandidateEvaluator, finalists: Sequence[Candidate], examples: Sequence[Example]
) -> None:
    """Evaluate all `finalists` on the same `examples`, if the budget covers enough to decide."""
    usable = [
        example
        for example in examples
        if all(finalist.may_be_scored_on(example) for finalist in finalists)
    ]
    minimum = dict.fromkeys(finalists, usable[:_MIN_VALIDATION_EXAMPLES])
    if len(finalists) < 2 or not evaluator.can_afford(minimum):
        return
    with contextlib.suppress(BudgetExhausted):
        for start in range(0, len(usable), _VALIDATION_BATCH_SIZE):
            batch = usable[start : start + _VALIDATION_BATCH_SIZE]
            evaluator.evaluate_batch(dict.fromkeys(finalists, batch))


def select_best_candidate(finalists: Sequence[Candidate], cost_cap: Cost) -> Candidate:
    """Return the best by utility, corrected by the validation examples that all have answered."""
    shared_ids = [
        key
        for key in finalists[0].validation
        if all(key in finalist.validation for finalist in finalists)
    ]
    utility = UtilityFunction.from_candidates(finalists)

    def compute_rank(finalist: Candidate) -> tuple[bool, float]:
        residual = sum(
            finalist.validation[key].score - finalist.estimated_accuracy for key in shared_ids
        )
        correction = residual / (len(shared_ids) + _ESTIMATE_WEIGHT)
        return finalist.cost.is_within(cost_cap), utility(finalist) + correction

    return max(finalists, key=compute_rank)
