"""The `budget` section of a config."""

import math
from statistics import median_low
from typing import Annotated, Self

import pydantic
from pydantic import PositiveFloat, PositiveInt

from evoproc.common.config_model import ConfigModel
from evoproc.evaluation.cost import Cost
from evoproc.models.prices import Prices

_TYPICAL_PROMPT_TOKENS, _TYPICAL_REPLY_TOKENS = 350, 150


class Limits(ConfigModel):
    """The search ends at the first limit that it reaches. Only `dollars` covers the test too."""

    tokens: PositiveInt | None = None
    calls: PositiveInt | None = None
    dollars: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)] | None = None
    minutes: PositiveFloat | None = None

    @pydantic.model_validator(mode="after")
    def _require_limit(self) -> Self:
        if not (self.tokens or self.calls or self.dollars or self.minutes):
            raise ValueError("give `tokens`, `calls`, `dollars` or `minutes`")
        return self

    @property
    def ceiling(self) -> Cost:
        return Cost(self.tokens or math.inf, self.calls or math.inf, self.dollars or math.inf)

    @property
    def seconds(self) -> float:
        return 60 * (self.minutes or math.inf)

    def estimate_call_count(self, prices: Prices) -> float:
        """Return the number of typical calls that fit at `prices`; infinite with only `minutes`."""
        sizes = (_TYPICAL_PROMPT_TOKENS, _TYPICAL_REPLY_TOKENS)
        dollars = median_low([price.compute_dollars(*sizes) for price in prices.values()] or [0])
        return self.count_affordable_calls(Cost(sum(sizes), 1, dollars))

    def count_affordable_calls(self, call_cost: Cost) -> float:
        """Return how many calls of `call_cost` the limits allow."""
        ceiling = self.ceiling.to_dict()
        return min(ceiling[unit] / amount for unit, amount in call_cost.to_dict().items() if amount)

    def is_at_least(self, other: Limits) -> bool:
        return other.ceiling.is_within(self.ceiling) and other.seconds <= self.seconds
