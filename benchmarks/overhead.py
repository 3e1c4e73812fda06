"""CPU time per call to a server that replies at once, against an earlier commit and DSPy.

    python -m benchmarks.overhead [--against COMMIT]

Each measurement runs in a new process, after a warm-up that does the imports. It includes the
store, the cache and the report. With `--against`, the two versions alternate.
"""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.harness import OFFLINE, ROOT, FakeModel, make_rows, run_peer, use_empty_cache
from tests.fakes import Server

THREAD_COUNT = 8
WARM_UP_COUNT = 20
DSPY_REQUIREMENTS = ["dspy==3.5.1"]
# Each is a title, a procedure, a model and the number of calls per question.
CASES = [
    ("cot, openai:", "cot", "openai:fake", 1),
    ("cot, ollama:", "cot", "ollama:fake", 1),
    ("SOE workflow, openai:", str(ROOT / "examples" / "plan_and_solve.yaml"), "openai:fake", 2),
]
# It uses only the public API, so that it also runs in a checkout of another commit.
WORKER_SOURCE = """
import json, os, pathlib, sys, time
import evoproc

assert pathlib.Path(evoproc.__file__).parents[1].samefile(".")
job = json.load(sys.stdin)
for part in ("warm_up", "rows"):
    benchmark = evoproc.load_benchmark(job[part], split="test")
    run_directory = pathlib.Path(os.environ["EVOPROC_CACHE"], part)
    options = {"model": job["model"], "hosts": [job["host"]], "concurrency": job["threads"]}
    start = time.process_time()
    evoproc.evaluate(job["procedure"], benchmark, run_directory, **options)
print(time.process_time() - start)
"""


@contextlib.contextmanager
def check_out_commit(commit):
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with (
        tempfile.TemporaryDirectory() as directory,
        tarfile.open(None, "r", io.BytesIO(archive)) as tar,
    ):
        tar.extractall(directory)
        yield Path(directory)


def measure_checkout(checkout, job):
    """Return the CPU seconds that the evoproc in the directory `checkout` takes for `job`."""
    with use_empty_cache():
        command = [sys.executable, "-c", WORKER_SOURCE]
        output = subprocess.check_output(command, input=json.dumps(job), cwd=checkout, text=True)
    return float(output.splitlines()[-1])


def measure_dspy(job):
    with use_empty_cache() as directory:
        environment = OFFLINE | {"DSPY_CACHEDIR": str(directory)}
        return run_peer("dspy_calls", DSPY_REQUIREMENTS, job, environment)


def compute_call_milliseconds(seconds, server, question_count, calls_per_question=1):
    """Return `seconds` in ms per call, after checking the number of calls that `server` got."""
    expected = calls_per_question * (question_count + WARM_UP_COUNT)
    if len(server.bodies) != expected:
        raise RuntimeError(f"expected {expected} calls, got {len(server.bodies)}")
    server.bodies.clear()
    return 1000 * seconds / (question_count * calls_per_question)


def compare_checkouts(checkouts, server, job, round_count):
    """Print the median and the range of each case in `checkouts`, which maps names to paths."""
    for title, procedure, model, calls_per_question in CASES:
        samples = {name: [] for name in checkouts}
        for _ in range(round_count):
            for name, checkout in checkouts.items():
                seconds = measure_checkout(checkout, job | {"procedure": procedure, "model": model})
                samples[name].append(
                    compute_call_milliseconds(seconds, server, len(job["rows"]), calls_per_question)
                )
        medians = [statistics.median(values) for values in samples.values()]
        cells = [
            f"{name} {median:.2f} ms ({min(values):.2f} to {max(values):.2f})"
            for (name, values), median in zip(samples.items(), medians, strict=True)
        ]
        change = [f"{medians[0] / medians[1] - 1:+.0%}"] if len(medians) > 1 else []
        print(title, "; ".join(cells + change), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000, help="questions in each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each case")
    parser.add_argument("--against", metavar="COMMIT", help="also measure this commit")
    parser.add_argument("--no-peer", action="store_true", help="skip DSPy")
    arguments = parser.parse_args()
    server = Server(FakeModel())
    job = {
        "host": server.url,
        "threads": THREAD_COUNT,
        "warm_up": make_rows(WARM_UP_COUNT, arguments.calls),
        "rows": make_rows(arguments.calls),
    }
    with contextlib.ExitStack() as stack:
        checkouts = {"current": ROOT}
        if arguments.against:
            checkouts[arguments.against] = stack.enter_context(check_out_commit(arguments.against))
        compare_checkouts(checkouts, server, job, arguments.rounds)
    for has_cache in () if arguments.no_peer else (True, False):
        seconds = measure_dspy(job | {"cache": has_cache})
        milliseconds = compute_call_milliseconds(seconds, server, arguments.calls)
        print(f"DSPy, cache {'on' if has_cache else 'off'}: {milliseconds:.2f} ms")


if __name__ == "__main__":
    main()
