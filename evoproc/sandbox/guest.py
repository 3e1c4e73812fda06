"""The harness that runs inside the sandbox. The host sends this file as text and never imports it.

It runs before every program, so it imports only modules that the runtime has preloaded.
"""

import ast
import builtins
import contextlib
import io
import json
import linecache
import os
import sys
import time
import traceback
from typing import Any

FILENAME = "program.py"
MAX_OUTPUT_CHARS = 100_000
ANSWER_NAMES = ("answer", "final_answer", "ans", "result")


class OutputLimitError(BaseException):
    pass


class Output(io.StringIO):
    def write(self, text: str) -> int:
        if self.tell() + len(text) > MAX_OUTPUT_CHARS:
            raise OutputLimitError(f"the program printed more than {MAX_OUTPUT_CHARS} characters")
        return super().write(text)


def format_error(error: BaseException) -> str:
    """Return the traceback of `error`, with only the program's last three frames."""
    frames = [
        f"  line {number}, in {frame.f_code.co_name}\n"
        f"    {linecache.getline(FILENAME, number).strip():.200}\n"
        for frame, number in list(traceback.walk_tb(error.__traceback__))[-200:]
        if frame.f_code.co_filename == FILENAME
    ][-3:]
    if isinstance(error, SyntaxError) and error.filename == FILENAME:
        frames = [f"  line {error.lineno}\n    {(error.text or '').strip():.200}\n"]
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    summary = f"{type(error).__name__}: {' '.join(str(message).split()):.500}".removesuffix(": ")
    return "".join(["Traceback (most recent call last):\n", *frames, summary])


def convert_to_json(value: Any) -> Any:
    """The `default` of `json.dumps`: converts sets, and numbers such as `Fraction`."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "__float__"):
        return int(value) if value == int(value) else float(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a value of type {type(value).__name__} is not JSON data")


def export_value(value: Any) -> str:
    text = json.dumps(value, default=convert_to_json, allow_nan=False)
    if len(text) > MAX_OUTPUT_CHARS:
        raise OutputLimitError(f"a result is longer than {MAX_OUTPUT_CHARS} characters")
    return text


def infer_result(tree: ast.Module, namespace: dict[str, Any], has_output: bool) -> Any:
    """Return the result of a program that ends without an expression, or None if it has none."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    loaded = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    stored = [node.id for node in names if isinstance(node.ctx, ast.Store)]
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.FunctionDef) and not has_output and last.name not in loaded:
        parameters = last.args.posonlyargs + last.args.args
        if len(parameters) == len(last.args.defaults):
            return namespace[last.name]()
    if "print" in loaded:  # a variable that a failed search never updated is not its answer
        return namespace.get("answer") if stored.count("answer") == 1 else None
    candidates = [name for name in ANSWER_NAMES if name in stored]
    if isinstance(last, ast.Assign | ast.AnnAssign | ast.AugAssign):
        target = last.targets[0] if isinstance(last, ast.Assign) else last.target
        if isinstance(target, ast.Name):
            candidates.insert(int("answer" in candidates), target.id)
    return next((namespace[name] for name in candidates if name in namespace), None)


def execute_module(tree: ast.Module, namespace: dict[str, Any]) -> Any:
    """Execute `tree`, and return the value of its last statement if that is an expression."""
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr) or (isinstance(last.value, ast.Constant) and tree.body[:-1]):
        return exec(compile(tree, FILENAME, "exec"), namespace)
    exec(compile(ast.Module(tree.body[:-1], []), FILENAME, "exec"), namespace)
    return eval(compile(ast.Expression(last.value), FILENAME, "eval"), namespace)


def run_script(request: dict[str, Any], tree: ast.Module, output: Output) -> dict[str, Any]:
    namespace = request["inputs"] | {"__name__": "__main__"}
    sys.modules["__main__"] = module = type(sys)("__main__")
    vars(module).update(namespace)
    namespace, value = vars(module), None
    try:
        value = execute_module(tree, namespace)
        if value is None:
            value = infer_result(tree, namespace, bool(output.tell()))
    except SystemExit as error:
        if error.code:
            raise
    assigned = {
        node.id
        for node in (ast.walk(tree) if namespace.keys() & request["variable_names"] else ())
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    variables = {
        name: export_value(namespace[name])
        for name in request["variable_names"]
        if name in namespace and name in assigned
    }
    text = Output()
    with contextlib.suppress(Exception, OutputLimitError):  # what it printed is still valid
        print("" if value is None else value, end="", file=text)
    return {"value": text.getvalue(), "variables": variables}


def call_function(request: dict[str, Any], tree: ast.Module, output: Output) -> dict[str, Any]:
    name, namespace = request["function_name"], {"__name__": "program"}
    sys.modules["program"] = type(sys)("program")
    try:
        execute_module(tree, namespace)
    except Exception, SystemExit:
        if name not in namespace:  # otherwise only the example usage after the function failed
            raise
    if name not in namespace:
        raise NameError(f"the program defines no function named {name!r}")
    calls = []
    for argument in request["arguments"]:
        sys.stdout = sys.stderr = Output()
        try:
            calls.append({"value": export_value(eval(name, namespace)(argument))})
        except BaseException as error:
            calls.append({"error": format_error(error)})
    return {"calls": calls}


def reject_blocking_call(*arguments: Any, **keywords: Any) -> Any:
    raise OSError("a program cannot wait for I/O")


def handle_request(request_json: str) -> str:
    request = json.loads(request_json)
    source = request["source"]
    linecache.cache[FILENAME] = (len(source), None, source.splitlines(True), FILENAME)
    vars(time)["sleep"] = lambda seconds: None  # waiting consumes no instructions
    vars(sys.modules["select"]).update(select=reject_blocking_call, poll=reject_blocking_call)
    os.close(2)  # the worker's error log
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    if "random" in source:
        __import__("random").seed(0)
    streams, main_module = (sys.stdout, sys.stderr), sys.modules["__main__"]
    sys.stdout, sys.stderr = output, _ = Output(), Output()
    run = call_function if "function_name" in request else run_script
    try:
        response = run(request, ast.parse(source, FILENAME), output)
    except BaseException as error:
        response = {"error": format_error(error)}
    finally:
        sys.stdout, sys.stderr = streams
        sys.modules["__main__"] = main_module
    return json.dumps(response | {"stdout": "" if output.closed else output.getvalue()})
