"""Evolution of one procedure for each question. It receives no gold answers."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from typing import Any

from evoproc.common.seeds import derive_rng
from evoproc.evaluation.budget import Budget, BudgetExhausted, Phase
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.procedure.model import Mode, Procedure
from evoproc.procedure.schemas import get_answer_field, get_schema
from evoproc.procedure.voting import canonicalize_answer, compute_vote_margin
from evoproc.search.per_problem.synthesis import build_few_shot_workflows, synthesize_from_program
from evoproc.search.settings import SearchSettings
from evoproc.tasks.baselines import build_cot
from evoproc.tasks.quantities import find_all_quantities
from evoproc.workflow.execution import Workflow
from evoproc.workflow.step_executor import StepExecutor

_CONVERGED_MARGIN = 2
_MINIBATCHES_PER_BATCH = 4
# Prose and programs make different errors, so each gets half of the votes.
_MODES = (Mode.PROGRAM, Mode.PROSE, Mode.PROGRAM, Mode.PROGRAM, Mode.PROSE, Mode.PROSE)
_SCHEMA = get_schema("gsm")
_ANSWER = get_answer_field(_SCHEMA)


@dataclass(frozen=True)
class Derivation:
    procedure: Procedure
    answer: Any
    is_specific: bool  # synthesized for this question; a prose procedure is generic
    coverage: float  # the share of the question's numbers that it uses


Deriver = Callable[[str], Derivation | None]


@dataclass
class Problem:
    question: str
    derivations: list[Derivation] = field(default_factory=list)
    failed_verification: list[Derivation] = field(default_factory=list)  # these still vote

    @property
    def fittest(self) -> Derivation | None:
        failed = self.failed_verification
        return next((derivation for derivation in self.ranked if derivation not in failed), None)

    @property
    def ranked(self) -> list[Derivation]:
        """The derivations, best first: by votes, plausibility, coverage, and then fewest steps."""
        vote_counts = Counter(
            canonicalize_answer(derivation.answer) for derivation in self.derivations
        )
        has_only_integers = all(
            quantity.value.denominator == 1 for quantity in find_all_quantities(self.question)
        )

        def compute_fitness(derivation: Derivation) -> tuple[float, ...]:
            has_expected_type = not has_only_integers or derivation.answer == int(derivation.answer)
            plausibility = (derivation.answer >= 0) + has_expected_type
            brevity = -len(derivation.procedure.steps)
            return (
                vote_counts[canonicalize_answer(derivation.answer)],
                plausibility,
                derivation.coverage,
                derivation.is_specific,
                brevity,
            )

        return sorted(self.derivations, key=compute_fitness, reverse=True)

    @property
    def has_converged(self) -> bool:
        margin = compute_vote_margin([derivation.answer for derivation in self.derivations])
        return margin >= _CONVERGED_MARGIN and self.fittest is not None and self.fittest.is_specific


def evolve_per_problem(
    questions: Sequence[str],
    executor: StepExecutor,
    workers: int,
    budget: Budget,
    settings: SearchSettings,
    minibatch_size: int,
    on_batch: Callable[[float], None],
) -> list[Procedure]:
    """Return a procedure for each of `questions`, or `cot` for one that `budget` does not reach.

    Each generation derives one more procedure for every question that has not converged.
    `on_batch` receives the fraction of the work that is complete.
    """
    size = max(2, settings.population)
    derivers = _build_derivers(min(size, settings.generations or size), executor)
    problems = [Problem(question) for question in questions]
    batch_size = _MINIBATCHES_PER_BATCH * minibatch_size

    def map_in_batches[Result](
        function: Callable[[Problem], Result], pending: list[Problem], stage: int
    ) -> Iterator[tuple[Problem, Result]]:
        for start in range(0, len(pending), batch_size):
            batch = pending[start : start + batch_size]
            results = budget.run_batch(partial(map_in_parallel, function, batch, workers))
            yield from zip(batch, results, strict=True)
            stages_done = stage + (start + len(batch)) / len(pending)
            on_batch(max(budget.share_used, stages_done / (len(derivers) + 1)))

    budget.begin_phase(Phase.EXPLORE)
    with contextlib.suppress(BudgetExhausted):
        for generation, derive in enumerate(derivers):
            unconverged = [problem for problem in problems if not problem.has_converged]
            for problem, derivation in map_in_batches(
                partial(_apply_deriver, derive), unconverged, generation
            ):
                if derivation:
                    problem.derivations.append(derivation)
        verify = partial(_verify_derivations, executor)
        for problem, failed in map_in_batches(verify, problems, len(derivers)):
            problem.failed_verification = failed
    budget.remove_limits()
    return [
        fittest.procedure if (fittest := problem.fittest) else build_cot() for problem in problems
    ]


def _build_derivers(count: int, executor: StepExecutor) -> list[Deriver]:
    program_workflows = build_few_shot_workflows(
        Mode.PROGRAM, count, derive_rng(executor.seed, "writers")
    )
    few_shot_workflows = build_few_shot_workflows(
        Mode.PROSE, count, derive_rng(executor.seed, "voters")
    )
    voters = [Workflow(build_cot(), _SCHEMA), *few_shot_workflows]
    by_mode: dict[Mode, Iterator[Deriver]] = {
        Mode.PROGRAM: (
            partial(derive_program, workflow, executor) for workflow in program_workflows
        ),
        Mode.PROSE: (partial(_derive_prose, voter, executor) for voter in voters),
    }
    return [next(by_mode[mode]) for mode in islice(cycle(_MODES), count)]


def _apply_deriver(derive: Deriver, problem: Problem) -> Derivation | None:
    return derive(problem.question)


def _verify_derivations(executor: StepExecutor, problem: Problem) -> list[Derivation]:
    """Return the best derivations that fail to reproduce their answer, up to one that does."""
    failed = []
    for derivation in problem.ranked:
        if not derivation.is_specific:
            break
        state = Workflow(derivation.procedure, _SCHEMA).run(problem.question, executor).state
        if canonicalize_answer(state.get(_ANSWER)) == canonicalize_answer(derivation.answer):
            break
        failed.append(derivation)
    return failed


def _derive_prose(workflow: Workflow, executor: StepExecutor, question: str) -> Derivation | None:
    answer = workflow.run(question, executor).state.get(_ANSWER)
    if answer is None:
        return None
    return Derivation(workflow.procedure, answer, is_specific=False, coverage=0)


def derive_program(workflow: Workflow, executor: StepExecutor, question: str) -> Derivation | None:
    """Return the procedure for the program that `workflow` writes for `question`, or None."""
    execution = workflow.run(question, executor)
    if execution.failure:
        return None
    _, reply = execution.steps[0].calls[0]
    procedure = synthesize_from_program(question, reply.text)
    if procedure is None:
        return None
    input_names = {name for step in procedure.steps for name in step.input_names}
    used_names = input_names.intersection(procedure.steps[0].output_names)
    distinct_numbers = {quantity.value for quantity in find_all_quantities(question)}
    coverage = len(used_names) / len(distinct_numbers)
    return Derivation(procedure, execution.state[_ANSWER], is_specific=True, coverage=coverage)
