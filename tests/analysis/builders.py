"""Small runs with known results."""

import re

import evoproc
from tests.fakes import Adder, make_sums, make_worked_sums


def make_threshold_model(limit):
    """Return a model that answers "What is A plus B?" correctly exactly if A is below `limit`."""

    def get_accuracy(request, mode):
        operands = re.findall(r"What is (\d+) plus", request.messages[-1][1])
        return bool(operands) and int(operands[-1]) < limit

    return Adder(get_accuracy)


def evaluate_sums(directory, limit, rows=None, proc="cot", **options):
    """Return a run of `proc` on `rows` by `make_threshold_model(limit)`."""
    options = {"model": make_threshold_model(limit), "concurrency": 1} | options
    return evoproc.evaluate(proc, rows or make_sums(40), directory, **options)


def make_search_config(**keys):
    """Return the config of a very small search, with `keys` replaced."""
    return {
        "benchmark": {"train": make_worked_sums(12), "test": make_worked_sums(6, start=500)},
        "model": Adder(),
        "concurrency": 1,
        "budget": {"calls": 30},
        "test": {"baselines": ["cot"], "curve": 0},
    } | keys
