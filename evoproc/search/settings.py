"""The `search` section of a config."""

import math
from typing import Annotated, Literal, NamedTuple

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from evoproc.common.config_model import ConfigModel
from evoproc.evaluation.cost import Cost
from evoproc.search.allocation import AllocationSettings
from evoproc.search.archive import ArchiveSettings
from evoproc.search.ensemble.selection import EnsembleSettings
from evoproc.search.operators.context import ReflectionSettings
from evoproc.search.parent_selector import ParentSelector
from evoproc.search.pruner import Pruner
from evoproc.search.rasch import RaschEstimator

Rate = Annotated[float, pydantic.Field(ge=0, le=1)]

VERSION = 4  # raise it when the same config and replies would give another search
_DEFAULT_CALL_ESTIMATE = 1200


class GeneticSettings(ConfigModel):
    elitism: NonNegativeInt = 2
    tournament: PositiveInt = 3
    crossover_rate: Rate = 0.5
    mutation_rate: Rate = 0.8
    immigrants: NonNegativeInt = 1


class BatchShape(NamedTuple):
    minibatch_size: int  # examples for one candidate at a time
    slot_count: int  # trials under way at a time


class SearchSettings(ConfigModel):
    strategy: str = "race"
    structure: Literal["free", "fixed"] = "free"
    population: PositiveInt = 16
    children: NonNegativeInt | None = None
    block: PositiveInt | None = None
    questions: PositiveInt = 400
    generations: PositiveInt | None = None
    racing: bool = True
    recombination: bool = True
    operators: dict[str, NonNegativeFloat] = {}
    max_calls_per_question: PositiveFloat | None = 6
    max_tokens_per_question: PositiveFloat | None = None
    max_dollars_per_question: PositiveFloat | None = None
    allocation: AllocationSettings = AllocationSettings()
    archive: ArchiveSettings = ArchiveSettings()
    parents: ParentSelector = ParentSelector()
    reflection: ReflectionSettings = ReflectionSettings()
    pruner: Pruner = Pruner()
    estimator: RaschEstimator = RaschEstimator()
    ensemble: EnsembleSettings = EnsembleSettings()
    genetic: GeneticSettings = GeneticSettings()

    @property
    def cost_cap(self) -> Cost:
        """The highest mean cost of a question that the best candidate may have."""
        return Cost(
            tokens=self.max_tokens_per_question or math.inf,
            calls=self.max_calls_per_question or math.inf,
            dollars=self.max_dollars_per_question or math.inf,
        )

    def choose_batch_shape(self, expected_call_count: float, concurrency: int = 1) -> BatchShape:
        """Return a shape that fills `concurrency` twice, if the budget has a dozen such batches.

        Small batches waste fewest calls, since each is planned with all earlier results.
        """
        calls = (
            expected_call_count if math.isfinite(expected_call_count) else _DEFAULT_CALL_ESTIMATE
        )
        size = self.block or (4 if calls < 1500 else 8 if calls < 8000 else 16)
        batch_calls = max(min(calls / 50, 64), min(calls / 12, 2 * concurrency * (calls >= 600)))
        return BatchShape(size, self.children or max(1, int(batch_calls / size)))
