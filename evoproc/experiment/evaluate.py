"""`evoproc eval`: score one procedure."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evoproc.analysis.run import Run
from evoproc.common.notices import add_notices, collect_notices, report_notice
from evoproc.evaluation.cost_range import estimate_cost_range
from evoproc.evaluation.evaluator import Progress
from evoproc.experiment.backends import Connections
from evoproc.experiment.config import CONSISTENCY
from evoproc.experiment.config_export import export_config
from evoproc.experiment.consistency import select_consistency_base
from evoproc.experiment.cost_plan import get_reply_limits
from evoproc.experiment.judge import add_judge, estimate_judge_cost
from evoproc.experiment.manifest import build_manifest, has_unreplayable_result
from evoproc.experiment.model_settings import ModelSettings
from evoproc.experiment.preflight import check_answer_type, check_golds, log_example_prompt
from evoproc.experiment.resolution import (
    exclude_demo_examples,
    is_baseline,
    resolve_procedure,
    with_default_task,
)
from evoproc.experiment.run_directory import check_run_directory, open_locked_store
from evoproc.experiment.session import Setup, export_run, open_session, record_repeated_command
from evoproc.models.entries import require_models
from evoproc.procedure.model import Procedure
from evoproc.store import queries
from evoproc.tasks.baselines import build_self_consistency
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.loading import load_benchmark, load_training_data, merge_labels
from evoproc.tasks.sampling import repeat_examples, select_examples
from evoproc.workflow.execution import select_used_tools
from evoproc.workflow.tools import Tools, get_all_tools, load_tools


@dataclass(frozen=True)
class _Job:
    benchmark: Benchmark
    procedure: Procedure
    examples: Sequence[Example]
    excluded_demo_count: int
    tools: Tools


@collect_notices()
def evaluate(
    proc: Any,
    benchmark: Any,
    out: str | Path,
    *,
    split: str = "test",
    limit: int | None = None,
    sample: int | None = None,
    repeats: int = 1,
    name: str | None = None,
    train: Any = None,
    convention: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **model_settings: Any,
) -> Run:
    """Score a procedure and write a run directory. Repeating the call resumes the run.

    Args:
        proc: A procedure or an SOE config, its file or dict, or the name of a baseline.
        benchmark: Anything that `load_benchmark` takes. A single file or table counts as `split`.
        out: The run directory.
        split: The split to score.
        limit: Score only the first `limit` questions.
        sample: Take a random sample of this size instead. It is the same for every `seed`.
        repeats: How many times to run each question, each time with new samples. Intervals and
            tests treat the repeats of a question as one group.
        name: The procedure's name in the results; by default the baseline's or the file's.
        train: A benchmark or file whose training questions give `few-shot` its demos.
        convention: For an SOE config, the options of `load_procedure`.
        progress: Called as `progress(stage, done, total)`.
        model_settings: `model`, `hosts`, `concurrency`, `seed` and a config's other model keys.

    Returns:
        The finished run.

    Example:
        run = evoproc.evaluate("cot", "gsm8k", "runs/cot", limit=50, model="ollama:gemma3")
        print(run.results.correct.mean())
    """
    settings = ModelSettings.parse(model_settings, "the model settings")
    check_run_directory(Path(out))
    job = _load_job(proc, benchmark, split, limit, sample, train, convention, settings)
    examples = repeat_examples(job.examples, repeats)
    if repeats > 1 and not _uses_sampling(job.procedure):
        report_notice(
            "identical_repeats",
            f"No step has a temperature above 0, so the {repeats} repeats share their replies.",
        )
    if name is None:
        name = Path(proc).stem if isinstance(proc, str | Path) else job.procedure.name
    name = name or "procedure"
    command = {
        "command": "eval",
        "procedure": f"{name} ({job.procedure.hash})",
        "split": split,
        "limit": limit,
        "sample": sample,
    } | ({"repeats": repeats} if repeats > 1 else {})
    arguments = {"procedure": proc, "benchmark": job.benchmark, "train": train, "name": name}
    with contextlib.ExitStack() as stack:
        connections = stack.enter_context(Connections())
        backend_set = connections.open_procedure_backends(job.procedure, settings)
        backend_set = add_judge(backend_set, job.benchmark, settings, connections)
        store = stack.enter_context(open_locked_store(Path(out)))
        tools = select_used_tools([job.procedure], job.tools)
        manifest = build_manifest(command, backend_set, job.benchmark, settings.seed, tools)
        stored_names = [row["procedure"] for row in queries.list_result_procedures(store)]
        is_same_baseline = is_baseline(proc) and name in stored_names
        if has_unreplayable_result(store, manifest, defaulted=["procedure"] * is_same_baseline):
            record_repeated_command(store, manifest)
            return export_run(store)
        config = export_config(model_settings | arguments | {"convention": convention})
        setup = Setup(
            backend_set, job.benchmark, settings.seed, manifest, config, progress, job.tools
        )
        with open_session(store, setup) as session:
            store.set_meta(demos_left_out=job.excluded_demo_count)
            procedure = job.procedure
            if is_baseline(proc) and proc == CONSISTENCY:
                procedure = build_self_consistency(select_consistency_base(session, job.examples))
            session.score_jobs(name, [(name, procedure, example) for example in examples])
            session.mark_finished()
        return export_run(store)


def _uses_sampling(procedure: Procedure) -> bool:
    """Return whether a reply may depend on the seed. Any node of an SOE config is assumed to."""
    return any(step.sampling_temperature or step.soe for step in procedure.list_all_steps())


def estimate_evaluation(
    proc: Any,
    benchmark: Any,
    *,
    split: str = "test",
    limit: int | None = None,
    sample: int | None = None,
    repeats: int = 1,
    train: Any = None,
    convention: Mapping[str, Any] | None = None,
    **model_settings: Any,
) -> dict[str, dict[str, float]]:
    """Estimate the cost of `evaluate` with the same arguments. No model is called.

    Args:
        proc: A procedure or an SOE config, its file or dict, or the name of a baseline.
        benchmark: Anything that `load_benchmark` takes.
        split: The split to score.
        limit: Score only the first `limit` questions.
        sample: Score a random sample of this size instead.
        repeats: How many times to run each question.
        train: A benchmark or file whose training questions give `few-shot` its demos.
        convention: For an SOE config, the options of `load_procedure`.
        model_settings: `model`, `price`, `max_tokens` and a config's other model keys.

    Returns:
        `{"total": {"calls": ..., "tokens": ...}}`, and `dollars` if the models have prices.
        Each has its bounds too, such as `min_dollars` and `max_dollars`.

    Example:
        evoproc.estimate_evaluation("few-shot", "gsm8k", limit=200)
    """
    settings = ModelSettings.parse(model_settings, "the model settings")
    job = _load_job(proc, benchmark, split, limit, sample, train, convention, settings)
    require_models(filter(None, job.procedure.models), settings.models)
    reply_limits = get_reply_limits(settings)
    repeated = repeat_examples(job.examples, repeats)
    examples = repeated if _uses_sampling(job.procedure) else job.examples
    cost = estimate_cost_range([job.procedure], examples, settings.prices, reply_limits)
    cost += estimate_judge_cost(job.benchmark, settings, examples)
    return {"total": cost.to_dict()}


def _load_job(
    proc: Any,
    source: Any,
    split: str,
    limit: int | None,
    sample: int | None,
    train: Any,
    convention: Mapping[str, Any] | None,
    settings: ModelSettings,
) -> _Job:
    tools = get_all_tools(load_tools(settings.tools))
    benchmark = load_benchmark(source, split=split)
    demo_source = benchmark
    if train is not None:
        training = load_training_data(train, benchmark)
        add_notices(training.notices)
        benchmark = merge_labels(benchmark, training)
        demo_source = replace(benchmark, splits=training.splits, has_golds=training.has_golds)
    # Demos avoid the whole split, so that they do not depend on the limit.
    procedure = resolve_procedure(
        proc,
        lambda: demo_source,
        settings.seed,
        tools,
        benchmark.get_split(split),
        convention,
        benchmark.input_names,
    )
    check_answer_type(procedure, benchmark)
    selected = select_examples(benchmark, split, limit, sample)
    examples = exclude_demo_examples([procedure], selected)
    benchmark = with_default_task([procedure], benchmark)
    log_example_prompt(procedure, benchmark, examples[0])
    check_golds(benchmark, examples)
    return _Job(benchmark, procedure, examples, len(selected) - len(examples), tools)
