"""A procedure in the search, with its origin and its results."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from evoproc.common.seeds import compute_digest
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.estimate import StepEstimate, estimate_steps
from evoproc.evaluation.rollouts import Rollout
from evoproc.procedure.model import Mode, Procedure, Step
from evoproc.procedure.questions.duplicates import normalize_question
from evoproc.store.records import CandidateRecord, CandidateState
from evoproc.tasks.benchmark import Example
from evoproc.tasks.splitting import collect_demo_keys

# The stored `operator` of a candidate that no edit made.
START, BASELINE, INITIAL, ENSEMBLE = "start", "baseline", "founder", "recombine"


@dataclass(frozen=True)
class Summary:
    """Means over `example_count` examples."""

    example_count: int = 0
    accuracy: float = 0
    cost: Cost = field(default_factory=Cost)

    @classmethod
    def from_rollouts(cls, rollouts: Collection[Rollout]) -> Summary:
        return cls().add_rollouts(rollouts)

    def add_rollouts(self, rollouts: Collection[Rollout]) -> Summary:
        """Return the means with `rollouts` included."""
        if not rollouts:
            return self
        count = self.example_count + len(rollouts)
        cost = sum((rollout.cost for rollout in rollouts), self.cost * self.example_count)
        score = self.accuracy * self.example_count + sum(rollout.score for rollout in rollouts)
        return Summary(count, score / count, cost / count)


class Kind(NamedTuple):
    """The cell of the archive that a candidate competes for."""

    modes: tuple[Mode, ...]  # of the steps that call a model
    demo_source: str  # "training", "written", "retrieved" or "none"
    is_permuted: bool  # one order of the options says little about the mean over several


@dataclass(eq=False)
class Candidate:
    number: int
    procedure: Procedure
    hash: str
    operator: str
    parents: tuple[Candidate, ...]
    generation: int
    state: CandidateState = CandidateState.UNFINISHED
    tokens_searched: float = 0  # by the whole search, when this was first evaluated
    train: dict[str, Rollout] = field(default_factory=dict)  # by example id
    validation: dict[str, Rollout] = field(default_factory=dict)
    summary: Summary = field(default_factory=Summary)  # of `train`
    # Candidates answer different examples, so this ranks them, and never `summary.accuracy`.
    estimated_accuracy: float = 0
    # The examples that the proposer had read, in this lineage, when it last wrote a part of this.
    exposed_ids: frozenset[str] = frozenset()
    is_written: bool = False  # by the user or the proposer, and not from built-in parts
    # The mean score above the parent's in the paired test, and that test's example count.
    paired_gain: float | None = None
    paired_count: int = 0

    def add_rollouts(self, rollouts: Collection[Rollout]) -> None:
        for rollout in rollouts:
            self.get_rollouts(rollout.example.split)[rollout.example.id] = rollout
        if not self.is_ensemble:  # its summary is simulated from its members' answers
            training = [rollout for rollout in rollouts if rollout.example.split == "train"]
            self.summary = self.summary.add_rollouts(training)

    def get_rollouts(self, split: str) -> dict[str, Rollout]:
        return self.train if split == "train" else self.validation

    def filter_unevaluated(self, examples: Iterable[Example]) -> Iterator[Example]:
        """Yield the `examples` that it has not answered and may be scored on."""
        for example in examples:
            if example.id not in self.get_rollouts(example.split) and self.may_be_scored_on(
                example
            ):
                yield example

    @property
    def cost(self) -> Cost:
        """The mean for one example."""
        return self.summary.cost

    @property
    def is_ensemble(self) -> bool:
        return self.operator == ENSEMBLE

    @property
    def member_count(self) -> int:
        return len(self.parents) if self.is_ensemble else 1

    @cached_property
    def lineage(self) -> tuple[Candidate, ...]:
        """Its ancestors by first parent, from the root, and then itself."""
        return (*self.parents[0].lineage, self) if self.parents else (self,)

    @cached_property
    def model_steps(self) -> list[Step]:
        """The steps that call a model themselves; if none does, as around an SOE config, all."""
        steps = self.procedure.steps
        return [step for step in steps if step.calls_model] or list(steps)

    @property
    def mode(self) -> Mode:
        return self.model_steps[-1].mode

    @cached_property
    def kind(self) -> Kind:
        demos, source = self.procedure.demos, "none"
        if self.procedure.retrieves:
            source = "retrieved"
        elif demos:
            source = "training" if any(demo.source for demo in demos) else "written"
        modes = tuple(step.mode for step in self.model_steps)
        return Kind(modes, source, any(step.permutations > 1 for step in self.model_steps))

    @cached_property
    def models(self) -> frozenset[str | None]:
        return frozenset(self.procedure.models)

    @cached_property
    def step_estimates(self) -> list[StepEstimate]:
        """A step after an edited one has new inputs, so its key covers the steps before it."""
        estimates = estimate_steps(self.procedure)
        if self.is_ensemble:
            return estimates
        keys = accumulate((estimate.prompt_key for estimate in estimates), compute_digest)
        return [
            replace(estimate, prompt_key=key) for estimate, key in zip(estimates, keys, strict=True)
        ]

    @cached_property
    def _normalized_demo_questions(self) -> set[str]:
        return collect_demo_keys([self.procedure])

    @cached_property
    def _demo_sources(self) -> set[str | None]:
        return {demo.source for demo in self.procedure.demos}

    def may_be_scored_on(self, example: Example) -> bool:
        """Return False if `example` is one of its demos."""
        if example.split == "train" and example.id in self._demo_sources:
            return False
        return (
            not self._normalized_demo_questions
            or normalize_question(example.question) not in self._normalized_demo_questions
        )

    def to_record(self, is_priced: bool) -> CandidateRecord:
        validated = Summary.from_rollouts(self.validation.values())
        is_evaluated = bool(self.summary.example_count)
        return CandidateRecord(
            hash=self.hash,
            generation=self.generation,
            operator=self.operator,
            parents=[parent.hash for parent in self.parents],
            fate=self.state,
            train_n=self.summary.example_count,
            train_accuracy=self.summary.accuracy if is_evaluated else None,
            validation_n=validated.example_count,
            validation_accuracy=validated.accuracy if validated.example_count else None,
            tokens_per_question=self.cost.tokens,
            calls_per_question=self.cost.calls,
            dollars_per_question=self.cost.dollars if is_priced else None,
            tokens_searched=self.tokens_searched,
            forecast=self.estimated_accuracy if is_evaluated else None,
            paired_gain=self.paired_gain,
            paired_n=self.paired_count,
        )
