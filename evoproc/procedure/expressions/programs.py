"""Model-written programs: `name = expression` lines, evaluated exactly.

Prose around a program is ignored. An unsupported statement is an error, since skipping it would
change the result.
"""

import re
from collections.abc import Mapping
from typing import Any

from evoproc.procedure.expressions.arithmetic import (
    ExpressionError,
    evaluate_expression,
    list_variables,
    substitute_variables,
)

MAX_PROGRAM_LINES = 200

_NAME = r"[^\W\d]\w*+"
_ASSIGNMENT = re.compile(rf"({_NAME})\s*+(?::\s*+(?:int|float)\s*+)?(//|\*\*|[-+*/%^])?=(?!=)(.*)")
_LIST_MARKER = re.compile(r"^(?:[-*•]|\d{1,3}[.)])\s++")
_CONTROL_FLOW = re.compile(r"(?:if|elif|else|for|while|def|try|except|with|match)\b[^#]*:|del\s")
_RETURN = re.compile(r"(?:return\s|print\s*+(?=\())(.*)")
# Such as `a, b = 1, 2`, `xs[0] = 1` or `total cost = 3`.
_OTHER_ASSIGNMENT = re.compile(r"(?<![=<>!])=(?!=)")
_PERCENTAGE = re.compile(r"(?<![\w.])(\d{1,30}(?:\.\d{1,30})?)%(?!\s{0,9}[\w(.])")  # not `7%2`

Assignment = tuple[str, str]  # a name and its expression


def parse_assignments(program: str) -> list[Assignment]:
    """Return the statements of `program`, each as a simple assignment."""
    assignments: list[Assignment] = []
    for line in program.splitlines():
        code = _LIST_MARKER.sub("", line.partition("#")[0].strip()).strip("`")
        for statement in code.split(";"):
            assignments += _parse_statement(statement.strip(), assignments)
            if len(assignments) > MAX_PROGRAM_LINES:
                raise ExpressionError(f"the program has more than {MAX_PROGRAM_LINES} lines")
    return assignments


def _parse_statement(statement: str, earlier: list[Assignment]) -> list[Assignment]:
    if assignment := _ASSIGNMENT.match(statement):
        name, operator, right_side = assignment.groups()
        expression, *restated = _OTHER_ASSIGNMENT.split(right_side)
        is_chained = restated and re.fullmatch(_NAME, expression.strip())
        if is_chained and expression.strip() not in dict(earlier):
            raise ExpressionError(f"cannot follow the line {statement!r:.80}")  # a = b = 2
        # In `x = 3 * 4 = 11`, the stated result 11 is ignored.
        expression = _PERCENTAGE.sub(r"(\1 / 100)", expression.replace("$", "").strip())
        return [(name, f"{name} {operator} ({expression})" if operator else expression)]
    if _CONTROL_FLOW.match(statement) or _is_unsupported_assignment(statement):
        raise ExpressionError(f"cannot follow the line {statement!r:.80}")
    if (returned := _RETURN.match(statement)) and "answer" not in dict(earlier):
        return _parse_statement(f"answer = {returned[1]}", earlier)
    return []


def _is_unsupported_assignment(statement: str) -> bool:
    """Return whether `statement` assigns or mutates, unlike prose such as "So 3 * 4 = 12 eggs"."""
    target, *rest = _OTHER_ASSIGNMENT.split(statement, maxsplit=1)
    if not rest:
        return bool(re.fullmatch(rf"{_NAME}(?:\+\+|--|\.\w++\(.*\))", statement))
    is_arithmetic = re.search(r"[\w)]\s*+[-+*/×÷]\s*+[\w($]", target) and "[" not in target
    return bool(target.strip()) and not is_arithmetic and not statement.startswith("print")


def run_program(program: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables that `program` assigns given `inputs`, ordered by last assignment."""
    assigned: dict[str, Any] = {}
    for name, expression in parse_assignments(program):
        scope = {**inputs, **assigned}
        for variable in list_variables(expression):
            if variable not in scope:
                raise ExpressionError(f"{variable!r} is used before it has a value")
        assigned.pop(name, None)
        assigned[name] = evaluate_expression(expression, scope)
    if not assigned:
        raise ExpressionError("there is no `name = expression` line")
    return assigned


def inline_assignments(program: str) -> str:
    """Return the last assignment of `program`, with all earlier assignments inlined."""
    inlined: dict[str, str] = {}
    line = ""
    for name, expression in parse_assignments(program):
        inlined[name] = substitute_variables(expression, inlined)
        line = f"{name} = {inlined[name]}"
    return line
