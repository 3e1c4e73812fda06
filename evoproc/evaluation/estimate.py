"""Estimates of a procedure's cost before it has run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from evoproc.common.seeds import compute_digest
from evoproc.evaluation.cost import Cost
from evoproc.models.base import estimate_token_count
from evoproc.models.prices import Prices
from evoproc.procedure.model import Demo, Mode, Procedure, Step
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.procedure.schemas import as_text
from evoproc.procedure.soe_format.config import Node, SoeConfig, get_model_name
from evoproc.tasks.benchmark import Example

_REPLY_TOKENS = {
    Mode.JSON: 30,
    Mode.PROSE: 200,
    Mode.PROGRAM: 70,
    Mode.PYTHON: 200,
    Mode.CHOICE: 6,
    Mode.AGENT: 30,
}
_AGENT_CALLS = 4  # with one use of a tool
_AGENT_TOKENS = 100  # SOE's instructions and the list of tools
_TURN_TOKENS = 30  # the chat template and the request for a format
_CONDITIONAL_RUN_RATE = 0.6


@dataclass(frozen=True)
class StepEstimate:
    prompt_key: str  # equal for steps whose calls are the same
    model: str | None
    fixed_tokens: float  # of one prompt, excluding the question
    reply_tokens: float
    calls: float

    def estimate_cost(self, example: Example, prices: Prices) -> Cost:
        prompt_tokens = self.fixed_tokens + estimate_token_count(example.question)
        dollars = (
            prices[self.model].compute_dollars(prompt_tokens, self.reply_tokens) if prices else 0
        )
        return Cost(prompt_tokens + self.reply_tokens, 1, dollars) * self.calls


Work = Iterable[tuple[Sequence[StepEstimate], Example]]  # the steps to run on each example


def estimate_steps(procedure: Procedure, parent_pool: DemoPool | None = None) -> list[StepEstimate]:
    estimates, pool = [], procedure.demo_pool or parent_pool
    for step in procedure.steps:
        run_count = _CONDITIONAL_RUN_RATE if step.when else 1
        if step.repeat:
            run_count *= (1 + step.repeat.times) / 2 if step.repeat.until else step.repeat.times
        estimates += [
            replace(estimate, calls=estimate.calls * run_count)
            for estimate in _estimate_single_run(step, pool)
        ]
    return estimates


def _estimate_single_run(step: Step, pool: DemoPool | None) -> list[StepEstimate]:
    if step.workflow:
        return estimate_steps(step.workflow, pool)
    if step.soe:
        return [_estimate_node(node, step.soe) for node in step.soe.find_model_nodes().values()]
    return [_estimate_step(_with_sampled_demos(step, pool))] if step.calls_model else []


def _with_sampled_demos(step: Step, pool: DemoPool | None) -> Step:
    """Return `step` with as many further demos from `pool` as it retrieves for a question."""
    if not (step.retrieve and pool):
        return step
    row_filter = step.build_row_filter(answers=True)
    sampled = [
        Demo(inputs=row["inputs"], reply=row_filter.get_reply(row) or as_text(row.get("answer")))
        for row in pool.sample_rows(step.retrieve.count, row_filter)
    ]
    return step.but(demos=(*step.demos, *sampled))


def _estimate_node(node: Node, config: SoeConfig) -> StepEstimate:
    """Assumes that `node` runs once."""
    is_agent = node["node_type"] == "agent"
    prompt_tokens = estimate_token_count(str(node.get("prompt"))) + _TURN_TOKENS
    return StepEstimate(
        prompt_key=compute_digest(node, config.identities),
        model=get_model_name(node),
        fixed_tokens=prompt_tokens + _AGENT_TOKENS * is_agent,
        reply_tokens=_REPLY_TOKENS[Mode.AGENT if is_agent else Mode.PROGRAM],
        calls=_AGENT_CALLS if is_agent else 1,
    )


def _estimate_step(step: Step) -> StepEstimate:
    is_agent = step.mode is Mode.AGENT
    demo_reply_tokens = [estimate_token_count(demo.reply) for demo in step.demos]
    demo_input_tokens = [estimate_token_count(as_text(demo.inputs)) for demo in step.demos]
    instruction_tokens = (len(step.demos) + 1) * (
        estimate_token_count(step.description) + _TURN_TOKENS
    )
    if step.mode is Mode.CHOICE or (step.retrieve and step.retrieve.restrict_labels):
        # The instruction is in the first turn only. The demos' JSON keys approximate the template.
        instruction_tokens = estimate_token_count(step.description) + _TURN_TOKENS
    reply_tokens = (
        sum(demo_reply_tokens) / len(demo_reply_tokens) if step.demos else _REPLY_TOKENS[step.mode]
    )
    return StepEstimate(
        prompt_key=f"{step.prompt_hash}x{step.samples}",
        model=step.model,
        fixed_tokens=sum(demo_reply_tokens)
        + sum(demo_input_tokens)
        + instruction_tokens
        + _AGENT_TOKENS * is_agent,
        reply_tokens=reply_tokens,
        calls=(step.permutations if step.mode is Mode.CHOICE else step.samples)
        + (_AGENT_CALLS - 1) * is_agent,
    )


def estimate_total_cost(
    procedures: Iterable[Procedure], examples: Iterable[Example], prices: Prices
) -> Cost:
    """Return the cost of all `procedures` on all `examples`, counting shared steps once."""
    steps = [step for procedure in procedures for step in estimate_steps(procedure)]
    return CostEstimator(prices).estimate_cost((steps, example) for example in examples)


class CostEstimator:
    """Estimates that exclude steps already run, calibrated against earlier actual costs."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._already_run: set[tuple[str, str, str]] = set()
        self._estimated = self._actual = Cost(1, 1, 1e-9)

    def estimate_cost(self, work: Work) -> Cost:
        raw = sum(self._estimate_new_steps(work).values(), Cost())
        return Cost(
            raw.tokens * self._actual.tokens / self._estimated.tokens,
            raw.calls * self._actual.calls / self._estimated.calls,
            raw.dollars * self._actual.dollars / self._estimated.dollars,
        )

    def record_actual_cost(self, work: Work, actual: Cost) -> None:
        costs = self._estimate_new_steps(work)
        self._already_run.update(costs)
        self._estimated += sum(costs.values(), Cost())
        self._actual += actual

    def _estimate_new_steps(self, work: Work) -> dict[tuple[str, str, str], Cost]:
        costs = {}
        for steps, example in work:
            for step in steps:
                key = (step.prompt_key, example.split, example.id)
                if key not in self._already_run:
                    costs[key] = step.estimate_cost(example, self._prices)
        return costs
