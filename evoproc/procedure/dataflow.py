"""The data dependencies between the steps of a procedure."""

from evoproc.procedure.expressions.arithmetic import ExpressionError, list_variables
from evoproc.procedure.model import PROBLEM, Procedure, Step

QUESTION_INDEX = -1  # the producer index of `problem_text` and the named inputs


def list_when_variables(step: Step) -> tuple[str, ...]:
    """Return the variables that `step.when` reads."""
    return list_condition_variables(step.when)


def list_condition_variables(condition: str | None) -> tuple[str, ...]:
    try:
        return list_variables(condition) if condition else ()
    except ExpressionError:
        return ()  # the diagnostics report it


def list_read_variables(step: Step) -> list[str]:
    """Return the inputs of `step` and the variables of its `when`."""
    return list(dict.fromkeys([*step.input_names, *list_when_variables(step)]))


def find_producers(procedure: Procedure) -> list[dict[str, list[int]]]:
    """For each step, map each variable that it reads to its possible producers, latest first."""
    producers = {name: [QUESTION_INDEX] for name in (PROBLEM, *procedure.inputs)}
    flow = []
    for index, step in enumerate(procedure.steps):
        step_producers = {name: producers.get(name, []) for name in list_read_variables(step)}
        for name in step.output_names if step.repeat else ():
            if step_producers.get(name):  # an iteration reads the previous one's output
                step_producers[name] = [index, *step_producers[name]]
        flow.append(step_producers)
        for name in step.written_names:
            producers[name] = [index, *(producers.get(name, []) if step.when else [])]
    return flow


def find_live_steps(procedure: Procedure) -> set[int]:
    """Return the indices of the steps on which the answer of `procedure` depends."""
    flow = find_producers(procedure)
    live = {len(flow) - 1}
    for index in reversed(range(len(flow))):
        if index in live:
            live.update(producer for producers in flow[index].values() for producer in producers)
    return live - {QUESTION_INDEX}


def find_voter_steps(procedure: Procedure) -> set[int]:
    """Return the indices of the steps that reach the answer only through a vote or a condition.

    Such a step abstains when it fails. The failure of any other step fails the question.
    """
    flow = find_producers(procedure)
    essential = {len(flow) - 1}
    for index in reversed(range(len(flow))):
        step = procedure.steps[index]
        if index in essential and step.mode != "vote":
            essential.update(
                producer for name in step.input_names for producer in flow[index][name]
            )
    return find_live_steps(procedure) - essential
