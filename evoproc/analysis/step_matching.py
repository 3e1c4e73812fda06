"""Matching the steps of two procedures by content and data flow, regardless of position."""

import re
from dataclasses import dataclass
from typing import Any

from evoproc.procedure.dataflow import QUESTION_INDEX, find_producers
from evoproc.procedure.model import Mode, Procedure, Step

_WIRING_KEYS = ("id", "inputs", "outputs", "when")
_MIN_SIMILARITY = 2.0  # reached by the same mode and wiring, or by nearly the same instruction
_ORDER_PENALTY = 1e-6  # per position moved; it only breaks ties between identical steps
_CASCADE_CONDITION = re.compile(r"\(?lead\(([\w, ]+)\) < (\d+)(?:$|\) and \((.*)\)$)")
_IDENTIFIER = re.compile(r"\b[^\W\d]\w*")


@dataclass(frozen=True)
class StepMatch:
    """One step of either procedure. An added or a removed step has None as its other index."""

    old_index: int | None
    new_index: int | None
    changed_keys: tuple[str, ...] = ()
    old_step: Step | None = None  # of a changed step, with the new procedure's variable names


class _StepFeatures:
    """The properties of one step that the similarity is computed from."""

    def __init__(self, step: Step, producers: set[int], consumers: set[int]) -> None:
        self.step, self.producers, self.consumers = step, producers, consumers
        self.content = [getattr(step, key) for key in Step.model_fields if key not in _WIRING_KEYS]
        self.words = set(re.findall(r"\w+", step.description.lower()))
        self.demo_replies = {demo.reply for demo in step.demos}
        self.input_names, self.output_names = step.input_names, step.output_names


def match_steps(old: Procedure, new: Procedure) -> list[StepMatch]:
    """Return a match for each step of `new`, in order, then one for each step removed from `old`.

    Moving a step, or renaming its outputs, changes no key.
    """
    old_features, new_features = _extract_features(old), _extract_features(new)
    # The first assignment has only content to go by. The second also uses the first's neighbors.
    new_indices = _assign_steps(old_features, new_features, {})
    new_indices = _assign_steps(old_features, new_features, new_indices)
    old_indices = {new_index: old_index for old_index, new_index in new_indices.items()}
    old_flow, new_flow = find_producers(old), find_producers(new)

    matches = []
    for new_index in range(len(new.steps)):
        old_index = old_indices.get(new_index)
        if old_index is None:
            matches.append(StepMatch(None, new_index))
            continue
        new_names, is_rewired = {}, False
        for name, producers in old_flow[old_index].items():
            source = next((index for index in producers if index != QUESTION_INDEX), None)
            if source in new_indices:
                new_names[name] = _translate_name(
                    name, old.steps[source], new.steps[new_indices[source]]
                )
            elif source is not None:
                is_rewired |= (
                    name in new_flow[new_index] and name in old.steps[old_index].input_names
                )
        old_step = _rename_variables(
            _remove_cascade_condition(old, old_index), new_names, new.steps[new_index]
        )
        old_values = _get_comparable_values(old_step, old_index == len(old.steps) - 1)
        new_values = _get_comparable_values(
            _remove_cascade_condition(new, new_index), new_index == len(new.steps) - 1
        )
        changed_keys = tuple(
            key
            for key in new_values
            if old_values[key] != new_values[key] or (key == "inputs" and is_rewired)
        )
        matches.append(StepMatch(old_index, new_index, changed_keys, old_step))
    removed = [index for index in range(len(old.steps)) if index not in new_indices]
    return matches + [StepMatch(index, None) for index in removed]


def get_stopping_margin(procedure: Procedure) -> int | None:
    """Return the vote margin at which the cascade in `procedure` stops, or None if it has none."""
    conditions = (
        _parse_cascade_condition(procedure, index) for index in range(len(procedure.steps))
    )
    return max((int(condition[2]) for condition in conditions if condition), default=None)


def _extract_features(procedure: Procedure) -> list[_StepFeatures]:
    producers = [
        {index for name in step.input_names for index in flow[name]}
        for step, flow in zip(procedure.steps, find_producers(procedure), strict=True)
    ]
    return [
        _StepFeatures(
            step,
            producers[index],
            {consumer for consumer, sources in enumerate(producers) if index in sources},
        )
        for index, step in enumerate(procedure.steps)
    ]


