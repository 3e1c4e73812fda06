"""`evoproc explain`: run a procedure without each of its steps, and locate its failures."""

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evoproc.analysis import contributions
from evoproc.analysis.ablations import RESAMPLE_COUNT, build_resample, list_resampled_steps
from evoproc.analysis.explanation import Explanation, save_explanation
from evoproc.analysis.failures import Evidence, FailureOrigin, trace_failures
from evoproc.analysis.reporting.report import report
from evoproc.analysis.run import Run, load_run
from evoproc.analysis.stored_run import RunLike
from evoproc.analysis.systems import collect_systems
from evoproc.common.errors import InputError
from evoproc.common.notices import collect_notices
from evoproc.evaluation.cost_range import CostRange, format_estimate
from evoproc.evaluation.evaluator import Progress
from evoproc.experiment.backends import BackendSet, Connections
from evoproc.experiment.explain_plan import ExplainPlan, estimate_new_cost, plan_explanation
from evoproc.experiment.judge import add_judge
from evoproc.experiment.manifest import build_manifest, describe_backend
from evoproc.experiment.model_settings import ModelSettings
from evoproc.experiment.run_directory import open_locked_store
from evoproc.experiment.session import Session, open_session
from evoproc.experiment.stored_config import get_stored_model_settings
from evoproc.store.copying import copy_outputs
from evoproc.tasks.grading.rubric import JUDGE
from evoproc.workflow.execution import select_used_tools

log = logging.getLogger("evoproc")


@collect_notices()
def explain(
    run: RunLike,
    name: str | None = None,
    *,
    limit: int | None = None,
    benchmark: Any = None,
    tools: Any = None,
    progress: Progress | None = None,
    **model_settings: Any,
) -> Explanation:
    """Measure what each step of a tested procedure contributes, and add that to the run's report.

    Stored replies are reused, and the number of new calls is logged before any is made. The model
    is opened only if that number is not 0. The same call resumes.

    Args:
        run: A finished run, or its directory.
        name: A procedure in the run's results, by name or hash. By default the first.
        limit: Use only this many of the run's questions.
        benchmark: The run's benchmark, if its file has moved or it was a Python object.
        tools: The run's tools, if their files have moved or they were Python objects.
        progress: Called as `progress(stage, done, total)`.
        model_settings: What a run does not store: `hosts`, `api_key_env`, or a `model` object.

    Returns:
        An object whose `steps` and `failures` are DataFrames, and whose `str` is the CLI's text.

    Example:
        print(evoproc.explain("runs/mine").steps[["step", "verdict", "without_difference"]])
    """
    plan = plan_explanation(load_run(run), name, limit, benchmark, tools)
    _require_same_code(plan)
    if saved := plan.load_result():
        log.info("%s", _describe_cost(CostRange()))
        return replace(saved, new_call_count=0)
    cost = estimate_new_cost(plan)
    log.info("%s", _describe_cost(cost))
    with contextlib.ExitStack() as stack:
        setup = replace(plan.setup, progress=progress)
        if cost.high.calls:
            connections = stack.enter_context(Connections())
            setup = replace(setup, backends=_open_backends(plan, model_settings, connections))
        store = stack.enter_context(open_locked_store(plan.directory))
        session = stack.enter_context(open_session(store, setup))
        copy_outputs(plan.run, store, plan.results[0]["split"])
        store.clear_table("results")  # an earlier call may have had another `limit`
        explanation = _measure_steps(plan, session)
        session.mark_finished()
        save_explanation(explanation, plan.run)
    report(plan.run)
    return explanation


def estimate_explanation(
    run: RunLike,
    name: str | None = None,
    *,
    limit: int | None = None,
    benchmark: Any = None,
    tools: Any = None,
) -> dict[str, dict[str, float]]:
    """Estimate the new calls of `explain`. No model is opened, and the run is not changed.

    Args:
        run: A finished run, or its directory.
        name: A procedure in the run's results, by name or hash. By default the first.
        limit: Use only this many of the run's questions.
        benchmark: The run's benchmark, if its file has moved or it was a Python object.
        tools: The run's tools, if their files have moved or they were Python objects.

    Returns:
        `{"total": {"calls": ..., "tokens": ...}}`, with the keys of `estimate_evaluation`.

    Example:
        evoproc.estimate_explanation("runs/mine")["total"]["max_calls"]
    """
    plan = plan_explanation(load_run(run), name, limit, benchmark, tools)
    cost = CostRange() if plan.load_result() else estimate_new_cost(plan)
    return {"total": cost.to_dict()}


