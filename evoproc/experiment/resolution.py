"""Resolving a user's argument to a procedure, and the examples that may score it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.procedure.diagnostics import require_runnable
from evoproc.procedure.loading import load_procedure
from evoproc.procedure.model import Procedure
from evoproc.tasks.baselines import BASELINES, build_baseline
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.splitting import remove_demo_examples
from evoproc.workflow.execution import require_tools
from evoproc.workflow.tools import Tools

log = logging.getLogger("evoproc")


def is_baseline(proc: Any) -> bool:
    return isinstance(proc, str) and proc in BASELINES


def resolve_procedure(
    proc: Any,
    get_demo_source: Callable[[], Benchmark],
    seed: int,
    tools: Tools,
    scored: Sequence[Example] = (),
    convention: Mapping[str, Any] | None = None,
    input_names: tuple[str, ...] | None = None,
) -> Procedure:
    """Return the baseline named `proc`, or load and validate the procedure `proc`.

    Args:
        proc: A baseline's name, or anything that `load_procedure` takes.
        get_demo_source: Returns the benchmark from which a baseline draws its demos, by `seed`.
        seed: The run's seed.
        tools: The tools that the procedure may call.
        scored: Examples that a baseline must not use as demos.
        convention: For an SOE config, the options of `load_procedure`.
        input_names: The benchmark's named inputs, which replace the procedure's `inputs`.
    """
    if is_baseline(proc):
        return build_baseline(proc, get_demo_source(), seed, scored)
    if isinstance(proc, str) and not Path(proc).suffix and not Path(proc).exists():
        raise InputError(f"{proc!r} is neither a file nor a baseline ({', '.join(BASELINES)})")
    procedure = load_procedure(proc, **convention or {})
    if input_names is not None and input_names != procedure.inputs:
        procedure = procedure.but(inputs=input_names)
    require_runnable(procedure)
    require_tools(procedure, tools)
    return procedure


def limit_examples(examples: Sequence[Example], limit: int | None) -> Sequence[Example]:
    if limit is not None and limit < 1:
        raise InputError(f"the limit must be 1 or more, not {limit}")
    return examples[:limit]


def exclude_demo_examples(
    procedures: Sequence[Procedure], examples: Sequence[Example]
) -> Sequence[Example]:
    """Return the `examples` that none of `procedures` has as a demo. Raise if there are none."""
    unseen = remove_demo_examples(examples, procedures)
    if not unseen:
        raise InputError("every question to be scored is among the procedure's own demos")
    if excluded_count := len(examples) - len(unseen):
        log.warning("leaving out %d questions that a procedure has as demos", excluded_count)
    return unseen


def with_default_task(procedures: Sequence[Procedure], benchmark: Benchmark) -> Benchmark:
    """Return `benchmark` with its own task, or else the first task among `procedures`."""
    tasks = [benchmark.task, *(procedure.task for procedure in procedures)]
    return replace(benchmark, task=next(filter(None, tasks), None))
