"""Opening the judge of a model-graded scorer, and estimating its cost."""

from collections.abc import Sequence
from dataclasses import replace

from evoproc.common.errors import InputError
from evoproc.evaluation.cost_range import CostRange, estimate_cost_range
from evoproc.evaluation.judge_cost import build_judge_procedure
from evoproc.experiment.backends import BackendSet, Connections
from evoproc.experiment.model_settings import ModelSettings
from evoproc.models.base import THINKING_MAX_TOKENS
from evoproc.models.entries import ModelEntry
from evoproc.models.prices import Prices
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.grading.rubric import JUDGE, Rubric


def resolve_judge_entry(rubric: Rubric, settings: ModelSettings) -> ModelEntry:
    """Return the judge's entry. It inherits from `settings` as an entry of `models` does."""
    judge = rubric.model
    if judge is None:
        return settings.get_entry()
    if isinstance(judge.model, str) and judge.model in settings.models:
        return settings.get_entry(judge.model)
    solvers = [settings.get_entry(name) for name in settings.names]
    price = judge.price or next((e.price for e in solvers if e.model == judge.model), None)
    if settings.prices and not price:
        raise InputError(
            "the solver has a price and the judge has none; give benchmark > scorer > model"
            " `price: {input: ..., output: ...}`, in dollars a million tokens"
        )
    models = settings.models | {JUDGE: judge.but(price=price)}
    return settings.model_copy(update={"models": models}).get_entry(JUDGE)


def add_judge(
    backend_set: BackendSet, benchmark: Benchmark, settings: ModelSettings, connections: Connections
) -> BackendSet:
    """Return `backend_set` with the judge of `benchmark` under `JUDGE`, if it has a rubric."""
    if not benchmark.rubric:
        return backend_set
    entry = resolve_judge_entry(benchmark.rubric, settings)
    judge = replace(connections.open_backend(entry), price=entry.price if settings.prices else None)
    # A solver that also judges keeps one limit on concurrency.
    for solver in backend_set.backends.values():
        if solver.model is judge.model and solver.max_tokens == judge.max_tokens:
            judge = solver
    return replace(backend_set, backends={**backend_set.backends, JUDGE: judge})


def estimate_judge_cost(
    benchmark: Benchmark, settings: ModelSettings, examples: Sequence[Example], row_count: int = 1
) -> CostRange:
    """Return the cost of grading `row_count` answers to each of `examples`; 0 without a rubric.

    The lower bound is 0, since a failed rollout is not graded. The upper bound assumes that each
    first reply is readable.
    """
    if not benchmark.rubric:
        return CostRange()
    entry = resolve_judge_entry(benchmark.rubric, settings)
    solver_entries = map(settings.get_entry, settings.names)
    reply_limits = {
        None: max(solver.max_tokens or THINKING_MAX_TOKENS for solver in solver_entries),
        JUDGE: entry.max_tokens or THINKING_MAX_TOKENS,
    }
    prices: Prices = {JUDGE: entry.price} if entry.price and settings.prices else {}
    procedure = build_judge_procedure(benchmark.rubric, examples)
    cost = estimate_cost_range([procedure], examples, prices, reply_limits)
    return CostRange(expected=cost.expected * row_count, high=cost.high * row_count)
