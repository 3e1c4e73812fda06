"""A digest of the user's code, which changes when the behaviour of a callable may have.

It covers the callable's definition, the top-level statements of its file that it depends on, the
user's modules that those import, and the constants that it has captured. It ignores comments,
layout, the rest of the file, installed libraries, and state that the callable updates.
"""

import ast
import dis
import functools
import importlib.machinery
import inspect
import linecache
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from evoproc.common.plugins import PACKAGE_ROOT
from evoproc.common.seeds import compute_digest

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
_LIBRARY_ROOTS = (
    str(PACKAGE_ROOT),
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)


def digest_code(function: Callable[..., Any]) -> str:
    """Return a digest that is equal in every process that has the same code for `function`."""
    collector = _SourceCollector()
    collector.add_value(function, is_root=True)
    return compute_digest(collector.parts)[:12]


class _SourceCollector:
    """Collects, in a deterministic order, the texts that define a callable."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._visited_values: dict[int, Any] = {}  # the reference keeps each id unique
        self._visited_names: set[tuple[str, str]] = set()
        self._visited_files: set[Path] = set()

    def add_value(self, value: Any, *, is_root: bool = False) -> None:
        """Add a constant or a callable. A list or a dict may be a cache, and is skipped."""
        if isinstance(value, _SCALARS):
            self.parts.append(repr(value))
            return
        if id(value) in self._visited_values:
            return
        self._visited_values[id(value)] = value
        if isinstance(value, tuple):
            for item in value:
                self.add_value(item)
        elif isinstance(value, functools.partial):
            self.add_value(value.func, is_root=is_root)
            self.add_value((value.args, *sorted(value.keywords.items())))
        elif isinstance(value, MethodType):
            self.add_value(value.__func__, is_root=is_root)
            self.add_value(value.__self__)
        elif isinstance(value, FunctionType):
            self._add_function(value, is_root)
        elif isinstance(value, ModuleType):
            self._add_file(getattr(value, "__file__", None))
        elif inspect.isbuiltin(value):
            self.parts.append(value.__qualname__)
        elif isinstance(value, type):
            self.add_value(tuple(_list_methods(value)))
        else:
            self._add_instance(value, is_root)

    def _add_instance(self, instance: object, is_root: bool) -> None:
        attributes = getattr(instance, "__dict__", {})
        self.add_value(attributes.get("__wrapped__"), is_root=is_root)  # as of `functools.cache`
        if methods := _list_methods(type(instance)):
            self.add_value(type(instance))
            state = {
                name
                for method in methods
                if method.__name__ not in ("__init__", "__post_init__")
                for name in _list_operands(method.__code__, "STORE_ATTR")
            }
            self.add_value(tuple(item for item in attributes.items() if item[0] not in state))

    def _add_function(self, function: FunctionType, is_root: bool) -> None:
        code = function.__code__
        self.add_value(getattr(function, "__wrapped__", None), is_root=is_root)
        if not (is_root or _is_user_file(code.co_filename)):
            self.parts.append(function.__qualname__)
            return
        source = _parse_file(code.co_filename)
        definitions = source.definitions.get((code.co_name, code.co_firstlineno))
        for definition in definitions or ():
            self._add_node(definition, code.co_filename, function.__globals__)
        if not definitions:  # it came from `exec`, or its file is gone
            self.parts += _describe_bytecode(code)
            self._add_globals(code, code.co_filename, function.__globals__)
        state = _list_operands(code, "STORE_DEREF")
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name not in state and cell != CellType():  # an empty cell has no contents yet
                self.add_value(cell.cell_contents)
        self.add_value((function.__defaults__, *(function.__kwdefaults__ or {}).values()))

    def _add_node(self, node: ast.AST, filename: str, namespace: dict[str, Any]) -> None:
        self.parts.append(ast.unparse(node))
        self._add_imports(node, filename)
        names = (name.id for name in ast.walk(node) if isinstance(name, ast.Name))
        local_names = _find_local_names(node)
        for name in names:
            if name not in local_names:
                self._add_global(name, filename, namespace)

    def _add_globals(self, code: CodeType, filename: str, namespace: dict[str, Any]) -> None:
        for name in _list_operands(code, "LOAD_GLOBAL"):
            self._add_global(name, filename, namespace)

    def _add_global(self, name: str, filename: str, namespace: dict[str, Any]) -> None:
        """Add the statements that set `name`, since its value may be a timestamp or a counter."""
        if (filename, name) in self._visited_names:
            return
        self._visited_names.add((filename, name))
        source = _parse_file(filename)
        for statement in source.bindings.get(name, ()):
            if isinstance(statement, _IMPORTS):
                self._add_imports(statement, filename)
            else:
                self._add_node(statement, filename, namespace)
        is_set_elsewhere = name not in source.bindings and name not in source.reassigned
        # `__file__` changes when the project is moved.
        if is_set_elsewhere and name in namespace and not name.startswith("__"):
            self.add_value(namespace[name])  # as from another cell of a notebook

    def _add_imports(self, node: ast.AST, filename: str) -> None:
        for statement in ast.walk(node):
            if isinstance(statement, _IMPORTS):
                for path in _find_imported_files(statement, filename):
                    self._add_file(path)

    def _add_file(self, filename: str | None) -> None:
        if filename and _is_user_file(filename) and Path(filename) not in self._visited_files:
            self._visited_files.add(Path(filename))
            tree = _parse_file(filename).tree
            self.parts.append(ast.unparse(tree))
            self._add_imports(tree, filename)


class _SourceFile:
    """A parsed file, indexed by the functions that it defines and the globals that it sets."""

    def __init__(self, text: str) -> None:
        try:
            self.tree = ast.parse(text)
        except SyntaxError:  # a notebook cell with a magic, or a file edited since its import
            self.tree = ast.parse("")
        self.definitions: dict[tuple[str, int], list[ast.AST]] = defaultdict(list)
        self.reassigned: set[str] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first_line = min(part.lineno for part in (node, *node.decorator_list))
                self.definitions[node.name, first_line].append(node)
            elif isinstance(node, ast.Lambda):
                self.definitions["<lambda>", node.lineno].append(node)
            elif isinstance(node, ast.Global):
                self.reassigned.update(node.names)
        self.bindings: dict[str, list[ast.stmt]] = defaultdict(list)
        for statement in _list_top_level_statements(self.tree):
            for name in self._list_bound_names(statement):
                self.bindings[name].append(statement)

    def _list_bound_names(self, statement: ast.stmt) -> list[str]:
        """Return the globals that `statement` sets or may mutate, as `TABLE.update(...)` does."""
        if isinstance(statement, _DEFINITIONS):
            return [statement.name]
        if isinstance(statement, _IMPORTS):
            return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            name = _get_root_name(statement.value.func)
            earlier = self.bindings.get(name, ())
            return [name] if earlier and not isinstance(earlier[0], _IMPORTS + _DEFINITIONS) else []
        return [
            _get_root_name(node)
            for node in ast.walk(statement)
            if isinstance(getattr(node, "ctx", None), ast.Store)
        ]


def _parse_file(filename: str) -> _SourceFile:
    linecache.checkcache(filename)
    return _parse_source("".join(linecache.getlines(filename)))


_parse_source = functools.lru_cache(maxsize=64)(_SourceFile)


def _list_top_level_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield definitions and simple statements, also from inside an `if`, a `try` or a loop."""
    for child in ast.iter_child_nodes(node):
        is_block = hasattr(child, "body") or isinstance(child, ast.Match)
        if is_block and not isinstance(child, _DEFINITIONS):
            yield from _list_top_level_statements(child)
        elif isinstance(child, ast.stmt):
            yield child


