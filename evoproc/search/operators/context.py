"""What an operator is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple, Protocol

from pydantic import NonNegativeInt, PositiveInt

from evoproc.common.config_model import ConfigModel
from evoproc.evaluation.rollouts import Rollout
from evoproc.models.base import Completion
from evoproc.procedure.model import Procedure, Step
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.procedure.schemas import Schema, get_graded_schema, get_value_kind
from evoproc.tasks.benchmark import Example


class Ask(Protocol):
    def __call__(
        self, prompt: str, schema: Schema | None, examples: Sequence[tuple[str, str]] = (), /
    ) -> Completion:
        """`examples` are prompts with their replies, shown as earlier turns."""
        ...


class RejectedProposal(Exception):
    """The proposer's reply gives no child. The message is the reason that the summary counts."""


class PastEdit(NamedTuple):
    parent: Procedure
    child: Procedure
    verdict: str


class ReflectionSettings(ConfigModel):
    """What the proposer reads.

    Args:
        failure_count: The most failures in one prompt. None is ever cropped.
        max_trace_chars: No further failure is added past this length.
        history_count: The most earlier proposals in one prompt.
    """

    failure_count: PositiveInt = 12
    max_trace_chars: PositiveInt = 6000
    history_count: NonNegativeInt = 3


@dataclass(frozen=True)
class EditContext:
    """The second argument of an operator.

    Attributes:
        rng: The only source of randomness that keeps a run reproducible.
        answer_schema: The JSON Schema of the final answer.
        rollouts: A sample of the parent's results on training questions, each with its `steps`.
            Failures come first. The child is accepted on questions outside the sample.
        demo_pool: Training questions that score no candidate, to make demos from.
        mate: A second parent. It may be the parent itself.
        ask: `ask(prompt, schema)` gives the proposer's reply, and is charged to the budget.
        task: What the benchmark says the task is, with its labels if it has any.
        models: The names that a step may give as its `model`.
        tools: The names of the config's tools, which the search may give to an agent.
        history: The edits tried in this lineage, each with its `parent`, `child` and `verdict`.
        retrieval_pool: The training examples as a `demo_pool`, if retrieval fits the task.
        reflection: The config's `search > reflection`.

    Example:
        def reword_first_step(procedure, context):
            first, *rest = procedure.steps
            reply = context.ask(f"Say this more clearly: {first.description}", None)
            return procedure.with_steps(first.but(description=reply.text), *rest)
    """

    rng: Random
    answer_schema: Schema
    rollouts: Sequence[Rollout]
    demo_pool: Sequence[Example]
    mate: Procedure
    ask: Ask
    task: str | None = None
    models: Sequence[str | None] = (None,)
    tools: Sequence[str] = ()
    history: Sequence[PastEdit] = ()
    retrieval_pool: DemoPool | None = None
    reflection: ReflectionSettings = field(default_factory=ReflectionSettings)

    @property
    def is_numeric(self) -> bool:
        """Whether the answer is a number."""
        return get_value_kind(get_graded_schema(self.answer_schema)) == "number"

    def model_step(self, procedure: Procedure) -> tuple[int, Step] | None:
        """Return the index of a random editable step of `procedure`, and that step.

        A later step is likelier, since an edit pays only for the steps from it onward.
        """
        if not (indices := list_editable_indices(procedure)):
            return None
        weights = [(len(procedure.steps) - index) ** -2 for index in indices]
        (index,) = self.rng.choices(indices, weights)
        return index, procedure.steps[index]


Edit = Callable[[Procedure, EditContext], Procedure | None]  # None: the edit does not apply
StepEdit = Callable[[Procedure, int, EditContext], Step | None]  # takes the step's index


def list_editable_indices(procedure: Procedure) -> list[int]:
    return [i for i, step in enumerate(procedure.steps) if step.calls_model and not step.frozen]


def replace_step(procedure: Procedure, index: int, *steps: Step) -> Procedure:
    """Return `procedure` with `steps` in place of the one at `index`."""
    return procedure.with_steps(*procedure.steps[:index], *steps, *procedure.steps[index + 1 :])


def edits_model_step(change: StepEdit) -> Edit:
    """Make an operator that applies `change` to a random step that calls the model."""

    def edit(procedure: Procedure, context: EditContext) -> Procedure | None:
        picked = context.model_step(procedure)
        changed = picked and change(procedure, picked[0], context)
        return replace_step(procedure, picked[0], changed) if picked and changed else None

    return edit
