"""The worker process: reads one JSON request per line from stdin and writes one response.

It is a separate process because the runtime aborts its process when a program overflows the native
stack. It runs as a script and imports nothing from evoproc, to start quickly.
"""

import json
import os
import sys
from typing import Any

import eryx

# Not a limit on programs: `guest` disables blocking calls, and fuel bounds all other work.
# If this expires, the sandbox itself has failed, and the run stops.
_WATCHDOG_TIMEOUT_MS = 600_000
_MAX_SCRATCH_BYTES = 16 * 2**20


def handle_request(request: dict[str, Any]) -> dict[str, Any]:
    """Run `request["code"]` in a new instance, and return its `result` or the kind of `failure`."""
    limits = eryx.ResourceLimits(
        execution_timeout_ms=_WATCHDOG_TIMEOUT_MS,
        max_fuel=request["max_instructions"],
        max_memory_bytes=request["max_memory_bytes"],
        max_vfs_bytes=_MAX_SCRATCH_BYTES,
    )
    volumes = [tuple(volume) for volume in request["volumes"]]
    sandbox = eryx.Sandbox(resource_limits=limits, volumes=volumes or None)
    try:
        return {"result": sandbox.execute(request["code"]).result}
    except eryx.ResourceLimitError as error:
        return {"failure": "instructions" if "fuel" in str(error) else "memory"}
    except eryx.ExecutionError as error:
        return {"failure": "trap", "detail": str(error)[-2000:]}


def serve_requests() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort must not write a core file
    # The runtime gives a program this process's standard streams, so move the pipes off them.
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "w") as responses:
        null_descriptor = os.open(os.devnull, os.O_RDWR)
        os.dup2(null_descriptor, 0)
        os.dup2(null_descriptor, 1)
        for line in requests:
            print(json.dumps(handle_request(json.loads(line))), file=responses, flush=True)


if __name__ == "__main__":
    serve_requests()
