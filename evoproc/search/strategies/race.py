"""The default strategy: a steady-state search in batches, with many trials under way at once.

Its course does not depend on the size of the budget, so a raised budget continues the same search.
"""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from evoproc.common.seeds import derive_rng
from evoproc.evaluation.budget import BudgetExhausted
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.search.candidate import INITIAL, Candidate
from evoproc.search.context import SearchContext
from evoproc.search.island import Evaluation, Island
from evoproc.search.offspring import Proposal
from evoproc.search.pruner import Trial
from evoproc.search.rasch import RaschFit
from evoproc.search.utility import sort_by_utility
from evoproc.store.records import CandidateState
from evoproc.tasks.benchmark import Example

_CHECKPOINT_GROWTH = 1.3  # of the calls, from one checkpoint to the next
_MAX_IDLE_BATCHES = 30  # in a row with no call, before the search ends
_MAX_PLANS_PER_SLOT = 4  # in one batch; an island may plan work that turns out to be empty


@dataclass
class _Slot:
    """Work under way. A proposal becomes a trial, which lasts several batches."""

    island: Island
    account: str  # the operator that is charged for it
    work: Evaluation | Proposal
    trial: Trial | None = None


def run_search(context: SearchContext) -> tuple[list[Candidate], RaschFit]:
    scheduler = _Scheduler(context)
    with contextlib.suppress(BudgetExhausted):
        scheduler.run_batches()
    return scheduler.conclude_search()


class _Scheduler:
    """Fills each batch with the islands' work, and hands them its results."""

    def __init__(self, context: SearchContext) -> None:
        self._context, self._evaluator = context, context.evaluator
        self._islands = [
            Island(context, [start], is_user_lineage=True) for start in context.user_starts
        ]
        if context.initial_population:
            self._islands.append(Island(context, context.initial_population, is_user_lineage=False))
        self._slots: list[_Slot] = []
        self._fit = self._fit_model()

    def run_batches(self) -> None:
        idle_count, next_checkpoint = 0, 1.0
        decisive = [island for island in self._islands if island.is_user_lineage] or self._islands
        for batch_index in itertools.count():
            calls_before = self._evaluator.budget.charged.calls
            self._fill_slots(batch_index)
            self._run_slots()
            calls = self._evaluator.budget.charged.calls
            if calls >= next_checkpoint:
                self._context.on_checkpoint(self._list_eligible(), self._fit)
                next_checkpoint = _CHECKPOINT_GROWTH * calls + self._context.shape.minibatch_size
            idle_count = idle_count + 1 if calls == calls_before else 0
            if idle_count == _MAX_IDLE_BATCHES or all(island.is_solved for island in decisive):
                return

    def conclude_search(self) -> tuple[list[Candidate], RaschFit]:
        for slot in self._slots:
            if slot.trial:
                slot.island.truncate_trial(slot.trial, slot.account)
        self._fit = self._fit_model()
        candidates = self._evaluator.candidates.values()
        unfinished = [
            candidate for candidate in candidates if candidate.state is CandidateState.UNFINISHED
        ]
        self._evaluator.set_state(CandidateState.NO_BUDGET, *unfinished)
        return self._list_eligible(), self._fit

    def _fill_slots(self, batch_index: int) -> None:
        slot_count = self._context.shape.slot_count
        is_last = self._evaluator.generation + 1 >= (self._context.settings.generations or math.inf)
        busy: Counter[Candidate] = Counter()
        for _, candidate, examples in self._list_evaluations():
            busy[candidate] += len(list(candidate.filter_unevaluated(examples)))
        islands, has_children = list(self._islands), False
        for attempt in range(_MAX_PLANS_PER_SLOT * slot_count):
            if len(self._slots) >= slot_count or not islands:
                break
            island = min(islands, key=self._compute_load)
            rng = derive_rng(self._context.seed, "work", batch_index, attempt)
            plan = island.plan_work(self._fit, busy, is_last, rng)
            if plan is None:
                islands.remove(island)
                continue
            account, work = plan
            if isinstance(work, dict):
                busy.update({candidate: len(work[candidate]) for candidate in work})
                self._slots += [
                    _Slot(island, account, {candidate: work[candidate]}) for candidate in work
                ]
            else:
                has_children |= account != INITIAL
                self._slots += [_Slot(island, account, proposal) for proposal in work]
        self._evaluator.generation += has_children

    def _compute_load(self, island: Island) -> float:
        """Return its calls, with those under way and those of its next work, over its share."""
        settings, user_count = self._context.settings, len(self._context.user_starts)
        slot_count = settings.archive.racing_count + sum(s.island is island for s in self._slots)
        calls = island.calls + slot_count * self._context.shape.minibatch_size
        share = 1 - settings.allocation.start_share
        if island.is_user_lineage:
            is_favored = island.is_improving or (
                all(other.is_initialized for other in self._islands)
                and self._list_eligible()[0] in island.archive.members
            )
            share = (1 - share if is_favored else share / 2) / user_count
        return calls / share

    def _list_evaluations(self) -> Iterator[tuple[_Slot, Candidate, list[Example]]]:
        for slot in self._slots:
            if isinstance(slot.work, dict):
                yield from (
                    (slot, candidate, examples) for candidate, examples in slot.work.items()
                )

    def _run_slots(self) -> None:
        assignments: Evaluation = {}
        for slot, candidate, examples in self._list_evaluations():
            assigned = assignments.setdefault(candidate, [])
            assigned_ids = {example.id for example in assigned}
            new = [
                example
                for example in candidate.filter_unevaluated(examples)
                if example.id not in assigned_ids
            ]
            assigned += new
            step_calls = sum(step.calls for step in candidate.step_estimates)
            slot.island.charge_calls(slot.account, len(new) * step_calls)
        proposals = [slot.work for slot in self._slots if isinstance(slot.work, Proposal)]
        run_operators = self._context.offspring.run_operators
        propose = partial(
            map_in_parallel, run_operators, proposals, self._evaluator.evaluator.workers
        )
        self._evaluator.evaluate_batch(assignments, propose if proposals else None)

        for slot in self._slots:
            if isinstance(slot.work, Proposal):
                slot.trial = slot.island.start_trial(slot.work, slot.account)
        if assignments or any(slot.account == INITIAL for slot in self._slots):
            self._fit = self._fit_model()
        for slot in self._slots:
            slot.work = slot.island.review_trial(slot.trial, slot.account) if slot.trial else {}
        self._slots = [slot for slot in self._slots if slot.work]
        for island in self._islands:
            island.archive.prune_members(self._fit)
        self._evaluator.save_records()

    def _fit_model(self) -> RaschFit:
        trials = [slot.trial for slot in self._slots if slot.trial]
        candidates = [
            *self._context.user_starts,
            *self._context.initial_population,
            *(
                candidate
                for island in self._islands
                for candidate in (*island.archive.list_all(), *island.rejected)
            ),
            *(candidate for trial in trials for candidate in (trial.parent, trial.child)),
        ]
        estimator = self._context.settings.estimator
        return estimator.fit_model(list(dict.fromkeys(candidates)), self._context.examples)

    def _list_eligible(self) -> list[Candidate]:
        """Return the best first."""
        members = [
            candidate
            for island in self._islands
            for candidate in island.archive.list_all()
            if candidate.train
        ]
        return sort_by_utility(members, self._context.settings.cost_cap) if members else []
