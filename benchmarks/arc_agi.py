"""`program-synthesis` with a real model on the smallest ARC-AGI tasks of a directory.

    python -m benchmarks.arc_agi data/arc_agi_1/training --out runs/arc-agi

The tasks are those with the fewest cells, ties by name. They are the cheapest to run, and
probably easier than a random sample.
"""

import argparse
import json
import shutil
from pathlib import Path

import evoproc
from evoproc.tasks.program_synthesis import build_program_synthesis


def count_cells(path):
    task = json.loads(path.read_text())
    pairs = task["train"] + task["test"]
    return sum(len(row) for pair in pairs for key in ("input", "output") for row in pair[key])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task_directory", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--model", default="local:ibm-granite/granite-4.0-350m")
    parser.add_argument("--max-tokens", type=int, default=300)
    arguments = parser.parse_args()

    selected_directory = arguments.out / f"smallest-{arguments.tasks}"
    selected_directory.mkdir(parents=True, exist_ok=True)
    paths = sorted(arguments.task_directory.glob("*.json"), key=lambda p: (count_cells(p), p.name))
    for path in paths[: arguments.tasks]:
        shutil.copy(path, selected_directory)
    run = evoproc.evaluate(
        build_program_synthesis(),
        evoproc.load_benchmark(selected_directory, split="test"),
        arguments.out / "run",
        model=arguments.model,
        max_tokens=arguments.max_tokens,
    )
    print(json.dumps(run.summary, indent=2))


if __name__ == "__main__":
    main()
