"""Variants of a procedure that each remove, resample or isolate one step.

A removed step stays in the list with the condition `false`. Its outputs are then absent, as an
abstaining voter's are, and every other step keeps its sample indices and so its stored replies.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from evoproc.analysis.failures import list_top_level_traces, states_answer
from evoproc.procedure.dataflow import (
    QUESTION_INDEX,
    find_live_steps,
    find_producers,
    find_voter_steps,
    list_when_variables,
)
from evoproc.procedure.model import (
    FINAL,
    MAX_SAMPLES,
    MAX_STEPS,
    SAMPLING_TEMPERATURE,
    Mode,
    Procedure,
    Step,
    Variable,
)
from evoproc.store.records import ResultRecord

DISABLED = "false"  # the `when` of a step that never runs
RESAMPLE_COUNT = 2  # for each step and failed question
# A step revises an input if its output equals that input at least this often.
_MIN_PASSTHROUGH_RATE = 0.25

# The steps that replace one step, each with its original index, or None if its prompt is new.
_Slot = list[tuple[int | None, Step]]


@dataclass(frozen=True)
class Variant:
    """A changed copy of a procedure, under its `name` in the results."""

    name: str
    step_index: int  # in the original procedure
    procedure: Procedure
    new_prompt_indices: frozenset[int]  # the steps of `procedure` whose prompts may differ
    original_indices: tuple[int | None, ...]  # for each step of `procedure`; None if it is new


def list_voters(procedure: Procedure) -> dict[int, str]:
    """Return, by step index, the output that enters a vote of several inputs in `procedure`."""
    return {
        producer: name
        for step, flow in zip(procedure.steps, find_producers(procedure), strict=True)
        if step.mode is Mode.VOTE and len(step.inputs) > 1
        for name in step.input_names
        for producer in flow[name]
        if producer != QUESTION_INDEX and name in procedure.steps[producer].output_names
    }


def list_resampled_steps(procedure: Procedure) -> list[int]:
    """Return the indices of the model steps that the answer needs, if there are at least two."""
    required = find_live_steps(procedure) - find_voter_steps(procedure)
    indices = [index for index in sorted(required) if procedure.steps[index].models]
    if len(indices) < 2 or len(procedure.steps) == MAX_STEPS:
        return []
    steps = procedure.steps
    return [i for i in indices if steps[i].calls_model and steps[i].mode is not Mode.CHOICE]


def find_descendants(procedure: Procedure, indices: set[int]) -> frozenset[int]:
    """Return `indices`, and those of the steps of `procedure` whose inputs depend on them."""
    descendants = set(indices)
    for index, flow in enumerate(find_producers(procedure)):
        names = procedure.steps[index].input_names
        if any(producer in descendants for name in names for producer in flow[name]):
            descendants.add(index)
    return frozenset(descendants)


def build_removals(procedure: Procedure, results: Sequence[ResultRecord]) -> list[Variant]:
    """Return a variant without each step of `procedure` that can be removed.

    `results` are its rollouts. They show which steps only revise one of their inputs.
    """
    passthroughs = _find_passthroughs(procedure, results)
    variants = (
        _remove_step(procedure, index, passthroughs) for index in range(len(procedure.steps))
    )
    return [variant for variant in variants if variant]


def build_resample(procedure: Procedure, index: int, draw: int) -> Variant:
    """Return `procedure` with a new sample, number `draw` from 1, of the step at `index`."""
    step = procedure.steps[index]
    sampled = step.but(temperature=step.sampling_temperature or SAMPLING_TEMPERATURE)
    # Steps with equal prompts take consecutive samples, so a skipped copy shifts the sample index.
    used_count = step.samples * (step.repeat.times if step.repeat else 1)
    copy = sampled.but(
        id=None,
        when=DISABLED,
        samples=min(MAX_SAMPLES, draw * used_count),
        outputs=(Variable(name="skipped_sample", type="answer"),),
        accept=None,
        repeat=None,
    )
    slots = _list_slots(procedure)
    slots[index] = [(None, copy), (None, sampled)]
    name = f"{procedure.format_step_label(index)} resampled {draw}"
    return _assemble_variant(name, procedure, index, slots)


def build_voter_alone(procedure: Procedure, index: int, output_name: str) -> Variant:
    """Return `procedure` up to the voter at `index`, with its `output_name` as the answer."""
    slots = _list_slots(procedure)[: index + 1]
    slots.append([(None, _build_identity_step(output_name, Variable(name=FINAL)))])
    return _assemble_variant(f"{procedure.format_step_label(index)} alone", procedure, index, slots)


def _find_passthroughs(
    procedure: Procedure, results: Sequence[ResultRecord]
) -> dict[tuple[int, str], str]:
    """Return, by step index and output name, the input that the output most often equals."""
    flow, last_index = find_producers(procedure), len(procedure.steps) - 1
    match_counts: Counter[tuple[int, str, str]] = Counter()
    run_counts: Counter[int] = Counter()
    for result in results:
        for index, trace in enumerate(list_top_level_traces(result)):
            outputs = {name: [value] for name, value in trace.get("outputs", {}).items()}
            if index == last_index:  # it may turn every correct input into a wrong answer
                outputs = {FINAL: [result["prediction"], result["target"]]}
            run_counts[index] += bool(outputs)
            for input_name, value in trace.get("inputs", {}).items():
                if flow[index].get(input_name, [QUESTION_INDEX]) == [QUESTION_INDEX]:
                    continue
                for name, references in outputs.items():
                    is_match = any(states_answer(value, reference) for reference in references)
                    match_counts[index, name, input_name] += is_match
    passthroughs: dict[tuple[int, str], str] = {}
    for (index, name, input_name), count in match_counts.most_common():
        if count and count >= _MIN_PASSTHROUGH_RATE * run_counts[index]:
            passthroughs.setdefault((index, name), input_name)
    return passthroughs


def _remove_step(
    procedure: Procedure, index: int, passthroughs: dict[tuple[int, str], str]
) -> Variant | None:
    """Return `procedure` without the step at `index`, or None if a later step cannot do without."""
    removed, steps = procedure.steps[index], procedure.steps
    name = f"without {procedure.format_step_label(index)}"
    slots = _list_slots(procedure)
    if index == len(steps) - 1:
        is_identity = removed.mode is Mode.VOTE and len(removed.inputs) == 1
        if is_identity or (index, FINAL) not in passthroughs:
            return None
        slots[index] = [
            (None, _build_identity_step(passthroughs[index, FINAL], Variable(name=FINAL)))
        ]
        return _assemble_variant(name, procedure, index, slots)

    flow, is_voter = find_producers(procedure), index in list_voters(procedure)
    earlier_names = {output for step in steps[:index] for output in step.output_names}
    lost_names = set(removed.written_names) - earlier_names  # an overwritten value remains
    slots[index] = [(None, removed.but(when=DISABLED))]
    for output in removed.outputs:
        source = passthroughs.get((index, output.name))
        if source and source != output.name and not is_voter:
            lost_names.discard(output.name)
            slots[index].append((None, _build_identity_step(source, output, removed.when)))
    for later_index, step in enumerate(steps[index + 1 :], index + 1):
        missing = {name for name in lost_names if index in flow[later_index].get(name, ())}
        # A cascade's condition counts the votes that are present, so it stays.
        if missing.intersection(list_when_variables(step)) and not is_voter:
            step = step.but(when=None)
        if missing.intersection(step.input_names):
            if step.mode is Mode.VOTE:
                if missing.issuperset(step.input_names):
                    return None
            elif step.calls_model or step.soe:
                added = [
                    variable for variable in removed.inputs if variable.name not in step.input_names
                ]
                kept = [variable for variable in step.inputs if variable.name not in missing]
                step = step.but(inputs=(*added, *kept)) if added or kept else step
            else:
                return None
        if step is not steps[later_index]:
            is_same_prompt = step.inputs == steps[later_index].inputs
            slots[later_index] = [(later_index if is_same_prompt else None, step)]
    return _assemble_variant(name, procedure, index, slots)


def _list_slots(procedure: Procedure) -> list[_Slot]:
    return [[(index, step)] for index, step in enumerate(procedure.steps)]


def _build_identity_step(input_name: str, output: Variable, when: str | None = None) -> Step:
    return Step(mode=Mode.VOTE, inputs=(Variable(name=input_name),), outputs=(output,), when=when)


def _assemble_variant(
    name: str, original: Procedure, step_index: int, slots: Sequence[_Slot]
) -> Variant:
    """Return the variant of `original` in which each of `slots` replaces the step at its index."""
    entries = [(slot, *entry) for slot, replacements in enumerate(slots) for entry in replacements]
    steps = [step for _, _, step in entries]
    # A step that only fed the removed one would add to the cost, so it is disabled too.
    detached = [step.but(inputs=()) if step.when == DISABLED else step for step in steps]
    live_indices = find_live_steps(original.but(steps=detached))
    originally_live = find_live_steps(original)
    for position, (slot, _, step) in enumerate(entries):
        if slot in originally_live and position not in live_indices:
            steps[position] = step.but(when=DISABLED)
    procedure = original.but(steps=steps)
    changed = {position for position, (_, index, _) in enumerate(entries) if index is None}
    original_indices = tuple(index for _, index, _ in entries)
    return Variant(
        name, step_index, procedure, find_descendants(procedure, changed), original_indices
    )
