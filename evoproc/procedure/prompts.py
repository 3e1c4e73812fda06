"""The prompts of a step.

By default the instruction comes first, so that an engine's prefix cache covers it. Prompts omit the
step's id and the procedure's name, so that procedures that share a step share its cached replies.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from evoproc.procedure.extraction.choices import are_option_labels
from evoproc.procedure.model import ANSWER, FINAL, PROBLEM, Demo, Mode, Step, Variable
from evoproc.procedure.schemas import (
    UNTYPED,
    Schema,
    as_text,
    build_output_schema,
    get_graded_schema,
    get_value_kind,
)

Message = tuple[str, str]  # role, content

VERSION = 2  # increment it when the prompts of an unchanged procedure change
_PROGRAM_RULE = "Write only lines of the form name = expression. End with a line for {}."
_PYTHON_RULE = "Write a short Python program that computes {}."
# A template such as "Answer: number" makes a small model copy it, or skip its reasoning.
_PROSE_RULE = 'When you have finished, give {} after "Answer:".'
_OPTION_RULE = "Reply with the label of the right option."
_CLASS_RULE = "Reply with one of: {}."


def build_instruction(step: Step, schema: Schema, answers: bool, task: str | None = None) -> str:
    """Return the part of the prompt of `step` that does not depend on its inputs.

    If the step `answers`, `schema` is the answer schema. `task` precedes the step's description.
    """
    if step.mode is Mode.CHOICE:
        labels = get_labels(get_graded_schema(schema))
        return build_choice_instruction(step, () if are_option_labels(labels) else labels, task)
    rule = _RULE_BUILDERS.get(step.mode, _build_json_rule)(step, schema, answers)
    return "\n".join(part for part in (task, step.description, rule) if part)


def build_choice_instruction(step: Step, labels: Sequence[str], task: str | None) -> str:
    """Return the instruction of a `choice` step. `labels` is empty if the question lists them."""
    rule = _CLASS_RULE.format(", ".join(labels)) if labels else _OPTION_RULE
    return "\n".join(part for part in (task, step.description, rule) if part)


def get_labels(value_schema: Schema) -> tuple[str, ...]:
    """Return the labels of an enum or a boolean, as the model writes them."""
    if get_value_kind(value_schema) == "boolean":
        return format_label(True), format_label(False)
    return tuple(value_schema["enum"]) if get_value_kind(value_schema) == "choice" else ()


def format_label(answer: Any) -> str:
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return as_text(answer)


def format_choice_reply(label: str) -> str:
    """Return the assistant turn of a `choice` step's demo, as backends constrain the reply."""
    return as_text({ANSWER: label})


def _build_prose_rule(step: Step, schema: Schema, answers: bool) -> str:
    """Return the format rule, which is empty unless one typed value is read from the reply."""
    if answers:
        return _PROSE_RULE.format(_describe_answer(get_graded_schema(schema)))
    properties = schema["properties"]
    typed_outputs = [
        output
        for output in step.outputs
        if get_value_kind(properties.get(output.name, UNTYPED)) != "text"
    ]
    return (
        _PROSE_RULE.format(_describe_variable(typed_outputs[0])) if len(typed_outputs) == 1 else ""
    )


def _describe_answer(answer: Schema) -> str:
    kind = get_value_kind(answer)
    if (
        kind == "choice"
        and all(map(str.isalpha, answer["enum"]))
        and are_option_labels(answer["enum"])
    ):
        return "the label of the right option"
    if kind == "choice" or "properties" in answer:
        return f"the final answer ({_describe_type(answer)})"
    return "yes or no" if kind == "boolean" else "the final answer"


def _build_program_rule(step: Step, schema: Schema, answers: bool) -> str:
    results = [ANSWER] if answers else [_describe_variable(variable) for variable in step.outputs]
    return _PROGRAM_RULE.format(" and ".join(results))


def _build_python_rule(step: Step, schema: Schema, answers: bool) -> str:
    results = (
        ["the answer"] if answers else [_describe_variable(variable) for variable in step.outputs]
    )
    return _PYTHON_RULE.format(" and ".join(results))


def _build_json_rule(step: Step, schema: Schema, answers: bool) -> str:
    descriptions = {variable.name: variable.description for variable in step.outputs}
    if answers and len(step.outputs) == 1:
        descriptions = {FINAL: step.outputs[0].description}
    return build_json_instruction(schema, descriptions)


def _build_empty_rule(step: Step, schema: Schema, answers: bool) -> str:
    return ""


_RULE_BUILDERS = {
    Mode.PROSE: _build_prose_rule,
    Mode.PROGRAM: _build_program_rule,
    Mode.PYTHON: _build_python_rule,
    Mode.AGENT: _build_empty_rule,
    Mode.SOE: _build_empty_rule,
}


def build_follow_up(step: Step, schema: Schema) -> str:
    """Return the prompt for the outputs in `schema` that a prose reply to `step` did not state."""
    return build_json_instruction(
        schema, {variable.name: variable.description for variable in step.outputs}
    )


