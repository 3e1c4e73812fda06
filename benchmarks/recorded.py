"""The search on recorded answers: seconds for a run, and no model.

    python -m benchmarks.recorded --calls 100 300 1000 --seeds 20

It reads `recorded/faithful_gsm8k.jsonl.gz` in EVOPROC_DATA: what code-davinci-002 answered to
GSM8K's test questions under 16 prompts (Lyu et al. 2023), or with `--table svamp` to SVAMP's.
Each distinct prompt of ours plays one of
the 15 that reason, drawn by its hash, and a JSON step plays the one that answers at once. So this
tests how the search spends and selects, and says nothing about wording.
"""

import argparse
import gzip
import json
import os
import re
import statistics
from pathlib import Path

import evoproc
from benchmarks.harness import use_empty_cache
from evoproc.common.seeds import derive_rng, derive_seed

TEST_COUNT = 300
QUESTION = re.compile(r"Recorded question (\S+)\.")


def read_table(name):
    with gzip.open(Path(os.environ["EVOPROC_DATA"], "recorded", f"{name}.jsonl.gz"), "rt") as file:
        return {row["id"]: row for row in map(json.loads, file)}


def build_benchmark(table, seed):
    rows = [
        {"question": f"Recorded question {key}.", "answer": table[key]["gold"]} for key in table
    ]
    derive_rng("recorded", seed).shuffle(rows)
    return {"test": rows[:TEST_COUNT], "train": rows[TEST_COUNT:]}


class RecordedModel:
    """A model that gives recorded answers."""

    def __init__(self, table, seed):
        self.table, self.seed = table, seed
        solvers = next(iter(table.values()))["solvers"]
        self.direct = "code-davinci-002/standard"
        self.reasoning = [
            s for s in solvers if s.startswith("code-davinci-002/") and s != self.direct
        ]

    def select_solver(self, request, prompt):
        if request.schema:
            return self.direct
        drawn = derive_seed(self.seed, prompt, request.seed if request.temperature else None)
        return self.reasoning[drawn % len(self.reasoning)]

    def complete(self, request):
        chat = "\n".join(content for _, content in request.messages)
        asked = list(QUESTION.finditer(chat))
        fields = request.schema["properties"] if request.schema else {}
        if "instruction" in fields or not asked:
            return evoproc.Completion(
                json.dumps(self.make_proposal(request, fields)), len(chat) // 4, 20
            )

        row = self.table[asked[-1][1]]
        wording = chat[: asked[-1].start()] + chat[asked[-1].end() :]
        (recorded,) = row["solvers"][self.select_solver(request, wording)]
        answer = recorded["answer"]
        if answer is None or list(fields) == ["answer"]:  # a follow-up finds nothing more
            text = ""
        elif fields:
            values = {
                n: float(answer) if s["type"] == "number" else answer for n, s in fields.items()
            }
            text = json.dumps(values | {"confidence": 1})
        else:
            wants_code = "name = expression" in chat or "Python program" in chat
            text = f"answer = {answer}" if wants_code else f"Answer: {answer}"
        prompt_chars = len(chat) + row["question_chars"] * len(asked)
        return evoproc.Completion(text, prompt_chars // 4, recorded["chars"] // 4)

    def make_proposal(self, request, fields):
        choices = {name: field["enum"][0] for name, field in fields.items() if "enum" in field}
        return choices | {"instruction": f"Solve it in the manner w{request.seed}."}


def measure_best_score(table, calls, seed, **search):
    config = {
        "benchmark": build_benchmark(table, seed),
        "budget": {"calls": calls},
        "search": search,
        "test": {"baselines": []},
    }
    with use_empty_cache() as directory:
        run = evoproc.evolve(
            config, directory / "run", model=RecordedModel(table, seed), seed=seed, concurrency=1
        )
        return run.results.correct.mean(), run.results.calls.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[100, 300, 1000])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cap", type=float, help="max_calls_per_question")
    parser.add_argument("--table", choices=["gsm8k", "svamp"], default="gsm8k")
    parser.add_argument("--search", type=json.loads, default={}, help="settings, as JSON")
    arguments = parser.parse_args()
    table = read_table(f"faithful_{arguments.table}")
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    search = arguments.search | ({"max_calls_per_question": arguments.cap} if arguments.cap else {})
    for calls in arguments.calls:
        scored = [measure_best_score(table, calls, seed, **search) for seed in seeds]
        accuracies, costs = zip(*scored, strict=True)
        error = statistics.stdev(accuracies) / len(seeds) ** 0.5
        print(
            f"{calls} calls: {statistics.fmean(accuracies):.1%} (standard error {100 * error:.1f}),"
            f" {statistics.fmean(costs):.2f} calls a question",
            flush=True,
        )


if __name__ == "__main__":
    main()
