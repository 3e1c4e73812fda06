"""`evoproc evolve`: search, then test the best candidate, the starts and the baselines."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evoproc.analysis.run import Run
from evoproc.common.code_digest import digest_code
from evoproc.common.errors import InputError
from evoproc.common.notices import collect_notices
from evoproc.common.seeds import compute_digest
from evoproc.evaluation.budget import BudgetExhausted, end_search, reopen_search
from evoproc.evaluation.dollar_plan import FinalTestReserve
from evoproc.evaluation.evaluator import Progress
from evoproc.evaluation.limits import Limits
from evoproc.experiment.backends import BackendSet, Connections
from evoproc.experiment.config import Config
from evoproc.experiment.config_export import export_config
from evoproc.experiment.cost_plan import (
    estimate_stages,
    plan_dollars,
    plan_test_reserve,
    require_test_dollars,
)
from evoproc.experiment.curves import score_curve
from evoproc.experiment.final_test import run_final_test
from evoproc.experiment.job import ConfigLike, Job, load_job
from evoproc.experiment.judge import add_judge
from evoproc.experiment.manifest import (
    build_manifest,
    describe_backend,
    has_unreplayable_result,
    require_same_run,
)
from evoproc.experiment.resolution import is_baseline
from evoproc.experiment.run_directory import (
    check_run_directory,
    open_locked_store,
    stage_replacement,
)
from evoproc.experiment.search_runner import find_best_procedures
from evoproc.experiment.session import Setup, export_run, open_session, record_repeated_command
from evoproc.models.base import SERVER_MAX_TOKENS, THINKING_MAX_TOKENS, Backend
from evoproc.search.operators.registry import OPERATORS
from evoproc.search.settings import VERSION as SEARCH_VERSION
from evoproc.store import queries
from evoproc.store.database import STORE_NAME, Store
from evoproc.store.metadata import Manifest
from evoproc.workflow.execution import select_used_tools


@collect_notices()
def evolve(
    config: ConfigLike = None,
    out: str | Path = "runs/evolve",
    *,
    finish: bool = False,
    progress: Progress | None = None,
    **overrides: Any,
) -> Run:
    """Search for a procedure, test it, and write a run directory. Repeat the call to resume.

    Args:
        config: A YAML or JSON file, or a dict of the same keys. None is the quick start.
        out: The run directory.
        finish: End an interrupted search at its last batch, and test its best candidate.
        progress: Called as `progress(stage, done, total)`.
        overrides: Config keys, such as `model="ollama:gemma3"` or `budget={"calls": 500}`.

    Returns:
        The finished run. `run.best` is the best candidate.

    Example:
        run = evoproc.evolve({"benchmark": "gsm8k", "budget": {"calls": 500}}, "runs/gsm8k")
        print(evoproc.compare(run).pairs)
    """
    job = load_job(config, overrides)
    with Connections() as connections:
        return run_job(job, Path(out), connections, progress, finish=finish)


def run_job(
    job: Job,
    run_directory: Path,
    connections: Connections,
    progress: Progress | None,
    *,
    finish: bool = False,
) -> Run:
    """Start, resume or extend the run of `job` in `run_directory`, or return it if finished."""
    check_run_directory(run_directory)
    is_new_run = not (run_directory / STORE_NAME).exists()
    if finish and is_new_run:
        raise InputError(f"{run_directory} holds no search to finish")
    backends = connections.open_all_backends(job.config)
    backends = add_judge(backends, job.benchmark, job.config, connections)
    proposer = None
    if entry := job.config.resolve_proposer_entry():
        price = entry.price if job.config.prices else None
        proposer = replace(connections.open_backend(entry), price=price)
    reserve = plan_test_reserve(job, max(backend.max_tokens for backend in backends.distinct))
    if is_new_run:  # a finished run is returned whatever its budget
        require_test_dollars(job, reserve, backends.default.max_tokens)
    job.require_budget(backends.default.max_tokens)
    manifest = _build_evolve_manifest(job, backends, proposer)
    config = export_config({**job.document, "model": job.config.model})
    setup = Setup(backends, job.benchmark, job.config.seed, manifest, config, progress, job.tools)

    with open_locked_store(run_directory) as store:
        is_raised = _is_budget_raised(store, job.config.budget)
        defaulted_keys = _list_defaulted_keys(job.config, store)
        if is_raised or not has_unreplayable_result(store, manifest, defaulted_keys):
            require_same_run(store, manifest)
        if not store.meta.get("finished"):
            _search_and_test(store, setup, job, proposer, reserve, finish)
        elif is_raised:
            with stage_replacement(store) as staged:
                _search_and_test(staged, setup, job, proposer, reserve, finish)
        else:
            record_repeated_command(store, manifest)
            return export_run(store, only_missing=True)
        return export_run(store)


def _build_evolve_manifest(job: Job, backends: BackendSet, proposer: Backend | None) -> Manifest:
    search_tool_names = list(job.plan.tools if job.plan else ())
    command = {
        "command": "evolve",
        "start": [start.hash for start in job.starts],
        "tools": search_tool_names,
        "proposer": proposer and describe_backend(proposer),
        "code": _digest_user_operators(),
        "search_version": SEARCH_VERSION,
        **job.config.model_dump(include={"search", "test"}),
    }
    tools = {name: job.tools[name] for name in search_tool_names}
    tools |= select_used_tools(job.starts, job.tools)
    return build_manifest(command, backends, job.benchmark, job.config.seed, tools)


def _digest_user_operators() -> dict[str, str]:
    return {
        f"operator {name!r}": compute_digest(digest_code(operator.edit), operator.weight)[:12]
        for name, operator in OPERATORS.items()
        if not getattr(operator.edit, "__module__", "").startswith("evoproc.")
    }


def _is_budget_raised(store: Store, limits: Limits) -> bool:
    """Return whether `limits` exceed the budget in `store`. Raise `InputError` if one is lower."""
    stored_limits = Limits.model_validate(store.meta.get("budget", limits.model_dump()))
    if not limits.is_at_least(stored_limits):
        raise InputError(
            f"{store.path.parent} holds a run with the budget"
            f" {stored_limits.model_dump(exclude_none=True)}; it can be raised, but not changed to"
            f" {limits.model_dump(exclude_none=True)}"
        )
    return limits != stored_limits


def _list_defaulted_keys(config: Config, store: Store) -> list[str]:
    """Return the manifest's key paths whose values the release chose, and not the user."""
    stored = store.meta.get("manifest")
    keys = list(_list_unset_keys(config.search, stored.get("search") if stored else None, "search"))
    if all(map(is_baseline, config.start)):
        keys.append("start")
    if "baselines" not in config.test.model_fields_set:
        keys.append("test > baselines")
    return keys


