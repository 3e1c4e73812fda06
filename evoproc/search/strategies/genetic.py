"""A plain generational genetic algorithm with the default strategy's operators, as a control."""

import contextlib
import itertools
from functools import partial
from random import Random

from evoproc.common.seeds import derive_rng
from evoproc.evaluation.budget import BudgetExhausted
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.search.candidate import Candidate
from evoproc.search.context import SearchContext
from evoproc.search.offspring import Proposal
from evoproc.search.operators.registry import OPERATORS
from evoproc.store.records import CandidateState

_MINIBATCH_COUNT = 3  # every candidate is evaluated on this many
_MAX_PROPOSAL_ROUNDS = 12  # for proposals that give no new candidate


def run_search(context: SearchContext) -> tuple[list[Candidate], None]:
    algorithm = _GeneticAlgorithm(context)
    with contextlib.suppress(BudgetExhausted):
        for generation in itertools.islice(itertools.count(), context.settings.generations):
            context.evaluator.generation = generation
            algorithm.run_generation()
    return algorithm.population, None


class _GeneticAlgorithm:
    def __init__(self, context: SearchContext) -> None:
        self.population: list[Candidate] = []  # the best first
        self._context = context
        self._initial = [*context.user_starts, *context.initial_population]
        self._rates = context.settings.genetic
        self._examples = context.examples[: _MINIBATCH_COUNT * context.shape.minibatch_size]

    def run_generation(self) -> None:
        evaluator, settings = self._context.evaluator, self._context.settings
        elite = self.population[: self._rates.elitism]
        new_candidates = list(self._initial)
        if self.population:
            new_candidates = self._generate_offspring(max(1, settings.population - len(elite)))
        while new_candidates and not evaluator.can_afford(
            dict.fromkeys(new_candidates, self._examples)
        ):
            evaluator.set_state(CandidateState.NO_BUDGET, new_candidates.pop())
        if not new_candidates:
            raise BudgetExhausted
        evaluator.evaluate_batch(dict.fromkeys(new_candidates, self._examples))

        evaluator.set_state(CandidateState.EVICTED, *self.population)
        members = [*elite, *new_candidates]
        # Fitted and not counted: a candidate is not scored on the examples that are its demos.
        settings.estimator.fit_model(members, self._examples)
        self.population = sorted(members, key=lambda member: -member.estimated_accuracy)
        evaluator.set_state(CandidateState.SURVIVED, *self.population)
        self._context.on_checkpoint(self.population, None)

    def _generate_offspring(self, count: int) -> list[Candidate]:
        evaluator, offspring = self._context.evaluator, self._context.offspring
        children: list[Candidate] = []
        for round_index in range(_MAX_PROPOSAL_ROUNDS if offspring.weights else 0):
            rng_at = partial(derive_rng, self._context.seed, evaluator.generation, round_index)
            proposals = [
                self._draw_proposal(rng_at(index), count - index <= self._rates.immigrants)
                for index in range(len(children), count)
            ]
            if proposals:
                workers = evaluator.evaluator.workers
                evaluator.evaluate_batch(
                    {}, partial(map_in_parallel, offspring.run_operators, proposals, workers)
                )
                children += filter(None, map(offspring.add_child, proposals))
        return children

    def _draw_proposal(self, rng: Random, is_immigrant: bool) -> Proposal:
        """An immigrant is a mutant of an initial candidate."""
        weights, rates = self._context.offspring.weights, self._rates
        parent, mate = self._run_tournament(rng), self._run_tournament(rng)
        operators = []
        if is_immigrant:
            parent = mate = rng.choice(self._initial)
        elif rng.random() < rates.crossover_rate:
            operators += [name for name in weights if OPERATORS[name].is_crossover]
        if is_immigrant or rng.random() < rates.mutation_rate:
            operators += rng.choices(list(weights), list(weights.values()))
        return Proposal(operators, (parent, mate), list(parent.train.values()), rng)

    def _run_tournament(self, rng: Random) -> Candidate:
        sample = rng.choices(self.population, k=self._rates.tournament)
        return max(sample, key=lambda candidate: candidate.estimated_accuracy)
