"""Synthesis of a procedure from a model's program for one question, or from a task description."""

import json
import re
from collections.abc import Callable
from random import Random

from evoproc.common.errors import InputError, ProcedureError
from evoproc.models.base import Completion
from evoproc.procedure.diagnostics import check
from evoproc.procedure.expressions import arithmetic, programs
from evoproc.procedure.extraction import read_json, strip_thinking
from evoproc.procedure.loading import load_procedure
from evoproc.procedure.model import FINAL, PROBLEM, Demo, Mode, Procedure, Step, Variable
from evoproc.procedure.prompts import Message
from evoproc.procedure.repair import remove_dead_steps, repair
from evoproc.procedure.schemas import Schema, build_object_schema, get_schema
from evoproc.search.operators.demos import draw_worked_demos
from evoproc.search.operators.instructions import DEFAULT_INSTRUCTIONS
from evoproc.tasks.baselines import FEW_SHOT_DEMO_COUNT, build_answer_step
from evoproc.tasks.benchmarks.wordmath import generate_splits
from evoproc.tasks.quantities import Quantity, find_all_quantities
from evoproc.workflow.execution import Workflow

MAX_ATTEMPTS = 3
_LITERAL = re.compile(r"(?<![\w.])(?:\d+(?:\.\d+)?|\.\d+)(?![\w.])")
_NAMES: Schema = {"type": "array", "items": {"type": "string"}}
_STEP = build_object_schema(
    {"stepDescription": {"type": "string"}, "inputs": _NAMES, "output": _NAMES}
)
_PROCEDURE = build_object_schema({"steps": {"type": "array", "items": _STEP}})
_REQUEST = (
    "Write a procedure of two or three steps for the task below."
    " Reply in JSON with: steps, each with"
    " stepDescription, inputs and output (lists of variable names)."
    f" Step 1 reads only {PROBLEM}. A later step"
    f" reads {PROBLEM} or outputs of earlier steps. The last step's output is {FINAL}.\n\nTask: "
)
_DEMO_STEPS = [
    {
        "stepDescription": "List the opinions in the review.",
        "inputs": [PROBLEM],
        "output": ["opinions"],
    },
    {
        "stepDescription": "Say whether they are mostly positive.",
        "inputs": ["opinions"],
        "output": [FINAL],
    },
]


def build_few_shot_workflows(mode: Mode, count: int, rng: Random) -> list[Workflow]:
    """Return `count` one-step workflows of `mode`, with demos from wordmath and not user data."""
    pool, schema = generate_splits()["train"], get_schema("gsm")
    workflows = []
    for _ in range(count):
        demos = draw_worked_demos(pool, mode, schema, FEW_SHOT_DEMO_COUNT, rng, one_line=False)
        step = build_answer_step(DEFAULT_INSTRUCTIONS[mode], mode=mode, demos=demos)
        workflows.append(Workflow(Procedure(steps=(step,)), schema))
    return workflows


def synthesize_from_program(question: str, program: str) -> Procedure | None:
    """Return a procedure that computes `program` from the numbers in `question`, or None.

    Its first step extracts the quantities that `program` uses. The others are `formula` steps.
    """
    quantities = find_all_quantities(question)
    extracted: dict[Quantity, str] = {}

    def replace_literal(literal: re.Match[str]) -> str:
        value = arithmetic.to_fraction(float(literal[0]))
        equal = [quantity for quantity in quantities if quantity.value == value]
        percentages = [
            quantity
            for quantity in quantities
            if quantity.is_percent and quantity.value == 100 * value
        ]
        matches = equal or percentages
        if not matches:
            return literal[0]
        # A number in digits takes precedence over the same number in words.
        source = min(matches, key=lambda quantity: quantity.text[0].isalpha())
        name = extracted.setdefault(source, f"given_{quantities.index(source) + 1}")
        return name if source.value == value else f"({name} / 100)"

    latest_names: dict[str, str] = {}  # renames repeated assignments, as in SSA form
    formulas = []
    try:
        programs.run_program(program := strip_thinking(program), {})
        for number, (name, expression) in enumerate(programs.parse_assignments(program), 1):
            formula = _LITERAL.sub(
                replace_literal, arithmetic.substitute_variables(expression, latest_names)
            )
            reserved = name in latest_names or name in (PROBLEM, FINAL) or name.startswith("given_")
            latest_names[name] = f"{name}_line_{number}" if reserved else name
            inputs = tuple(Variable(name=used) for used in arithmetic.list_variables(formula))
            outputs = (Variable(name=latest_names[name]),)
            step = Step(inputs=inputs, outputs=outputs, mode=Mode.FORMULA, formula=formula)
            formulas.append(step)
    except arithmetic.ExpressionError:
        return None
    assigned = [step.output_names[0] for step in formulas]
    answer_index = (
        assigned.index(latest_names["answer"]) if "answer" in latest_names else len(formulas) - 1
    )
    steps = [*formulas[:answer_index], formulas[answer_index].but(outputs=(Variable(name=FINAL),))]
    procedure = remove_dead_steps(
        Procedure(steps=(_build_extraction_step(question, extracted), *steps))
    )
    return None if any(diagnostic.fatal for diagnostic in check(procedure)) else procedure


def _build_extraction_step(question: str, names: dict[Quantity, str]) -> Step:
    """Return the step that extracts `names`. Its demo is `question`, for use on variants."""

    def format_context(quantity: Quantity) -> str:
        before = question[: quantity.start].split(" ")[-3:]
        after = question[quantity.end :].split(" ")[:3]
        return re.sub(r"\d[\d,.]*", "#", f"{' '.join(before)}___{' '.join(after)}")

    ordered = sorted(names, key=lambda quantity: quantity.start)
    reply = json.dumps(
        {names[quantity]: arithmetic.to_json_number(quantity.value) for quantity in ordered}
    )
    outputs = [
        Variable(name=names[quantity], description=format_context(quantity), type="number")
        for quantity in ordered
    ]
    return Step(
        description="Copy these numbers from the problem.",
        inputs=(Variable(name=PROBLEM),),
        outputs=tuple(outputs),
        demos=(Demo(inputs={PROBLEM: question}, reply=reply),),
    )


def synthesize_from_description(
    task: str, complete: Callable[[tuple[Message, ...], Schema], Completion]
) -> Procedure:
    """Return a procedure for `task`. Each retry of `complete` includes the remaining errors."""
    demo_messages = (
        ("user", f"{_REQUEST}Decide whether a review is positive."),
        ("assistant", json.dumps({"steps": _DEMO_STEPS})),
    )
    messages: tuple[Message, ...] = (*demo_messages, ("user", _REQUEST + task))
    for _ in range(MAX_ATTEMPTS):
        reply = complete(messages, _PROCEDURE)
        try:
            document = read_json(reply.text)
            if not isinstance(document, dict):  # a string would be opened as a path
                raise InputError("it is not a JSON object")
            procedure = repair(load_procedure(document))
            errors = [
                f"{diagnostic.step}: {diagnostic.problem}; {diagnostic.mend}"
                for diagnostic in check(procedure)
                if diagnostic.fatal
            ]
        except ValueError as error:
            errors = [
                "the reply was cut off; write less" if reply.finish == "cut_off" else str(error)
            ]
        if not errors:
            return procedure
        messages += (
            ("assistant", reply.text),
            ("user", "\n".join(["Mend these faults and reply again.", *errors])),
        )
    raise ProcedureError(
        f"the model wrote no runnable procedure in {MAX_ATTEMPTS} attempts;"
        f" the last had these errors: {'; '.join(errors)}"
    )
