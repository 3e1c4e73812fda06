"""The estimated cost of `evolve`, and the division of `budget.dollars` between its stages."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from evoproc.common.errors import InputError
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.cost_range import CostRange, estimate_cost_range
from evoproc.evaluation.dollar_plan import DollarPlan, FinalTestReserve
from evoproc.evaluation.estimate import estimate_steps
from evoproc.evaluation.limits import Limits
from evoproc.experiment.config import CONSISTENCY, NO_EVOLUTION
from evoproc.experiment.job import Job
from evoproc.experiment.judge import estimate_judge_cost, resolve_judge_entry
from evoproc.experiment.model_settings import ModelSettings
from evoproc.experiment.resolution import is_baseline
from evoproc.models.base import THINKING_MAX_TOKENS, bound_dollars, estimate_token_count
from evoproc.models.embedded.llama import MAX_TOKENS as EMBEDDED_MAX_TOKENS
from evoproc.procedure.model import Procedure
from evoproc.tasks.baselines import build_consistency_base, build_direct
from evoproc.tasks.benchmark import Example

_EXPECTED_BEST_CALLS = 4
_UNCAPPED_BEST_CALLS = 16  # assumed without `search.max_calls_per_question`
_MAX_TOKENS_BY_SCHEME = {"local": EMBEDDED_MAX_TOKENS, "gguf": EMBEDDED_MAX_TOKENS}
_MAX_PILOT_EXAMPLES = 100  # on which self-consistency compares its two possible bases

# A procedure, its examples, and the expected and the largest number of runs on each example.
Workload = tuple[Procedure, Sequence[Example], float, float]


def get_reply_limits(settings: ModelSettings) -> dict[str | None, int]:
    """Return each model's `max_tokens`, or the largest default of its backend if it sets none."""
    entries = {name: settings.get_entry(name) for name in (None, *settings.names)}
    return {
        name: entry.max_tokens or _MAX_TOKENS_BY_SCHEME.get(entry.scheme or "", THINKING_MAX_TOKENS)
        for name, entry in entries.items()
    }


def count_searches(job: Job) -> int:
    return 1 + (NO_EVOLUTION in job.config.test.baselines)


def _count_unknown_rows(job: Job) -> int:
    """Return the number of tested procedures whose size depends on the search."""
    test = job.config.test
    has_consistency = CONSISTENCY in test.baselines
    return max(1, test.curve) + has_consistency + test.front + count_searches(job) - 1


def _estimate_test_grading(job: Job) -> CostRange:
    """Return the cost of a judge's calls in the final test; zero without a rubric."""
    config = job.config
    row_count = len(job.reference_procedures) + len(job.named_starts) + _count_unknown_rows(job)
    if CONSISTENCY in config.test.baselines:
        row_count += 2  # the comparison of its two bases
    if config.test.each_model and len(config.names) > 1:
        row_count += len(config.names)
    examples = [*job.test_examples, *job.variants]
    return estimate_judge_cost(job.benchmark, config, examples, row_count)


def _list_test_workloads(job: Job) -> Iterator[Workload]:
    """A procedure that the search has yet to find counts as several calls of a baseline."""
    config, examples = job.config, [*job.test_examples, *job.variants]
    for reference in job.reference_procedures.values():
        yield reference, examples, 1, 1
    for entry, start in zip(config.start, job.starts, strict=True):
        if not is_baseline(entry):
            yield start, examples, 1, 2  # its best descendant, which may have gained demos
    has_consistency = CONSISTENCY in config.test.baselines
    row_count = _count_unknown_rows(job)
    has_single_rows = config.test.each_model and len(config.names) > 1
    # The cap is on the mean over training questions, so the test may take more.
    call_cap = config.search.max_calls_per_question or _UNCAPPED_BEST_CALLS
    max_calls = max(_EXPECTED_BEST_CALLS, 2 * call_cap)
    for name in config.names:
        procedure = build_consistency_base(job.benchmark, config.seed).with_default_model(name)
        expected_runs = row_count * _EXPECTED_BEST_CALLS / len(config.names)
        max_runs = row_count * max_calls
        yield procedure, examples, expected_runs + has_single_rows, max_runs + has_single_rows
        if has_consistency and name == config.default_name:
            yield procedure, job.test_examples[:_MAX_PILOT_EXAMPLES], 2, 2


def plan_test_reserve(job: Job, max_reply_tokens: int) -> FinalTestReserve | None:
    """Return None unless `job` has a budget in dollars."""
    if not job.config.budget.dollars:
        return None
    grading = _estimate_test_grading(job)
    prompts, replies = grading.expected, Cost()
    max_call_dollars = grading.high.dollars / max(1, grading.high.calls)
    for procedure, examples, run_count, _ in _list_test_workloads(job):
        question_tokens = [estimate_token_count(example.question) for example in examples]
        for step in estimate_steps(procedure):
            price, calls = job.config.prices[step.model], step.calls * run_count
            tokens = step.fixed_tokens * len(examples) + sum(question_tokens)
            prompts += Cost(tokens, len(examples), price.compute_dollars(tokens, 0)) * calls
            tokens = step.reply_tokens * len(examples)
            replies += Cost(tokens, len(examples), price.compute_dollars(0, tokens)) * calls
            # A server's prompt is bounded by its bytes, which are about four times its tokens.
            prompt_bound = 4 * (step.fixed_tokens + max(question_tokens))
            max_call_dollars = max(
                max_call_dollars, bound_dollars(price, prompt_bound, max_reply_tokens)
            )
    return FinalTestReserve(prompts, replies, max_call_dollars)