def build_json_instruction(schema: Schema, descriptions: Mapping[str, str | None]) -> str:
    # Servers constrain decoding by the schema but never show it to the model.
    fields = []
    for name, value in schema["properties"].items():
        notes = [_describe_type(value), descriptions.get(name) or value.get("description")]
        if name not in schema.get("required", ()):
            notes.append("optional")
        detail = "; ".join(note for note in notes if note)
        fields.append(f"{name} ({detail})" if detail else name)
    return f"Reply in JSON with: {', '.join(fields)}."


def _describe_type(value: Schema) -> str:
    if "enum" in value:
        return "one of " + ", ".join(map(as_text, value["enum"]))
    if isinstance(value.get("properties"), dict):
        return "a JSON object with " + ", ".join(value["properties"])
    if get_value_kind(value) == "grid":
        return "a list of rows of digits"
    if "minimum" in value and "maximum" in value:
        return f"{value['minimum']} to {value['maximum']}"
    if value == UNTYPED or value.get("type") == "string":
        return ""
    return as_text(
        value if get_value_kind(value) == "other" and len(value) > 1 else value.get("type", "")
    )


def _describe_variable(variable: Variable) -> str:
    return f"{variable.name} ({variable.description})" if variable.description else variable.name


def format_input_label(step: Step, variable: Variable) -> str:
    """Return the prefix of the value of `variable`: none if the question is the only input."""
    if variable.name == PROBLEM:
        return "" if len(step.inputs) == 1 else f"{PROBLEM}: "
    return f"{_describe_variable(variable)}: "


def build_user_prompt(step: Step, instruction: str, inputs: Mapping[str, Any]) -> str:
    present = [variable for variable in step.inputs if variable.name in inputs]
    lines = [
        f"{format_input_label(step, variable)}{as_text(inputs[variable.name])}"
        for variable in present
    ]
    if step.inputs_first:
        return "".join(f"{line}\n" for line in lines) + "\n" + instruction
    return instruction + "\n" + "".join(f"\n{line}" for line in lines)


def format_inputs_as_question(step: Step, inputs: Mapping[str, Any]) -> str:
    """Return the question for a subprocedure or SOE config: one input, or all with labels."""
    if len(inputs) == 1:
        return as_text(*inputs.values())
    return build_user_prompt(step, "", inputs).lstrip()


def build_messages(
    step: Step,
    instruction: str,
    inputs: Mapping[str, Any],
    prompt: str | None = None,
    retrieved: Sequence[Demo] = (),
) -> tuple[Message, ...]:
    """Return the identity, the step's and the `retrieved` demos, and the question or `prompt`."""
    formatted_inputs = build_user_prompt(step, "", inputs)
    if prompt is None:
        prompt = build_user_prompt(step, instruction, inputs)
    else:
        remove_affix = prompt.removeprefix if step.inputs_first else prompt.removesuffix
        if remove_affix(formatted_inputs) != prompt:  # demos get the instruction of `prompt`
            instruction = remove_affix(formatted_inputs)
    messages = [("system", step.identity)] if step.identity else []
    for demo in (*step.demos, *retrieved):
        messages += [
            ("user", build_user_prompt(step, instruction, demo.inputs)),
            ("assistant", demo.reply),
        ]
    return (*messages, ("user", prompt))


def build_compact_messages(
    step: Step, instruction: str, inputs: Mapping[str, Any], retrieved: Sequence[Demo]
) -> tuple[Message, ...]:
    """Return the messages of `build_messages`, with `instruction` only in the first user turn.

    For an instruction that lists classes, which may be far longer than a demo.
    """
    demos = (*step.demos, *retrieved)
    first, *later = [*(demo.inputs for demo in demos), inputs]
    messages = [("system", step.identity)] if step.identity else []
    messages.append(("user", build_user_prompt(step, instruction, first)))
    for demo, turn_inputs in zip(demos, later, strict=True):
        messages += [
            ("assistant", demo.reply),
            ("user", build_user_prompt(step, "", turn_inputs).strip("\n")),
        ]
    return tuple(messages)


def flatten_messages(messages: tuple[Message, ...]) -> str:
    """Return `messages` as one prompt, for a `query_fn` that takes a single string."""
    if len(messages) == 1:
        return messages[0][1]
    return (
        "\n\n".join(f"{role.capitalize()}: {content}" for role, content in messages)
        + "\n\nAssistant:"
    )


def create_execution_prompt(
    step: Step | Mapping[str, Any], inputs: Mapping[str, Any], schema: Schema | None = None
) -> str:
    """Return the prompt that a step sends, as one string.

    Args:
        step: A `Step`, or a dict of its keys.
        inputs: The values of its inputs, by name.
        schema: The answer schema, for a last step.

    Example:
        evoproc.create_execution_prompt(procedure.steps[0], {"problem_text": "What is 2 plus 3?"})
    """
    step = Step.parse(step, "the step")
    schema = schema or build_output_schema(step)
    return flatten_messages(
        build_messages(step, build_instruction(step, schema, FINAL in schema["properties"]), inputs)
    )
