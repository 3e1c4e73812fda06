"""A config of `evoproc evolve`, with its data, procedures and tools loaded and validated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.experiment.config import (
    CONSISTENCY,
    NO_EVOLUTION,
    PER_PROBLEM,
    QUICK_START,
    Config,
    FinalTest,
    apply_overrides,
    read_config,
)
from evoproc.experiment.preflight import check_answer_type, check_golds, log_example_prompt
from evoproc.experiment.resolution import (
    exclude_demo_examples,
    is_baseline,
    resolve_procedure,
    with_default_task,
)
from evoproc.models.entries import require_models
from evoproc.procedure.model import Procedure
from evoproc.search.plan import SearchPlan, plan_search
from evoproc.tasks.baselines import BASELINES, build_baseline, select_baselines
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.loading import load_benchmark
from evoproc.tasks.perturbation import generate_variants
from evoproc.tasks.sampling import select_examples
from evoproc.workflow.tools import Tools, get_all_tools, load_tools

EVOLVED_SUFFIX = "-evolved"  # after a start's name, for its best descendant
ConfigLike = str | Path | Mapping[str, Any] | None


@dataclass(frozen=True)
class Job:
    config: Config
    benchmark: Benchmark
    starts: Sequence[Procedure]
    named_starts: Mapping[str, Procedure]  # the user's own starts, by name in the results
    plan: SearchPlan | None  # None for the per-problem strategy
    reference_procedures: Mapping[str, Procedure]  # the starts and baselines that need no search
    test_examples: Sequence[Example]
    variants: Sequence[Example]
    excluded_example_count: int  # test examples that are demos of a start
    document: Mapping[str, Any]  # the config as the user gave it
    tools: Tools

    @property
    def minibatch_size(self) -> int:
        return self.config.search.choose_batch_shape(self.expected_call_count).minibatch_size

    @property
    def expected_call_count(self) -> float:
        return self.config.budget.estimate_call_count(self.config.prices)

    def require_budget(self, reply_tokens: int) -> None:
        """Raise `InputError` if the budget is too small for a search with `reply_tokens`."""
        if self.plan is None:
            return
        minimum = self.plan.compute_min_budget(
            self.minibatch_size, reply_tokens, self.config.prices
        )
        for unit, ceiling in self.config.budget.ceiling.to_dict().items():
            if (required := getattr(minimum, unit)) > ceiling:
                raise InputError(
                    f"budget.{unit} must be at least {required:.10g}, got {ceiling:.10g}"
                )


def load_job(source: ConfigLike, overrides: Mapping[str, Any], *, quiet: bool = False) -> Job:
    """Load the config `source` with `overrides`. Unless `quiet`, log an example prompt."""
    document = apply_overrides(QUICK_START if source is None else read_config(source), overrides)
    if "sweep" in document:
        raise InputError("the config has a `sweep`; run it with `evoproc sweep`")
    config = Config.parse(document, source if isinstance(source, str | Path) else "the config")
    loaded_benchmark = load_benchmark(config.benchmark)
    user_tools = load_tools(config.tools)
    tools = get_all_tools(user_tools)
    starts = [
        resolve_procedure(
            start,
            lambda: loaded_benchmark,
            config.seed,
            tools,
            input_names=loaded_benchmark.input_names,
        )
        for start in config.start
    ]
    require_models((name for start in starts for name in start.models if name), config.models)
    starts = [start.with_default_model(config.default_name) for start in starts]
    benchmark = with_default_task(starts, loaded_benchmark)
    for start in starts:
        check_answer_type(start, benchmark)
    selected = select_examples(benchmark, config.test.split, config.test.limit, config.test.sample)
    test_examples = exclude_demo_examples(starts, selected)

    if "baselines" not in config.test.model_fields_set:
        values = dict(config.test) | {"baselines": select_baselines(benchmark)}
        test = FinalTest.model_construct(config.test.model_fields_set, **values)  # still unset
        config = config.model_copy(update={"test": test})
    named_starts: dict[str, Procedure] = {}
    baseline_starts = []
    for entry, start in zip(config.start, starts, strict=True):
        if is_baseline(entry):
            baseline_starts.append(start)
        else:
            named_starts[_choose_unique_name(entry, start, [*named_starts])] = start

    plan = None
    if config.search.strategy != PER_PROBLEM:
        plan = plan_search(
            benchmark,
            [*named_starts.values()],
            baseline_starts,
            config.search,
            config.seed,
            config.names,
            [*user_tools],
        )
    elif benchmark.kind != "number" or benchmark.answer_schema:
        raise InputError(
            "the per-problem strategy writes programs, so it needs numeric answers;"
            f" {benchmark.name} has none"
        )
    variants = (
        generate_variants(test_examples, config.test.variants, config.seed)
        if config.test.variants
        else ()
    )
    if not quiet:
        log_example_prompt(starts[0], benchmark, (benchmark.train or test_examples)[0])
    check_golds(benchmark, benchmark.train or test_examples)
    references = named_starts | _build_baselines(config, benchmark)
    return Job(
        config,
        benchmark,
        starts,
        named_starts,
        plan,
        references,
        test_examples,
        variants,
        len(selected) - len(test_examples),
        document,
        tools,
    )


def _build_baselines(config: Config, benchmark: Benchmark) -> dict[str, Procedure]:
    """Return the baselines in `config.start`, then those in `config.test` that need no search."""
    starts = config.start if "start" in config.model_fields_set else ()
    names = [start for start in starts if is_baseline(start) and start not in config.test.baselines]
    skipped = [CONSISTENCY, NO_EVOLUTION]
    if not (benchmark.train and benchmark.has_golds):
        skipped.append("few-shot")
    names += [name for name in config.test.baselines if name not in skipped]
    return {name: build_baseline(name, benchmark, config.seed) for name in names}


def _choose_unique_name(entry: Any, procedure: Procedure, used_names: Sequence[str]) -> str:
    """Return the name of `procedure`, or the stem of its file `entry`, made unique."""
    stem = Path(entry).stem if isinstance(entry, str | Path) else "start"
    name = procedure.name or stem
    evolved_names = [used_name + EVOLVED_SUFFIX for used_name in used_names]
    while (
        name in ("best", NO_EVOLUTION, *BASELINES, *used_names, *evolved_names)
        or name + EVOLVED_SUFFIX in used_names
    ):
        name += " (start)"
    return name
