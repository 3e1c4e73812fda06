"""The record types of a run's store."""

from enum import StrEnum
from typing import Any, NotRequired, TypedDict

from pydantic import BaseModel, ConfigDict

from evoproc.common.errors import Outcome

DEMO_POOL_KIND = "demo_pool"  # in the table `computed`, where a pool is stored once by its digest


class CandidateState(StrEnum):
    """The state of a candidate, which is stored as `fate`."""

    UNFINISHED = "unfinished"
    NO_BUDGET = "no budget"
    OVER_COST_CAP = "over cost cap"
    SAME_AS_PARENT = "same as parent"
    PRUNED = "lost race"
    EVICTED = "retired"
    SURVIVED = "survived"
    FINALIST = "finalist"
    CHAMPION = "champion"

    @property
    def is_survivor(self) -> bool:
        return self in (CandidateState.SURVIVED, CandidateState.FINALIST, CandidateState.CHAMPION)


class CandidateRecord(BaseModel):
    """A procedure that the search evaluated."""

    model_config = ConfigDict(frozen=True)

    hash: str
    generation: int
    operator: str
    parents: list[str]
    fate: CandidateState
    train_n: int
    train_accuracy: float | None
    validation_n: int
    validation_accuracy: float | None
    tokens_per_question: float
    calls_per_question: float
    tokens_searched: float  # charged by the whole search when this was first scored
    forecast: float | None = None  # the estimated accuracy on unseen examples
    dollars_per_question: float | None = None
    # Its mean score above its parent's, on the `paired_n` unseen examples of its sequential test.
    paired_gain: float | None = None
    paired_n: int = 0


class CallRecord(TypedDict):
    """One request to a model, and its reply."""

    key: str
    model: str
    request: dict[str, Any]
    text: str
    finish: str
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    from_cache: bool
    details: dict[str, Any] | None  # backend-specific, such as label log-probabilities


class StepTraceRecord(TypedDict):
    """One step of a rollout. Keys with empty values are omitted."""

    label: str
    inputs: NotRequired[dict[str, Any]]  # `problem_text` is null if it is the example's question
    calls: NotRequired[list[str]]  # keys in the table of calls
    outputs: NotRequired[dict[str, Any]]
    skipped: NotRequired[bool]
    error: NotRequired[str]
    reordered: NotRequired[bool]
    inner: NotRequired[bool]  # a subprocedure's step, an SOE node or an earlier loop iteration


class ResultRecord(TypedDict):
    """One named procedure on one question."""

    procedure: str
    hash: str
    split: str
    example_id: str
    question: str
    target: Any
    cluster: str | None
    metadata: dict[str, Any]
    prediction: Any
    outcome: Outcome
    correct: bool
    score: float
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None  # in dollars
    metrics: dict[str, float] | None  # the scorer's other named metrics
    feedback: str | None  # the scorer's feedback, or the judge's reasoning
    average_by: str | None  # "cluster" if clusters have equal weights, as ARC-AGI's tasks do
    trace_text: str  # JSON, which takes far less memory than the parsed trace


def restore_inputs(step: StepTraceRecord, question: str) -> dict[str, Any]:
    """Return the inputs of `step`, with `question` in place of a null `problem_text`."""
    inputs = dict(step.get("inputs", {}))
    if inputs.get("problem_text", question) is None:
        inputs["problem_text"] = question
    return inputs
