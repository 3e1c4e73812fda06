"""Sharing the calls among operators in proportion to their measured gain."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from evoproc.common.config_model import ConfigModel

RACING = "racing"  # further evaluation of the best candidates, which competes as an operator does


class AllocationSettings(ConfigModel):
    """How the calls are shared.

    Args:
        start_share: Of the calls, for the descendants of the user's starts while they improve.
        stall_trials: After this many rejected children in a row, a lineage has stopped improving.
        racing_weight: The weight of evaluating the best candidates further, beside the operators'.
        prior_gain: The gain in accuracy that every operator is credited with from the start.
        prior_calls: The calls that it is charged with for that gain.
        reflection_credit: The calls that reflection is not charged for, if the scorer gives
            feedback or the config names a `proposer`.
    """

    start_share: Annotated[float, Field(gt=0, lt=1)] = 0.9
    stall_trials: PositiveInt = 6
    racing_weight: PositiveFloat = 8
    prior_gain: PositiveFloat = 0.05
    prior_calls: PositiveFloat = 20
    reflection_credit: NonNegativeFloat = 200


@dataclass
class OperatorAllocator:
    """Each operator's calls tend to its weight times the sum of its gain and `prior_gain`."""

    weights: Mapping[str, float]
    settings: AllocationSettings
    trial_calls: float  # the least that a trial is charged
    calls: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    gains: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def select_operator(self, is_informed: bool = False, excluded: Container[str] = ()) -> str:
        """Return the one with the most weighted gain per call, and charge it `trial_calls`.

        The charge spreads the choices of one batch, and covers a proposal that gives no child.
        `is_informed` grants the `reflection_credit`. No name in `excluded` is returned.
        """

        def compute_priority(name: str) -> float:
            gain = self.gains[name] + self.settings.prior_gain
            credit = self.settings.reflection_credit * (is_informed and name.endswith("reflect"))
            calls = max(0, self.calls[name] - credit) + self.settings.prior_calls
            return self.weights[name] * gain / calls

        name = max((name for name in self.weights if name not in excluded), key=compute_priority)
        self.calls[name] += self.trial_calls
        return name

    def refund_operator(self, name: str) -> None:
        """Undo `select_operator`, so that `name` keeps its turn."""
        self.calls[name] -= self.trial_calls
