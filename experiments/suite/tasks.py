"""The seven tasks and the last part. Their test rows were fixed before any system was tuned."""

import csv
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import evoproc
from evoproc.common.seeds import derive_rng

BBH_TASKS = ("word_sorting", "multistep_arithmetic_two", "boolean_expressions", "object_counting")
LAST_PART = "gsm8k-cap-6"
_BBH_SPLITS = {"train": slice(100), "validation": slice(100, 150), "test": slice(150, 250)}
_BANKING_TEST_COUNT = 200
_BANKING_TASK = "Classify the bank customer's message by its intent."


@dataclass(frozen=True)
class Task:
    load_benchmark: Callable[[], evoproc.Benchmark]
    expert_module: str | None  # "program" or "retrieval"; None for the part that has no peer
    max_calls_per_question: int = 2


def _find_data_file(*parts):
    path = Path(os.environ.get("EVOPROC_DATA", ""), *parts)
    if not path.is_file():
        raise SystemExit(f"{path} not found; set EVOPROC_DATA as docs/study.md describes")
    return path


def _add_row_ids(rows):
    return [row | {"id": str(index)} for index, row in enumerate(rows)]


def _load_bbh(name):
    rows = _add_row_ids(json.loads(_find_data_file("bbh", f"{name}.json").read_bytes())["examples"])
    splits = {split: rows[indices] for split, indices in _BBH_SPLITS.items()}
    return replace(evoproc.load_benchmark(splits), name=name)


def _load_banking77():
    def read_rows(split):
        with _find_data_file("banking77", f"{split}.csv").open(
            newline="", encoding="utf-8"
        ) as file:
            return _add_row_ids(csv.DictReader(file))

    splits = {split: read_rows(split) for split in ("train", "test")}
    benchmark = evoproc.load_benchmark(splits, task=_BANKING_TASK)
    # Both files are sorted by class, so a slice would not be a sample.
    test = derive_rng("suite", "banking77").sample(benchmark.test, _BANKING_TEST_COUNT)
    return _replace_test_split(replace(benchmark, name="banking77"), test)


def _load_named(name, test_indices):
    benchmark = evoproc.load_benchmark(name)
    return _replace_test_split(benchmark, benchmark.test[test_indices])


def _replace_test_split(benchmark, test):
    splits = {"train": benchmark.train, "validation": benchmark.validation, "test": tuple(test)}
    return replace(benchmark, splits=splits)


def hold_out_training_rows(benchmark, count):
    """Return `benchmark` with `count` random training rows, moved out of train, as its test."""
    if not 0 < count <= len(benchmark.train) // 2:
        raise SystemExit(
            f"--rehearse must be from 1 to {len(benchmark.train) // 2} for {benchmark.name},"
            f" got {count}"
        )
    held_out = derive_rng("suite", "rehearsal").sample(benchmark.train, count)
    questions = {example.question for example in held_out}
    splits = {
        split: tuple(e for e in benchmark.splits[split] if e.question not in questions)
        for split in ("train", "validation")
    }
    splits["test"] = tuple(replace(example, split="test") for example in held_out)
    return replace(benchmark, splits=splits)


_load_gsm8k = partial(_load_named, "gsm8k", slice(800, 950))
TASKS = {
    **{name: Task(partial(_load_bbh, name), "program") for name in BBH_TASKS},
    "banking77": Task(_load_banking77, "retrieval"),
    "arc-challenge": Task(partial(_load_named, "arc-challenge", slice(400, 600)), "retrieval"),
    "gsm8k": Task(_load_gsm8k, "program"),
}
PARTS = TASKS | {LAST_PART: Task(_load_gsm8k, None, max_calls_per_question=6)}