def _list_unset_keys(
    section: BaseModel, stored: Mapping[str, Any] | None, key_path: str
) -> Iterator[str]:
    """Yield the keys that `section` does not set, including removed ones that `stored` has."""
    stored = stored or {}
    for key in {*type(section).model_fields, *stored}:
        if key not in section.model_fields_set:
            yield f"{key_path} > {key}"
        elif isinstance(value := getattr(section, key), BaseModel):
            yield from _list_unset_keys(value, stored.get(key), f"{key_path} > {key}")


def _search_and_test(
    store: Store,
    setup: Setup,
    job: Job,
    proposer: Backend | None,
    reserve: FinalTestReserve | None,
    finish: bool,
) -> None:
    limits = job.config.budget
    if _is_budget_raised(store, limits) and not _is_test_top_up(store, limits):
        _reopen_run(store)
    if finish:
        end_search(store)
    store.set_meta(budget=limits.model_dump(), demos_left_out=job.excluded_example_count)
    require_test_dollars(job, reserve, setup.backends.default.max_tokens)
    job, dollar_plan = plan_dollars(job, reserve, store.meta.get("planned_dollars"))
    with open_session(store, setup, limits, dollar_plan) as session:
        best_procedures, extra_procedures = find_best_procedures(session, job, proposer)
        try:
            run_final_test(session, job, best_procedures, extra_procedures)
            if job.plan and job.config.test.curve:
                score_curve(session, job.config.test.curve, job.test_examples)
        except BudgetExhausted:
            assert dollar_plan, "only dollars limit the test"
            store.set_meta(planned_dollars=dollar_plan.planned_dollars)
            raise InputError(
                f"the test has used up budget.dollars ({limits.dollars:g}) before its end, because"
                " it costs more than was estimated; raise budget.dollars and repeat the command,"
                " which then finishes the test and does not search again"
            ) from None
        session.mark_finished()


def _is_test_top_up(store: Store, limits: Limits) -> bool:
    """Return whether `limits` only add dollars to a run whose final test exhausted them."""
    is_test_unfunded = store.meta.get("planned_dollars") and not store.meta.get("finished")
    topped_up = store.meta["budget"] | {"dollars": limits.dollars}
    return bool(is_test_unfunded and limits.dollars and topped_up == limits.model_dump())


def _reopen_run(store: Store) -> None:
    """Clear the results and the best candidate in `store`, so that its search continues."""
    has_results = bool(queries.list_result_procedures(store))
    earlier_tests = store.meta.get("earlier_tests", 0) + has_results
    store.clear_table("results")
    store.clear_table("candidates")
    store.set_meta(
        earlier_tests=earlier_tests, finished=None, champion=None, curve=[], planned_dollars=None
    )
    reopen_search(store)


def estimate_evolution(config: ConfigLike = None, **overrides: Any) -> dict[str, dict[str, float]]:
    """Estimate the cost of `evolve` without calling a model.

    Args:
        config: A YAML or JSON file, or a dict of the same keys. None is the quick start.
        overrides: Config keys, as for `evolve`.

    Returns:
        The expected `calls`, `tokens` and any `dollars` of the `search`, the `test` and the
        `total`, each with its bounds, such as `min_dollars` and `max_dollars`.
        The search is estimated at its budget, and is omitted if that has only `minutes`.

    Example:
        evoproc.estimate_evolution("configs/gsm8k.yaml", test={"limit": 200})["total"]
    """
    return estimate_job(load_job(config, overrides))


def estimate_job(job: Job) -> dict[str, dict[str, float]]:
    entry = job.config.get_entry()
    default_limit = THINKING_MAX_TOKENS if entry.scheme == "openai" else SERVER_MAX_TOKENS
    stages = estimate_stages(job, entry.max_tokens or default_limit)
    return {stage: cost.to_dict() for stage, cost in stages.items()}
