"""The searches that docs/results.md reports, with granite-4.0-350m as solver and proposer.

    python -m experiments.searches own-procedure bbh banking77 arc

It reads the data in EVOPROC_DATA, and the same command resumes. Each search's rows, without
question text, go to experiments/results/searches/.
"""

import argparse
import csv
import json
import logging
import os
from dataclasses import replace
from pathlib import Path

import evoproc
from evoproc.analysis.stored_run import export_result
from evoproc.cli.output import print_run
from evoproc.common.files import write_jsonl
from evoproc.common.seeds import derive_rng

ROOT = Path(__file__).parents[1]
BBH_TASKS = ("word_sorting", "multistep_arithmetic_two", "boolean_expressions", "object_counting")


def get_data_path(*parts):
    return Path(os.environ["EVOPROC_DATA"], *parts)


def make_own_procedure_configs():
    """Tested on 200 questions of the training file that the search does not see."""
    gsm8k = evoproc.load_benchmark("gsm8k")
    dev = tuple(example.with_split("dev") for example in gsm8k.validation[:200])
    splits = {**gsm8k.splits, "validation": gsm8k.validation[200:], "dev": dev}
    config = {
        "benchmark": replace(gsm8k, splits=splits),
        "start": ROOT / "examples" / "extract_plan_answer.yaml",
        "budget": {"calls": 600},
        "search": {"structure": "fixed"},
        "test": {"split": "dev", "baselines": ["cot"]},
    }
    return {"own-procedure": config}


def make_bbh_configs():
    configs = {}
    for task in BBH_TASKS:
        rows = json.loads(get_data_path("bbh", f"{task}.json").read_bytes())["examples"]
        configs[task] = {
            "benchmark": {"train": rows[:100], "test": rows[100:150]},
            "budget": {"calls": 200},
            "search": {"max_calls_per_question": 2},
            "test": {"baselines": []},
        }
    return configs


def make_banking77_configs():
    """Tested on 300 random rows of the training file that neither the search nor the pool has."""
    with get_data_path("banking77", "train.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    derive_rng("banking77").shuffle(rows)
    config = {
        "benchmark": {"train": rows[300:], "test": rows[:300]},
        "budget": {"calls": 300},
        "search": {"max_calls_per_question": 4},
        "test": {"baselines": ["nearest-neighbor", "majority-class"]},
    }
    return {"banking77": config}


def make_arc_configs():
    config = {
        "benchmark": "arc-challenge",
        "budget": {"calls": 600},
        "search": {"max_calls_per_question": 4},
        "test": {"split": "dev", "baselines": ["direct", "cot", "few-shot"]},
    }
    return {"arc-challenge": config}


PARTS = {
    "own-procedure": make_own_procedure_configs,
    "bbh": make_bbh_configs,
    "banking77": make_banking77_configs,
    "arc": make_arc_configs,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--out", type=Path, default=Path("runs/searches"))
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("evoproc").setLevel(logging.INFO)
    results_directory = ROOT / "experiments" / "results" / "searches"
    results_directory.mkdir(exist_ok=True)
    for part in arguments.parts:
        for name, config in PARTS[part]().items():
            run = evoproc.evolve(config, arguments.out / name)
            rows = [export_result(row) for row in run.rows]
            if name == "word_sorting":  # its answers repeat the question's words
                for row in rows:
                    del row["prediction"], row["target"]
            write_jsonl(results_directory / f"{name}.jsonl", rows)
            print_run(run)


if __name__ == "__main__":
    main()
