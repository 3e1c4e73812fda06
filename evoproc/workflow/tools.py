"""The Python functions that steps and SOE nodes may call, by name."""

import inspect
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.plugins import find_source_file, import_function, import_module
from evoproc.procedure.expressions import arithmetic
from evoproc.workflow.grid_tools import GRID_TOOLS, GridTaskError

_REGISTRY = "TOOLS"  # a module's explicit list of its tools, in the format of SOE's registry
_PROGRAMMING_ERRORS = (
    AssertionError,
    AttributeError,
    ImportError,
    NameError,
    SyntaxError,
    TypeError,
    sqlite3.ProgrammingError,
)


class ToolError(Exception):
    """Raise it in a tool for an error that the workflow should handle. Any other stops the run.

    An agent reads the message, an SOE tool node emits its `failure_signal`, and a `tool` step fails
    on that question.

    Example:
        def get_capital(country: str) -> str:
            if country != "France":
                raise evoproc.ToolError(f"unknown country {country!r}")
            return "Paris"
    """


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    options: Mapping[str, Any] = field(default_factory=dict)  # SOE's, and `errors`

    def __post_init__(self) -> None:
        errors = self.options.get("errors", ())
        if not isinstance(errors, list | tuple) or not all(
            isinstance(error, type) and issubclass(error, Exception) for error in errors
        ):
            raise InputError(f"a tool's `errors` must list exception classes, got {errors!r}")

    def is_declared_error(self, error: Exception) -> bool:
        """Without `errors`, a `failure_signal` declares all but programming errors."""
        if "errors" not in self.options and self.options.get("failure_signal"):
            return not isinstance(error, _PROGRAMMING_ERRORS)
        return isinstance(error, (ToolError, *self.options.get("errors", ())))


Tools = Mapping[str, Tool]


def calculator(expression: str) -> Any:
    """Work out an arithmetic expression, such as (12 + 5) * 3."""
    return arithmetic.to_json_number(arithmetic.evaluate_expression(expression, {}))


DEFAULT_TOOLS = {"calculator": Tool(calculator, {"errors": [arithmetic.ExpressionError]})}
DEFAULT_TOOLS |= {tool.__name__: Tool(tool, {"errors": [GridTaskError]}) for tool in GRID_TOOLS}
REGISTERED_TOOLS: dict[str, Tool] = {}


def register_tool(name: str, function: Callable[..., Any], **options: Any) -> None:
    """Let `tool` and `agent` steps, and the nodes of an SOE config, call a function.

    Args:
        name: The name that a step gives under `tool` or `tools`.
        function: Takes keyword arguments. For a `tool` step these are its inputs; it returns a
            dict of its outputs or a single value. An undeclared exception stops the run.
        options: `errors`, a list of exception classes to treat as `ToolError`; and the keys of
            SOE's registry: `max_retries`, `failure_signal`, `process_accumulated`.

    Example:
        evoproc.register_tool("count_words", lambda problem_text: len(problem_text.split()))
    """
    REGISTERED_TOOLS[name] = Tool(function, options)


def get_all_tools(user_tools: Tools | None = None) -> dict[str, Tool]:
    return {**DEFAULT_TOOLS, **REGISTERED_TOOLS, **(user_tools or {})}


def load_tools(sources: Iterable[Any]) -> dict[str, Tool]:
    """Return the tools in `sources`: files, modules, `module:function` names or functions."""
    tools: dict[str, Tool] = {}
    for source in sources:
        for name, tool in _load_source_tools(source).items():
            if tools.setdefault(name, tool) != tool:
                raise InputError(f"tools: two functions are named {name!r}")
    return tools


def _load_source_tools(source: Any) -> Tools:
    if callable(source):
        return {source.__name__: Tool(source)}
    name = str(source)
    if name in DEFAULT_TOOLS and not find_source_file(name, Path.cwd()):
        return {name: DEFAULT_TOOLS[name]}
    if ":" in name and (function := name.rpartition(":")[2]).isidentifier():
        return {function: Tool(import_function(name))}
    module = import_module(name)
    if isinstance(registry := getattr(module, _REGISTRY, None), Mapping):
        return {
            key: _parse_registry_entry(entry, f"{name}: {key}") for key, entry in registry.items()
        }
    # Imported functions are excluded: a model selects among these, and must not get `os.system`.
    tools = {
        key: Tool(member)
        for key, member in vars(module).items()
        if inspect.isfunction(member) and member.__module__ == module.__name__ and key[0] != "_"
    }
    if not tools:
        raise InputError(f"tools: {name} defines no public function")
    return tools


def _parse_registry_entry(entry: Any, location: str) -> Tool:
    options = dict(entry) if isinstance(entry, Mapping) else {"function": entry}
    function = options.pop("function", None)
    if not callable(function):
        raise InputError(
            f"{location} in {_REGISTRY} must be a function, or have one under `function`"
        )
    return Tool(function, options)
