"""Analysis and escaping of SOE's Jinja templates. Unmodified SOE renders them unsandboxed."""

import re
from functools import lru_cache
from typing import NamedTuple

import jinja2
import jinja2.meta
from jinja2 import nodes

_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
# A brace that can open a tag, and a carriage return, which Jinja converts to a line feed.
_UNSAFE = re.compile(r"\{(?=[{%#\r]|\Z)|\r")
_GUARDS = frozenset({"default", "d", "defined", "undefined"})  # Jinja's filters and tests

_environment = jinja2.Environment()
_environment.filters["accumulated"] = list  # SOE's filter; templates here are only parsed


class TemplateVariables(NamedTuple):
    names: frozenset[str] = frozenset()  # the top-level variables, such as `context`
    fields: frozenset[str] = frozenset()  # `x` in `context.x`, `context["x"]`, `context.get("x")`
    optional: frozenset[str] = frozenset()  # the names and fields that have a default or a test


@lru_cache(maxsize=1024)
def find_variables(template: str) -> TemplateVariables:
    """Return what `template` reads. A syntax error gives nothing, since SOE reports it."""
    try:
        tree = _environment.parse(template)
        names = jinja2.meta.find_undeclared_variables(tree)
    except jinja2.TemplateSyntaxError:
        return TemplateVariables()
    fields = {_get_field_name(node) for node in tree.find_all((nodes.Getattr, nodes.Getitem))}
    optional = {
        node.node.name if isinstance(node.node, nodes.Name) else _get_field_name(node.node)
        for node in tree.find_all((nodes.Filter, nodes.Test))
        if node.name in _GUARDS
    }
    for call in tree.find_all(nodes.Call):
        method = call.node
        is_get = (
            isinstance(method, nodes.Getattr) and method.attr == "get" and _is_context(method.node)
        )
        if is_get and call.args:
            fields.add(_get_constant(call.args[0]))
            optional.add(_get_constant(call.args[0]))
    return TemplateVariables(
        frozenset(names), frozenset(filter(None, fields)), frozenset(filter(None, optional))
    )


def _get_field_name(node: nodes.Node | None) -> str | None:
    if isinstance(node, nodes.Getattr) and _is_context(node.node):
        return None if hasattr(dict, node.attr) else node.attr
    if isinstance(node, nodes.Getitem) and _is_context(node.node):
        return _get_constant(node.arg)
    return None


def _is_context(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "context"


def _get_constant(node: nodes.Node) -> str | None:
    return str(node.value) if isinstance(node, nodes.Const) else None


def escape_template_text(text: str) -> str:
    """Return a Jinja template that renders exactly `text`."""
    return _UNSAFE.sub(lambda match: f"{{{{ {quote_string(match[0])} }}}}", text)


def quote_string(text: str) -> str:
    """Return `text` as a Jinja string literal."""
    escaped = text.encode("unicode_escape").decode()
    return "'" + escaped.replace("'", r"\'").replace("{", r"\x7b").replace("}", r"\x7d") + "'"


def extract_instruction(template: str) -> str:
    """Return the instruction of `template`: its longest run of plain text on one line."""
    start, end = _find_instruction_span(template)
    return template[start:end]


def replace_instruction(template: str, instruction: str) -> str | None:
    """Return `template` with a new `instruction`, or None if that would change its Jinja code."""
    start, end = _find_instruction_span(template)
    separator = "\n" if start == end else ""
    updated = template[:start] + instruction + separator + template[end:]
    try:
        return updated if _list_code_tokens(updated) == _list_code_tokens(template) else None
    except jinja2.TemplateSyntaxError:
        return None


def _find_instruction_span(template: str) -> tuple[int, int]:
    without_tags = _TAG.sub(lambda tag: "\n" * len(tag[0]), template)
    runs = [run.span() for run in re.finditer(r"\S(?:.*\S)?", without_tags)]
    return max(runs, key=lambda span: span[1] - span[0], default=(0, 0))


def _list_code_tokens(template: str) -> list[tuple[str, str]]:
    tokens = jinja2.Environment().lex(template)
    return [(kind, text.strip()) for _, kind, text in tokens if kind != "data"]
