"""`mode: choice`: the reply is one label, scored by log-probabilities if there are any."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from evoproc.models.base import LABEL_FIELD, Request
from evoproc.procedure import prompts
from evoproc.procedure.extraction import read_choice, read_json, strip_thinking
from evoproc.procedure.model import PROBLEM
from evoproc.procedure.questions.options import parse_options, rotate_items
from evoproc.procedure.schemas import as_text
from evoproc.workflow.modes.context import StepContext, map_successful
from evoproc.workflow.plan import Values
from evoproc.workflow.retrieval import get_neighbor_labels


@dataclass(frozen=True)
class _Permutation:
    """One order of the options, as a request."""

    request: Request
    original_labels: Mapping[str, str]  # by the label that the request shows


@dataclass(frozen=True)
class _Response:
    """The model's choice in one permutation, in the original labels."""

    label: str
    logprobs: Mapping[str, float] | None


def ask_choice(context: StepContext) -> Values:
    """Return the most probable label over the step's `permutations`, with its confidence."""
    labels, retrieve = context.plan.labels, context.plan.step.retrieve
    if retrieve and retrieve.restrict_labels:
        labels = tuple(get_neighbor_labels(context.plan, context.neighbors)) or labels
    if not labels:
        raise context.build_failure("no retrieved row has a label")
    if len(labels) == 1:
        return context.build_scored_outputs(labels[0], confidence=1.0)
    responses = map_successful(
        partial(_ask_permutation, context), _build_permutations(context, labels)
    )
    probabilities = _combine_responses(responses)
    label = max(probabilities, key=probabilities.__getitem__)
    # A single reply without log-probabilities is no evidence of confidence.
    has_confidence = len(responses) > 1 or responses[0].logprobs is not None
    return context.build_scored_outputs(label, probabilities[label] if has_confidence else None)


def _build_permutations(context: StepContext, labels: tuple[str, ...]) -> Iterator[_Permutation]:
    """Yield evenly spaced rotations of the question's options, or else of the listed `labels`."""
    plan, step = context.plan, context.plan.step
    question = as_text(context.inputs.get(PROBLEM, ""))
    is_restricted = step.retrieve and step.retrieve.restrict_labels
    options = None if is_restricted else parse_options(question, labels)
    labels = options.labels if options else labels
    # The prompt of an edited config is already rendered, so it has one order.
    order_count = min(step.permutations, len(labels)) if context.prompt is None else 1
    for shift in (index * len(labels) // order_count for index in range(order_count)):
        rotated = rotate_items(labels, shift)
        if options:
            shown_labels, inputs = labels, context.inputs | {PROBLEM: options.rotate_options(shift)}
        else:
            shown_labels, inputs = rotated, context.inputs
        instruction = prompts.build_choice_instruction(
            step, () if options else shown_labels, plan.task
        )
        request = Request.from_labels(
            context.build_chat(instruction, inputs), shown_labels, context.seed
        )
        yield _Permutation(request, dict(zip(shown_labels, rotated, strict=True)))


def _ask_permutation(context: StepContext, permutation: _Permutation) -> _Response:
    completion = context.complete_request(permutation.request)
    original = permutation.original_labels
    if completion.label_logprobs:
        logprobs = {original[label]: value for label, value in completion.label_logprobs.items()}
        return _Response(max(logprobs, key=logprobs.__getitem__), logprobs)
    label = _read_label(completion.text, permutation.request)
    if label is None:
        raise context.build_failure(f"the reply is none of the labels: {completion.text!r:.200}")
    return _Response(original[label], None)


def _read_label(text: str, request: Request) -> str | None:
    """Read a constrained reply, or the free text of a server that ignores the schema."""
    text = strip_thinking(text).strip()
    with contextlib.suppress(ValueError):
        if isinstance(reply := read_json(text), dict) and LABEL_FIELD in reply:
            text = prompts.format_label(reply[LABEL_FIELD])
    if text in request.labels:
        return text
    return read_choice(text, request.labels, request.messages[-1][1])


def _combine_responses(responses: Sequence[_Response]) -> dict[str, float]:
    """Return each label's probability: the softmax of its mean log-probability.

    If a response has no log-probabilities, the result is each label's share of the votes.
    """
    scored = [response.logprobs for response in responses if response.logprobs]
    if len(scored) < len(responses):
        votes = [response.label for response in responses]
        return {label: votes.count(label) / len(votes) for label in votes}
    means = {label: fmean(logprobs[label] for logprobs in scored) for label in scored[0]}
    highest = max(means.values())
    weights = {label: math.exp(mean - highest) for label, mean in means.items()}
    total = sum(weights.values())
    return {label: weight / total for label, weight in weights.items()}
