"""The context of one step on one question, with the operations that all modes share."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from evoproc.common.errors import InvalidReplyError, Outcome, StepFailure
from evoproc.common.seeds import derive_seed
from evoproc.models.base import Completion, Finish, Model, Request
from evoproc.procedure import prompts
from evoproc.procedure.expressions import arithmetic
from evoproc.procedure.extraction import read_json
from evoproc.procedure.prompts import Message
from evoproc.procedure.retrieval.demo_pool import Neighbor
from evoproc.procedure.schemas import Schema
from evoproc.store.memo import NULL_MEMO, Memo
from evoproc.workflow import retrieval
from evoproc.workflow.plan import Fields, StepPlan, Values
from evoproc.workflow.tools import Tool
from evoproc.workflow.trace import StepTrace
from evoproc.workflow.values import as_reply, coerce_value, select_majority_sample, validate_reply

_CONFIDENCE_DIGITS = 4
FINISH_MESSAGES = {
    Finish.CUT_OFF: "the reply was cut off at the token limit",
    Finish.PROMPT_TOO_LONG: "the prompt is too long",
    Finish.REFUSED: "the service refused the question",
    Finish.SERVER_ERROR: "the server failed on every attempt at this request",
}


@dataclass(frozen=True)
class StepContext:
    plan: StepPlan
    fields: Fields
    trace: StepTrace
    model: Model | None
    seed: int
    tool: Tool | None  # of a `tool` step, if it is registered
    strict_missing: bool
    prompt: str | None = None  # the rendered prompt of an edited config, which overrides the step's
    memo: Memo = NULL_MEMO  # stores the results of tools and programs

    @property
    def inputs(self) -> Values:
        return self.trace.inputs

    @cached_property
    def neighbors(self) -> list[Neighbor]:
        """The pool rows that the step retrieves for this question, nearest first."""
        return retrieval.find_neighbors(self.plan, self.inputs)

    def restrict_labels(self) -> StepContext:
        """Return this context with the labels that the step's `retrieve` allows."""
        plan = retrieval.restrict_labels(self.plan, self.neighbors)
        if plan is self.plan:
            return self
        restricted = replace(self, plan=plan)
        vars(restricted)["neighbors"] = self.neighbors  # fills the `cached_property`
        return restricted

    def build_chat(self, instruction: str, inputs: Values) -> tuple[Message, ...]:
        """Return the step's messages for `inputs`, and record the length of their shared prefix."""
        step, demos = self.plan.step, retrieval.build_demos(self.plan, self.neighbors)
        is_compact = self.plan.uses_compact_chat and self.prompt is None
        if is_compact:
            messages = prompts.build_compact_messages(step, instruction, inputs, demos)
        else:
            messages = prompts.build_messages(step, instruction, inputs, self.prompt, demos)
        fixed_turns = messages[: -1 - 2 * len(demos)]
        opening = "" if step.inputs_first or (is_compact and step.demos) else instruction
        shared_chars = sum(len(content) for _, content in fixed_turns) + len(opening)
        varies = step.retrieve and step.retrieve.restrict_labels
        self.trace.shared_chars = 0 if varies else shared_chars
        return messages

    def build_requests(self, schema: Schema | None = None) -> Iterator[Request]:
        """Yield one request under `schema` for each of the step's samples."""
        step = self.plan.step
        offset = self.plan.first_draw + step.samples * self.plan.get_round_count(self.fields)
        messages = self.build_chat(self.plan.instruction, self.inputs)
        for sample_index in range(offset, offset + step.samples):
            seed = self.seed
            if step.sampling_temperature:
                seed = derive_seed(self.seed, "sample", sample_index, messages)
            yield Request(messages, schema, step.sampling_temperature, seed)

    def request_text(self, request: Request) -> str:
        """Return the text of the complete reply to `request`."""
        return self.complete_request(request).text

    def complete_request(self, request: Request) -> Completion:
        """Return the model's completion of `request`. An unfinished one fails the step."""
        assert self.model, "only tool nodes run without a model"
        completion = self.model.complete(request)
        self.trace.calls.append((request, completion))
        if completion.finish != Finish.STOP:
            raise self.build_failure(FINISH_MESSAGES[completion.finish], Outcome(completion.finish))
        return completion

    def request_json(self, request: Request) -> Any:
        text = self.request_text(request)
        try:
            return read_json(text)
        except ValueError as error:
            raise self.build_failure(
                f"the reply is not valid JSON ({error}): {text!r:.200}"
            ) from None

    def validate_reply(self, reply: Any) -> Values:
        """Return the outputs in `reply`, which must match the step's schema."""
        return validate_reply(self.plan, reply, self.strict_missing)

    def build_outputs(self, values: Values) -> Values:
        """Return the validated outputs for `values`, keyed as in `plan.value_schemas`."""
        schemas = self.plan.value_schemas
        typed = {name: coerce_value(value, schemas.get(name, {})) for name, value in values.items()}
        return self.validate_reply(as_reply(self.plan, typed))

    def request_follow_up(self, messages: tuple[Message, ...]) -> Values:
        """Return the outputs from a JSON reply to `messages`, which end with the follow-up."""
        reply = self.request_json(Request(messages, self.plan.follow_up_schema, seed=self.seed))
        return self.validate_reply(as_reply(self.plan, reply) if isinstance(reply, dict) else reply)

    def build_scored_outputs(self, value: Any, confidence: float | None) -> Values:
        """Return the accepted outputs of a step with one output, with `confidence` if known."""
        outputs = self.build_outputs({self.plan.primary_name: value})
        name = self.plan.step.confidence_name
        if name and confidence is not None:
            outputs[name] = round(confidence, _CONFIDENCE_DIGITS)
        return self.require_accepted(outputs)

    def vote_on_samples[Sample](
        self, read: Callable[[Sample], Values], samples: Iterable[Sample]
    ) -> Values:
        """Return the majority of the outputs that `read` gives. A failed sample does not vote."""
        outputs = map_successful(lambda sample: self.require_accepted(read(sample)), samples)
        return select_majority_sample(self.plan, outputs)

    def require_accepted(self, outputs: Values) -> Values:
        """Return `outputs`, or fail the step if they do not satisfy its `accept`."""
        condition = self.plan.step.accept
        if not condition:
            return outputs
        name = self.plan.step.confidence_name
        variables = ({name: 0} if name else {}) | self.plan.with_answer(outputs)
        with self.catch_expression_errors():
            if not arithmetic.evaluate_expression(condition, variables):
                raise self.build_failure(f"{outputs!r:.80} fails `{condition}`", Outcome.NO_ANSWER)
        return outputs

    def build_failure(
        self, cause: str, outcome: Outcome = Outcome.INVALID_REPLY
    ) -> InvalidReplyError:
        return InvalidReplyError(f"{self.plan.label}: {cause}", outcome)

    @contextlib.contextmanager
    def catch_expression_errors(self) -> Iterator[None]:
        """Convert an `ExpressionError` into a failure of this step."""
        try:
            yield
        except arithmetic.ExpressionError as error:
            raise self.build_failure(str(error)) from None


StepFunction = Callable[[StepContext], Values]


@dataclass(frozen=True)
class ModeHandlers:
    """A mode compiles to an SOE llm node that runs `ask`, a tool node that runs `compute`, or both.

    The last of them returns the step's outputs. `compute` reads the result of `ask` from `fields`.
    """

    ask: StepFunction | None = None
    compute: StepFunction | None = None


def map_successful[Sample, Result](
    function: Callable[[Sample], Result], samples: Iterable[Sample]
) -> list[Result]:
    """Return the results of `function` on `samples`, or raise the first failure if all fail."""
    results, failures = [], []
    for sample in samples:
        try:
            results.append(function(sample))
        except StepFailure as failure:
            failures.append(failure)
    if not results:
        raise failures[0]
    return results
