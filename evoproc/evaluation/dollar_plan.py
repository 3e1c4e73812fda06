"""The division of `budget.dollars` between the searches and the final test."""

from dataclasses import dataclass

from evoproc.evaluation.cost import Cost

_MARGIN = 0.75  # of the estimate: the best candidate may make more calls than assumed


@dataclass(frozen=True)
class CallSizes:
    """Running totals of token counts, which give the size of a typical call."""

    call_count: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    squared_reply_tokens: int = 0

    def add_call(self, prompt_tokens: int, reply_tokens: int) -> CallSizes:
        return CallSizes(
            self.call_count + 1,
            self.prompt_tokens + prompt_tokens,
            self.reply_tokens + reply_tokens,
            self.squared_reply_tokens + reply_tokens**2,
        )

    @property
    def typical_prompt_tokens(self) -> float:
        return self.prompt_tokens / max(1, self.call_count)

    @property
    def typical_reply_tokens(self) -> float:
        """The mean weighted by length, so that many one-word replies do not hide long ones."""
        return self.squared_reply_tokens / max(1, self.reply_tokens)


@dataclass(frozen=True)
class FinalTestReserve:
    """The estimated cost of the final test, which a search must not spend."""

    prompts: Cost  # the estimated cost of the test's prompts alone
    replies: Cost  # the same for its replies, with the same `calls`
    max_call_dollars: float  # headroom for the last call, which starts only if its bound fits

    def estimate_dollars(self, observed: CallSizes | None = None) -> float:
        """Return the test's expected cost, scaled up if the `observed` calls are larger."""
        sizes = observed or CallSizes()
        parts = (
            (self.prompts, sizes.typical_prompt_tokens),
            (self.replies, sizes.typical_reply_tokens),
        )
        return self.max_call_dollars + sum(
            cost.dollars * max(1, tokens * cost.calls / max(1, cost.tokens))
            for cost, tokens in parts
        )

    def get_reserved_dollars(
        self, budget_dollars: float, observed: CallSizes | None = None
    ) -> float:
        """Return the estimate plus a margin, which takes at most half of the remaining dollars."""
        estimate = self.estimate_dollars(observed)
        return min(
            budget_dollars, estimate + min(_MARGIN * estimate, abs(budget_dollars - estimate) / 2)
        )


@dataclass(frozen=True)
class DollarPlan:
    """The searches share equally what `reserve` leaves of `planned_dollars`."""

    max_dollars: float  # for the whole run
    planned_dollars: float  # less than `max_dollars` if dollars were added only to finish the test
    reserve: FinalTestReserve
    search_count: int = 1
