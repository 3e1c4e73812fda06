"""The candidates that may be parents or the result: the best of each kind, as in MAP-Elites."""

from collections import deque
from collections.abc import Callable, Sequence

from pydantic import NonNegativeFloat, PositiveInt

from evoproc.common.config_model import ConfigModel
from evoproc.evaluation.cost import Cost
from evoproc.procedure.model import Mode
from evoproc.search.candidate import START, Candidate, Kind
from evoproc.search.rasch import RaschFit
from evoproc.search.utility import UtilityFunction, is_across_prices, sort_by_utility
from evoproc.store.records import CandidateState

# The right replies of these would only repeat the golds.
_ANSWER_ONLY_MODES = ((Mode.JSON,), (Mode.CHOICE,), (Mode.CONSTANT,))


class ArchiveSettings(ConfigModel):
    """When members are pruned, and which are evaluated further.

    Args:
        tolerance: A member is pruned when its upper bound is this far below the best's accuracy.
        pruning_z: The standard errors of that upper bound.
        racing_z: The standard errors of the upper bound that ranks members for more evaluation.
        racing_count: How many members are evaluated further at a time.
        max_attempts: A kind or an example with no success in this many answers gets no more calls.
        min_spend_share: Across priced models, each model's best candidate is evaluated until its
            spend is this share of the highest spend on any candidate.
    """

    tolerance: NonNegativeFloat = 0.2
    pruning_z: NonNegativeFloat = 0.5
    racing_z: NonNegativeFloat = 2
    racing_count: PositiveInt = 3
    max_attempts: PositiveInt = 12
    min_spend_share: NonNegativeFloat = 0.1


class Archive:
    def __init__(
        self,
        settings: ArchiveSettings,
        capacity: int,
        cost_cap: Cost,
        set_state: Callable[[CandidateState, Candidate], None],
        roots: Sequence[Candidate],
    ) -> None:
        self.members = list(roots)  # some may be unevaluated
        self.bootstrapped_kinds: set[Kind] = set()
        self._settings = settings
        self._capacity = capacity
        self._cost_cap = cost_cap
        self._set_state = set_state
        self._evicted: deque[Candidate] = deque(maxlen=capacity)  # they may still vote
        self._seen_kinds = {root.kind for root in roots}

    def add_member(self, candidate: Candidate) -> None:
        if candidate not in self.members:
            self.members.append(candidate)
        self._seen_kinds.add(candidate.kind)
        self._set_state(
            CandidateState.SURVIVED if candidate.train else CandidateState.UNFINISHED, candidate
        )

    def list_all(self) -> list[Candidate]:
        """Return the members, and the latest evicted ones."""
        return list(dict.fromkeys([*self.members, *self._evicted]))

    def is_new_kind(self, candidate: Candidate) -> bool:
        return candidate.kind not in self._seen_kinds

    def rank_members(self) -> list[Candidate]:
        """Return the evaluated members, the best first."""
        evaluated = [member for member in self.members if member.train]
        return sort_by_utility(evaluated, self._cost_cap) if evaluated else []

    def get_elites(self) -> list[Candidate]:
        """Return the best member of each kind, the best first."""
        elites: dict[Kind, Candidate] = {}
        for member in self.rank_members():
            elites.setdefault(member.kind, member)
        return list(elites.values())

    def list_bootstrap_parents(self) -> list[Candidate]:
        """Return the elites whose kind has had no child with bootstrapped demos."""
        return [
            elite
            for elite in self.get_elites()
            if elite.kind not in self.bootstrapped_kinds
            and elite.kind.demo_source in ("none", "written")
            and elite.kind.modes not in _ANSWER_ONLY_MODES
            and (elite.summary.accuracy or len(elite.train) < self._settings.max_attempts)
        ]

    def rank_by_upper_bound(self, fit: RaschFit) -> list[Candidate]:
        """Return the members that could turn out to be the best, by an upper confidence bound."""
        ranked = self.rank_members()
        utility = UtilityFunction.from_candidates(ranked)

        def compute_bound(member: Candidate) -> tuple[bool, float]:
            accuracy = fit.estimate_accuracy(member, self._settings.racing_z)
            return member.cost.is_within(self._cost_cap), utility(member, accuracy)

        contenders = [member for member in ranked if not self._is_behind(member, ranked[0], fit)]
        return sorted(contenders, key=compute_bound, reverse=True)

    def _is_behind(self, member: Candidate, best: Candidate, fit: RaschFit) -> bool:
        upper_bound = fit.estimate_accuracy(member, self._settings.pruning_z)
        return upper_bound < best.estimated_accuracy - self._settings.tolerance

    def list_undersampled(self) -> list[Candidate]:
        """Across prices, return each model's best candidate if it is below `min_spend_share`.

        A cheap model is seldom the most accurate, so racing alone leaves it out of every cascade.
        """
        evaluated = [candidate for candidate in self.list_all() if candidate.train]
        if not is_across_prices(evaluated):
            return []
        dollars = {
            candidate: candidate.cost.dollars * len(candidate.train) for candidate in evaluated
        }
        min_dollars = self._settings.min_spend_share * max(dollars.values())
        max_count = max(len(candidate.train) for candidate in evaluated)
        ascending = sorted(evaluated, key=lambda candidate: candidate.estimated_accuracy)
        best_by_models = {candidate.models: candidate for candidate in ascending}
        return [
            candidate
            for candidate in best_by_models.values()
            if dollars[candidate] < min_dollars and len(candidate.train) < max_count
        ]

    def prune_members(self, fit: RaschFit) -> None:
        """Remove the members that are far behind, and evict those beyond the capacity.

        An elite is never evicted, nor pruned before its bootstrapped child. A start stays.
        """
        ranked, elites = self.rank_members(), self.get_elites()
        protected = {*ranked[:1], *self.list_bootstrap_parents()}
        for member in list(self.members):
            is_behind = bool(ranked) and self._is_behind(member, ranked[0], fit)
            is_surplus = member in ranked[self._capacity :] and member not in elites
            state = CandidateState.SURVIVED if member.train else CandidateState.UNFINISHED
            if (is_behind or is_surplus) and member not in protected and member.operator != START:
                self.members.remove(member)
                self._evicted += [] if is_behind else [member]
                state = CandidateState.PRUNED if is_behind else CandidateState.EVICTED
            if member.state is not state:
                self._set_state(state, member)
