"""The result of scoring one prediction."""

from collections.abc import Mapping
from typing import NamedTuple


class Score(NamedTuple):
    value: float  # from 0 to 1; only 1 counts as correct
    feedback: str | None = None  # read by the proposer
    metrics: Mapping[str, float] | None = None  # stored and reported, but not optimized
