"""Calling a tool: storing its result, and separating declared errors from bugs and outages."""

import ast
import contextlib
import copy
import functools
import inspect
import json
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_jsonable_python

from evoproc.common.errors import BackendError, ProcedureError, StoreError
from evoproc.common.notices import count_notice
from evoproc.common.plugins import format_traceback
from evoproc.common.seeds import compute_digest
from evoproc.store.memo import NULL_MEMO, Memo
from evoproc.workflow.tools import Tool, ToolError

_OUTAGES = (BackendError, StoreError, MemoryError, ConnectionError, TimeoutError, socket.gaierror)
_MAX_CAUSE_DEPTH = 10


@dataclass
class ToolCaller:
    """Calls tools for one execution of a procedure on `question`.

    A result is keyed by the question, the arguments and the number of equal calls before it. So
    procedures that share a tool call share its result, and a repeated call is still executed.
    """

    memo: Memo = NULL_MEMO
    question: str = ""
    _call_counts: Counter[str] = field(default_factory=Counter)

    def bind_tool(self, name: str, tool: Tool) -> Tool:
        """Return `tool` with a function that goes through `call_tool`, which also retries it."""

        @functools.wraps(tool.function)
        def call_function(*arguments: Any, **keywords: Any) -> Any:
            return self.call_tool(name, tool, arguments, keywords)

        return replace(tool, function=call_function, options={**tool.options, "max_retries": 0})

    def call_tool(
        self, name: str, tool: Tool, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        """Return the stored or new result.

        Raises:
            ToolError: The tool raised a declared error, or the arguments do not fit its signature.
            BackendError: The tool failed on a connection, a timeout or a busy server.
            ProcedureError: The tool raised any other exception.
        """
        call_hash = compute_digest(name, self.question, repr([arguments, keywords]))
        self._call_counts[call_hash] += 1
        key = f"{call_hash}-{self._call_counts[call_hash]}"
        record = self.memo.get_or_compute(
            "tool", key, lambda: _run_tool(name, tool, arguments, keywords)
        )
        if "error" in record:
            message = f"{{count}} calls of the tool {name!r} returned an error; see the traces."
            count_notice("tool_errors", key, message)
            raise ToolError(record["error"])
        return ast.literal_eval(record["result"])


def find_signature_mismatch(
    tool: Tool, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> str | None:
    """Return why `tool` cannot be called with these arguments, or None if it can."""
    try:
        inspect.signature(tool.function).bind(*arguments, **keywords)
    except TypeError as error:
        return str(error)
    except ValueError:  # some C functions have no signature
        return None
    return None


def _run_tool(
    name: str, tool: Tool, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, str]:
    """Return the record to store: `result` as a Python literal, or the message of an `error`."""
    if mismatch := find_signature_mismatch(tool, arguments, keywords):
        return {"error": f"{name}(): {mismatch}"}

    def call_function() -> Any:
        return tool.function(*copy.deepcopy(arguments), **copy.deepcopy(keywords))

    def call_with_retries() -> Any:
        for _ in range(tool.options.get("max_retries", 0)):
            with contextlib.suppress(Exception):  # only the last attempt's exception counts
                return call_function()
        return call_function()

    try:
        result = call_with_retries()
    except Exception as error:
        if _is_outage(error) and not isinstance(error, ToolError):
            raise BackendError(f"the tool {name!r} is unavailable: {error}") from error
        if tool.is_declared_error(error):
            return {"error": str(error)}
        raise ProcedureError(
            f"the tool {name!r} raised {type(error).__name__}. Fix the tool, or raise"
            " evoproc.ToolError for an error that the workflow should handle.\n"
            + format_traceback(error)
        ) from error
    return _encode_result(name, result)


def _encode_result(name: str, result: Any) -> dict[str, str]:
    """A literal keeps tuples and integer keys, which a prompt would show differently as JSON."""
    with contextlib.suppress(ValueError, SyntaxError):
        if ast.literal_eval(literal := repr(result)) == result:
            return {"result": literal}
    try:
        data = to_jsonable_python(result, fallback=_convert_array)
    except (ValueError, TypeError) as error:
        raise ProcedureError(f"the tool {name!r} must return JSON data: {error}") from None
    return {"result": repr(json.loads(json.dumps(data), parse_constant=str))}  # NaN has no literal


def _convert_array(value: Any) -> Any:
    """Convert a NumPy array or scalar."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"it returned an object of type {type(value).__name__}")
    return value.tolist()


def _is_outage(error: BaseException | None) -> bool:
    """Follow the causes of `error`, since HTTP libraries wrap the system's errors."""
    for _ in range(_MAX_CAUSE_DEPTH):
        if error is None:
            return False
        if isinstance(error, _OUTAGES) or _is_busy_server(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def _is_busy_server(error: BaseException) -> bool:
    """httpx and requests keep the status on the error's response, and urllib on the error."""
    status = getattr(
        getattr(error, "response", None), "status_code", getattr(error, "status", None)
    )
    return isinstance(status, int) and (status in (408, 429) or status >= 500)
