"""The table in docs/sweeps.md: that page's config, run on fake models and generated sums.

python -m benchmarks.paper_table DIRECTORY
"""

import re
import sys
from pathlib import Path

import yaml

import evoproc
from evoproc.analysis.tables import render_comparison
from evoproc.common.files import write_jsonl
from tests.fakes import Adder, make_worked_sums

PAGE = Path(__file__).parents[1] / "docs" / "sweeps.md"
ACCURACIES = {"small": 0.55, "large": 0.75}  # on `easy`
FIRST_OPERANDS = {"easy": 0, "hard": 1000}
HARD_PENALTY = 0.2


def make_model(name):
    def get_accuracy(request, mode):
        is_hard = bool(re.search(r"What is \d{4}", request.messages[-1][1]))
        return ACCURACIES[name] - HARD_PENALTY * is_hard - 0.3 * (mode == "json")

    model = Adder(get_accuracy, salt=name)
    model.identity = f"fake-{name}"
    return model


def run_paper_sweep(directory, call_count=None, question_count=150):
    """Run the page's config in `directory`, with `question_count` test questions."""
    config = yaml.safe_load(re.search(r"file=paper.yaml\n(.*?)```", PAGE.read_text(), re.S)[1])
    axes = config["sweep"]
    axes["model"] = {name: make_model(name) for name in axes["model"]}
    directory.mkdir(parents=True, exist_ok=True)
    for name in axes["benchmark"]:
        axes["benchmark"][name] = files = {}
        for split, offset, count in (
            ("train", 0, 3 * question_count),
            ("test", 500, question_count),
        ):
            files[split] = directory / f"{name}-{split}.jsonl"
            write_jsonl(files[split], make_worked_sums(count, FIRST_OPERANDS[name] + offset))
    config["test"]["curve"] = 0
    budget = {"calls": call_count} if call_count else None
    return evoproc.sweep(config, directory / "sweep", budget=budget, concurrency=1)


if __name__ == "__main__":
    print(render_comparison(evoproc.compare(run_paper_sweep(Path(sys.argv[1])).folder), "table"))
