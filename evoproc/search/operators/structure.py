"""Edits to a procedure's steps and their wiring. Each gives a procedure that can run, or None."""

from collections.abc import Iterable

from evoproc.procedure.dataflow import list_when_variables
from evoproc.procedure.model import PROBLEM, Mode, Procedure, Step, Variable
from evoproc.procedure.repair import remove_dead_steps
from evoproc.search.ensemble.cascades import make_unique_name
from evoproc.search.operators.context import EditContext, replace_step

_QUESTION = Variable(name=PROBLEM)
_PREPARATIONS = {
    "facts": "List the facts that the question gives and what it asks for. Do not answer it.",
    "plan": "Write a short plan for answering the question. Do not carry it out.",
    "background": "In one or two sentences, state the fact or rule that this question depends on.",
}


def insert_preparation(procedure: Procedure, index: int, stem: str, description: str) -> Procedure:
    """A prose step before the one at `index`, which then reads its output too."""
    step = procedure.steps[index]
    notes = Variable(name=make_unique_name(procedure.steps, stem))
    preparation = Step(
        description=description,
        inputs=(_QUESTION,),
        outputs=(notes,),
        mode=Mode.PROSE,
        model=step.model,
        when=step.when,
    )
    return replace_step(procedure, index, preparation, step.but(inputs=(*step.inputs, notes)))


def insert_step(procedure: Procedure, context: EditContext) -> Procedure | None:
    present = {step.description for step in procedure.steps}
    absent = [(stem, text) for stem, text in _PREPARATIONS.items() if text not in present]
    picked = context.model_step(procedure)
    if not absent or not picked:
        return None
    index, _ = picked
    return insert_preparation(procedure, index, *context.rng.choice(absent))


def remove_step(procedure: Procedure, context: EditContext) -> Procedure | None:
    if len(procedure.steps) < 2:
        return None
    index = context.rng.randrange(len(procedure.steps) - 1)
    later = []
    for step in procedure.steps[index + 1 :]:
        bypassing = _bypass_step(procedure.steps[index], step)
        if bypassing is None:
            return None
        later.append(bypassing)
    return remove_dead_steps(procedure.with_steps(*procedure.steps[:index], *later))


def _bypass_step(removed: Step, step: Step) -> Step | None:
    """A later step that reads the removed step's inputs in place of its outputs, if it can."""
    removed_names = set(removed.output_names)
    if removed_names.intersection(list_when_variables(step)):
        step = step.but(when=None)
    kept = [variable for variable in step.inputs if variable.name not in removed_names]
    if len(kept) == len(step.inputs):
        return step
    if step.calls_model:
        return step.but(inputs=_drop_duplicates([*removed.inputs, *kept]))
    return step.but(inputs=kept) if step.mode is Mode.VOTE and kept else None


def splice_mate(procedure: Procedure, context: EditContext) -> Procedure | None:
    """Crossover: the mate's preparation or wording, with this procedure's way of answering."""
    *earlier, step = procedure.steps
    *mate_preparation, mate_step = context.mate.steps
    if not (step.calls_model and mate_step.calls_model) or step.frozen or context.mate.retrieves:
        return None
    if mate_preparation:
        return procedure.with_steps(*mate_preparation, step.but(inputs=mate_step.inputs))
    if step.mode is mate_step.mode:
        step = step.but(description=mate_step.description)
        if step.demos and mate_step.demos:
            mate_demos = [demo for demo in mate_step.demos[1::2] if demo not in step.demos]
            step = step.but(demos=[*step.demos[::2], *mate_demos])
    return procedure.with_steps(*earlier, step.but(identity=mate_step.identity or step.identity))


def _drop_duplicates(variables: Iterable[Variable]) -> list[Variable]:
    return list({variable.name: variable for variable in variables}.values())
