"""What a strategy is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from evoproc.search.candidate import Candidate
from evoproc.search.candidate_evaluator import CandidateEvaluator
from evoproc.search.offspring import OffspringGenerator
from evoproc.search.rasch import RaschFit
from evoproc.search.settings import BatchShape, SearchSettings
from evoproc.tasks.benchmark import Example


@dataclass(frozen=True)
class SearchContext:
    evaluator: CandidateEvaluator
    offspring: OffspringGenerator
    settings: SearchSettings
    examples: Sequence[Example]  # the training examples that may score a candidate, in order
    shape: BatchShape
    seed: int
    user_starts: Sequence[Candidate]  # each is evolved in a lineage of its own
    initial_population: Sequence[Candidate]  # the most important first
    # Takes what the strategy would return if it ended now.
    on_checkpoint: Callable[[Sequence[Candidate], RaschFit | None], None]


class Strategy(Protocol):
    def __call__(self, context: SearchContext, /) -> tuple[list[Candidate], RaschFit | None]:
        """Search until the budget ends, and return the eligible candidates.

        With a fit that covers them, ensembles of them are eligible too.
        """
        ...
