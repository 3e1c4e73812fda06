"""The result of one procedure on one example, and its row in the store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evoproc.common.errors import Outcome
from evoproc.evaluation.cost import SHARED_PREFIX_RATE, Cost
from evoproc.procedure.model import PROBLEM
from evoproc.store import queries
from evoproc.store.database import Store
from evoproc.store.records import restore_inputs
from evoproc.tasks.benchmark import Example
from evoproc.workflow.execution import Execution
from evoproc.workflow.trace import StepTrace


@dataclass(frozen=True)
class StepRecord:
    """A step's trace without its prompts."""

    inputs: dict[str, Any]
    outputs: dict[str, Any]
    replies: tuple[str, ...]
    error: str | None
    label: str = ""
    inner: bool = False


@dataclass(frozen=True, slots=True)
class Rollout:
    example: Example
    prediction: Any  # the value that was scored
    answer: Any  # what a vote compares: the prediction, or its main field if it is all the outputs
    outcome: Outcome
    score: float  # from 0 to 1
    feedback: str | None  # from the scorer or the judge
    cost: Cost  # its tokens count a prefix that questions share at a discount
    read_steps: Callable[[], tuple[StepRecord, ...]] = field(repr=False, compare=False)

    @property
    def correct(self) -> bool:
        return self.outcome is Outcome.CORRECT

    @property
    def steps(self) -> tuple[StepRecord, ...]:
        """The top-level steps. Read on each access, since a search inspects few of its rollouts."""
        return tuple(record for record in self.read_steps() if not record.inner)

    @property
    def nodes(self) -> dict[str, StepRecord]:
        """The nodes and subprocedure steps, by label. A repeated node has its last record."""
        return {record.label: record for record in self.read_steps() if record.inner}


def compute_amortized_cost(execution: Execution) -> Cost:
    """Return the cost of `execution` with shared prefixes discounted. Each call counts once."""
    tokens, dollars = {}, {}
    for step in execution.steps:
        for request, reply in step.calls:
            prompt_chars = sum(len(content) for _, content in request.messages)
            shared_tokens = reply.prompt_tokens * step.shared_chars / prompt_chars
            tokens[reply.key] = reply.tokens - (1 - SHARED_PREFIX_RATE) * shared_tokens
            dollars[reply.key] = reply.dollars or 0
    return Cost(sum(tokens.values()), len(tokens), sum(dollars.values()))


def build_rollout_row(
    procedure_hash: str,
    rollout: Rollout,
    metrics: Mapping[str, float] | None,
    execution: Execution,
    is_priced: bool,
) -> dict[str, Any]:
    """Return the row of the table `rollouts`. Its costs exclude a judge's calls."""
    replies = {reply.key: reply for step in execution.steps for _, reply in step.calls}.values()
    return {
        "hash": procedure_hash,
        "split": rollout.example.split,
        "example_id": rollout.example.id,
        "prediction": rollout.prediction,
        "outcome": rollout.outcome,
        "score": rollout.score,
        "metrics": metrics,
        "feedback": rollout.feedback,
        "cost": rollout.cost.dollars if is_priced else None,
        "calls": len(replies),
        "prompt_tokens": sum(reply.prompt_tokens for reply in replies),
        "completion_tokens": sum(reply.completion_tokens for reply in replies),
        "trace": [_build_trace_record(step, rollout.example.question) for step in execution.steps],
    }


def _build_trace_record(step: StepTrace, question: str) -> dict[str, Any]:
    inputs = dict(step.inputs)
    if inputs.get(PROBLEM) == question:
        inputs[PROBLEM] = None  # stored once, in the table `examples`
    record = {
        "label": step.label,
        "inputs": inputs,
        "calls": [reply.key for _, reply in step.calls],
        "outputs": step.outputs,
        "skipped": step.skipped,
        "error": step.error,
        "reordered": step.reordered,
        "inner": step.inner,
    }
    return {key: value for key, value in record.items() if value}


def read_steps(store: Store, procedure_hash: str, example: Example) -> tuple[StepRecord, ...]:
    """Return the stored trace of the procedure `procedure_hash` on `example`."""
    trace = queries.get_trace(store, procedure_hash, example.split, example.id)
    return tuple(
        StepRecord(
            inputs=restore_inputs(step, example.question),
            outputs=step.get("outputs", {}),
            replies=tuple(queries.get_reply_text(store, key) for key in step.get("calls", ())),
            error=step.get("error"),
            label=step["label"],
            inner=step.get("inner", False),
        )
        for step in trace
    )
