"""The pool of worker processes. A caller blocks on a pipe, so it does not hold the GIL."""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from evoproc.common.errors import EvoprocError
from evoproc.common.files import get_cache_directory

MAX_MEMORY_BYTES = 256 * 2**20
_MAX_WORKER_COUNT = 8
_STARTUP_INSTRUCTIONS = 10**9
_STACK_OVERFLOW_MESSAGE = "overflowed its stack"

Volume = tuple[str, str, bool]  # host path, guest path, read-only


class SandboxError(EvoprocError, RuntimeError):
    """The sandbox itself failed. This stops the run, and is never a score."""


class _Worker:
    def __init__(self, runtime_directory: Path) -> None:
        # The runtime unpacks native code into the temporary directory and loads it from there,
        # so that directory must be private to the user, unlike /tmp.
        environment = os.environ | dict.fromkeys(("TMPDIR", "TMP"), str(runtime_directory))
        environment |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        environment |= {"RUST_BACKTRACE": "0"}
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the parent; the worker exits at end of input
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def execute(
        self, code: str, max_instructions: int, volumes: Sequence[Volume] = ()
    ) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        request = {
            "code": code,
            "max_instructions": max_instructions,
            "max_memory_bytes": MAX_MEMORY_BYTES,
            "volumes": volumes,
        }
        with contextlib.suppress(BrokenPipeError):  # reported below, with the exit status
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        exit_status = self._process.wait()
        self._stderr.seek(0)
        stderr = self._stderr.read().decode(errors="replace").strip()
        if _STACK_OVERFLOW_MESSAGE in stderr:
            return {"failure": "stack"}
        raise SandboxError(
            f"the Python sandbox's worker exited with status {exit_status}: "
            f"{stderr[-500:] or 'no error output'}"
        )

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process, self._stderr:
            self._process.kill()


class WorkerPool:
    """Starts workers on demand, at most one per CPU, with their files in `runtime_directory`."""

    def __init__(self, runtime_directory: Path) -> None:
        try:
            runtime_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise SandboxError(
                f"cannot create the Python sandbox's directory {runtime_directory}: "
                f"{error.strerror}; set EVOPROC_CACHE to a writable directory"
            ) from None
        self.runtime_directory = runtime_directory
        self._idle_workers: list[_Worker] = []
        self._semaphore = threading.Semaphore(min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT))
        atexit.register(self.close)

    def execute(
        self, code: str, max_instructions: int, volumes: Sequence[Volume] = ()
    ) -> dict[str, Any]:
        """Return `{"result": ...}` from `code`, or `{"failure": ...}` if it was terminated."""
        with self._semaphore:
            worker = self._pop_idle_worker() or self._start_worker()
            try:
                response = worker.execute(code, max_instructions, volumes)
            except BaseException:
                worker.close()
                raise
            self._idle_workers.append(worker)
            return response

    def close(self) -> None:
        while worker := self._pop_idle_worker():
            worker.close()

    def _pop_idle_worker(self) -> _Worker | None:
        with contextlib.suppress(IndexError):
            while not (worker := self._idle_workers.pop()).is_alive:
                worker.close()
            return worker
        return None

    def _start_worker(self) -> _Worker:
        """Start a worker and verify it, so that a broken runtime is not blamed on a program."""
        worker = _Worker(self.runtime_directory)
        try:
            with FileLock(self.runtime_directory / "startup.lock"):  # the first one unpacks files
                response = worker.execute("import bisect; result = 1", _STARTUP_INSTRUCTIONS)
            if response != {"result": 1}:
                raise SandboxError(
                    f"the Python sandbox failed to start: {response}; "
                    f"delete {self.runtime_directory} to reinstall its runtime"
                )
        except BaseException:
            worker.close()
            raise
        return worker


_pools: dict[int, WorkerPool] = {}  # by process id: a forked child must not share pipes
_pools_lock = threading.Lock()


def get_pool() -> WorkerPool:
    """Return this process's pool. It is replaced if the user has deleted the cache directory."""
    with _pools_lock:
        pool = _pools.get(os.getpid())
        if pool is None or not pool.runtime_directory.is_dir():
            if pool:
                pool.close()
            runtime_directory = get_cache_directory().absolute() / "sandbox" / version("pyeryx")
            pool = _pools[os.getpid()] = WorkerPool(runtime_directory)
        return pool
