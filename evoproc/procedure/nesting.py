"""The body of a `workflow` step, as a procedure that can be checked and planned."""

from evoproc.procedure.model import FINAL, PROBLEM, Mode, Procedure, Step, Variable

INPUT_STEP_ID = "(inputs)"


def build_subprocedure_body(step: Step, is_last: bool) -> Procedure:
    """Return the steps of `step.workflow`, between an input step and an output step.

    Each output is read by name from the subprocedure's state. The first one that no step produces
    is its `final_answer`. `is_last` is whether `step` ends its procedure.
    """
    assert step.workflow
    outputs_answer = is_last or step.outputs_an_answer
    outputs = (Variable(name=FINAL),) if is_last else step.outputs
    steps = [
        inner.model_copy(update={"id": number if inner.id is None else inner.id})
        for number, inner in enumerate(step.workflow.steps, 1)
    ]
    produced_names = {name for inner in steps for name in inner.written_names} - {FINAL}
    if missing := next((output for output in outputs if output.name not in produced_names), None):
        steps[-1] = _rename_final_output(
            steps[-1], missing.name, "answer" if outputs_answer else missing.type
        )

    input_names = dict.fromkeys([PROBLEM, *step.input_names])
    input_step = Step(
        id=INPUT_STEP_ID,
        inputs=(Variable(name=PROBLEM),),
        outputs=tuple(Variable(name=name) for name in input_names),
    )
    output_step = Step(
        id="(outputs)", mode=Mode.WORKFLOW, inputs=outputs, outputs=outputs, accept=step.accept
    )
    # Not validated again: the two added steps may exceed `MAX_STEPS`.
    # `inputs` is cleared, since a subprocedure receives only what `step` passes to it.
    body_steps = (input_step, *steps, output_step)
    return step.workflow.model_copy(update={"steps": body_steps, "inputs": ()})


def _rename_final_output(last: Step, name: str, value_type: str | None) -> Step:
    """Return the step `last`, with its output `final_answer` renamed to `name`."""
    renamed = [
        output.but(name=name, type=value_type or output.type) if output.name == FINAL else output
        for output in last.outputs
        if output.name == FINAL or value_type != "answer"
    ]
    return last.but(outputs=renamed) if FINAL in last.output_names else last
