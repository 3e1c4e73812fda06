"""The cost of everything but the model, at small and large sizes.

    python -m benchmarks.scaling [startup] [script] [loading] [report] [sweep] [eval] [evolve]
    python -m benchmarks.scaling resume    # only the smaller search of `evolve`, and its resume

The model is a fake with no latency. `report` needs `chromium` on the PATH.
"""

import contextlib
import csv
import json
import resource
import shutil
import subprocess
import sys
from functools import partial

import evoproc
from benchmarks.harness import (
    FakeModel,
    make_rows,
    measure_seconds,
    run_in_subprocess,
    use_empty_cache,
)
from evoproc.common.files import write_jsonl
from evoproc.store.database import STORE_NAME, Store

CALL_COUNTS = (20_000, 200_000)


def measure_startup(directory):
    commands = {
        "evoproc --help": [sys.executable, "-m", "evoproc", "--help"],
        "import evoproc": [sys.executable, "-c", "import evoproc"],
    }
    for title, command in commands.items():
        seconds = measure_seconds(partial(subprocess.check_output, command), 5)
        print(f"{title}: {seconds:.2f} s")


def write_rows(path, rows):
    if path.suffix == ".jsonl":
        write_jsonl(path, rows)
        return
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *(row.values() for row in rows)])


def measure_loading(directory):
    for suffix in ("csv", "jsonl"):
        seconds = []
        for row_count in (100_000, 1_000_000):
            path = directory / f"{row_count}.{suffix}"
            write_rows(path, make_rows(row_count))
            seconds.append(measure_seconds(partial(evoproc.load_benchmark, path)))
        print(
            f"load {suffix}: 100,000 in {seconds[0]:.1f} s, a million in {seconds[1]:.1f} s"
            f" ({seconds[1] / seconds[0]:.1f} times)"
        )


def measure_script(directory):
    step = {"stepDescription": "Solve.", "inputs": ["problem_text"], "output": ["final_answer"]}
    procedure = {"steps": [step]}
    reply = json.dumps({"final_answer": "1", "final_answer_numerical": 1})
    questions = [row["question"] for row in make_rows(2000)]

    def run_questions():
        for question in questions:
            evoproc.run_steps_stateful_minimal(
                procedure, question, "gsm", "m", query_fn=lambda *_: reply
            )

    milliseconds = 1000 * measure_seconds(run_questions, 2) / len(questions)
    print(f"run_steps_stateful_minimal in a loop: {milliseconds:.2f} ms a question")
    evoproc.solve_many(procedure, ["A warm-up."], model=FakeModel())
    seconds = measure_seconds(lambda: evoproc.solve_many(procedure, questions, model=FakeModel()))
    print(f"solve_many, with its cache: {1000 * seconds / len(questions):.2f} ms a question")


def run_eval(run_directory, call_count):
    return evoproc.evaluate("cot", make_rows(call_count), run_directory, model=FakeModel())


def run_evolve(run_directory, call_count):
    benchmark = {
        "train": make_rows(2000),
        "validation": make_rows(call_count // 10, 2000),
        "test": make_rows(100, call_count),
    }
    config = {"benchmark": benchmark, "budget": {"calls": call_count}}
    return evoproc.evolve(config, run_directory, model=FakeModel())


def measure_command(command, run_directory, call_count):
    """Return a line with the calls, the wall time and the peak memory of `command`."""
    runs = []
    seconds = measure_seconds(lambda: runs.append(command(run_directory, call_count)))
    charged_count = runs[0].meta["usage"]["charged"]["calls"]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{charged_count:,.0f} calls in {seconds:.1f} s, peak {megabytes:.0f} MB"


def measure_sizes(title, command, call_counts, directory):
    """Run `command` at each of `call_counts`, and resume the first as if killed at its end."""
    for call_count in call_counts:
        run_directory = directory / f"run-{call_count}"
        measure_run = partial(
            run_in_subprocess, measure_command, command, run_directory, call_count
        )
        with use_empty_cache():
            print(f"{title}: {measure_run()}", flush=True)
            if call_count == call_counts[0]:
                with contextlib.closing(Store(run_directory / STORE_NAME)) as store:
                    store.set_meta(finished=False)  # a finished search is not replayed
                print(f"resuming it: {measure_run()}", flush=True)


def measure_sweep(directory):
    """3 benchmarks, 2 models, 2 strategies and 3 seeds, each tested on 100 questions."""
    paths = [directory / f"{name}.jsonl" for name in ("first", "second", "third")]
    for index, path in enumerate(paths):
        write_jsonl(path, make_rows(500, start=1000 * index))
    config = {
        "budget": {"calls": 300},
        "test": {"limit": 100, "curve": 2},
        "sweep": {
            "benchmark": paths,
            "model": [FakeModel(identity="small"), FakeModel(identity="large")],
            "search.strategy": ["race", "genetic"],
            "seed": [0, 1, 2],
        },
    }
    evoproc.sweep(config, directory / "sweep")
    repeated_runs = evoproc.sweep(config, directory / "sweep").runs.values()
    call_count = sum(run.meta["usage"]["newly_spent"]["calls"] for run in repeated_runs)
    print(f"a sweep of {len(repeated_runs)} runs, repeated: {call_count:.0f} calls")
    command = [sys.executable, "-m", "evoproc", "compare", directory / "sweep"]
    outputs = []
    seconds = measure_seconds(
        lambda: outputs.append(subprocess.check_output(command, text=True)), 2
    )
    megabytes = (directory / "sweep" / "report.html").stat().st_size / 2**20
    print(
        f"its comparison: {len(outputs[0].splitlines())} lines in {seconds:.1f} s;"
        f" the report has {megabytes:.1f} MB"
    )


def make_prose_procedure(index):
    step = {
        "stepDescription": "Solve" + "!" * index,
        "inputs": ["problem_text"],
        "output": ["final_answer"],
        "mode": "prose",
    }
    return {"name": f"prose-{index}", "steps": [step]}


def measure_report(directory):
    from playwright.sync_api import sync_playwright

    benchmark = evoproc.load_benchmark(make_rows(1319), split="test")
    runs = [directory / f"run{index}" for index in range(10)]
    for index, run in enumerate(runs):
        procedure = make_prose_procedure(index)
        evoproc.evaluate(procedure, benchmark, run, model=FakeModel(), name=run.name)
    report_path = directory / "report.html"
    command = [sys.executable, "-m", "evoproc", "report", *runs, "--out", report_path]
    build_seconds = measure_seconds(partial(subprocess.check_output, command))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        open_seconds = measure_seconds(
            lambda: (page.goto(report_path.as_uri()), page.wait_for_selector("#questions tbody tr"))
        )
    print(
        f"report of 10 x 1,319: {report_path.stat().st_size / 2**20:.0f} MB,"
        f" built in {build_seconds:.1f} s, opened in {open_seconds:.1f} s"
    )


PARTS = {
    "startup": measure_startup,
    "script": measure_script,
    "loading": measure_loading,
    "report": measure_report,
    "sweep": measure_sweep,
    "eval": partial(measure_sizes, "eval", run_eval, CALL_COUNTS),
    "evolve": partial(measure_sizes, "evolve", run_evolve, CALL_COUNTS),
    "resume": partial(measure_sizes, "evolve", run_evolve, CALL_COUNTS[:1]),
}

if __name__ == "__main__":
    for part_name in sys.argv[1:] or [name for name in PARTS if name != "resume"]:
        with use_empty_cache() as scratch_directory:
            PARTS[part_name](scratch_directory)
