"""Whether a child is better than its parent, decided in as few calls as possible."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from evoproc.common.config_model import ConfigModel
from evoproc.evaluation.rollouts import Rollout
from evoproc.search.candidate import Candidate
from evoproc.tasks.benchmark import Example


class Verdict(StrEnum):
    """The end of a trial. All but `ACCEPTED` are reasons in the count of rejected proposals."""

    ACCEPTED = "accepted"
    NO_FIX = "fixed no failure"
    REGRESSION = "broke more than it fixed"
    NO_GAIN = "no gain on unseen examples"
    OVER_COST_CAP = "over cost cap"


@dataclass
class Trial:
    """One child against its parent.

    Attributes:
        sample: The parent's rollouts that the operator was given, in the order for screening.
        test_examples: The examples of the paired test so far. None of them is in `sample`.
    """

    child: Candidate
    parent: Candidate
    sample: Sequence[Rollout]
    test_examples: list[Example] = field(default_factory=list)

    def compute_differences(self, examples: Sequence[Example]) -> list[float]:
        """Return the child's score less the parent's, on the `examples` that both have answered."""
        child, parent = self.child.train, self.parent.train
        shared_ids = [
            example.id for example in examples if example.id in child and example.id in parent
        ]
        return [child[key].score - parent[key].score for key in shared_ids]


class Pruner(ConfigModel):
    """Screens a child on its parent's failures and successes, then runs a sequential sign test.

    The test is Wald's probability ratio test on the examples where the two differ.

    Args:
        screening: Whether to screen before the test.
        win_rate: The share of those examples that a better child wins. An equal one wins half.
        likelihood_ratio: The ratio, either way, that ends the test.
        max_minibatches: The length of the test, after which any ratio above 1 accepts.
        min_saving: The share of its parent's cost that a child must save to be accepted on a tie.
    """

    screening: bool = True
    win_rate: Annotated[float, Field(gt=0.5, lt=1)] = 0.75
    likelihood_ratio: Annotated[float, Field(gt=1)] = 1.9
    max_minibatches: PositiveInt = 4
    min_saving: NonNegativeFloat = 0.25

    def review_trial(
        self, trial: Trial, examples: Sequence[Example], minibatch_size: int
    ) -> Verdict | list[Example]:
        """Return the verdict, or the next of `examples` that child and parent must answer."""
        child, parent = trial.child, trial.parent
        is_screening = self.screening and not trial.test_examples
        if is_screening and (result := self._screen_child(trial, minibatch_size)):
            return result
        pending = [
            example
            for example in trial.test_examples
            if example.id not in child.train or example.id not in parent.train
        ]
        if pending:
            return pending
        if abs(self._compute_log_ratio(trial)) >= math.log(self.likelihood_ratio):
            return self.truncate_trial(trial)

        used_ids = {rollout.example.id for rollout in trial.sample} | {
            e.id for e in trial.test_examples
        }
        used_ids |= child.exposed_ids if child.is_written else set()
        unseen = (
            example
            for is_answered in (True, False)  # what the parent has answered costs half
            for example in examples
            if (example.id in parent.train) is is_answered
            and example.id not in used_ids
            and parent.may_be_scored_on(example)
            and child.may_be_scored_on(example)
        )
        minibatch = list(islice(unseen, minibatch_size))
        if not minibatch or len(trial.test_examples) >= self.max_minibatches * minibatch_size:
            return self.truncate_trial(trial)
        trial.test_examples += minibatch
        return minibatch

    def truncate_trial(self, trial: Trial) -> Verdict:
        """Return the verdict on the examples so far, as when the budget ends."""
        differences = trial.compute_differences(trial.test_examples)
        is_saving = differences and sum(differences) >= 0 and self._is_cheaper(trial)
        is_better = self._compute_log_ratio(trial) > 0
        return Verdict.ACCEPTED if is_better or is_saving else Verdict.NO_GAIN

    def _compute_log_ratio(self, trial: Trial) -> float:
        return math.fsum(
            math.log(2 * (self.win_rate if difference > 0 else 1 - self.win_rate))
            for difference in trial.compute_differences(trial.test_examples)
            if difference
        )

    def _screen_child(self, trial: Trial, minibatch_size: int) -> Verdict | list[Example] | None:
        """Return None once the child has passed."""
        child, net_gain = trial.child, 0.0
        for is_success in (False, True):
            stratum = [rollout.example for rollout in trial.sample if rollout.correct is is_success]
            minibatch = list(islice(filter(child.may_be_scored_on, stratum), minibatch_size))
            if pending := list(child.filter_unevaluated(minibatch)):
                return pending
            differences = trial.compute_differences(minibatch)
            if not is_success and max(differences, default=1) <= 0 and not self._is_cheaper(trial):
                return Verdict.NO_FIX
            net_gain += sum(differences) / max(1, len(minibatch)) * len(stratum)
        return Verdict.REGRESSION if net_gain < 0 else None

    def _is_cheaper(self, trial: Trial) -> bool:
        return trial.child.cost.expense < (1 - self.min_saving) * trial.parent.cost.expense
