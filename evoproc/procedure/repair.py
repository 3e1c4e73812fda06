"""Unambiguous automatic fixes. The diagnostics report the remaining issues."""

import re

from evoproc.procedure.dataflow import find_live_steps, find_producers
from evoproc.procedure.expressions.arithmetic import ExpressionError, list_variables
from evoproc.procedure.loading import load_procedure
from evoproc.procedure.model import (
    FINAL,
    MODE_KEYS,
    PROBLEM,
    Procedure,
    ProcedureLike,
    Step,
    Variable,
)


def repair(proc: ProcedureLike) -> Procedure:
    """Return a copy of a procedure with all unambiguous fixes applied. `check` reports the rest.

    Args:
        proc: A `Procedure`, the path of its file, or a dict.

    Example:
        evoproc.repair("draft.json").save("repaired.json")
    """
    procedure = load_procedure(proc)
    # Iterate to a fixed point: removing a step can make another the first, which may need a fix.
    while (repaired := _apply_fixes(procedure)) != procedure:
        procedure = repaired
    return procedure


def _apply_fixes(procedure: Procedure) -> Procedure:
    *earlier, last = procedure.steps
    steps = [step for step in earlier if not _is_identity_step(step)] + [last]
    initial_names = (PROBLEM, *procedure.inputs)
    defined_names = list(initial_names)
    for index, step in enumerate(steps):
        steps[index] = _fix_mode(_fix_inputs(step, defined_names))
        defined_names += step.written_names
    has_formula_input = steps[0].formula and steps[0].inputs  # the formula needs that name
    if (
        len(steps[0].inputs) <= 1
        and set(steps[0].input_names).isdisjoint(initial_names)
        and not has_formula_input
    ):
        steps[0] = steps[0].but(inputs=(Variable(name=PROBLEM),))
    if len(steps[-1].outputs) <= 1 and steps[-1].output_names != [FINAL]:
        (declared,) = steps[-1].outputs or (Variable(name=FINAL),)
        steps[-1] = steps[-1].but(outputs=(declared.but(name=FINAL),))
    return remove_dead_steps(procedure.with_steps(*steps))


def remove_dead_steps(procedure: Procedure) -> Procedure:
    """Return `procedure` without the steps on which its answer does not depend.

    If any input is unresolved, all steps stay, since it may be a misspelled output of one of them.
    """
    if not all(
        producers
        for step_producers in find_producers(procedure)
        for producers in step_producers.values()
    ):
        return procedure
    return procedure.with_steps(
        *(procedure.steps[index] for index in sorted(find_live_steps(procedure)))
    )


def _is_identity_step(step: Step) -> bool:
    """Return whether `step` only copies `problem_text`, as model-written first steps often do."""
    is_copy = re.match(
        r"(extract|read|copy|get)\b.{0,20}\bproblem.text", step.description, re.IGNORECASE
    )
    return bool(is_copy) and step.input_names == step.output_names == [PROBLEM]


def _fix_inputs(step: Step, defined_names: list[str]) -> Step:
    def normalize_name(name: str) -> str:
        return re.sub(r"[\W_]", "", name).casefold()

    inputs: dict[str, Variable] = {}
    for variable in step.inputs:
        matches = {
            name for name in defined_names if normalize_name(name) == normalize_name(variable.name)
        }
        name = matches.pop() if len(matches) == 1 else variable.name
        inputs.setdefault(name, variable.model_copy(update={"name": name}))
    try:
        formula_names = list_variables(step.formula) if step.formula else ()
    except ExpressionError:
        formula_names = ()
    inputs |= {
        name: Variable(name=name)
        for name in formula_names
        if name in defined_names and name not in inputs
    }
    return step.but(inputs=tuple(inputs.values()))


def _fix_mode(step: Step) -> Step:
    implied = [mode for mode, key in MODE_KEYS.items() if getattr(step, key)]
    return step.but(mode=implied[0]) if step.mode == "json" and len(implied) == 1 else step
