"""The execution plan of one step. A compiled node stores it under the key `evoproc`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pydantic

from evoproc.common.config_model import ConfigModel
from evoproc.common.errors import MissingValueError, ProcedureError
from evoproc.procedure import prompts
from evoproc.procedure.dataflow import QUESTION_INDEX, find_producers, find_voter_steps
from evoproc.procedure.extraction.choices import are_option_labels
from evoproc.procedure.model import ANSWER, FINAL, PROBLEM, Mode, Procedure, Step
from evoproc.procedure.named_inputs import INPUTS_FIELD
from evoproc.procedure.nesting import build_subprocedure_body
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.procedure.schemas import (
    Schema,
    build_object_schema,
    build_output_schema,
    get_answer_field,
    get_graded_schema,
    get_validator,
    get_value_kind,
)
from evoproc.procedure.soe_format.config import COMPILED_ANSWER

Values = dict[str, Any]
Fields = Mapping[str, Any]  # the latest value of each SOE context field

_PLAIN_KEYWORDS = frozenset({"type", "title", "description"})
_OBJECT_KEYWORDS = _PLAIN_KEYWORDS | {"properties", "required", "additionalProperties"}


class StepPlan(ConfigModel):
    """Exported configs store the field names, so none may be renamed."""

    step: Step
    label: str
    field: str  # the SOE context field that receives the outputs
    last: bool
    answers: bool  # it sends the same request as a last step, and so shares cached calls
    reply_schema: Schema
    sources: dict[str, list[str]]  # name -> the context fields that may hold it, latest first
    may_lack: list[str]  # inputs whose producers may be skipped or abstain
    abstains: bool  # on failure its outputs are absent and the execution continues
    first_draw: int  # the sample offset: earlier steps with the same prompt use lower indices
    task: str | None = None
    inner: bool = False  # it is a step of a subprocedure
    demo_pool_digest: str | None = None  # of the pool that it retrieves from
    confidences: list[str] = []  # the confidences that it reads; an absent one is 0
    # Of a `workflow` step: the subprocedure's steps, then one that collects the outputs.
    children: tuple[StepPlan, ...] = pydantic.Field(default=(), exclude=True)

    @cached_property
    def instruction(self) -> str:
        return prompts.build_instruction(self.step, self.reply_schema, self.answers, self.task)

    @cached_property
    def value_schemas(self) -> dict[str, Schema]:
        """The schema of each value that a mode other than `json` must produce."""
        properties = self.reply_schema["properties"]
        if not self.answers:
            return dict(properties)
        extra_schemas = {name: properties[name] for name in self.extra_outputs}
        return {ANSWER: get_graded_schema(self.reply_schema)} | extra_schemas

    @cached_property
    def extra_outputs(self) -> list[str]:
        """The outputs that an answer schema requires beside the answer itself."""
        # Beside a typed answer field, `final_answer` is the same answer as text.
        answer = (get_answer_field(self.reply_schema), FINAL)
        required = self.reply_schema.get("required", ())
        names = self.reply_schema["properties"]
        return [name for name in names if name in required and name not in answer]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The labels that the schema of its first output allows. Empty if they are not listed."""
        return prompts.get_labels(self.primary_schema)

    @cached_property
    def uses_compact_chat(self) -> bool:
        """Whether its instruction lists classes, and so is not repeated for each demo."""
        may_compact = self.step.mode is Mode.CHOICE or self.step.retrieve
        return bool(may_compact and self.answers and not are_option_labels(self.labels))

    @property
    def primary_name(self) -> str:
        """The key of the answer in `value_schemas`, or else of the first output."""
        return next(iter(self.value_schemas))

    @property
    def primary_schema(self) -> Schema:
        return self.value_schemas[self.primary_name]

    @cached_property
    def answer_name(self) -> str:
        """The output of an answering step that holds the answer."""
        return get_answer_field(self.reply_schema) if self.last else self.step.outputs[0].name

    @property
    def replies_field(self) -> str:
        """The SOE context field in which an llm node passes its replies to a tool node."""
        return f"{self.field}_replies"

    @property
    def inputs_field(self) -> str:
        """The only SOE context field that a subprocedure receives."""
        return f"{self.field}_inputs"

    @property
    def when_field(self) -> str:
        return f"{self.field}_when"

    @property
    def round_field(self) -> str:
        return f"{self.field}_round"

    def get_round_count(self, fields: Fields) -> int:
        return fields.get(self.round_field, {}).get("rounds", 0) if self.step.repeat else 0

    @cached_property
    def follow_up_schema(self) -> Schema:
        return build_object_schema(self.value_schemas)

    @cached_property
    def _validator(self) -> Any:
        # A missing output is reported separately, since `strict_missing` may allow it.
        rules = {key: rule for key, rule in self.reply_schema.items() if key != "required"}
        return get_validator(json.dumps(rules))

    @cached_property
    def _plain_types(self) -> dict[str, str]:
        """The JSON type of each output on which `reply_schema` puts no other constraint."""
        schema = self.reply_schema
        if not _OBJECT_KEYWORDS.issuperset(schema) or schema.get("type") != "object":
            return {}
        return {
            name: rule["type"]
            for name, rule in schema["properties"].items()
            if isinstance(rule, dict)
            and isinstance(rule.get("type"), str)
            and _PLAIN_KEYWORDS.issuperset(rule)
        }

    def find_schema_error(self, outputs: Values) -> Any:
        """Return the first `jsonschema` error in `outputs`, or None. Outputs may be missing."""
        types, validator = self._plain_types, self._validator
        if types and all(
            name in types and validator.is_type(value, types[name])
            for name, value in outputs.items()
        ):
            return None  # the usual case, at a fraction of the cost of a full validation
        return next(validator.iter_errors(outputs), None)

    def get_visible_values(self, fields: Fields) -> Values:
        """Return the variables that the step reads, each from its latest producer in `fields`."""
        values: Values = dict.fromkeys(self.confidences, 0)
        for name, sources in self.sources.items():
            for source in sources:
                variables = fields if source == PROBLEM else fields.get(source, {})
                if name in variables:
                    values[name] = variables[name]
                    break
        return values

    def with_answer(self, outputs: Values) -> Values:
        """Return `outputs` with the variable `answer` that `accept` and `until` may read."""
        return outputs | {ANSWER: outputs.get(self.answer_name)} if self.answers else outputs

    def get_inputs(self, fields: Fields) -> Values:
        visible = self.get_visible_values(fields)
        for name in self.step.input_names:
            may_be_absent = name in self.may_lack or self.step.mode is Mode.VOTE
            if name not in visible and not may_be_absent:
                raise MissingValueError(
                    f"{self.label}: no earlier step produced the input {name!r}"
                )
        return {name: visible[name] for name in self.step.input_names if name in visible}


