"""One subpopulation: the work that it needs next, and what the results do to its archive."""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from random import Random

from evoproc.search.allocation import RACING, OperatorAllocator
from evoproc.search.archive import Archive
from evoproc.search.candidate import INITIAL, START, Candidate
from evoproc.search.context import SearchContext
from evoproc.search.offspring import Proposal
from evoproc.search.operators.registry import BOOTSTRAP, OPERATORS
from evoproc.search.pruner import Trial, Verdict
from evoproc.search.rasch import RaschFit
from evoproc.search.utility import PERFECT_START_COUNT
from evoproc.store.records import CandidateState
from evoproc.tasks.benchmark import Example

Evaluation = dict[Candidate, list[Example]]
Work = Evaluation | list[Proposal]

_REJECTED_COUNT = 24  # the latest rejected children, whose answers still inform the Rasch fit
_PERFECT_EXAMPLE_COUNT = 60  # with no failure on this many, a candidate cannot be improved
_COST_ESTIMATE_MARGIN = 1.5


class Island:
    """The descendants of one of the user's starts, or else those of the initial population."""

    def __init__(
        self, context: SearchContext, roots: Sequence[Candidate], is_user_lineage: bool
    ) -> None:
        settings = context.settings
        self.is_user_lineage = is_user_lineage
        self.calls = 0.0
        self.rejected: deque[Candidate] = deque(maxlen=_REJECTED_COUNT)
        self.archive = Archive(
            settings.archive if settings.racing else settings.archive.but(tolerance=1),
            settings.population + len(context.offspring.models) - 1,
            settings.cost_cap,
            context.evaluator.set_state,
            roots,
        )
        self._context, self._settings, self._evaluator = context, settings, context.evaluator
        self._pruner = settings.pruner if settings.racing else settings.pruner.but(screening=False)
        self._rejection_streak = 0
        # No operator sees these, so that a long search still has unseen failures to test on.
        first_index = min(2 * settings.parents.min_examples, len(context.examples) // 2)
        self._withheld_ids = {example.id for example in context.examples[first_index::2]}
        weights = dict(context.offspring.weights) if settings.children != 0 else {}
        if (
            not is_user_lineage or not weights
        ):  # a lineage's trials already evaluate its best member
            weights = {RACING: settings.allocation.racing_weight} | weights
        self._allocator = OperatorAllocator(
            weights, settings.allocation, context.shape.minibatch_size
        )

    @property
    def is_initialized(self) -> bool:
        return all(member.train for member in self.archive.members)

    @property
    def is_improving(self) -> bool:
        has_operators = self._allocator.weights.keys() != {RACING}
        return has_operators and self._rejection_streak < self._settings.allocation.stall_trials

    @property
    def is_solved(self) -> bool:
        """Whether its best member has a perfect score, and there is no cheaper model to try."""
        count = min(_PERFECT_EXAMPLE_COUNT, len(self._context.examples) * 3 // 4)
        return len(self._context.offspring.models) == 1 and any(
            best.summary.accuracy == 1 and len(best.train) >= count
            for best in self.archive.rank_members()[:1]
        )

    def charge_calls(self, account: str, calls: float) -> None:
        self.calls += calls
        self._allocator.calls[account] += calls

    def plan_work(
        self, fit: RaschFit, busy: Counter[Candidate], is_last_generation: bool, rng: Random
    ) -> tuple[str, Work] | None:
        """Return the account to charge and the next work, or None if there is none for this batch.

        `busy` has the candidates that this batch evaluates already, each with its number of new
        examples. That is often 0 for the parent in a trial.
        """
        if work := self._plan_initialization(fit, busy, rng):
            return INITIAL, work
        ranked = self.archive.rank_members()
        if not ranked or is_last_generation:
            return None
        has_feedback = any(rollout.feedback for rollout in ranked[0].train.values())
        has_own_proposer = self._context.offspring.proposer is not self._evaluator.evaluator.model
        excluded = {
            name
            for name, operator in OPERATORS.items()
            if not operator.can_edit(ranked[0].procedure)
        }
        if self._allocator.weights.keys() <= excluded:
            return None
        name = self._allocator.select_operator(has_feedback or has_own_proposer, excluded)
        if name == RACING:
            members = [
                candidate
                for candidate in self.archive.rank_by_upper_bound(fit)
                if not busy[candidate]
            ]
            members = members[: self._settings.archive.racing_count]
            members += [
                candidate for candidate in self.archive.list_undersampled() if candidate not in busy
            ]
            return name, self._assign_examples(members, fit)

        selector, elites = self._settings.parents, self.archive.get_elites()
        elites = [elite for elite in elites if elite.models] or elites  # the rest have no prompt
        if OPERATORS[name].required_mode:
            elites = ranked[:1]
        bootstrap_parents = self.archive.list_bootstrap_parents() if name == BOOTSTRAP else []
        parent = bootstrap_parents[0] if bootstrap_parents else selector.select_parent(elites, rng)
        proposal = self._make_proposal(name, parent, selector.select_parent(elites, rng), rng)
        if not selector.is_ready(parent, proposal.sample, len(fit.examples)):
            work = self._assign_examples([] if parent in busy else [parent], fit)
            if work:
                self._allocator.refund_operator(name)
            return INITIAL, work
        if bootstrap_parents:
            self.archive.bootstrapped_kinds.add(parent.kind)
        return name, [proposal]

    def _plan_initialization(self, fit: RaschFit, busy: Collection[Candidate], rng: Random) -> Work:
        """One root of each kind, then their bootstrapped demos, then the other roots."""
        members = self.archive.members
        unevaluated = [member for member in members if not member.train and member not in busy]
        if self.is_user_lineage:
            count = self._settings.parents.min_examples
            starts = {member: fit.select_informative(member, count) for member in unevaluated}
            # A new kind's screening says little, and nothing else would evaluate it further.
            new_kinds = [
                elite
                for elite in self.archive.get_elites()
                if len(elite.train) < self._settings.archive.max_attempts and elite not in busy
            ]
            return starts or self._assign_examples(new_kinds, fit)
        slot_count = self._context.shape.slot_count
        # Beside a user's start, the initial population comes in small parts.
        part_size = max(slot_count, self._settings.archive.racing_count)
        max_count = part_size if self._context.user_starts else len(members)
        known_kinds = {member.kind for member in members if member not in unevaluated}
        first_by_kind = {
            candidate.kind: candidate
            for candidate in reversed(unevaluated)
            if candidate.kind not in known_kinds
        }
        if first_by_kind:
            ordered = sorted(unevaluated, key=lambda member: member not in first_by_kind.values())
            return self._assign_examples(
                ordered[: min(max_count, max(len(first_by_kind), slot_count))], fit
            )

        bootstrap_parents = self.archive.list_bootstrap_parents()
        bootstrap_parents = [
            parent for parent in bootstrap_parents if not parent.parents and parent not in busy
        ]
        max_attempts = min(self._settings.archive.max_attempts, len(fit.examples))
        ready = [
            parent
            for parent in bootstrap_parents
            if sum(rollout.correct for rollout in parent.train.values()) > 1
            or len(parent.train) >= max_attempts
        ]
        self.archive.bootstrapped_kinds.update(parent.kind for parent in ready)
        proposals = [self._make_proposal(BOOTSTRAP, parent, parent, rng) for parent in ready]
        unproven = [
            member
            for member in members
            if member.operator == START
            and member.summary.accuracy == 1
            and len(member.train) < PERFECT_START_COUNT
            and member not in busy
        ]
        return proposals or self._assign_examples(
            [*bootstrap_parents, *unproven, *unevaluated][:max_count], fit
        )

    def _assign_examples(self, candidates: Sequence[Candidate], fit: RaschFit) -> Evaluation:
        """Return a minibatch for each of `candidates`, or up to four if it has many rollouts."""
        size = self._context.shape.minibatch_size

        def count_examples(candidate: Candidate) -> int:
            if not candidate.models:  # it makes no call
                return len(fit.examples)
            return min(4 * size, max(size, len(candidate.train) // 4))

        chosen = {
            candidate: fit.select_informative(candidate, count_examples(candidate))
            for candidate in candidates
        }
        return {candidate: examples for candidate, examples in chosen.items() if examples}

    def _make_proposal(
        self, operator: str, parent: Candidate, mate: Candidate, rng: Random
    ) -> Proposal:
        def is_excluded(example: Example) -> bool:
            attempt_count = self._evaluator.count_failed_attempts(example)
            is_unsolvable = attempt_count >= self._settings.archive.max_attempts
            return is_unsolvable or example.id in self._withheld_ids

        max_count = len(self._context.examples) // 2  # the rest can test the child
        sample = self._settings.parents.sample_rollouts(parent, max_count, is_excluded, rng)
        return Proposal([operator], (parent, mate), sample, Random(rng.random()))

    def start_trial(self, proposal: Proposal, account: str) -> Trial | None:
        """Return None if there is no child, or if it joins the initial population."""
        self.charge_calls(account, len(proposal.prompts))
        child = self._context.offspring.add_child(proposal, INITIAL if account == INITIAL else None)
        if child and account == INITIAL:
            self.archive.add_member(child)
            return None
        return Trial(child, proposal.parents[0], proposal.sample) if child else None

    def review_trial(self, trial: Trial, account: str) -> Evaluation:
        """Return the trial's next evaluation, which is empty if the trial has ended."""
        size, examples = self._context.shape.minibatch_size, self._context.examples
        if self._is_over_cost_cap(trial):
            self._end_trial(trial, account, Verdict.OVER_COST_CAP)
        elif isinstance(result := self._pruner.review_trial(trial, examples, size), Verdict):
            self._end_trial(trial, account, result)
        else:
            return {trial.child: result, trial.parent: result}
        return {}

    def truncate_trial(self, trial: Trial, account: str) -> None:
        """Accept the child if it is ahead when the budget ends."""
        if self._pruner.truncate_trial(trial) is Verdict.ACCEPTED:
            self._end_trial(trial, account, Verdict.ACCEPTED)

    def _is_over_cost_cap(self, trial: Trial) -> bool:
        """Before its first rollout, a child's price is scaled from its parent's."""
        cap, child, parent = self._settings.cost_cap, trial.child, trial.parent
        if not parent.cost.is_within(cap):  # a user's start may be over it, and is evolved even so
            return False
        example = self._context.examples[0]
        child_price, parent_price = (
            self._evaluator.estimate_dollars(candidate, example) for candidate in (child, parent)
        )
        dollars = parent.cost.dollars * child_price / parent_price if parent_price else 0
        return dollars > _COST_ESTIMATE_MARGIN * cap.dollars or not child.cost.is_within(cap)

    def _end_trial(self, trial: Trial, account: str, verdict: Verdict) -> None:
        child, is_accepted = trial.child, verdict is Verdict.ACCEPTED
        differences = trial.compute_differences(trial.test_examples)
        if differences and trial.parent in child.parents:
            child.paired_gain = sum(differences) / len(differences)
            child.paired_count = len(differences)
        self._context.offspring.record_verdict(trial, verdict)
        self._rejection_streak = 0 if is_accepted else self._rejection_streak + 1
        if is_accepted:
            best_accuracy = self.archive.rank_members()[0].estimated_accuracy
            self._allocator.gains[account] += max(0, child.estimated_accuracy - best_accuracy)
        if verdict is Verdict.OVER_COST_CAP:
            self._evaluator.set_state(CandidateState.OVER_COST_CAP, child)
        elif is_accepted or (child.train and self.archive.is_new_kind(child)):
            self.archive.add_member(child)
        elif child not in self.archive.members:
            self.rejected.append(child)
            self._evaluator.set_state(CandidateState.PRUNED, child)
