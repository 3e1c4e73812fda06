"""Choosing cascades over candidates that are already evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from pydantic import NonNegativeFloat

from evoproc.common.config_model import ConfigModel
from evoproc.evaluation.cost import Cost
from evoproc.procedure.model import Procedure
from evoproc.search.candidate import ENSEMBLE, Candidate
from evoproc.search.candidate_evaluator import CandidateEvaluator
from evoproc.search.ensemble.answer_constraints import AnswerConstraints
from evoproc.search.ensemble.cascades import MAX_VOTERS, build_cascade, may_vote
from evoproc.search.ensemble.escalation import generate_escalations
from evoproc.search.ensemble.estimation import CascadeEstimate, CascadeEstimator
from evoproc.search.ensemble.gating import GateSpec, estimate_gates
from evoproc.search.ensemble.response_matrix import ResponseMatrix
from evoproc.search.rasch import RaschFit
from evoproc.search.utility import UtilityFunction, is_across_prices

_VOTE_MARGINS = (2, 3)
_LOWER_BOUND_Z = 2


class EnsembleSettings(ConfigModel):
    """How voters are chosen.

    Args:
        similarity_penalty: The accuracy that an exact copy of an earlier voter is penalized by.
        max_similarity: Of a voter's errors to an earlier voter's. A near copy would vote twice.
    """

    similarity_penalty: NonNegativeFloat = 0.3
    max_similarity: NonNegativeFloat = 0.6


@dataclass(frozen=True)
class CascadeSpec:
    voters: tuple[Candidate, ...]
    margin: int
    escalates: bool = False  # its last voter is a stronger model, which wins a tie

    def build_procedure(self, accept: str | None) -> Procedure:
        voters = [voter.procedure for voter in self.voters]
        return build_cascade(voters, self.margin, accept, self.escalates)


@dataclass(frozen=True)
class EnsembleBuilder:
    evaluator: CandidateEvaluator
    settings: EnsembleSettings
    constraints: AnswerConstraints
    cost_cap: Cost
    max_voters: int

    def build_ensembles(self, candidates: Sequence[Candidate], fit: RaschFit) -> list[Candidate]:
        """Return the best cascade within the cost cap, and the cheapest for the Pareto front."""
        examples = fit.examples[: fit.answered_count]
        responses = ResponseMatrix.from_candidates(list(fit.ability), examples, self.constraints)
        # An ensemble has one demo pool, so those that retrieve from another cannot be in it.
        pool = next(
            (
                candidate.procedure.demo_pool
                for candidate in candidates
                if candidate.procedure.retrieves
            ),
            None,
        )
        candidates = [
            candidate
            for candidate in candidates
            if not candidate.procedure.retrieves or candidate.procedure.demo_pool == pool
        ]
        estimates: dict[CascadeSpec | GateSpec, CascadeEstimate] = {}
        voters = self.select_voters(candidates, responses)
        estimates.update(_estimate_cascades(voters, fit, responses).items())
        estimates.update(estimate_gates(candidates, fit))
        utility = UtilityFunction.from_candidates(candidates)

        def compute_utility(spec: CascadeSpec | GateSpec) -> float:
            accuracy, training = estimates[spec]
            return utility.compute_utility(accuracy, training.cost, len(spec.voters))

        allowed = [
            spec for spec in estimates if estimates[spec].training.cost.is_within(self.cost_cap)
        ]
        if not allowed:
            return []
        cheapest = min(allowed, key=lambda spec: estimates[spec].training.cost.expense)
        specs = dict.fromkeys([max(allowed, key=compute_utility), cheapest])
        return [self._add_cascade(spec, estimates[spec]) for spec in specs]

    def select_voters(
        self, candidates: Sequence[Candidate], responses: ResponseMatrix
    ) -> tuple[Candidate, ...]:
        """Return the best first, then each time the one with the largest marginal gain.

        A voter gains by its utility, and by not repeating the errors of those before it. Ranking
        by the vote's own score would overfit the few training examples.
        """
        settings, utility = self.settings, UtilityFunction.from_candidates(candidates)
        utilities = {
            candidate: utility(candidate)
            for candidate in candidates
            if may_vote(candidate.procedure)
        }
        similarity = dict.fromkeys(utilities, 0.0)  # of each remaining candidate to any voter
        voters: list[Candidate] = []

        def compute_gain(candidate: Candidate) -> float:
            return utilities[candidate] - settings.similarity_penalty * similarity[candidate]

        while similarity and len(voters) < min(self.max_voters, MAX_VOTERS):
            voters.append(chosen := max(similarity, key=compute_gain))
            updated = {
                candidate: max(value, _measure_similarity(candidate, chosen, responses))
                for candidate, value in similarity.items()
                if candidate is not chosen
            }
            similarity = {
                candidate: value
                for candidate, value in updated.items()
                if value <= settings.max_similarity
            }
        return tuple(voters)

    def _add_cascade(self, spec: CascadeSpec | GateSpec, estimate: CascadeEstimate) -> Candidate:
        procedure = spec.build_procedure(self.constraints.condition)
        added = self.evaluator.add_candidate(procedure, ENSEMBLE, spec.voters)
        cascade = added or self.evaluator.candidates[procedure.hash]
        cascade.estimated_accuracy, cascade.summary = estimate
        cascade.tokens_searched = cascade.tokens_searched or self.evaluator.budget.charged.tokens
        return cascade


def _measure_similarity(first: Candidate, second: Candidate, responses: ResponseMatrix) -> float:
    """Two that read their answers from the same calls are copies, whatever they answer."""
    if not _hash_deciding_prompts(first).isdisjoint(_hash_deciding_prompts(second)):
        return 1.0
    row, column = responses.get_columns([first, second])
    return float(responses.error_similarity[row, column])


@lru_cache(maxsize=256)
def _hash_deciding_prompts(candidate: Candidate) -> frozenset[str]:
    steps = [step for step in candidate.procedure.steps if step.calls_model]
    deciding = [step for step in steps if step.outputs_an_answer or step.sampling_temperature]
    return frozenset(step.prompt_hash for step in (*deciding, *steps[-1:]))


def _estimate_cascades(
    voters: tuple[Candidate, ...], fit: RaschFit, responses: ResponseMatrix
) -> dict[CascadeSpec, CascadeEstimate]:
    """Estimate every cascade over a prefix of `voters`, or across prices the escalations."""
    if len(voters) <= min(_VOTE_MARGINS):
        return {}
    escalations = list(
        generate_escalations(voters, partial(fit.estimate_accuracy, z=-_LOWER_BOUND_Z))
    )
    if is_across_prices(voters) and escalations:
        return {
            CascadeSpec(chosen, margin, escalates=True): CascadeEstimator(
                chosen, fit, responses, escalates=True
            ).estimate_cascade(len(chosen), margin)
            for chosen, margin in escalations
        }
    estimator = CascadeEstimator(voters, fit, responses)
    return {
        CascadeSpec(voters[:size], margin): estimator.estimate_cascade(size, margin)
        for margin in _VOTE_MARGINS
        for size in range(2 * margin - 1, len(voters) + 1)  # fewer could never reach that margin
    }
