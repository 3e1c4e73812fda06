"""Exact evaluation of formulas, conditions and the lines of model-written programs.

Python's parser reads the syntax; nothing is compiled or executed. Numbers are fractions.
Error messages reach prompts, as the calculator tool's results, and so are part of cache keys.
"""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal

from evoproc.procedure.voting import canonicalize_answer, compute_vote_margin

MAX_EXPRESSION_CHARS = 2000
MAX_DEPTH = 100
MAX_BITS = 1000  # of a numerator or denominator, so that every result also fits a float


class ExpressionError(ValueError):
    """An expression cannot be parsed or evaluated."""


def _compute_power(base: Fraction, exponent: Fraction) -> Fraction:
    bits = max(base.numerator.bit_length(), base.denominator.bit_length()) - 1
    if abs(exponent) * max(bits, 1) > MAX_BITS or exponent.denominator > MAX_BITS:
        raise ExpressionError("the power is too large")
    if exponent.denominator == 1:
        return base**exponent.numerator
    if base < 0:
        raise ExpressionError("a root of a negative number")
    return to_fraction(math.pow(base, exponent))


def _round_half_up(value: Fraction, digits: Fraction = Fraction(0)) -> Fraction:
    """Round `value` to `digits` decimal places, with ties away from zero."""
    scale = _compute_power(Fraction(10), digits)
    return (1 if value >= 0 else -1) * math.floor(abs(value) * scale + Fraction(1, 2)) / scale


_BINARY_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _compute_power,
}
_ORDER_OPERATORS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "round": _round_half_up,
    "floor": math.floor,
    "ceil": math.ceil,
    "int": math.trunc,
    "sqrt": lambda value: _compute_power(value, Fraction(1, 2)),
}
# These accept arguments of any type, including None for an absent variable.
_VOTE_FUNCTIONS: dict[str, Callable[[list[Any]], Any]] = {
    "lead": lambda values: Fraction(
        compute_vote_margin([value for value in values if value is not None])
    ),
    "present": lambda values: None not in values,
}
_CONSTANTS = {"true": True, "false": False}
_ALLOWED_NODES = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant),
    *(
        ast.Load,
        ast.USub,
        ast.UAdd,
        ast.Not,
        ast.And,
        ast.Or,
        ast.Eq,
        ast.NotEq,
        *_BINARY_OPERATORS,
        *_ORDER_OPERATORS,
    ),
)
_OPERATOR_ALIASES = str.maketrans({"^": "**", "×": "*", "÷": "/", "−": "-", "\n": " "})
_NUMERAL = re.compile(r"[-+]?(\d{1,3}(,\d{3})+|\d{1,300})(\.\d{1,300})?")
_FILENAME = "<evoproc expression>"
# Suppress the `SyntaxWarning`s for model-written source such as `3if`.
warnings.filterwarnings("ignore", module=_FILENAME)


def to_fraction(value: Any) -> Fraction:
    """Return `value` as a `Fraction`. A float that approximates a simple fraction becomes it."""
    if isinstance(value, float) and math.isfinite(value):
        simple = Fraction(value).limit_denominator(10**6)
        number = simple if float(simple) == value else Fraction(repr(value))
    elif isinstance(value, int | Fraction) and not isinstance(value, bool):
        number = Fraction(value)
    elif isinstance(value, str) and _NUMERAL.fullmatch(value.strip()):
        number = Fraction(value.replace(",", ""))
    else:
        raise ExpressionError(
            "a value is absent" if value is None else f"{value!r:.40} is not a number"
        )
    if max(number.numerator.bit_length(), number.denominator.bit_length()) > MAX_BITS:
        raise ExpressionError("a number is too large")
    return number


def to_json_number(value: Any) -> Any:
    """Return a `Fraction` as an int or a float, and any other `value` unchanged."""
    if isinstance(value, Fraction):
        return value.numerator if value.denominator == 1 else float(value)
    return value


def parse_source(source: str, mode: Literal["eval", "exec"]) -> Any:
    """Return the syntax tree of `source`: an expression or statements, according to `mode`."""
    try:
        return ast.parse(source.strip(), _FILENAME, mode)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        invalid_line = getattr(error, "text", None) or source
        raise ExpressionError(f"cannot read {invalid_line.strip()!r:.80}") from None


