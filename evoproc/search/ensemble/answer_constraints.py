"""The form that the training golds have, so that a voter can abstain from any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evoproc.procedure.model import ANSWER
from evoproc.tasks.benchmark import Example

_MIN_GOLD_COUNT = 50  # fewer cannot show that a form never occurs
_MAX_OUTLIER_SHARE = 0.002  # a large file has a few outliers or wrong golds


@dataclass(frozen=True)
class AnswerConstraints:
    is_integer: bool = False
    is_non_negative: bool = False

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> AnswerConstraints:
        golds = [example.target for example in examples]
        if len(golds) < _MIN_GOLD_COUNT or not all(map(_is_number, golds)):
            return cls()
        return cls(
            is_integer=sum(gold != int(gold) for gold in golds) <= _MAX_OUTLIER_SHARE * len(golds),
            is_non_negative=sum(gold < 0 for gold in golds) <= _MAX_OUTLIER_SHARE * len(golds),
        )

    def is_met_by(self, answer: Any) -> bool:
        if not _is_number(answer):
            return True
        return not (self.is_integer and answer != int(answer)) and not (
            self.is_non_negative and answer < 0
        )

    @property
    def condition(self) -> str | None:
        """`is_met_by`, as a step's `accept`."""
        parts = [f"{ANSWER} >= 0"] * self.is_non_negative + [f"{ANSWER} % 1 == 0"] * self.is_integer
        return " and ".join(parts) or None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
