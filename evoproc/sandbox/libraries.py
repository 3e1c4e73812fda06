"""The read-only mounts that a program's imports need: bytecode, and SymPy's source.

The runtime ships its standard library without bytecode, so `import fractions` would compile it in
every program. A trusted script compiles a fixed set of modules once. Programs cannot write to the
result, and which set is mounted depends only on the program's source.
"""

import re
import tempfile
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from filelock import FileLock

from evoproc.common.seeds import compute_digest
from evoproc.sandbox.pool import SandboxError, Volume, WorkerPool

_COMPILE_INSTRUCTIONS = 10**12
_BYTECODE_SETUP = "import sys; sys.pycache_prefix = '/bytecode'\n"
# The import system writes a file in one call, which the runtime truncates at 64 KiB.
# Flags of 1 mark the bytecode as unchecked (PEP 552). By default it is valid for one modification
# time of its source, so after a reinstall each program would spend its instructions on compiling.
_BYTECODE_WRITER = """\
import importlib.machinery, os, sys
def write_bytecode(loader, path, data, **_):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, 'wb') as file:
        file.write(data[:4] + (1).to_bytes(4, 'little') + data[8:])
importlib.machinery.SourceFileLoader.set_data = write_bytecode
sys.dont_write_bytecode = False
"""
_COMMON_IMPORTS = (
    "import _strptime, bisect, calendar, copy, dataclasses, datetime, decimal, fractions, heapq\n"
    "import pprint, queue, random, statistics, string, textwrap, typing\n"
)
# Each package is its own mount, and their parent directory cannot be listed, so `sys.path` would
# not find them. WASI has no ctypes, which SymPy imports only to compute the size of a C long.
_SYMPY_SETUP = """\
import importlib.util, types
def find_spec(name, *_):
    if name in ('sympy', 'mpmath'):
        return importlib.util.spec_from_file_location(name, f'/packages/{name}/__init__.py')
sys.meta_path.append(types.SimpleNamespace(find_spec=find_spec))
sys.modules['ctypes'] = types.SimpleNamespace(c_long=4, sizeof=int)
"""
_SYMPY_IMPORTS = (
    "import sympy, sympy.abc; x = sympy.abc.x\n"
    "str([sympy.solve(x**2 - 2), sympy.simplify(sympy.sin(x) / x), sympy.integrate(x, x)])\n"
)
_SYMPY_PACKAGES = ("sympy", "mpmath")


@dataclass(frozen=True)
class Libraries:
    """`volumes` to mount, and `setup_code` that makes them importable."""

    volumes: tuple[Volume, ...] = ()
    setup_code: str = ""
    has_sympy: bool = False


def prepare_libraries(source: str, pool: WorkerPool) -> Libraries:
    """Return the libraries for the program `source`, compiling them on first use."""
    if "import" not in source:
        return Libraries()
    has_sympy = bool(re.search(r"\b(?:sympy|mpmath)\b", source))
    package_volumes, package_versions = _locate_sympy() if has_sympy else ((), ())
    setup_code = _BYTECODE_SETUP + (_SYMPY_SETUP if has_sympy else "")
    imports = _COMMON_IMPORTS + (_SYMPY_IMPORTS if has_sympy else "")
    compile_code = setup_code + _BYTECODE_WRITER + imports
    key = compute_digest(compile_code, package_volumes, package_versions)[:12]
    bytecode_directory = pool.runtime_directory / f"bytecode-{key}"
    if not bytecode_directory.is_dir():
        _compile_bytecode(compile_code, package_volumes, bytecode_directory, pool)
    volumes = (*package_volumes, (str(bytecode_directory), "/bytecode", True))
    return Libraries(volumes, setup_code + "sys.dont_write_bytecode = True\n", has_sympy)


@cache
def _locate_sympy() -> tuple[tuple[Volume, ...], tuple[str, ...]]:
    """Return the volumes and the versions of the installed `_SYMPY_PACKAGES`."""
    packages = {name: distribution(name) for name in _SYMPY_PACKAGES}
    volumes = tuple(
        (str(package.locate_file(name)), f"/packages/{name}", True)
        for name, package in packages.items()
    )
    return volumes, tuple(package.version for package in packages.values())


def _compile_bytecode(
    code: str, volumes: tuple[Volume, ...], output_directory: Path, pool: WorkerPool
) -> None:
    with FileLock(output_directory.with_suffix(".lock")):
        if output_directory.is_dir():
            return
        with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
            staging_directory = Path(temporary_directory, "bytecode")
            staging_directory.mkdir()
            response = pool.execute(
                code,
                _COMPILE_INSTRUCTIONS,
                (*volumes, (str(staging_directory), "/bytecode", False)),
            )
            if "failure" in response:
                raise SandboxError(f"the Python sandbox cannot compile its libraries: {response}")
            staging_directory.rename(output_directory)
