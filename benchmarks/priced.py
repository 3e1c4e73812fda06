"""The search across priced models, on recorded answers. It needs no model.

    python -m benchmarks.priced --dollars 2.3 --seeds 20

It reads `recorded/zeroeval_gsm8k.*` in EVOPROC_DATA: what each model in ZeroEval answered to
GSM8K's test questions, and the list prices of 28 of them. A model gives its one recorded answer
whatever the prompt, so this tests the choice of models and says nothing about wording.
"""

import argparse
import json
import os
import statistics
from pathlib import Path

import evoproc
from benchmarks.harness import use_empty_cache
from benchmarks.recorded import RecordedModel, build_benchmark, read_table


class SingleSolverModel(RecordedModel):
    def __init__(self, table, solver):
        super().__init__(table, seed=0)
        self.solver = solver

    def select_solver(self, request, prompt):
        return self.solver


def build_priced_models(table):
    """A `models` section, the cheapest first; and the name of the most accurate model."""
    file = Path(os.environ["EVOPROC_DATA"], "recorded", "zeroeval_gsm8k.meta.json")
    solvers = {
        key: solver
        for key, solver in json.loads(file.read_bytes())["solvers"].items()
        if solver["price"]
    }
    models = {}
    for key in sorted(solvers, key=lambda key: solvers[key]["price"]["usd_per_million_out"]):
        listed = solvers[key]["price"]
        price = {"input": listed["usd_per_million_in"], "output": listed["usd_per_million_out"]}
        models[solvers[key]["model"]] = {"model": SingleSolverModel(table, key), "price": price}
    return models, max(solvers.values(), key=lambda solver: solver["accuracy"])["model"]


def run_seed(table, seed, dollars, search):
    models, strongest = build_priced_models(table)
    benchmark = build_benchmark(table, seed)
    config = {
        "benchmark": benchmark,
        "budget": {"dollars": dollars},
        "search": search,
        # The champion is scored apart, so that the test's reserve is small.
        "test": {"baselines": [], "each_model": False, "limit": 1},
    }
    settings = {"models": models, "seed": seed, "concurrency": 1}
    with use_empty_cache() as directory:
        search_run = evoproc.evolve(config, directory / "search", **settings)
        run = evoproc.evaluate(search_run.best, benchmark, directory / "champion", **settings)
        alone = evoproc.evaluate("cot", benchmark, directory / "alone", model=strongest, **settings)
        print(f"seed {seed}: {', '.join(search_run.best.models)}", flush=True)
        return {
            "champion": run.results.correct.mean(),
            "strongest model": alone.results.correct.mean(),
            "difference": run.results.correct.mean() - alone.results.correct.mean(),
            "share of its price": run.results.cost.sum() / alone.results.cost.sum(),
            "search dollars": search_run.meta["search_charged"]["dollars"],
            "search calls": search_run.meta["search_charged"]["calls"],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dollars", type=float, default=2.3)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cap", type=float, help="max_dollars_per_question")
    arguments = parser.parse_args()
    table = read_table("zeroeval_gsm8k")
    search = {"max_dollars_per_question": arguments.cap}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    results = [run_seed(table, seed, arguments.dollars, search) for seed in seeds]
    for measure in results[0]:
        values = [result[measure] for result in results]
        error = statistics.stdev(values) / len(values) ** 0.5
        print(f"{measure}: {statistics.fmean(values):.4g} (standard error {error:.2g})")


if __name__ == "__main__":
    main()