def _assign_steps(
    old: list[_StepFeatures], new: list[_StepFeatures], known_indices: dict[int, int]
) -> dict[int, int]:
    """Return new indices by old index, maximizing the total similarity above the threshold."""
    from scipy.optimize import linear_sum_assignment

    new_indices: dict[int, int | None] = {QUESTION_INDEX: QUESTION_INDEX, **known_indices}
    similarities = []
    for old_index, features in enumerate(old):
        producers = {new_indices.get(index) for index in features.producers}
        consumers = {new_indices.get(index) for index in features.consumers}
        row = []
        for new_index, other in enumerate(new):
            similarity = _compute_content_similarity(features, other)
            similarity += 0.5 * (producers == other.producers) + 0.5 * (
                consumers == other.consumers
            )
            penalty = _ORDER_PENALTY * abs(old_index - new_index)
            row.append(similarity - penalty if similarity >= _MIN_SIMILARITY else 0.0)
        similarities.append(row)
    rows, columns = linear_sum_assignment(similarities, maximize=True)
    pairs = zip(rows.tolist(), columns.tolist(), strict=True)
    return {row: column for row, column in pairs if similarities[row][column]}


def _compute_content_similarity(old: _StepFeatures, new: _StepFeatures) -> float:
    return (
        4 * (old.content == new.content)
        + 2 * _compute_jaccard_index(old.words, new.words)
        + _compute_jaccard_index(old.demo_replies, new.demo_replies)
        + (old.output_names == new.output_names)
        + 0.5 * (old.input_names == new.input_names)
        + 0.5 * (old.step.mode is new.step.mode)
    )


def _compute_jaccard_index(left: set[str], right: set[str]) -> float:
    return len(left & right) / len(left | right) if left and right else 0.0


def _translate_name(name: str, old_producer: Step, new_producer: Step) -> str:
    """Return the name under which `new_producer` writes what `old_producer` wrote as `name`."""
    if name in new_producer.written_names:
        return name
    names = zip(old_producer.written_names, new_producer.written_names, strict=False)
    return dict(names).get(name, name)


def _rename_variables(step: Step, new_names: dict[str, str], counterpart: Step) -> Step:
    """Return `step` with `new_names` for what it reads, and the output names of `counterpart`."""
    output_names = {name: _translate_name(name, step, counterpart) for name in step.output_names}

    def rename_in(expression: str | None, names: dict[str, str]) -> str | None:
        return expression and _IDENTIFIER.sub(lambda word: names.get(word[0], word[0]), expression)

    return step.model_copy(
        update={
            "inputs": tuple(
                variable.but(name=new_names.get(variable.name, variable.name))
                for variable in step.inputs
            ),
            "outputs": tuple(
                variable.but(name=output_names[variable.name]) for variable in step.outputs
            ),
            "when": rename_in(step.when, new_names),
            "formula": rename_in(step.formula, new_names),
            "accept": rename_in(step.accept, output_names),
        }
    )


def _get_comparable_values(step: Step, is_last: bool) -> dict[str, Any]:
    values = {key: getattr(step, key) for key in Step.model_fields if key != "id"}
    if step.mode is Mode.VOTE:  # its input order follows the voters' order
        values["inputs"] = sorted(step.input_names)
    if is_last and len(step.outputs) == 1:  # it gets the same prompt as a voter
        values["outputs"] = (step.outputs[0].but(type="answer"),)
    return values


def _parse_cascade_condition(procedure: Procedure, index: int) -> re.Match[str] | None:
    """Match the step's `when` if it tests the margin among all voters that precede the step."""
    condition = _CASCADE_CONDITION.match(procedure.steps[index].when or "")
    if not condition:
        return None
    earlier_answers = [
        step.output_names[0] for step in procedure.steps[:index] if step.outputs_an_answer
    ]
    return condition if re.findall(r"\w+", condition[1]) == earlier_answers else None


def _remove_cascade_condition(procedure: Procedure, index: int) -> Step:
    """Return the step without the part of `when` that follows from its position in a cascade."""
    step, condition = procedure.steps[index], _parse_cascade_condition(procedure, index)
    return step.model_copy(update={"when": condition[3]}) if condition else step
