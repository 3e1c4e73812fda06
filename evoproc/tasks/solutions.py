"""A benchmark's worked solutions as demos."""

import json
import keyword
import re
from dataclasses import dataclass
from typing import Any

from evoproc.procedure.expressions.arithmetic import (
    ExpressionError,
    evaluate_expression,
    to_fraction,
    to_json_number,
)
from evoproc.procedure.expressions.programs import inline_assignments, run_program
from evoproc.procedure.extraction import find_numbers
from evoproc.procedure.model import FINAL, PROBLEM, Demo, Mode
from evoproc.procedure.schemas import (
    Schema,
    as_text,
    get_answer_field,
    get_graded_schema,
    has_decimal_comma,
)
from evoproc.tasks.benchmark import Example

ANNOTATION = re.compile(r"<<([^<>=]*)=([^<>=]*)>>")
NUMERAL = re.compile(r"\d+(?:\.\d+)?|\.\d+")
_STOP_WORDS = frozenset(
    "a an the of to in on at for by with from and or so is are was were be been has have had he she"
    " it they his her its their them him that this these those there then thus therefore since if"
    " will would can s x we you than as first next finally means do does did".split()
)


@dataclass(frozen=True)
class Calculation:
    """One `<<expression=result>>` annotation of a solution, with its line."""

    line: str
    expression: str
    result: str


def parse_calculations(solution: str) -> list[Calculation]:
    return [
        Calculation(line, *annotation.groups())
        for line in solution.split("\n")
        for annotation in ANNOTATION.finditer(line)
    ]


def build_demo(
    example: Example, mode: Mode, answer_schema: Schema, *, one_line: bool = False
) -> Demo | None:
    """Return `example` as a demo for an answering step of `mode`, or None if it has no such reply.

    With `one_line`, a program is a single expression, in which a small model makes fewer errors.
    """
    reply: str | None
    if mode == Mode.PROGRAM:
        reply = _build_program_reply(example, one_line)
    elif mode == Mode.PROSE:
        answer = format_gold_answer(example, get_graded_schema(answer_schema))
        reply = f"{ANNOTATION.sub('', example.solution or '')}\nAnswer: {answer}".lstrip()
    elif mode == Mode.PYTHON:
        reply = None  # its demos are bootstrapped from the model's programs
    else:
        reply = _build_json_reply(example, answer_schema)
    if not reply:
        return None
    return Demo(inputs={PROBLEM: example.question}, reply=reply, source=example.id)


def _build_program_reply(example: Example, one_line: bool) -> str | None:
    try:
        program = example.program or _build_program(example)
        return inline_assignments(program) if program and one_line else program
    except ExpressionError:
        return None


def _build_json_reply(example: Example, answer_schema: Schema) -> str | None:
    outputs = {
        FINAL: format_gold_answer(example, {}),
        get_answer_field(answer_schema): get_gold_answer(example),
    }
    matches_schema = set(outputs) == set(answer_schema.get("required", ()))
    return json.dumps(outputs, ensure_ascii=False) if matches_schema else None


def get_gold_answer(example: Example) -> Any:
    """Return the target of `example`, or the first of several accepted ones. A grid is one."""
    target = example.target
    is_several = isinstance(target, list) and target and not isinstance(target[0], list)
    return target[0] if is_several else target


def format_gold_answer(example: Example, schema: Schema) -> str:
    """Return the gold of `example` as a reply states it. `schema` is that of the answer's value."""
    answer = get_gold_answer(example)
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return as_text(answer).replace(".", ",") if has_decimal_comma(schema) else as_text(answer)


def _build_program(example: Example) -> str | None:
    """Return the solution's calculations as assignments, each named from its sentence."""
    names_by_value: dict[object, str] = {}
    question_numbers = find_numbers(example.question)

    def substitute_name(numeral: re.Match[str]) -> str:
        value = to_fraction(float(numeral[0]))
        return numeral[0] if value in question_numbers else names_by_value.get(value, numeral[0])

    lines: list[str] = []
    for step in parse_calculations(example.solution or ""):
        name = _derive_variable_name(step.line)
        if name in (*names_by_value.values(), "answer") or keyword.iskeyword(name):
            name += f"_{len(lines) + 1}"
        expression = NUMERAL.sub(substitute_name, step.expression)
        spaced = re.sub(r"(?<=[\w)])\s*([-+*/])\s*", r" \1 ", expression)
        lines.append(f"{name} = {spaced}")
        names_by_value[evaluate_expression(step.expression, {})] = name
    if not lines:
        return None
    program = "\n".join([*lines, f"answer = {name}"])
    return program if to_json_number(run_program(program, {})["answer"]) == example.target else None


def _derive_variable_name(sentence: str) -> str:
    words = re.findall(r"[a-z]+", ANNOTATION.sub("", sentence).lower())
    keywords = list(dict.fromkeys(word for word in words if word not in _STOP_WORDS))
    return "_".join(keywords[-3:]) or "amount"
