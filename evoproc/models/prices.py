"""The prices of a model's tokens. They come from the user; nothing is fetched."""

from collections.abc import Mapping
from typing import Annotated

import pydantic

from evoproc.common.config_model import ConfigModel

Rate = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
_CACHE_WRITE_FACTOR = 1.25  # times `input`, as OpenAI and Anthropic bill


class Price(ConfigModel):
    """Dollars for a million tokens. Hidden reasoning is billed as output."""

    input: Rate
    output: Rate
    cached: Rate | None = None  # for input that the server reports as cached; by default `input`
    cache_write: Rate | None = None  # for input that it reports as written to its cache

    @pydantic.model_validator(mode="after")
    def _validate_cached_rate(self) -> Price:
        if (self.cached or 0) > self.input:
            raise ValueError(f"`cached` must be at most `input` ({self.input}), got {self.cached}")
        return self

    def compute_dollars(
        self,
        prompt_tokens: float,
        reply_tokens: float,
        cached_tokens: float = 0,
        cache_write_tokens: float = 0,
    ) -> float:
        """Return the dollars for a call. The last two counts are parts of `prompt_tokens`."""
        discount = 0 if self.cached is None else self.input - self.cached
        write_rate = self.cache_write
        if write_rate is None:
            write_rate = _CACHE_WRITE_FACTOR * self.input
        millionths = (
            prompt_tokens * self.input
            - cached_tokens * discount
            + cache_write_tokens * (write_rate - self.input)
            + reply_tokens * self.output
        )
        return millionths / 1_000_000


# By the name that a step gives; None is the default model. Empty unless every model has a price.
Prices = Mapping[str | None, Price]
