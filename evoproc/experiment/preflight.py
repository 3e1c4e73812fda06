"""Validation and logging before the first model call."""

import logging
import textwrap
from collections.abc import Sequence

from evoproc.common.errors import InputError
from evoproc.common.notices import report_notice
from evoproc.procedure import prompts
from evoproc.procedure.model import PROBLEM, Mode, Procedure, Step
from evoproc.procedure.schemas import as_answer_schema, as_text, get_graded_schema, get_value_kind
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.solutions import format_gold_answer
from evoproc.workflow.plan import plan_steps
from evoproc.workflow.values import read_value

log = logging.getLogger("evoproc")

_GOLD_SAMPLE_SIZE = 200
_MAX_REJECTED_SHARE = 0.1  # a published file has a few odd golds
_MIN_GOLD_SCORE = 0.5
_MAX_LOGGED_CHARS = 1500


def log_example_prompt(procedure: Procedure, benchmark: Benchmark, example: Example) -> None:
    """Log the first prompt of `procedure` for `example`, with its gold."""
    if not procedure.models:
        return
    schema = benchmark.get_answer_schema(example.labels)
    first_step = plan_steps(procedure.but(task=benchmark.task), schema)[0]
    prompt = example.question
    if first_step.step.calls_model:
        inputs = {PROBLEM: prompt, **(example.inputs or {})}
        prompt = prompts.build_user_prompt(first_step.step, first_step.instruction, inputs)
    if len(prompt) > _MAX_LOGGED_CHARS:
        prompt = f"{prompt[: _MAX_LOGGED_CHARS // 2]} [...] {prompt[-_MAX_LOGGED_CHARS // 2 :]}"
    gold = as_text(example.target) if benchmark.has_golds else "(none)"
    log.info("The model will see:\n%s\nGold: %.300s\n", textwrap.indent(prompt, "  "), gold)


def check_answer_type(procedure: Procedure, benchmark: Benchmark) -> None:
    """Raise if `procedure` has a step that cannot give the kind of answer of `benchmark`.

    Any other procedure is adapted: its steps are asked for the benchmark's answer.
    """
    expected = get_graded_schema(benchmark.get_answer_schema())
    expected_kind = get_value_kind(expected)
    is_math = bool(benchmark.scorer and benchmark.scorer.name == "math")
    if procedure.answer:
        declared = get_graded_schema(as_answer_schema(procedure.answer))
        has_other_labels = bool(benchmark.labels and "enum" in declared) and not set(
            declared["enum"]
        ) <= set(expected.get("enum", ()))
        if get_value_kind(declared) == expected_kind and not has_other_labels:
            return
        if is_math and get_value_kind(declared) == "number":
            return
        description = f"its `answer` is of kind {get_value_kind(declared)}"
        description += ", with other labels" * has_other_labels
        conflicts = [(step, _find_typed_feature(step)) for step in procedure.list_all_steps()]
    elif expected_kind in ("choice", "grid") and not "".join(benchmark.labels).isdigit():
        description = "it computes a number"
        answering = [
            procedure.steps[-1],
            *(step for step in procedure.steps if step.outputs_an_answer),
        ]
        conflicts = [(step, "`mode: program`") for step in answering if step.mode is Mode.PROGRAM]
    else:
        return
    for step, feature in conflicts:
        if feature:
            raise InputError(
                f"the procedure {procedure.name or procedure.hash!r} cannot run on"
                f" {benchmark.name}, whose answers are of kind {expected_kind}: {description}, and"
                f" step {step.id} depends on that through {feature}; edit that step, or evolve a"
                " procedure on this benchmark"
            )


def _find_typed_feature(step: Step) -> str | None:
    """Return the feature of `step` that was made for one type of answer, if it has any."""
    if step.mode in (Mode.PROGRAM, Mode.PYTHON, Mode.FORMULA, Mode.CONSTANT):
        return f"`mode: {step.mode}`"
    return next((f"`{key}`" for key in ("demos", "retrieve", "accept") if getattr(step, key)), None)


def check_golds(benchmark: Benchmark, examples: Sequence[Example]) -> None:
    """Raise if the scorer rejects the golds of `examples` when they are given as replies."""
    if benchmark.answer_schema or benchmark.rubric:
        return
    if not (benchmark.checks_golds and benchmark.has_golds):
        return
    sample = examples[:: max(1, len(examples) // _GOLD_SAMPLE_SIZE)]
    min_score = _MIN_GOLD_SCORE
    if signature := benchmark.scorer and benchmark.scorer.signature:
        if signature.has_argument("state") or not signature.has_argument("gold"):
            return
        # A list or an object may be a specification for the scorer, and not an answer.
        sample = [example for example in sample if not isinstance(example.target, list | dict)]
        min_score = 1e-9
    rejected = [example for example in sample if _score_as_reply(benchmark, example) < min_score]
    if not rejected:
        return
    finding = (
        f"{len(rejected)} of {len(sample)} golds would be marked wrong as replies,"
        f" such as {rejected[0].target!r:.80} of question {rejected[0].id}"
    )
    if len(rejected) <= _MAX_REJECTED_SHARE * len(sample):
        report_notice("rejected_golds", f"{finding}.")
        return
    raise InputError(
        f"{finding}; check the answer column, `kind` and `scorer`, or set"
        " benchmark > check_golds: false if a gold is not meant to be an answer"
    )


def _score_as_reply(benchmark: Benchmark, example: Example) -> float:
    schema = get_graded_schema(benchmark.get_answer_schema(example.labels))
    reply = f"Answer: {format_gold_answer(example, schema)}"
    prediction = read_value(reply, schema, example.question)
    return 0.0 if prediction is None else benchmark.score_prediction(prediction, example).value
