"""The jobs of `evoproc explain`, and the new model calls that they need."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from evoproc.analysis.ablations import (
    DISABLED,
    RESAMPLE_COUNT,
    Variant,
    build_removals,
    build_resample,
    build_voter_alone,
    find_descendants,
    list_resampled_steps,
    list_voters,
)
from evoproc.analysis.contributions import is_provisional
from evoproc.analysis.explanation import Explanation, get_explanation_directory, load_explanations
from evoproc.analysis.failures import FailureOrigin, list_top_level_traces, trace_failures
from evoproc.analysis.stored_run import StoredRun
from evoproc.common.errors import InputError
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.cost_range import CostRange, estimate_cost_range
from evoproc.evaluation.judge_cost import build_judge_procedure
from evoproc.experiment.backends import BackendSet
from evoproc.experiment.session import NamedJob, Setup, open_session
from evoproc.experiment.stored_config import get_stored_setting, get_stored_tools
from evoproc.models.base import Backend, Completion, Request
from evoproc.models.prices import Price
from evoproc.procedure import prompts
from evoproc.procedure.model import Procedure
from evoproc.store.copying import copy_outputs
from evoproc.store.database import STORE_NAME, Store
from evoproc.store.metadata import BackendRecord, Manifest
from evoproc.store.records import ResultRecord
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.loading import load_benchmark
from evoproc.tasks.sampling import repeat_examples
from evoproc.workflow.execution import require_tools
from evoproc.workflow.tools import get_all_tools, load_tools

_SHARED_MANIFEST_KEYS = ("seed", "model", "models", "data", "benchmark", "code")
_OPTIONAL_RUN_RATE = 0.5  # assumed for a call that depends on replies which are not stored yet


@dataclass(frozen=True)
class ExplainPlan:
    """A procedure of a stored run, with the questions and variants on which it is explained."""

    run: StoredRun
    name: str
    procedure: Procedure
    results: Sequence[ResultRecord]
    examples: Mapping[str, Example]  # by id, in the order of `results`
    setup: Setup  # its backends only replay
    removals: Sequence[Variant]
    voters: Sequence[Variant]
    executed_steps: Mapping[str, set[int]]  # the step indices, by example id

    @property
    def directory(self) -> Path:
        return get_explanation_directory(self.run, self.procedure.hash)

    def load_result(self) -> Explanation | None:
        """Return the explanation that an earlier call with this plan has saved, if any."""
        key = (self.name, self.procedure.hash, len(self.results))
        saved = load_explanations(self.run)
        return next(
            (entry for entry in saved if (entry.procedure, entry.hash, entry.n) == key), None
        )

    def list_jobs(self) -> list[NamedJob]:
        """Return the procedure and each removal on every example, and each voter where it ran."""
        procedures = {self.name: self.procedure}
        procedures |= {removal.name: removal.procedure for removal in self.removals}
        jobs = [
            (*entry, example) for entry in procedures.items() for example in self.examples.values()
        ]
        return jobs + [
            (voter.name, voter.procedure, example)
            for voter in self.voters
            for example in self.examples.values()
            if voter.step_index in self.executed_steps[example.id]
        ]

    def list_suspects(self, origins: Mapping[str, FailureOrigin], index: int) -> list[Example]:
        """Return the examples whose failure, given `origins`, may begin at the step at `index`."""
        reached: set[int | None] = {None, *find_descendants(self.procedure, {index})}
        return [
            self.examples[key]
            for key, origin in origins.items()
            if is_provisional(origin)
            and origin.step_index in reached
            and index in self.executed_steps[key]
        ]


class _AbsentModel:
    """The model of a backend that only replays."""

    def complete(self, request: Request) -> Completion:
        raise AssertionError("the estimate found that no new call was needed")


def plan_explanation(
    run: StoredRun, name: str | None, limit: int | None, benchmark: Any, tools: Any
) -> ExplainPlan:
    """Return the plan for the arguments of `explain`, after checking them against `run`."""
    if not run.meta.get("finished"):
        raise InputError(f"the run in {run.folder} is unfinished; repeat its command to finish it")
    if limit is not None and limit < 1:
        raise InputError(f"limit must be at least 1, got {limit}")
    name = name or run.rows[0]["procedure"]
    results = [row for row in run.rows if row["procedure"] == name]
    if len({row["hash"] for row in results}) > 1:
        raise InputError(f"{name!r} is another procedure for each question; expected one procedure")
    if not results:
        procedure_hash = run.resolve_hash(name)
        results = [row for row in run.rows if row["hash"] == procedure_hash]
        if not results:
            raise InputError(f"{name!r} was not tested in {run.folder}; run `evoproc eval` on it")
    first = results[0]
    name, split, procedure = first["procedure"], first["split"], run.procedures[first["hash"]]
    results = [row for row in results if (row["procedure"], row["split"]) == (name, split)][:limit]

    loaded = _load_benchmark(run, benchmark, split)
    tool_sources = tools if isinstance(tools, list | tuple) else [tools]
    loaded_tools = get_all_tools(
        load_tools(get_stored_tools(run) if tools is None else tool_sources)
    )
    require_tools(procedure, loaded_tools)
    stored: Mapping[str, Any] = run.meta["manifest"]
    manifest = {key: stored[key] for key in _SHARED_MANIFEST_KEYS if key in stored} | {
        "command": "eval",
        "procedure": procedure.hash,
        "split": split,
        "limit": None,
        "sample": None,
        "prompts": prompts.VERSION,
    }
    backends = _build_replay_backends(run.meta["manifest"])
    setup = Setup(
        backends, loaded, stored["seed"], cast(Manifest, manifest), {}, None, loaded_tools
    )
    voters = list_voters(procedure)
    return ExplainPlan(
        run,
        name,
        procedure,
        results,
        _match_examples(run, loaded, results),
        setup,
        removals=build_removals(procedure, results),
        voters=[build_voter_alone(procedure, index, voters[index]) for index in sorted(voters)],
        executed_steps={
            result["example_id"]: {
                index
                for index, trace in enumerate(list_top_level_traces(result))
                if not trace.get("skipped")
            }
            for result in results
        },
    )


def _load_benchmark(run: StoredRun, source: Any, split: str) -> Benchmark:
    """Load `source`, or else the benchmark of `run`, with the task and labels that `run` used."""
    source = get_stored_setting(run, "benchmark") if source is None else source
    manifest = run.meta["manifest"]
    benchmark = load_benchmark(source, split=split if manifest["command"] == "eval" else "all")
    definition = manifest["benchmark"]
    benchmark = replace(benchmark, task=definition["task"], labels=tuple(definition["labels"]))
    current = benchmark.get_definition()
    for key in ("kind", "scorer", "answer_schema"):
        if current[key] != definition.get(key):
            raise InputError(
                f"the benchmark's {key} is {current[key]}, but was {definition.get(key)} in"
                f" {run.folder}; pass the original benchmark"
            )
    return benchmark


def _match_examples(
    run: StoredRun, benchmark: Benchmark, results: Sequence[ResultRecord]
) -> dict[str, Example]:
    repeats = run.meta["manifest"].get("repeats", 1)
    repeated = repeat_examples(benchmark.get_split(results[0]["split"]), repeats)
    examples = {example.id: example for example in repeated}
    for result in results:
        example = examples.get(result["example_id"])
        if not example or (example.question, example.target) != (
            result["question"],
            result["target"],
        ):
            raise InputError(
                f"question {result['example_id']} of {benchmark.name} has changed since the run in"
                f" {run.folder}; give the original data with --benchmark"
            )
    return {result["example_id"]: examples[result["example_id"]] for result in results}


def _build_replay_backends(manifest: Manifest) -> BackendSet:
    """Return backends with the cache keys of the models in `manifest`, and no connection."""
    records: dict[str | None, BackendRecord] = {None: manifest["model"]}
    records.update(manifest["models"].items())
    backends = {
        (record["identity"], record["max_tokens"]): Backend(
            model=_AbsentModel(),
            name=record["identity"],
            identity=record["identity"],
            max_tokens=record["max_tokens"],
            price=Price.model_validate(record["price"]) if record["price"] else None,
            is_identity_verified=False,
        )
        for record in records.values()
    }
    by_name = {
        name: backends[record["identity"], record["max_tokens"]] for name, record in records.items()
    }
    return BackendSet(by_name, default_name=None)


def estimate_new_cost(plan: ExplainPlan) -> CostRange:
    """Return the cost of the calls that `plan` needs beyond those that its run has stored.

    Each job is replayed up to its first missing reply. That call is certain; later ones are not,
    since their prompts depend on the reply.
    """
    variants = {variant.name: variant for variant in (*plan.removals, *plan.voters)}
    step_costs: dict[tuple[str, int], CostRange] = {}
    # By variant (None if the prompt is the same in all), step index and example id.
    call_costs: dict[tuple[str | None, int | None, str], CostRange] = {}
    resampling_jobs = list(_list_resampling_jobs(plan, variants))
    optional_names = {name for name, _, _ in resampling_jobs}
    jobs = plan.list_jobs()
    starts = _replay_jobs(plan, jobs) + [
        variants[name].step_index for name, _, _ in resampling_jobs
    ]
    jobs += resampling_jobs
    for (name, procedure, example), start in zip(jobs, starts, strict=True):
        if start is None:
            continue
        variant = variants.get(name)
        for index in range(start, len(procedure.steps)):
            step = procedure.steps[index]
            is_new = bool(variant and index in variant.new_prompt_indices)
            original_index = variant.original_indices[index] if variant else index
            is_stored = not is_new and original_index in plan.executed_steps[example.id]
            if step.when == DISABLED or (is_stored and variant and index > start):
                continue
            if (name, index) not in step_costs:
                step_costs[name, index] = _estimate_step_cost(plan, procedure, index)
            cost = step_costs[name, index]
            key = (name, index, example.id) if is_new else (None, original_index, example.id)
            if index == start and name not in optional_names:
                call_costs[key] = cost
                continue
            is_uncertain = step.when or name in optional_names
            expected = cost.expected * (_OPTIONAL_RUN_RATE if is_uncertain else 1)
            call_costs.setdefault(key, CostRange(Cost(), expected, cost.high))
    total = sum(call_costs.values(), CostRange())
    if rubric := plan.setup.benchmark.rubric:  # a variant's answer may be one that was not graded
        judge = build_judge_procedure(rubric, list(plan.examples.values()))
        cost, job_count = _estimate_step_cost(plan, judge, 0), len(jobs) - len(plan.examples)
        total += CostRange(
            Cost(), cost.expected * job_count * _OPTIONAL_RUN_RATE, cost.high * job_count
        )
    return total


def _list_resampling_jobs(plan: ExplainPlan, variants: dict[str, Variant]) -> Iterator[NamedJob]:
    """Yield every resampling job that may be needed, and add each one's variant to `variants`."""
    origins = trace_failures(plan.procedure, plan.results)
    for index in list_resampled_steps(plan.procedure):
        for draw in range(1, RESAMPLE_COUNT + 1):
            variant = build_resample(plan.procedure, index, draw)
            variants[variant.name] = variant
            for example in plan.list_suspects(origins, index):
                yield variant.name, variant.procedure, example