def get_search_limits(job: Job, reserve: FinalTestReserve | None) -> Limits:
    """Return the limits of one search, before any call has been observed."""
    limits = job.config.budget
    if not (reserve and limits.dollars):
        return limits
    search_dollars = limits.dollars - reserve.get_reserved_dollars(limits.dollars)
    return limits.but(dollars=max(search_dollars / count_searches(job), 1e-9))


def plan_dollars(
    job: Job, reserve: FinalTestReserve | None, planned_dollars: float | None
) -> tuple[Job, DollarPlan | None]:
    """Return `job` with the limits of one search as its budget, and the division of the dollars.

    `planned_dollars` is the earlier `budget.dollars` if dollars were added only for the test.
    """
    max_dollars = job.config.budget.dollars
    if not (reserve and max_dollars):
        return job, None
    plan = DollarPlan(max_dollars, planned_dollars or max_dollars, reserve, count_searches(job))
    job = _replace_limits(job, job.config.budget.but(dollars=plan.planned_dollars))
    return _replace_limits(job, get_search_limits(job, reserve)), plan


def _replace_limits(job: Job, limits: Limits) -> Job:
    return replace(job, config=job.config.model_copy(update={"budget": limits}))


def require_test_dollars(job: Job, reserve: FinalTestReserve | None, reply_tokens: int) -> None:
    """Raise unless `budget.dollars` covers the test and the smallest useful search."""
    dollars = job.config.budget.dollars
    if not (reserve and dollars):
        return
    test_dollars = reserve.estimate_dollars()
    search = (
        job.plan.compute_min_budget(job.minibatch_size, reply_tokens, job.config.prices)
        if job.plan
        else Cost()
    )
    # The reserve's margin takes up to half of what the test leaves.
    min_dollars = test_dollars + 2 * count_searches(job) * search.dollars
    if dollars < min_dollars:
        raise InputError(
            f"budget.dollars is {dollars:g}, and must cover the search and the test, which is"
            f" estimated at ${test_dollars:.3g} for {len(job.test_examples):,} questions;"
            f" set it to at least {round_up_dollars(min_dollars):g}, or reduce `test.limit` or"
            " `test.baselines`"
        )


def round_up_dollars(dollars: float) -> float:
    """Return `dollars` rounded up to two significant digits."""
    step = 10.0 ** (math.floor(math.log10(dollars)) - 1)
    return math.ceil(dollars / step) * step


def estimate_stages(job: Job, reply_tokens: int) -> dict[str, CostRange]:
    """Return the cost of the `search`, the `test` and the `total`.

    The search is omitted if only minutes limit it, and the total then has no upper bound.
    """
    config, reply_limits = job.config, get_reply_limits(job.config)
    reserve = plan_test_reserve(job, reply_tokens)
    require_test_dollars(job, reserve, reply_tokens)
    job.require_budget(reply_tokens)

    test = _estimate_test_grading(job)
    for procedure, examples, run_count, max_run_count in _list_test_workloads(job):
        cost = estimate_cost_range([procedure], examples, config.prices, reply_limits)
        test += CostRange(Cost(), cost.expected * run_count, cost.high * max_run_count)
    references = estimate_cost_range(
        job.reference_procedures.values(), job.test_examples, config.prices, reply_limits
    )
    test += CostRange(low=references.low)

    search = _estimate_search(job, get_search_limits(job, reserve))
    stages = {"search": search} if search.expected.calls else {}
    stages |= {"test": test, "total": search + test}
    ceiling = Cost(math.inf, math.inf, config.budget.ceiling.dollars)
    return {name: cost.limit_to(ceiling) for name, cost in stages.items()}


def _estimate_search(job: Job, limits: Limits) -> CostRange:
    config, reply_limits = job.config, get_reply_limits(job.config)
    procedures = [
        build_consistency_base(job.benchmark, config.seed).with_default_model(name)
        for name in config.names
    ]
    costs = [
        estimate_cost_range([procedure], job.test_examples, config.prices, reply_limits)
        for procedure in procedures
    ]
    all_models = sum((cost.expected for cost in costs), Cost())
    expected_call = all_models / all_models.calls
    call_count = limits.count_affordable_calls(expected_call)
    expected = expected_call * call_count if math.isfinite(call_count) else Cost()

    rubric = job.benchmark.rubric
    entries = (config.resolve_proposer_entry(), rubric and resolve_judge_entry(rubric, config))
    prices = [*config.prices.values(), *(entry.price for entry in entries if entry and entry.price)]
    max_token_dollars = max(
        (max(bound_dollars(price, 1, 0), price.compute_dollars(0, 1)) for price in prices),
        default=0,
    )
    ceiling = limits.ceiling
    max_call_tokens = max(cost.high.tokens / cost.high.calls for cost in costs)
    max_tokens = min(ceiling.tokens, ceiling.calls * max_call_tokens)
    max_dollars = min(ceiling.dollars, max_tokens * max_token_dollars) if max_token_dollars else 0
    min_prompt = estimate_cost_range(
        [build_direct()], job.test_examples, config.prices, reply_limits
    ).low
    high = Cost(
        max_tokens,
        min(ceiling.calls, max_tokens * min_prompt.calls / min_prompt.tokens),
        max_dollars,
    )
    return CostRange(Cost(), expected * count_searches(job), high * count_searches(job))
