"""A Dask scheduler and worker processes on loopback.

    python -m benchmarks.cluster [scaling] [ceiling] [model]

scaling: 1 worker against 8, each with a fake server of fixed latency and capacity.
ceiling: the driver's maximum calls per second, against a server with no latency.
model: a small real model on 2 workers.
"""

import multiprocessing
import sys
import time

import psutil

import evoproc
from benchmarks.harness import SMALL_MODEL, FakeModel, make_rows, measure_seconds, use_empty_cache
from tests.fakes import Server
from tests.services import run_dask_cluster

LATENCY, CAPACITY, ROUNDS = 2, 8, 10


def measure_call_rate(address, calls, directory):
    def evaluate_rows(rows, name):
        evoproc.evaluate("cot", rows, directory / name, model="fake", cluster=address)

    evaluate_rows(make_rows(1, calls), "warm-up")
    return calls / measure_seconds(lambda: evaluate_rows(make_rows(calls), "run"))


def measure_scaling():
    rates = {}
    for workers in (1, 8):
        servers = [Server(FakeModel(LATENCY, CAPACITY)) for _ in range(workers)]
        with (
            use_empty_cache() as directory,
            run_dask_cluster([{"OLLAMA_HOST": s.url} for s in servers]) as (address, _, _),
        ):
            rates[workers] = measure_call_rate(address, workers * CAPACITY * ROUNDS, directory)
        print(
            f"workers={workers}: {rates[workers]:.1f} calls/s,"
            f" {rates[workers] / rates[1]:.2f} times",
            flush=True,
        )


def _run_server(connection):
    connection.send(Server(FakeModel()).url)
    time.sleep(600)


def measure_ceiling(calls=2000):
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe()
    # A separate process, so that the server's CPU time is not counted as the driver's.
    context.Process(target=_run_server, args=(sender,), daemon=True).start()
    with (
        use_empty_cache() as directory,
        run_dask_cluster([{"OLLAMA_HOST": receiver.recv()}] * 2) as (address, scheduler, workers),
    ):
        measure_call_rate(address, 20, directory / "imports")
        processes = {"driver": psutil.Process(), "scheduler": psutil.Process(scheduler.pid)}
        processes |= {
            f"worker {number}": psutil.Process(worker.pid)
            for number, worker in enumerate(workers, 1)
        }
        before = {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}
        print(
            f"{measure_call_rate(address, calls, directory):.0f} calls/s,"
            " with all processes on these cores"
        )
        for name, process in processes.items():
            print(
                f"  {name}: {1000 * (sum(process.cpu_times()[:2]) - before[name]) / calls:.2f}"
                " ms of CPU a call"
            )


def run_real_model():
    with use_empty_cache() as directory, run_dask_cluster([{}, {}]) as (address, _, workers):
        run = evoproc.evaluate(
            "cot",
            "wordmath",
            directory / "run",
            limit=8,
            model=SMALL_MODEL,
            max_tokens=32,
            cluster=address,
        )
        print(
            f"{len(run.calls)} calls, {run.calls.completion_tokens.sum()} tokens written,"
            f" as {run.calls.text[0]!r}"
        )
        print(
            "workers' memory in MB:",
            [psutil.Process(w.pid).memory_info().rss // 2**20 for w in workers],
        )


if __name__ == "__main__":
    parts = {"scaling": measure_scaling, "ceiling": measure_ceiling, "model": run_real_model}
    for name in sys.argv[1:] or parts:
        parts[name]()