@lru_cache(maxsize=4096)
def parse_expression(expression: str) -> ast.expr:
    if len(expression) > MAX_EXPRESSION_CHARS:
        raise ExpressionError(f"the expression is longer than {MAX_EXPRESSION_CHARS} characters")
    tree: ast.expr = parse_source(expression.translate(_OPERATOR_ALIASES), "eval").body
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        for node in level:
            if not _is_allowed(node):
                raise ExpressionError(f"{expression.strip()!r:.80} is more than arithmetic")
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ExpressionError(f"the expression is nested deeper than {MAX_DEPTH} levels")
    return tree


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and (
            node.func.id in FUNCTIONS or node.func.id in _VOTE_FUNCTIONS
        )
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int | float | str)
    return isinstance(node, _ALLOWED_NODES)


def _find_variable_nodes(tree: ast.AST) -> list[ast.Name]:
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return [node for node in names if node not in called and node.id not in _CONSTANTS]


@lru_cache(maxsize=4096)
def list_variables(expression: str) -> tuple[str, ...]:
    """Return the distinct variables that `expression` reads."""
    return tuple(
        dict.fromkeys(node.id for node in _find_variable_nodes(parse_expression(expression)))
    )


def substitute_variables(expression: str, replacements: Mapping[str, str]) -> str:
    """Return `expression` with each variable in `replacements` replaced by its expression."""

    class Substitution(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            is_replaced = node in variables and node.id in replacements
            return parse_expression(replacements[node.id]) if is_replaced else node

    tree = parse_expression.__wrapped__(expression)  # bypasses the cache, since the tree is mutated
    variables = _find_variable_nodes(tree)
    return ast.unparse(Substitution().visit(tree))


def evaluate_expression(expression: str, values: Mapping[str, Any]) -> Any:
    """Return the value of `expression` for the variables in `values`.

    An absent variable equals no value, and arithmetic on it raises `ExpressionError`.
    """
    try:
        return _evaluate_node(parse_expression(expression), values)
    except ZeroDivisionError:
        raise ExpressionError("division by zero") from None
    except ExpressionError:
        raise
    except TypeError, ValueError, OverflowError:
        raise ExpressionError(f"wrong arguments in {expression.strip()!r:.80}") from None


def _evaluate_node(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=constant):
            return constant if isinstance(constant, str | bool) else to_fraction(constant)
        case ast.Name(id=name):
            return _CONSTANTS.get(name, values.get(name))
        case ast.BinOp(left=left, op=op, right=right):
            return to_fraction(
                _BINARY_OPERATORS[type(op)](
                    to_fraction(_evaluate_node(left, values)),
                    to_fraction(_evaluate_node(right, values)),
                )
            )
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not _evaluate_node(operand, values)
        case ast.UnaryOp(op=sign, operand=operand):
            return to_fraction(_evaluate_node(operand, values)) * (
                -1 if isinstance(sign, ast.USub) else 1
            )
        case ast.BoolOp(op=op, values=parts):
            combine = all if isinstance(op, ast.And) else any
            return combine(_evaluate_node(part, values) for part in parts)
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return _evaluate_node(body if _evaluate_node(test, values) else orelse, values)
        case ast.Compare(left=left, ops=ops, comparators=comparators):
            operands = [_evaluate_node(operand, values) for operand in (left, *comparators)]
            return all(map(_compare_values, ops, operands[:-1], operands[1:], strict=True))
        case ast.Call(func=ast.Name(id=name), args=args):
            arguments = [_evaluate_node(argument, values) for argument in args]
            if name in _VOTE_FUNCTIONS:
                return _VOTE_FUNCTIONS[name](arguments)
            return to_fraction(FUNCTIONS[name](*map(to_fraction, arguments)))
    raise AssertionError("parse_expression() allows no other syntax")


def _compare_values(comparison: ast.cmpop, left: Any, right: Any) -> bool:
    are_present = left is not None and right is not None
    if isinstance(comparison, ast.Eq | ast.NotEq):
        return (
            are_present and canonicalize_answer(left) == canonicalize_answer(right)
        ) == isinstance(comparison, ast.Eq)
    return are_present and _ORDER_OPERATORS[type(comparison)](to_fraction(left), to_fraction(right))
