"""What a search starts from. It holds no test example."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from evoproc.common.errors import InputError
from evoproc.common.seeds import compute_digest, derive_rng
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.estimate import estimate_total_cost
from evoproc.models.prices import Prices
from evoproc.procedure.model import Procedure
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.search.ensemble.answer_constraints import AnswerConstraints
from evoproc.search.initial_population import (
    copy_to_models,
    make_initial_population,
    make_label_candidates,
)
from evoproc.search.operators.registry import Capability, resolve_weights
from evoproc.search.settings import SearchSettings
from evoproc.tasks.baselines import build_cot, build_direct, build_few_shot, select_demo_examples
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.demo_pools import build_demo_pool

_MIN_TRAIN_COUNT = 6


@dataclass(frozen=True)
class SearchPlan:
    user_starts: Sequence[Procedure]  # each is evolved in a lineage of its own
    baseline_starts: Sequence[Procedure]  # one stays the best candidate unless something beats it
    baselines: Sequence[Procedure]
    initial_population: Sequence[Procedure]
    scoring: Sequence[Example]
    demo_pool: Sequence[Example]
    retrieval_pool: DemoPool | None
    validation: Sequence[Example]
    constraints: AnswerConstraints
    settings: SearchSettings
    seed: int
    models: Sequence[str | None]  # the names that a step may give, with the default first
    tools: Sequence[str]  # those that the search may give to an agent
    weights: Mapping[str, float]  # of the operators
    builds_ensembles: bool
    is_model_graded: bool  # each rollout then costs a call of the judge

    def without_evolution(self) -> SearchPlan:
        """Return the control, which spends its whole budget on selection."""
        return replace(self, weights={}, settings=self.settings.but(strategy="race"))

    def compute_min_budget(self, minibatch_size: int, reply_tokens: int, prices: Prices) -> Cost:
        """Return enough for the starts and baselines on one minibatch, and for the longest call."""
        procedures = [*self.user_starts, *self.baseline_starts, *self.baselines]
        one_minibatch = estimate_total_cost(procedures, self.scoring[:minibatch_size], prices)
        largest = max(
            estimate_total_cost([procedure], self.scoring[:1], prices).tokens
            for procedure in procedures
        )
        # A server's prompt is bounded by its bytes, which are about four times its tokens.
        dollars = prices[None].compute_dollars(4 * largest, reply_tokens) if prices else 0
        margin = 3 if self.is_model_graded else 1.5
        total = one_minibatch * margin + Cost(4 * largest + reply_tokens, 1, dollars)
        return Cost(math.ceil(total.tokens / 1000) * 1000, math.ceil(total.calls), total.dollars)


def plan_search(
    benchmark: Benchmark,
    user_starts: Sequence[Procedure],
    baseline_starts: Sequence[Procedure],
    settings: SearchSettings,
    seed: int,
    models: Sequence[str | None] = (None,),
    tools: Sequence[str] = (),
) -> SearchPlan:
    if len(benchmark.train) < _MIN_TRAIN_COUNT:
        raise InputError(
            f"{benchmark.name} has {len(benchmark.train)} training questions that no held-out split"
            f" has too; a search needs at least {_MIN_TRAIN_COUNT}"
        )
    starts = [*user_starts, *baseline_starts]
    capabilities = _detect_capabilities(benchmark, starts, settings, models, tools)
    retrieval_pool = build_demo_pool(benchmark) if Capability.RETRIEVAL in capabilities else None
    has_frozen_step = any(step.frozen for start in starts for step in start.list_all_steps())
    # Only a descendant of a start keeps its data flow, or its frozen steps.
    is_open = settings.structure == "free" and not has_frozen_step
    # A user who starts from SOE configs alone wants a better one, and not a procedure of ours.
    has_population = is_open and Capability.STEPS in capabilities

    def shuffle_examples(examples: Sequence[Example]) -> list[Example]:
        return sorted(examples, key=lambda example: compute_digest(seed, example.question))

    few_shot = build_few_shot(benchmark, seed) if benchmark.has_golds else build_cot()
    demo_ids = {demo.source for demo in few_shot.demos}
    train = sorted(shuffle_examples(benchmark.train), key=lambda example: example.id in demo_ids)
    count = min(settings.questions, len(train) * 3 // 4, len(train) - len(demo_ids))
    demo_pool = select_demo_examples(train[count:])
    max_calls = settings.cost_cap.calls
    labelers = make_label_candidates(benchmark, retrieval_pool, max_calls) if retrieval_pool else []
    may_vote = max_calls > 2  # a cascade asks at least two voters, and often three
    varied = make_initial_population(benchmark, demo_pool, may_vote, derive_rng(seed, "founders"))
    population = copy_to_models([*labelers[:1], build_cot(), build_direct(), few_shot], models[1:])
    population += [*labelers, *varied][: settings.population]
    return SearchPlan(
        user_starts=user_starts if has_population else starts,
        baseline_starts=baseline_starts if has_population else [],
        baselines=[build_cot(), few_shot, build_direct()] if has_population else [],
        initial_population=population if has_population else [],
        scoring=train[:count],
        demo_pool=demo_pool,
        retrieval_pool=retrieval_pool,
        validation=shuffle_examples(benchmark.validation),
        # Another scorer may accept answers that look nothing like its golds.
        constraints=AnswerConstraints.from_examples(() if benchmark.scorer else benchmark.train),
        settings=settings,
        seed=seed,
        models=models,
        tools=tools,
        weights=resolve_weights(settings.operators, capabilities),
        builds_ensembles=is_open and settings.recombination,
        is_model_graded=bool(benchmark.rubric),
    )


def _detect_capabilities(
    benchmark: Benchmark,
    starts: Sequence[Procedure],
    settings: SearchSettings,
    models: Sequence[str | None],
    tools: Sequence[str],
) -> set[Capability]:
    conditions = {
        Capability.STEPS: any(not start.soe_config for start in starts),
        Capability.SOE_CONFIG: any(step.soe for start in starts for step in start.steps),
        Capability.MODELS: len(models) > 1,
        Capability.TOOLS: bool(tools),
        Capability.RETRIEVAL: benchmark.kind in ("choice", "boolean", "text")
        and benchmark.has_golds
        and not benchmark.answer_schema,
        Capability.FREE_STRUCTURE: settings.structure == "free",
    }
    return {need for need, holds in conditions.items() if holds}
