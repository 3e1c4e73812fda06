"""The specified runner: one procedure on one question, with step failures raised."""

import json
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from evoproc.common.errors import InputError
from evoproc.experiment.script_session import ScriptSettings, open_session, run_workflow
from evoproc.models.async_bridge import run_cancellable
from evoproc.models.base import Model
from evoproc.models.entries import ModelsLike
from evoproc.models.functions import QueryFn
from evoproc.procedure.loading import load_procedure
from evoproc.procedure.model import Procedure, ProcedureLike, Step
from evoproc.procedure.named_inputs import Problem
from evoproc.procedure.schemas import Schema, build_output_schema, resolve_answer_schema
from evoproc.workflow.execution import Workflow, require_tools
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.tools import get_all_tools, load_tools
from evoproc.workflow.trace import StepTrace


def run_steps_stateful_minimal(
    proc: ProcedureLike,
    problem_text: Problem,
    answer_schema: str | Mapping[str, Any] | None,
    model: str | Model,
    *,
    query_fn: QueryFn | None = None,
    seed: int = 1234,
    print_bool: bool = False,
    strict_missing: bool = True,
    models: ModelsLike | None = None,
    **model_settings: Any,
) -> dict[str, Any]:
    """Run each step of `proc` on its declared inputs, one call after another.

    Args:
        proc: A procedure, or its file or dict.
        problem_text: The question, or a dict of the procedure's named inputs.
        answer_schema: The last step's JSON Schema, or its name. None is the procedure's own.
        model: An Ollama model, or another backend's with its prefix.
        query_fn: `query_fn(prompt, model, schema, seed)` returns a reply, in place of a backend.
        seed: Passed to the model.
        print_bool: Print each step's inputs and outputs.
        strict_missing: Whether a missing required output is an error.
        models: The models that steps name: a config's `models` section, or that config's file.
        model_settings: `hosts` and a config's other model keys, and `cache` (default False).

    Returns:
        The whole state, `problem_text` included.

    Raises:
        RuntimeError: An input has no producer, or a required output is missing.
        ValueError: A reply is not valid JSON, is cut off, or breaks its schema.

    Example:
        state = run_steps_stateful_minimal("best.json", "What is 2 plus 3?", "gsm", "gemma3")
        print(state["final_answer_numerical"])
    """
    workflow = _build_workflow(proc, answer_schema)
    if not isinstance(problem_text, (str, Mapping) if workflow.procedure.inputs else str):
        raise InputError(f"problem_text must be a string, not {type(problem_text).__name__}")
    keywords = {"cache": False, "model": model, "query_fn": query_fn, "models": models or {}}
    settings = ScriptSettings.from_keywords(keywords | model_settings)
    tools = get_all_tools(load_tools(settings.tools))
    require_tools(workflow.procedure, tools)
    with open_session(workflow.procedure, settings) as session, session.open_models() as opened:
        executor = StepExecutor(opened, seed, tools, strict_missing)
        on_step = _print_step if print_bool else None
        execution = run_workflow(workflow, executor, problem_text, on_step)
    if execution.failure:
        raise execution.failure
    return execution.state


async def run_steps_stateful_minimal_async(
    proc: ProcedureLike,
    problem_text: Problem,
    answer_schema: str | Mapping[str, Any] | None,
    model: str | Model,
    **options: Any,
) -> dict[str, Any]:
    """Run `run_steps_stateful_minimal` without blocking the event loop.

    After a cancellation no further model call, retry or step starts.

    Args:
        proc: A procedure, or its file or dict.
        problem_text: The question, or a dict of the procedure's named inputs.
        answer_schema: The last step's JSON Schema, or its name. None is the procedure's own.
        model: An Ollama model, or another backend's with its prefix.
        options: The keywords of `run_steps_stateful_minimal`. `query_fn` may be async.

    Returns:
        The whole state, `problem_text` included.

    Example:
        await run_steps_stateful_minimal_async("best.json", "What is 2 plus 3?", "gsm", "gemma3")
    """
    return await run_cancellable(
        partial(run_steps_stateful_minimal, proc, problem_text, answer_schema, model, **options)
    )


def create_output_schema(step: Step | Mapping[str, Any]) -> Schema:
    """Return the JSON Schema of the reply to `step`.

    Args:
        step: A `Step`, or a dict of its keys.

    Returns:
        An object schema that requires each of the step's outputs and allows no other.

    Example:
        evoproc.create_output_schema({"output": [{"name": "total", "type": "number"}]})
    """
    return build_output_schema(Step.parse(step, "the step"))


def _build_workflow(proc: ProcedureLike, answer_schema: str | Mapping[str, Any] | None) -> Workflow:
    procedure = load_procedure(proc)
    definition = procedure.to_dict(inline_pools=False)
    schema = resolve_answer_schema(procedure, answer_schema)
    return _compile_workflow(json.dumps([definition, schema]))


@lru_cache(maxsize=64)
def _compile_workflow(procedure_and_schema: str) -> Workflow:
    procedure, schema = json.loads(procedure_and_schema)
    # The caller's schema names the last step's outputs, whatever the step declares.
    return Workflow(Procedure.model_validate(procedure), schema, ignore=("final-output",))


def _print_step(trace: StepTrace) -> None:
    if trace.skipped:
        print(f"{trace.label} skipped")
    else:
        print(f"{trace.label} inputs: {trace.inputs}\n{trace.label} outputs: {trace.outputs}")