def _replay_jobs(plan: ExplainPlan, jobs: Sequence[NamedJob]) -> list[int | None]:
    """Return, for each of `jobs`, the index of the first step that needs a call, or None."""
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(Store(Path(directory, STORE_NAME))) as store,
        open_session(store, plan.setup) as session,
    ):
        split = plan.results[0]["split"]
        copy_outputs(plan.run, store, split)
        if (plan.directory / STORE_NAME).exists():
            with contextlib.closing(Store(plan.directory / STORE_NAME, read_only=True)) as earlier:
                copy_outputs(earlier, store, split)
        evaluator = session.create_evaluator(plan.setup.benchmark)
        procedures = {name: procedure for name, procedure, _ in jobs}
        hashes = {name: evaluator.register_procedure(procedures[name]) for name in procedures}
        return [
            evaluator.count_replayable_steps((hashes[name], example)) for name, _, example in jobs
        ]


def _estimate_step_cost(plan: ExplainPlan, procedure: Procedure, index: int) -> CostRange:
    """Return the mean cost of running the step at `index` of `procedure` on one question."""
    step = procedure.steps[index]
    if not step.models:
        return CostRange()
    backends = plan.setup.backends.backends
    prices = {name: backend.price for name, backend in backends.items() if backend.price}
    limits = {name: backend.max_tokens for name, backend in backends.items()}
    examples = list(plan.examples.values())
    total = estimate_cost_range(
        [procedure.but(steps=[step.but(when=None)])], examples, prices, limits
    )
    expected = total.expected * (1 / len(examples))
    return CostRange(Cost(calls=1), expected, total.high * (1 / len(examples)))
