"""`mode: program`: the model writes `name = expression` lines, which are evaluated exactly."""

from functools import partial

from evoproc.procedure.expressions.programs import run_program
from evoproc.procedure.extraction import strip_thinking
from evoproc.workflow.modes.context import StepContext, map_successful
from evoproc.workflow.plan import Values

_PROGRAMS = "programs"


def request_programs(context: StepContext) -> Values:
    return {_PROGRAMS: map_successful(context.request_text, context.build_requests())}


def evaluate_programs(context: StepContext) -> Values:
    programs = context.fields[context.plan.replies_field].get(_PROGRAMS)
    if not programs:  # the llm node abstained
        return {}
    return context.vote_on_samples(partial(_run_lines, context), programs)


def _run_lines(context: StepContext, program: str) -> Values:
    with context.catch_expression_errors():
        assigned = run_program(strip_thinking(program), context.inputs)
    names = list(context.plan.value_schemas)
    values = {name: assigned[name] for name in names if name in assigned}
    if not values and len(names) == 1:
        values = {names[0]: list(assigned.values())[-1]}
    return context.build_outputs(values)
