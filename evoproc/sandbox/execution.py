"""Running one program in the sandbox, and validating what it returns."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pydantic

from evoproc.sandbox.libraries import prepare_libraries
from evoproc.sandbox.pool import MAX_MEMORY_BYTES, SandboxError, WorkerPool, get_pool

# Part of the key of a stored result. Increment it when a program's result may change.
SANDBOX_VERSION = 2
MAX_SOURCE_CHARS = 50_000
MAX_INSTRUCTIONS = 8 * 10**9
MAX_SYMPY_INSTRUCTIONS = 16 * 10**9  # importing SymPy takes about 3 billion
_GUEST_COMPILE_INSTRUCTIONS = 10**10


class CallResult(pydantic.BaseModel, frozen=True):
    """The return `value` of one function call as JSON data, or the traceback of its `error`."""

    value: Any = None
    error: str | None = None


class Execution(pydantic.BaseModel, frozen=True):
    """The result of one program.

    Attributes:
        stdout: What it printed.
        error: Its traceback, or the limit that it exceeded. None if it ran to its end.
        value: `str()` of the result that it computed without printing; empty if there is none.
        variables: The requested global variables that it assigned, as JSON data.
        calls: One result for each argument of `call_function`.
    """

    stdout: str = ""
    error: str | None = None
    value: str = ""
    variables: dict[str, Any] = {}
    calls: list[CallResult] = []


def run_script(
    source: str, inputs: Mapping[str, Any] | None = None, variable_names: Sequence[str] = ()
) -> Execution:
    """Run `source` as `__main__`, with the JSON data `inputs` as its global variables."""
    return _execute_request(
        source, {"inputs": dict(inputs or {}), "variable_names": list(variable_names)}
    )


def call_function(source: str, function_name: str, arguments: Sequence[Any]) -> Execution:
    """Import `source`, and call its `function_name` once with each of `arguments`."""
    return _execute_request(source, {"function_name": function_name, "arguments": list(arguments)})


@cache
def _compile_guest(pool: WorkerPool) -> str:
    """Return a statement that loads `guest` from bytecode, so that no program pays to compile it.

    The sandbox compiles it, since the host's version of Python may differ.
    """
    source = Path(__file__).with_name("guest.py").read_text(encoding="utf-8")
    code = f"import marshal; result = marshal.dumps(compile({source!r}, 'guest', 'exec')).hex()"
    response = pool.execute(code, _GUEST_COMPILE_INSTRUCTIONS)
    if "failure" in response:
        raise SandboxError(f"the Python sandbox cannot compile its harness: {response}")
    return f"import marshal; exec(marshal.loads(bytes.fromhex({response['result']!r})))"


def _execute_request(source: str, request: dict[str, Any]) -> Execution:
    if len(source) > MAX_SOURCE_CHARS:
        return Execution(
            error=f"the program has {len(source)} characters; the limit is {MAX_SOURCE_CHARS}"
        )
    pool = get_pool()
    libraries = prepare_libraries(source, pool)
    max_instructions = MAX_SYMPY_INSTRUCTIONS if libraries.has_sympy else MAX_INSTRUCTIONS
    request_json = json.dumps(request | {"source": source})
    code = (
        f"{libraries.setup_code}{_compile_guest(pool)}\nresult = handle_request({request_json!r})"
    )
    response = pool.execute(code, max_instructions, libraries.volumes)
    if "failure" in response:
        return Execution(error=_describe_failure(response, max_instructions))
    try:
        return _decode_result(response["result"])
    except ValueError, TypeError, AttributeError, RecursionError:
        return Execution(error="the program's result is not valid JSON data")


def _describe_failure(response: Mapping[str, str], max_instructions: int) -> str:
    if response["failure"] == "instructions":
        return f"the program exceeded the limit of {max_instructions:,} instructions"
    if response["failure"] == "stack":
        return "RecursionError: the program overflowed the stack"
    if response["failure"] == "memory" or "MemoryError" in response["detail"]:
        return f"MemoryError: the program exceeded the limit of {MAX_MEMORY_BYTES // 2**20} MiB"
    return "the program terminated its interpreter"


def _decode_result(result_json: str) -> Execution:
    """Parse the guest's response. It is untrusted, since the program shares its interpreter."""
    result = json.loads(result_json)
    variables = result.get("variables", {})
    result["variables"] = {name: json.loads(text) for name, text in variables.items()}
    for call in result.get("calls", ()):
        call["value"] = json.loads(call.get("value", "null"))
    # Replaces lone surrogates, and rejects NaN and deep nesting: the store accepts none of them.
    text = json.dumps(result, ensure_ascii=False, allow_nan=False)
    return Execution.model_validate_json(text.encode(errors="replace"))