def _describe_cost(cost: CostRange) -> str:
    if not cost.high.calls:
        return "Stored replies suffice: 0 new calls."
    amounts = cost.to_dict()
    dollars = f" Dollars: {format_estimate(amounts, 'dollars')}." if "dollars" in amounts else ""
    return f"New calls needed: about {format_estimate(amounts, 'calls')}.{dollars}"


def _require_same_code(plan: ExplainPlan) -> None:
    """Raise if the user's scorer or a tool has changed, since stored results would be mixed in."""
    setup = plan.setup
    tools = select_used_tools([plan.procedure], setup.tools)
    current = build_manifest({}, setup.backends, setup.benchmark, setup.seed, tools)
    stored_digests = setup.manifest.get("code", {})
    for name, code_digest in current["code"].items():
        if stored_digests.get(name, code_digest) != code_digest:
            raise InputError(
                f"the code of your {name} has changed since the run in {plan.run.folder};"
                " undo the change, or run `evoproc eval` again and explain that run"
            )


def _open_backends(
    plan: ExplainPlan, overrides: Mapping[str, Any], connections: Connections
) -> BackendSet:
    """Return the backends of `plan` with a connection for each model that the procedure calls."""
    keys = get_stored_model_settings(plan.run, overrides)
    settings = ModelSettings.parse(keys, "the model settings")
    solvers = connections.open_procedure_backends(plan.procedure, settings)
    opened = add_judge(solvers, plan.setup.benchmark, settings, connections).backends
    backends = dict(plan.setup.backends.backends)
    for name in [*plan.procedure.models, *opened.keys() & {JUDGE}]:
        expected, actual = describe_backend(backends[name]), describe_backend(opened[name])
        if (actual["identity"], actual["max_tokens"]) != (
            expected["identity"],
            expected["max_tokens"],
        ):
            raise InputError(
                f"{plan.run.folder} used the model {expected['identity']} with max_tokens"
                f" {expected['max_tokens']}, but this is {actual['identity']} with"
                f" {actual['max_tokens']}; give the original model with --host or --models"
            )
        replayed, connected = backends[name], replace(opened[name], price=backends[name].price)
        backends = {
            key: connected if backend is replayed else backend for key, backend in backends.items()
        }
    return replace(plan.setup.backends, backends=backends)


def _measure_steps(plan: ExplainPlan, session: Session) -> Explanation:
    session.score_jobs("explain", plan.list_jobs())
    systems = {system.name: system for system in collect_systems([Run(plan.directory)])}
    original = systems[plan.name]
    removals = contributions.measure_removals(original, systems, plan.removals)

    origins = trace_failures(plan.procedure, list(original.rows.values()))
    # Removing any step fixes a few questions by chance, so only a significant gain is evidence.
    for removal in reversed(plan.removals):
        if contributions.is_improvement(removals[removal.step_index]):
            results = systems[removal.name].rows.values()
            fixed_ids = {result["example_id"] for result in results if result["correct"]}
            for example in plan.list_suspects(origins, removal.step_index):
                if example.id in fixed_ids:
                    origins[example.id] = FailureOrigin(
                        removal.step_index, Evidence.FIXED_BY_REMOVAL
                    )
    _resample_failures(plan, session, origins)

    voters = {voter.step_index: systems.get(voter.name) for voter in plan.voters}
    return Explanation(
        procedure=plan.name,
        hash=plan.procedure.hash,
        split=original.split,
        n=len(original.rows),
        score=contributions.summarize_score(original),
        step_rows=contributions.build_step_rows(
            plan.procedure, original, removals, voters, origins
        ),
        failure_rows=contributions.count_origins(plan.procedure, origins),
        new_call_count=round(session.budget.newly_spent.calls),
    )


def _resample_failures(
    plan: ExplainPlan, session: Session, origins: dict[str, FailureOrigin]
) -> None:
    """Update each provisional entry of `origins` to the latest step whose new sample fixes it.

    Resampling a step also reruns all steps after it, so the later steps are tried first.
    """
    for index in reversed(list_resampled_steps(plan.procedure)):
        for draw in range(1, RESAMPLE_COUNT + 1):
            if not (examples := plan.list_suspects(origins, index)):
                break
            variant = build_resample(plan.procedure, index, draw)
            jobs = [(variant.name, variant.procedure, example) for example in examples]
            for rollout in session.score_jobs(variant.name, jobs):
                if rollout.correct:
                    origins[rollout.example.id] = FailureOrigin(index, Evidence.FIXED_BY_RESAMPLING)
