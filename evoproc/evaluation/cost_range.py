"""Lower and upper bounds on the cost of procedures, for `--dry-run`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from evoproc.evaluation.cost import Cost
from evoproc.evaluation.estimate import estimate_steps, estimate_total_cost
from evoproc.models.base import bound_dollars, estimate_token_count
from evoproc.models.prices import Prices
from evoproc.procedure.model import PROBLEM, Mode, Procedure, Step
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.procedure.soe_format.config import get_model_name
from evoproc.tasks.benchmark import Example

ReplyLimits = Mapping[str | None, int]  # each model's `max_tokens`, by the name that a step gives

_TURN_OVERHEAD_TOKENS = 256  # the chat template, the task and the request for a format
_MIN_TOKEN_RATIO = 0.5  # no tokenizer is twice as compact as `estimate_token_count` assumes
_ZERO = Cost()


@dataclass(frozen=True)
class CostRange:
    low: Cost = _ZERO
    expected: Cost = _ZERO
    high: Cost = _ZERO

    def __add__(self, other: CostRange) -> CostRange:
        return CostRange(
            self.low + other.low, self.expected + other.expected, self.high + other.high
        )

    def limit_to(self, ceiling: Cost) -> CostRange:
        """Return the range with no amount above that of `ceiling`."""
        return CostRange(
            *(
                Cost(*map(min, cost.to_dict().values(), ceiling.to_dict().values(), strict=True))
                for cost in (self.low, self.expected, self.high)
            )
        )

    def to_dict(self) -> dict[str, float]:
        """Return the expected amount of each unit, with its bounds as `min_UNIT` and `max_UNIT`."""
        amounts = self.expected.to_rounded_dict()
        for unit in list(amounts):
            low, high = getattr(self.low, unit), getattr(self.high, unit)
            scale = 1e6 if unit == "dollars" else 1
            amounts[f"min_{unit}"] = math.floor(low * scale) / scale
            amounts[f"max_{unit}"] = math.ceil(high * scale) / scale if high < math.inf else high
        return amounts


def format_estimate(amounts: Mapping[str, float], unit: str) -> str:
    """Return `unit` of `CostRange.to_dict()` as text, such as `400 (200 to 600)`."""

    def format_amount(key: str) -> str:
        amount = amounts.get(key, 0)
        if math.isinf(amount):
            return "no limit"
        return f"{amount:,.0f}" if unit != "dollars" else f"{amount:,.{2 if amount >= 1 else 4}f}"

    low, high = format_amount(f"min_{unit}"), format_amount(f"max_{unit}")
    return f"{format_amount(unit)} ({low} to {high})"


def estimate_cost_range(
    procedures: Iterable[Procedure],
    examples: Sequence[Example],
    prices: Prices,
    reply_limits: ReplyLimits,
) -> CostRange:
    """Return the cost of each procedure on each of `examples`, if no reply is stored yet.

    The upper bound has every optional call made and every reply at its token limit.
    """
    procedures = list(procedures)
    if not examples:
        return CostRange()
    question_bytes = fmean(_count_bytes(example.question) for example in examples)
    high = Cost()
    for procedure in procedures:
        for model, prompt_tokens, call_count in _bound_calls(
            procedure, question_bytes, reply_limits
        ):
            reply_tokens = reply_limits[model]
            dollars = bound_dollars(prices[model], prompt_tokens, reply_tokens) if prices else 0
            high += Cost(prompt_tokens + reply_tokens, 1, dollars) * call_count
    low = _bound_first_calls(procedures, examples, prices)
    return CostRange(low, estimate_total_cost(procedures, examples, prices), high * len(examples))


def _bound_first_calls(
    procedures: Sequence[Procedure], examples: Sequence[Example], prices: Prices
) -> Cost:
    """Return a lower bound: one call for each distinct first step, which may fail."""
    question_tokens = fmean(estimate_token_count(example.question) for example in examples)
    costs = {}
    for procedure in procedures:
        first_step = procedure.steps[0]
        if first_step.calls_model and not first_step.when and PROBLEM in first_step.input_names:
            estimate = estimate_steps(procedure)[0]
            tokens = _MIN_TOKEN_RATIO * (estimate.fixed_tokens + question_tokens)
            dollars = prices[first_step.model].compute_dollars(tokens, 0, tokens) if prices else 0
            costs[first_step.prompt_hash] = Cost(tokens, 1, dollars)
    return sum(costs.values(), Cost()) * len({example.question for example in examples})


def _bound_calls(
    procedure: Procedure,
    question_bytes: float,
    reply_limits: ReplyLimits,
    parent_pool: DemoPool | None = None,
) -> Iterator[tuple[str | None, float, int]]:
    """Yield upper bounds as (model, tokens of one prompt, calls). A token is at least one byte."""
    max_reply, pool = max(reply_limits.values()), procedure.demo_pool or parent_pool
    for step in procedure.steps:
        iteration_count = step.repeat.times if step.repeat else 1
        input_bytes = question_bytes + max_reply * len(set(step.input_names) - {PROBLEM})
        if step.workflow:
            for model, tokens, call_count in _bound_calls(
                step.workflow, input_bytes, reply_limits, pool
            ):
                yield model, tokens, call_count * iteration_count
            continue
        # Each demo is a turn that repeats the instruction.
        turn_bytes = _TURN_OVERHEAD_TOKENS + _count_bytes(step.description)
        prompt_bytes = turn_bytes * (1 + len(step.demos)) + _count_bytes(
            step.model_dump_json(exclude_defaults=True)
        )
        if step.retrieve and pool:
            max_row_bytes = max(_count_bytes(str(row)) for row in pool.rows)
            prompt_bytes += step.retrieve.count * (turn_bytes + max_row_bytes)
        for model, history_length, call_count in _list_call_groups(step):
            yield (
                model,
                prompt_bytes + input_bytes + max_reply * history_length,
                call_count * iteration_count,
            )


def _list_call_groups(step: Step) -> Iterator[tuple[str | None, float, int]]:
    """Yield (model, mean count of earlier replies in a prompt, calls) for one run of `step`."""
    if step.soe:
        call_count = step.soe.evoproc.max_calls
        for model in {get_model_name(node) for node in step.soe.find_model_nodes().values()}:
            yield model, (call_count - 1) / 2, call_count
    elif step.mode is Mode.AGENT:
        yield step.model, (step.call_limit - 1) / 2, step.call_limit
    elif step.calls_model:
        turn_count = 1 + (step.mode is Mode.PROSE) + (step.retries or 0)  # with a follow-up
        yield step.model, (turn_count - 1) / 2, step.samples * step.permutations * turn_count


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
