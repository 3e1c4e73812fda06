"""The candidates of one search, and their evaluation within its budget. It has no test example."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from evoproc.evaluation.budget import Budget, BudgetExhausted
from evoproc.evaluation.estimate import CostEstimator, Work
from evoproc.evaluation.evaluator import Evaluator
from evoproc.evaluation.parallel import run_with_background
from evoproc.evaluation.rollouts import Rollout
from evoproc.procedure.diagnostics import check
from evoproc.procedure.model import Procedure
from evoproc.search.candidate import Candidate
from evoproc.store.database import Store
from evoproc.store.records import CandidateState
from evoproc.tasks.benchmark import Example

Job = tuple[Candidate, Example]
Assignments = Mapping[Candidate, Iterable[Example]]  # the examples to evaluate each candidate on


class CandidateEvaluator:
    def __init__(
        self,
        evaluator: Evaluator,
        budget: Budget,
        store: Store | None,
        default_model: str | None = None,
    ) -> None:
        """`store` takes the candidates' records. A control search passes None."""
        self.evaluator = evaluator
        self.budget = budget
        self.candidates: dict[str, Candidate] = {}  # by hash
        self.generation = 0
        self._store = store
        self._default_model = default_model
        self._cost_estimator = CostEstimator(evaluator.prices)
        self._unsaved: dict[Candidate, None] = {}
        self._attempt_counts: Counter[str] = Counter()  # by example id
        self._solved_ids: set[str] = set()

    def count_failed_attempts(self, example: Example) -> int:
        """Return how many candidates have answered `example`, or 0 if any has scored on it."""
        return 0 if example.id in self._solved_ids else self._attempt_counts[example.id]

    def find_candidate(self, procedure: Procedure) -> Candidate | None:
        return self.candidates.get(self._complete_procedure(procedure).hash)

    def _complete_procedure(self, procedure: Procedure) -> Procedure:
        """Name its inputs and all its models, so that it means the same under any config."""
        if input_names := self.evaluator.benchmark.input_names:
            procedure = procedure.but(inputs=input_names)
        return procedure.with_default_model(self._default_model)

    def add_candidate(
        self, procedure: Procedure, operator: str, parents: Sequence[Candidate] = ()
    ) -> Candidate | None:
        """Return a new candidate, or None if `procedure` cannot run or is known."""
        procedure = self._complete_procedure(procedure)
        if self.find_candidate(procedure) or any(
            diagnostic.fatal for diagnostic in check(procedure)
        ):
            return None
        if not procedure.retrieves:
            procedure = procedure.but(demo_pool=None)
        if parents:
            procedure = procedure.but(name=None)  # the name was its parent's
        candidate = Candidate(
            number=len(self.candidates),
            procedure=procedure,
            hash=self.evaluator.register_procedure(procedure),
            operator=operator,
            parents=tuple(parents),
            generation=self.generation,
        )
        self.candidates[candidate.hash] = candidate
        self._unsaved[candidate] = None
        return candidate

    def add_candidates(self, procedures: Iterable[Procedure], operator: str) -> list[Candidate]:
        added = [self.add_candidate(procedure, operator) for procedure in procedures]
        return [candidate for candidate in added if candidate]

    def estimate_dollars(self, candidate: Candidate, example: Example) -> float:
        """Return the price of `candidate` on `example` before any rollout; 0 without prices."""
        prices = self.evaluator.prices
        steps = candidate.step_estimates if prices else ()
        return sum(step.estimate_cost(example, prices).dollars for step in steps)

    def can_afford(self, assignments: Assignments) -> bool:
        return self._can_afford(_list_jobs(assignments))

    def evaluate_batch(
        self, assignments: Assignments, background: Callable[[], object] | None = None
    ) -> None:
        """Run the part of `assignments` that the budget covers, and `background` beside it.

        Raises `OverBudget` if the budget covers none of it.
        """
        requested = _list_jobs(assignments)
        # A candidate's jobs stay together, so that an engine computes its demos once. Those of the
        # most calls start first, so that the server is full until the batch ends.
        jobs = sorted(
            self._get_affordable_prefix(requested),
            key=lambda job: (-len(job[0].step_estimates), job[0].number),
        )
        if requested and not jobs:
            raise BudgetExhausted
        charged_before = self.budget.charged
        hashed = [(candidate.hash, example) for candidate, example in jobs]
        rollouts = self.budget.run_batch(
            lambda: run_with_background(lambda: self.evaluator.run_jobs(hashed), background)
        )
        if jobs:
            self._cost_estimator.record_actual_cost(
                self._list_work(jobs), self.budget.charged - charged_before
            )

        by_candidate: dict[Candidate, list[Rollout]] = defaultdict(list)
        for (candidate, _), rollout in zip(jobs, rollouts, strict=True):
            by_candidate[candidate].append(rollout)
            self._attempt_counts[rollout.example.id] += 1
            if rollout.score:
                self._solved_ids.add(rollout.example.id)
        for candidate, new_rollouts in by_candidate.items():
            candidate.add_rollouts(new_rollouts)
            candidate.tokens_searched = candidate.tokens_searched or self.budget.charged.tokens
            self._unsaved[candidate] = None

    def _can_afford(self, jobs: Sequence[Job]) -> bool:
        return self.budget.can_afford(self._cost_estimator.estimate_cost(self._list_work(jobs)))

    def _list_work(self, jobs: Sequence[Job]) -> Work:
        """Return the calls of `jobs` for the cost estimator, including those of a judge."""
        judges = self.evaluator.judge_estimates
        estimates = {
            candidate: [
                *candidate.step_estimates,
                *(replace(judge, prompt_key=candidate.hash) for judge in judges),
            ]
            for candidate in dict(jobs)
        }
        return ((estimates[candidate], example) for candidate, example in jobs)

    def _get_affordable_prefix(self, jobs: list[Job]) -> list[Job]:
        if self._can_afford(jobs):
            return jobs
        sizes = range(1, len(jobs))
        return jobs[: bisect.bisect(sizes, False, key=lambda n: not self._can_afford(jobs[:n]))]

    def set_state(self, state: CandidateState, *candidates: Candidate) -> None:
        for candidate in candidates:
            candidate.state = state
            self._unsaved[candidate] = None

    def save_records(self, *extra_candidates: Candidate) -> None:
        """Store the candidates that have changed since the last call, and `extra_candidates`."""
        is_priced = bool(self.evaluator.prices)
        changed, self._unsaved = self._unsaved | dict.fromkeys(extra_candidates), {}
        if self._store:
            rows = [
                {"number": candidate.number, "value": candidate.to_record(is_priced).model_dump()}
                for candidate in changed
            ]
            self._store.insert_rows("candidates", *rows, replace=True)


def _list_jobs(assignments: Assignments) -> list[Job]:
    """Interleave the candidates, so that a prefix of the list is fair to all of them."""
    rounds: dict[int, list[Job]] = defaultdict(list)
    for candidate, examples in assignments.items():
        for index, example in enumerate(candidate.filter_unevaluated(examples)):
            rounds[index].append((candidate, example))
    return [job for jobs in rounds.values() for job in jobs]
