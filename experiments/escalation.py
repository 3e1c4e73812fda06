"""What a confidence gate from a small model to a large one saves on ARC-Challenge's dev questions.

    python -m experiments.escalation

The models and their prices are those of configs/arc-challenge-two-models.yaml. Each scores the
labels in one call. The thresholds are the quartiles of the small model's confidence on training
questions. The gates reuse the stored replies of the two models alone.
"""

import argparse
from pathlib import Path
from statistics import quantiles

import yaml

import evoproc
from evoproc.analysis.stored_run import export_result
from evoproc.common.files import write_jsonl
from evoproc.search.ensemble.cascades import build_gate
from evoproc.tasks.baselines import build_choice_step

ROOT = Path(__file__).parents[1]
TRAIN_COUNT = 60


def measure_gates(benchmark, models, output_directory):
    """Return a run on the dev split for each of `models` alone, and for each gate, by name."""

    def evaluate_procedure(name, procedure, directory_name, **settings):
        directory = output_directory / directory_name
        named = procedure.but(name=name)
        return evoproc.evaluate(named, benchmark, directory, models=models, **settings)

    choice = evoproc.Procedure(steps=(build_choice_step(),))
    small, large = (choice.with_default_model(name) for name in ("small", "large"))
    pilot = evaluate_procedure("small", small, "train", split="train", limit=TRAIN_COUNT)
    confidences = [
        pilot.trace(row)[-1]["outputs"].get("final_answer_confidence", 0) for row in pilot.rows
    ]
    procedures = {"small": small, "large": large}
    for threshold in quantiles(confidences, n=4):
        procedures[f"gate-{threshold:.3f}"] = build_gate(small, large, round(threshold, 3))
    return {
        name: evaluate_procedure(name, procedure, name, split="dev")
        for name, procedure in procedures.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/escalation"))
    arguments = parser.parse_args()
    config = yaml.safe_load((ROOT / "configs" / "arc-challenge-two-models.yaml").read_bytes())
    runs = measure_gates(evoproc.load_benchmark("arc-challenge"), config["models"], arguments.out)
    rows = [export_result(row) for run in runs.values() for row in run.rows]
    write_jsonl(ROOT / "experiments" / "results" / "searches" / "escalation.jsonl", rows)
    print(evoproc.compare(*runs.values()).procedures.to_string())


if __name__ == "__main__":
    main()
