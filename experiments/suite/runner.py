"""Runs all systems on one task. They run concurrently, so that their requests fill one batch."""

import logging
import subprocess
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import evoproc
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.tasks.baselines import build_cot, build_self_consistency
from experiments.suite import results
from experiments.suite.scoring import RANDOM_SEED, open_peer_context
from experiments.suite.tasks import hold_out_training_rows

log = logging.getLogger("evoproc.suite")

_MIN_SAMPLE_COUNT = 3  # fewer cannot outvote each other


@dataclass(frozen=True)
class Study:
    run_directory: Path
    results_directory: Path
    model_settings: dict
    token_budget: int
    rehearsal_count: int | None = None  # training rows that replace the test rows


def run_task(study, name, task):
    """Write the rows of `task` under `name`, unless `study.results_directory` has them."""
    if results.has_rows(study.results_directory, name):
        log.info("%s is already complete", name)
        return
    log.info("%s: started", name)
    commit, benchmark = _describe_commit(), task.load_benchmark()
    if study.rehearsal_count is not None:
        benchmark = hold_out_training_rows(benchmark, study.rehearsal_count)
    parts = (_run_evoproc, _run_peers) if task.expert_module else (_run_against_sampling,)
    directory = study.run_directory / name
    outputs = _run_concurrently(
        *(partial(part, study, task, benchmark, directory) for part in parts)
    )
    rows = [row for part_rows, _ in outputs for row in part_rows]
    if benchmark.kind == "text" and not benchmark.labels:  # such answers repeat their questions
        rows = [row | {"prediction": None, "target": None} for row in rows]
    searches = {system: facts for _, part in outputs for system, facts in part.items()}
    results.write_task(
        study.results_directory, name, rows, {"commit": commit, "searches": searches}
    )


def _run_concurrently(*jobs):
    return map_in_parallel(lambda job: job(), jobs, len(jobs))


def _describe_commit():
    """Return the last commit that changed the code. Committing a task's rows does not count."""

    def run_git(*arguments):
        command = ["git", *arguments, "--", "evoproc", "experiments/suite"]
        root = Path(__file__).parents[2]
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()

    commit = run_git("log", "-1", "--format=%h") or "unknown"
    return f"{commit}-dirty" if run_git("status", "--porcelain") else commit


def _run_evoproc(study, task, benchmark, directory, baselines=("no-evolution", "cot", "few-shot")):
    """Return the test rows of `best` and `baselines`, and a summary of the search."""
    config = {
        "benchmark": benchmark,
        "seed": RANDOM_SEED,
        "budget": {"tokens": study.token_budget},
        "search": {"max_calls_per_question": task.max_calls_per_question},
        "test": {"baselines": baselines},
    }
    run = evoproc.evolve(config, directory / "evoproc", **study.model_settings)
    log.info("%s: evoproc is tested", directory.name)
    steps = [f"{step.mode}{' with retrieval' * bool(step.retrieve)}" for step in run.best.steps]
    search = {"tokens": run.meta["search_charged"]["tokens"], "selected": ", ".join(steps)}
    return results.read_rows(run.folder), {"best": search}


def _run_against_sampling(study, task, benchmark, directory):
    """Run our search, then `cot` with as many samples as the tokens of `best` pay for."""
    rows, searches = _run_evoproc(study, task, benchmark, directory, baselines=("cot",))
    systems = results.group_by_system(rows)
    sample_count = max(_MIN_SAMPLE_COUNT, round(systems["best"].tokens / systems["cot"].tokens))
    procedure, name = build_self_consistency(build_cot(), sample_count), results.SELF_CONSISTENCY
    run = evoproc.evaluate(
        procedure, benchmark, directory / name, name=name, **study.model_settings
    )
    return rows + results.read_rows(run.folder), searches


def _run_peers(study, task, benchmark, directory):
    """Return the test rows of the three peers, and a summary of each one's search."""
    from experiments.suite.dspy_peer import build_expert_variants, search_dspy
    from experiments.suite.gepa_peer import search_gepa

    without_test = replace(benchmark, splits={**benchmark.splits, "test": ()})
    settings = (study.model_settings, study.token_budget, directory / "peers.sqlite")
    with open_peer_context(without_test, *settings) as context:
        gepa, dspy, (specialized, pilot_accuracies) = _run_concurrently(
            partial(search_gepa, context),
            partial(search_dspy, context),
            partial(build_expert_variants, context, task.expert_module),
        )
        # An expert would drop a module that is behind the general one on validation.
        expert = context.select_variant([*specialized, dspy.variant])
        expert = expert._replace(accuracies=pilot_accuracies | expert.accuracies)
        rows, searches = [], {}
        for name, selection in {"gepa": gepa, "dspy": dspy, "expert-dspy": expert}.items():
            variant, accuracies = selection
            log.info(
                "%s: testing %s (%s); validation: %s",
                directory.name,
                name,
                variant.name,
                accuracies,
            )
            rows += context.score_variant(variant._replace(name=name), benchmark.test)
            searches[name] = {
                "tokens": variant.search_tokens,
                "selected": variant.name,
                "validation": accuracies,
            }
    return rows, searches
