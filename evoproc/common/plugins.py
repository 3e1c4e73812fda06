"""Importing the user's Python modules and functions that a config or a flag refers to."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion

PACKAGE_ROOT = Path(__file__).parents[1]


def find_source_file(module: str, directory: Path) -> Path | None:
    """Return the file of `module`, such as `my_module` or `my_module.py`, in `directory`."""
    relative = module if module.endswith(".py") else module.replace(".", "/") + ".py"
    path = directory / Path(relative).expanduser()
    return path if path.is_file() else None


def resolve_source_reference(reference: str, directory: Path) -> str:
    """Return `reference` (`module[:function]`), with an absolute path if it is in `directory`."""
    module, colon, function = reference.rpartition(":")
    if not (colon and function.isidentifier()):
        module, colon, function = reference, "", ""
    file = find_source_file(module, directory)
    return f"{file.resolve()}{colon}{function}" if file else reference


def import_module(name: str) -> ModuleType:
    """Import `name`: a file path, a module in the working directory, or an installed module."""
    path = find_source_file(name, Path.cwd())
    try:
        if path is None:
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(path.stem, module)  # dataclasses look their module up there
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # it may import sibling modules
        # Not through the loader: its bytecode cache misses an edit within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (ImportError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot import {name}: {error}") from error
    return module


def import_function(reference: str) -> Callable[..., Any]:
    """Return the function for `reference`, which is `module:function` or `file.py:function`."""
    module_name, _, name = reference.rpartition(":")
    members = vars(import_module(module_name))
    functions: dict[str, Callable[..., Any]] = {
        key: member for key, member in members.items() if callable(member)
    }
    if name not in functions:
        raise InputError(
            f"{module_name} has no function {name!r}; {format_suggestion(name, functions)}"
        )
    return functions[name]


def format_traceback(error: BaseException) -> str:
    """Return the traceback of an exception from the user's code, without evoproc's frames."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [
        frame for frame in summary.stack if not Path(frame.filename).is_relative_to(PACKAGE_ROOT)
    ]
    return "".join(summary.format()).rstrip()
