"""The cost of model calls, in tokens, calls and dollars."""

from dataclasses import dataclass

# Engines cache a prompt prefix that questions share, and services bill it at about a tenth.
SHARED_PREFIX_RATE = 0.1
_TOKENS_PER_DOLLAR = 1e12  # large enough that tokens only break ties in dollars


@dataclass(frozen=True, slots=True)
class Cost:
    tokens: float = 0
    calls: float = 0
    dollars: float = 0  # 0 without prices

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.tokens + other.tokens, self.calls + other.calls, self.dollars + other.dollars
        )

    def __sub__(self, other: Cost) -> Cost:
        return Cost(
            self.tokens - other.tokens, self.calls - other.calls, self.dollars - other.dollars
        )

    def __mul__(self, factor: float) -> Cost:
        return Cost(self.tokens * factor, self.calls * factor, self.dollars * factor)

    def __truediv__(self, count: float) -> Cost:
        return Cost(self.tokens / count, self.calls / count, self.dollars / count)

    @property
    def expense(self) -> float:
        """A scalar for comparing costs: by dollars if there are prices, otherwise by tokens."""
        return self.tokens + _TOKENS_PER_DOLLAR * self.dollars

    def is_within(self, ceiling: Cost) -> bool:
        return (
            self.tokens <= ceiling.tokens
            and self.calls <= ceiling.calls
            and self.dollars <= ceiling.dollars
        )

    def to_dict(self) -> dict[str, float]:
        return {"tokens": self.tokens, "calls": self.calls, "dollars": self.dollars}

    def to_rounded_dict(self) -> dict[str, float]:
        dollars = {"dollars": float(f"{self.dollars:.3g}")} if self.dollars else {}
        return {"calls": round(self.calls), "tokens": round(self.tokens)} | dollars
