"""A step's `retrieve`: the pool rows nearest to a question, as demos and as labels."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

from evoproc.procedure import prompts
from evoproc.procedure.extraction import read_json
from evoproc.procedure.extraction.choices import are_option_labels
from evoproc.procedure.model import ANSWER, FINAL, PROBLEM, Demo, Mode
from evoproc.procedure.retrieval.demo_pool import Neighbor, PoolRow, get_demo_pool
from evoproc.procedure.schemas import as_text, get_answer_field, get_value_kind, has_decimal_comma
from evoproc.workflow.plan import StepPlan, Values
from evoproc.workflow.values import coerce_value, read_value


def find_neighbors(plan: StepPlan, inputs: Values) -> list[Neighbor]:
    """Return the rows that the step retrieves for `inputs`, nearest first."""
    if not plan.step.retrieve or PROBLEM not in inputs:
        return []
    pool = get_demo_pool(str(plan.demo_pool_digest))
    row_filter = plan.step.build_row_filter(plan.answers)
    return pool.find_neighbors(as_text(inputs[PROBLEM]), plan.step.retrieve.count, row_filter)


def build_demos(plan: StepPlan, neighbors: list[Neighbor]) -> tuple[Demo, ...]:
    """Return `neighbors` as demos in the reply format of the step's mode, nearest last."""
    return tuple(
        Demo(inputs=neighbor.row["inputs"], reply=_format_reply(plan, neighbor.row))
        for neighbor in reversed(neighbors)
    )


def get_row_answer(plan: StepPlan, row: PoolRow) -> Any:
    """Return the `answer` of `row`, or else the one that its `reply` states, or None."""
    schema = plan.primary_schema
    answer = row.get("answer")
    if answer is None:
        reply = plan.step.build_row_filter(plan.answers).get_reply(row) or ""
        with contextlib.suppress(ValueError):
            if isinstance(fields := read_json(reply), dict):
                answer = fields.get(get_answer_field(plan.reply_schema), fields.get(ANSWER))
        if answer is None:
            return reply if reply in schema.get("enum", ()) else read_value(reply, schema)
    return None if answer is None else coerce_value(answer, schema)


def get_neighbor_labels(plan: StepPlan, neighbors: Iterable[Neighbor]) -> list[str]:
    """Return the distinct answers of `neighbors` that are valid labels, nearest first."""
    answers = (get_row_answer(plan, neighbor.row) for neighbor in neighbors)
    return list(dict.fromkeys(answer for answer in answers if answer and isinstance(answer, str)))


def restrict_labels(plan: StepPlan, neighbors: list[Neighbor]) -> StepPlan:
    """Return `plan` with its answer's enum narrowed to the labels of `neighbors`, if it asks so."""
    if not (plan.step.retrieve and plan.step.retrieve.restrict_labels):
        return plan
    labels = get_neighbor_labels(plan, neighbors)
    if not labels:
        return plan
    properties, field = plan.reply_schema["properties"], get_answer_field(plan.reply_schema)
    narrowed = properties | {field: properties[field] | {"type": "string", "enum": labels}}
    return plan.but(reply_schema=plan.reply_schema | {"properties": narrowed})


def _format_reply(plan: StepPlan, row: PoolRow) -> str:
    reply = plan.step.build_row_filter(plan.answers).get_reply(row)
    if reply and plan.step.mode is not Mode.CHOICE:
        return reply
    answer, schema = get_row_answer(plan, row), plan.primary_schema
    # The row's options may have other labels than this question's, such as A to E and 1 to 4.
    if answer is None or (plan.labels and are_option_labels(plan.labels)):
        answer = row.get("answer", answer or reply)
    text = prompts.format_label(answer)
    if plan.step.mode is Mode.CHOICE:
        return prompts.format_choice_reply(text)
    if plan.step.mode is Mode.PROSE:
        is_comma = get_value_kind(schema) == "number" and has_decimal_comma(schema)
        return f"Answer: {text.replace('.', ',') if is_comma else text}"
    value = text if get_value_kind(schema) == "choice" else answer
    fields = {FINAL: text} if FINAL in plan.reply_schema["properties"] else {}
    return json.dumps(fields | {get_answer_field(plan.reply_schema): value}, ensure_ascii=False)