def _get_root_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _find_local_names(node: ast.AST) -> set[str]:
    """Return the parameters and assigned variables of a function; for any other node, none."""
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return set()
    parts = list(ast.walk(node))
    names = {part.arg for part in parts if isinstance(part, ast.arg)}
    names |= {
        part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
    }
    return names - {name for part in parts if isinstance(part, ast.Global) for name in part.names}


def _find_imported_files(statement: ast.Import | ast.ImportFrom, filename: str) -> Iterator[str]:
    """Yield the source files that `statement` may load, without importing any."""
    names, search_path = [alias.name for alias in statement.names], sys.path
    if isinstance(statement, ast.ImportFrom):
        names = [".".join(filter(None, (statement.module, name))) for name in names]
        if statement.level:
            search_path = [str(Path(filename).joinpath(*[".."] * statement.level).resolve())]
    for name in names:
        directories = list(search_path)
        for part in name.split("."):
            spec = importlib.machinery.PathFinder.find_spec(part, directories)
            if spec is None:
                break
            if spec.origin:
                yield spec.origin
            directories = [
                entry for root in directories if Path(entry := f"{root or '.'}/{part}").is_dir()
            ]


def _list_methods(cls: type) -> list[FunctionType]:
    """Return the methods of `cls` and its bases that are defined in the user's files."""
    members = (member for base in cls.__mro__ for member in vars(base).values())
    functions = (getattr(member, "__func__", getattr(member, "fget", member)) for member in members)
    return [
        function
        for function in functions
        if isinstance(function, FunctionType) and _is_user_file(function.__code__.co_filename)
    ]


def _is_user_file(filename: str) -> bool:
    is_library = any(Path(filename).is_relative_to(root) for root in _LIBRARY_ROOTS)
    return not (is_library or filename.startswith("<frozen "))


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _list_operands(code: CodeType, opname: str) -> list[str]:
    instructions = (item for part in _walk_code(code) for item in dis.get_instructions(part))
    return [instruction.argval for instruction in instructions if instruction.opname == opname]


def _describe_bytecode(code: CodeType) -> Iterator[str]:
    for part in _walk_code(code):
        yield part.co_code.hex() + repr(part.co_names)
        for constant in part.co_consts:
            if isinstance(constant, frozenset):  # its order depends on the process
                yield repr(sorted(map(repr, constant)))
            elif not isinstance(constant, CodeType):
                yield repr(constant)
