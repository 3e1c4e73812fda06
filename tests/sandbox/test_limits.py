"""A runaway program is a failed execution, and a broken sandbox is an error."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from evoproc.sandbox import SandboxError, execution, pool, run_script


@pytest.fixture
def low_instruction_limit(monkeypatch):
    monkeypatch.setattr(execution, "MAX_INSTRUCTIONS", 10**9)


@pytest.fixture
def empty_pool(monkeypatch):
    monkeypatch.setattr(pool, "_pools", {})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("while True: pass", "limit of 1,000,000,000 instructions"),
        ("while True:\n    try: 9 ** 9 ** 9\n    except BaseException: pass", "instructions"),
        ("import time\nwhile True: time.sleep(60)", "instructions"),
        ("items = []\nwhile True: items.append('x' * 10 ** 6)", "MemoryError"),
        ("items = [0] * 10 ** 8", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("def f(n): return sum(f(n) for _ in [1])\nf(0)", "RecursionError"),
        ("while True: print('x' * 999)", "printed more than 100000 characters"),
        ("import select\nselect.select([], [], [], 60)", "cannot wait"),
        ("input()", "EOFError"),
        ("import os\nos._exit(0)", "terminated its interpreter"),
        ("raise SystemExit(2)", "SystemExit: 2"),
        pytest.param("x = 1\n" * 9000, "54000 characters; the limit is 50000", id="long"),
    ],
)
def test_runaway_program_fails(source, expected, low_instruction_limit):
    assert expected in run_script(source).error


def test_program_runs_after_a_stack_overflow():
    run_script("def f(n): return sum(f(n) for _ in [1])\nf(0)")
    assert run_script("print(1)").stdout == "1\n"


def test_random_numbers_repeat():
    source = "import random\nprint(random.random(), {'a', 'b', 'c', 'd'})"
    assert run_script(source).stdout == run_script(source).stdout != ""


def test_lone_surrogate_is_replaced():
    assert run_script("print('a\\ud800')").stdout == "a?\n"


def test_other_threads_run_during_a_program(low_instruction_limit):
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_script, "while True: pass")
        wakeup_count = 0
        while not future.done():
            threading.Event().wait(0.001)
            wakeup_count += 1
    assert wakeup_count > 20


def test_concurrent_programs_get_their_own_results():
    with ThreadPoolExecutor(8) as executor:
        executions = executor.map(run_script, [f"print({number})" for number in range(16)])
    assert [int(result.stdout) for result in executions] == list(range(16))


def test_importing_the_workflow_starts_no_worker():
    code = "import psutil, evoproc.runners; assert not psutil.Process().children()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_killed_worker_is_an_error_and_not_a_result():
    run_script("pass")
    worker = psutil.Process(pool.get_pool()._idle_workers[-1]._process.pid)
    threading.Timer(0.2, worker.kill).start()
    with pytest.raises(SandboxError, match="worker exited with status"):
        pool.get_pool().execute("while True: pass", 10**12)


def test_deleted_cache_directory_is_recreated(empty_pool):
    run_script("pass")
    shutil.rmtree(pool.get_pool().runtime_directory)
    assert run_script("import bisect\nprint(1)").stdout == "1\n"


def test_unusable_cache_directory_is_named(empty_pool, saved, monkeypatch):
    monkeypatch.setenv("EVOPROC_CACHE", str(saved("file", "")))
    with pytest.raises(SandboxError, match="set EVOPROC_CACHE"):
        run_script("pass")