def plan_steps(procedure: Procedure, answer_schema: Schema) -> list[StepPlan]:
    """Return a plan for each step of `procedure`, whose answer follows `answer_schema`."""
    count = len(procedure.steps)
    fields = [*(f"step_{number}" for number in range(1, count)), COMPILED_ANSWER]
    return _build_plans(procedure, answer_schema, fields, parent=None, parent_pool=None)


def list_named_inputs(plans: Sequence[StepPlan]) -> list[str]:
    """Return the named inputs of the procedure that `plans` read."""
    names = (n for plan in plans for n, sources in plan.sources.items() if INPUTS_FIELD in sources)
    return list(dict.fromkeys(names))


def _build_plans(
    procedure: Procedure,
    answer_schema: Schema,
    step_fields: list[str],
    parent: StepPlan | None,
    parent_pool: DemoPool | None,
) -> list[StepPlan]:
    """`step_fields` names the SOE context field of each step."""
    steps, pool = procedure.steps, procedure.demo_pool or parent_pool
    abstainers = find_voter_steps(procedure)
    optional_steps = abstainers | {index for index, step in enumerate(steps) if step.when}
    sample_counts: Counter[str] = Counter()
    plans = []
    for index, (step, producers) in enumerate(zip(steps, find_producers(procedure), strict=True)):
        is_last = index == len(steps) - 1 and (parent is None or parent.last)
        answers = is_last or step.outputs_an_answer
        prompt_hash = step.prompt_hash
        plan = StepPlan(
            step=step.but(workflow=None) if step.workflow else step,  # compiled separately
            label=f"{parent.label} > {procedure.format_step_label(index)}"
            if parent
            else procedure.format_step_label(index),
            field=step_fields[index],
            last=is_last,
            answers=answers,
            reply_schema=answer_schema if answers else build_output_schema(step, answer_schema),
            sources={
                name: [_get_source_field(name, source, step_fields) for source in indices]
                for name, indices in producers.items()
            },
            may_lack=[name for name in producers if optional_steps.issuperset(producers[name])],
            abstains=index in abstainers or bool(parent and parent.abstains),
            first_draw=sample_counts[prompt_hash],
            task=procedure.task or (parent.task if parent else None),
            inner=bool(parent),
            demo_pool_digest=pool.digest if pool and step.retrieve else None,
            confidences=[
                name
                for name, indices in producers.items()
                if any(
                    source != QUESTION_INDEX and steps[source].confidence_name == name
                    for source in indices
                )
            ],
        )
        _require_labels(plan)
        if step.workflow:
            plan = plan.but(children=_build_child_plans(step, plan, answer_schema, pool))
        plans.append(plan)
        sample_counts[prompt_hash] += step.samples * (step.repeat.times if step.repeat else 1)
    return plans


def _get_source_field(name: str, producer_index: int, step_fields: list[str]) -> str:
    """Return the SOE context field in which the step at `producer_index` stores `name`."""
    if producer_index != QUESTION_INDEX:
        return step_fields[producer_index]
    return PROBLEM if name == PROBLEM else INPUTS_FIELD


def _require_labels(plan: StepPlan) -> None:
    """Raise `ProcedureError` if the step selects a label and its schema does not allow that."""
    step = plan.step
    restricts_labels = bool(step.retrieve and step.retrieve.restrict_labels)
    if step.mode is not Mode.CHOICE and not restricts_labels:
        return
    if not plan.labels and not (restricts_labels and get_value_kind(plan.primary_schema) == "text"):
        key = "restrict_labels" if restricts_labels else "mode: choice"
        raise ProcedureError(
            f"{plan.label}: `{key}` needs an output that is a label or a boolean;"
            " give the answer schema an `enum`, or the benchmark `labels`"
        )
    if step.mode is Mode.CHOICE and len(plan.value_schemas) > 1:
        raise ProcedureError(
            f"{plan.label}: `mode: choice` gives one label, but the answer schema also requires"
            f" {', '.join(plan.extra_outputs)}"
        )


def _build_child_plans(
    step: Step, plan: StepPlan, answer_schema: Schema, pool: DemoPool | None
) -> list[StepPlan]:
    body = build_subprocedure_body(step, plan.last)
    numbers = range(1, len(body.steps) - 1)
    fields = [plan.inputs_field, *(f"{plan.field}_{number}" for number in numbers), plan.field]
    _, *children, collect = _build_plans(body, answer_schema, fields, plan, pool)
    return [*children, collect.but(label=plan.label, inner=plan.inner)]
