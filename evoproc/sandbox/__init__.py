"""Runs model-written Python on CPython compiled to WebAssembly.

`execution` is the interface. It sends requests through `pool` to `worker` processes, which run
`guest` in a new WebAssembly instance for each program. `libraries` prepares read-only mounts.
"""

from evoproc.sandbox.execution import (
    SANDBOX_VERSION,
    CallResult,
    Execution,
    call_function,
    run_script,
)
from evoproc.sandbox.pool import SandboxError

__all__ = [
    "SANDBOX_VERSION",
    "CallResult",
    "Execution",
    "SandboxError",
    "call_function",
    "run_script",
]
