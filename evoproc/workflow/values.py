"""Converting what a mode produced into the validated outputs that enter the state."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evoproc.common.errors import InvalidReplyError, MissingValueError
from evoproc.procedure import extraction
from evoproc.procedure.expressions.arithmetic import to_json_number
from evoproc.procedure.extraction.long_text import is_long_text, read_long_text
from evoproc.procedure.model import ANSWER, FINAL
from evoproc.procedure.questions.grid_tasks import is_digit_grid
from evoproc.procedure.schemas import (
    SECOND_ATTEMPT,
    Schema,
    as_text,
    get_answer_field,
    get_value_kind,
    has_decimal_comma,
)
from evoproc.procedure.voting import find_majority, find_majority_index
from evoproc.workflow.plan import StepPlan, Values

# Appended to a voter's output name, for the extra outputs that came with its answer.
EXTRA_OUTPUTS_SUFFIX = "_details"

_READERS: dict[str, Callable[[str, Schema, str], Any]] = {
    "number": lambda text, schema, question: extraction.read_number(
        text, question, has_decimal_comma(schema)
    ),
    "choice": lambda text, schema, question: extraction.read_choice(text, schema["enum"], question),
    "boolean": lambda text, *_: extraction.read_boolean(text),
    "grid": lambda text, _, question: extraction.read_grid(text, question),
    "text": lambda text, schema, _: (
        read_long_text(text) if is_long_text(schema) else extraction.read_text_answer(text)
    ),
    "other": lambda text, *_: extraction.read_stated_json(text),
}


def read_value(text: str, schema: Schema, question: str = "") -> Any:
    """Return the value of type `schema` that `text` states in reply to `question`, or None."""
    return _READERS[get_value_kind(schema)](text, schema, question)


def coerce_value(value: Any, schema: Schema) -> Any:
    """Return `value` in the type of `schema`, if the two differ only in notation."""
    value = to_json_number(value)
    if get_value_kind(schema) == "text":
        return as_text(value) if schema["type"] == "string" else value
    if value in schema.get("enum", ()):
        return value
    if isinstance(value, str) or get_value_kind(schema) == "choice":
        return read_value(as_text(value), schema)
    return value


def as_reply(plan: StepPlan, values: Values) -> Values:
    """Return `values`, keyed as in `plan.value_schemas`, under the keys of the reply schema."""
    if not plan.answers or ANSWER not in values:
        return values
    reply = {name: value for name, value in values.items() if name != ANSWER}
    if FINAL in plan.reply_schema["properties"]:
        reply[FINAL] = as_text(values[ANSWER])
    return reply | {get_answer_field(plan.reply_schema): values[ANSWER]}


def validate_reply(plan: StepPlan, reply: Any, strict_missing: bool) -> Values:
    """Return the declared outputs in `reply`, or raise a failure that names the step."""
    if not isinstance(reply, Mapping):
        raise InvalidReplyError(f"{plan.label}: the reply is not a JSON object: {reply!r:.200}")
    schema = plan.reply_schema
    outputs = {name: reply[name] for name in schema["properties"] if name in reply}
    if error := plan.find_schema_error(outputs):
        key_path = ".".join(map(str, error.absolute_path))
        raise InvalidReplyError(
            f"{plan.label}: the output {key_path!r} breaks its schema: {error.message:.200}"
        )
    missing = [name for name in schema.get("required", ()) if name not in outputs]
    if missing and strict_missing:
        raise MissingValueError(f"{plan.label}: the reply lacks the required output {missing[0]!r}")
    if _allows_second_attempt(plan) and is_digit_grid(reply.get(SECOND_ATTEMPT)):
        outputs[SECOND_ATTEMPT] = reply[SECOND_ATTEMPT]
    return _as_voter(plan, outputs) if plan.answers and not plan.last else outputs


def _allows_second_attempt(plan: StepPlan) -> bool:
    return plan.last and get_value_kind(plan.value_schemas[ANSWER]) == "grid"


def find_second_attempt(plan: StepPlan, answers: Sequence[Any], winner: Any) -> Values:
    """Return the runner-up among `answers` as an output, if the last step's answer is a grid."""
    if not _allows_second_attempt(plan):
        return {}
    others = [answer for answer in answers if answer != winner and is_digit_grid(answer)]
    return {SECOND_ATTEMPT: find_majority(others)} if others else {}


def _as_voter(plan: StepPlan, outputs: Values) -> Values:
    """Return `outputs` with the answer under the step's output name, and the extra outputs."""
    answer_field = get_answer_field(plan.reply_schema)
    if answer_field not in outputs:
        return {}
    renamed = {plan.answer_name: outputs[answer_field]}
    if extra_outputs := {name: outputs[name] for name in plan.extra_outputs if name in outputs}:
        renamed[plan.answer_name + EXTRA_OUTPUTS_SUFFIX] = extra_outputs
    return renamed


def select_majority_sample(plan: StepPlan, samples: Sequence[Values]) -> Values:
    """Return the first of `samples` with the majority's answer, so that its outputs agree."""
    if len(samples) == 1:
        return samples[0]
    typed = [
        variable.name for variable in plan.step.outputs if variable.type not in (None, "string")
    ]
    vote_names = (
        [get_answer_field(plan.reply_schema)] if plan.last else typed or plan.step.output_names
    )
    votes = [[sample.get(name) for name in vote_names] for sample in samples]
    winner = samples[find_majority_index(votes)]
    answers = [sample.get(vote_names[0]) for sample in samples]
    return winner | find_second_attempt(plan, answers, winner.get(vote_names[0]))
