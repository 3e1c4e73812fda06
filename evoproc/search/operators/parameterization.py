"""Rewriting a step's correct programs to read its input, where they copied it as a literal.

A model that copies a long input makes errors. With these programs as demos, it copies nothing.
"""

import ast
import contextlib
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from evoproc.procedure.expressions.arithmetic import ExpressionError, parse_source
from evoproc.procedure.extraction.python_code import extract_python_code
from evoproc.procedure.model import Demo, Mode, Procedure, Step
from evoproc.search.operators.context import EditContext, edits_model_step
from evoproc.search.operators.demos import BOOTSTRAPPED_DEMO_COUNT, make_trace_demo, set_demos

_MIN_INPUT_COUNT = 3  # fewer may share a prefix by chance


@edits_model_step
def parameterize_demos(procedure: Procedure, index: int, context: EditContext) -> Step | None:
    """The step's shortest correct programs as demos, with each copy of an input replaced."""
    step = procedure.steps[index]
    if step.mode is not Mode.PYTHON:
        return None
    inputs = [rollout.steps[index].inputs for rollout in context.rollouts if rollout.steps[index:]]
    affixes = {}
    for name in filter(str.isidentifier, step.input_names):
        texts = {values[name] for values in inputs if isinstance(values.get(name), str)}
        if len(texts) >= _MIN_INPUT_COUNT:
            affixes[name] = find_common_affixes(list(texts))
    traces = (make_trace_demo(rollout, index) for rollout in context.rollouts if rollout.correct)
    rewritten = filter(None, (_rewrite_demo(demo, affixes) for demo in traces if demo))
    demos = sorted(rewritten, key=lambda demo: len(demo.reply))[:BOOTSTRAPPED_DEMO_COUNT]
    return set_demos(step, demos) if demos else None


def find_common_affixes(texts: Sequence[str]) -> tuple[str, str]:
    """Return the prefix and the suffix of whole words that all of `texts` share."""

    def find_prefix(strings: list[str]) -> str:
        words = (re.split(r"(?<=\s)", string)[:-1] for string in strings)  # each ends in a space
        shared = takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))
        return "".join(column[0] for column in shared)

    prefix = find_prefix(list(texts))
    return prefix, find_prefix([text.removeprefix(prefix)[::-1] for text in texts])[::-1]


def _rewrite_demo(demo: Demo, affixes: Mapping[str, tuple[str, str]]) -> Demo | None:
    """Return None unless the program of `demo` has a copy of an input."""
    replacements: dict[str, str] = {}
    for name, (prefix, suffix) in affixes.items():
        if isinstance(text := demo.inputs.get(name), str):
            replacements |= _list_replacements(name, text, prefix, suffix)
    with contextlib.suppress(ExpressionError, RecursionError):
        tree = parse_source(extract_python_code(demo.reply), "exec")
        original = ast.unparse(tree)
        source = ast.unparse(_ExpressionReplacer(replacements).visit(tree))
        if source != original:
            return demo.but(reply=source)
    return None


def _list_replacements(name: str, text: str, prefix: str, suffix: str) -> dict[str, str]:
    """Return source that reads the variable `name`, by the unparsed literal that it equals."""
    reader = name + f".removeprefix({prefix!r})" * bool(prefix)
    reader += f".removesuffix({suffix!r})" * bool(suffix)
    value = text.removeprefix(prefix).removesuffix(suffix)
    if not value.strip():
        return {}
    replacements = {
        repr(value.split(", ")): f"{reader}.split(', ')",
        repr(value.split()): f"{reader}.split()",
        repr(value): reader,
    }
    with contextlib.suppress(ExpressionError, RecursionError):
        tree = parse_source(value, "eval")
        if not any(isinstance(node, ast.Name) for node in ast.walk(tree)):
            replacements[ast.unparse(tree)] = f"eval({reader})"
    return replacements


class _ExpressionReplacer(ast.NodeTransformer):
    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replacements = replacements

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.JoinedStr | ast.TemplateStr | ast.pattern):  # no call fits in these
            return node
        if isinstance(node, ast.expr) and (source := self._replacements.get(ast.unparse(node))):
            return ast.parse(source, mode="eval").body
        return self.generic_visit(node)
