"""Accuracy and speed of retrieval, on Banking77's train.csv. No model is called.

python benchmarks/retrieval.py path/to/banking77/train.csv
"""

import argparse
import csv
import random
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import evoproc.procedure.retrieval.similarity  # noqa: F401  (keeps the import out of the build time)
from evoproc import Procedure, check, run_steps_stateful_minimal
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.procedure.schemas import build_choice_schema
from evoproc.tasks.baselines import NEIGHBOR_VOTE_COUNT, build_neighbors_step
from evoproc.workflow.execution import Workflow

HELD_OUT_COUNT = 2000
CANDIDATE_COUNT = 50

Row = tuple[str, str]  # text, label


def build_pool(rows: Sequence[Row]) -> DemoPool:
    return DemoPool.from_rows(
        {"inputs": {"problem_text": text}, "answer": label} for text, label in rows
    )


def synthesize_rows(rows: Sequence[Row], row_count: int, rng: random.Random) -> list[Row]:
    """Return `row_count` rows, each of which joins halves of two random `rows`."""
    synthetic = []
    for _ in range(row_count):
        (first, label), (second, _) = rng.sample(rows, 2)
        head, tail = first.split(), second.split()
        synthetic.append((" ".join(head[: len(head) // 2 + 1] + tail[len(tail) // 2 :]), label))
    return synthetic


def measure_accuracy(pool: DemoPool, held_out: Sequence[Row]) -> None:
    schema = build_choice_schema(sorted({str(row["answer"]) for row in pool.rows}))
    for count in (1, 6, NEIGHBOR_VOTE_COUNT):
        procedure = Procedure(steps=(build_neighbors_step(count),), demo_pool=pool)
        correct_count = sum(
            run_steps_stateful_minimal(procedure, text, schema, "unused")["final_answer"] == label
            for text, label in held_out
        )
        print(f"{len(pool):,} rows, count {count}: {correct_count / len(held_out):.1%} correct")


def measure_speed(rows: Sequence[Row], questions: Sequence[str]) -> None:
    step = build_neighbors_step()
    row_filter = step.build_row_filter(answers=True)
    started = time.perf_counter()
    pool = build_pool(rows)
    pool.find_neighbors("builds the index", 1, row_filter)
    build_seconds = time.perf_counter() - started

    latencies = []
    for question in questions:
        started = time.perf_counter()
        pool.compute_vote_weights(pool.find_neighbors(question, NEIGHBOR_VOTE_COUNT, row_filter))
        latencies.append(1000 * (time.perf_counter() - started))

    parent, schema = Procedure(steps=(step,), demo_pool=pool), build_choice_schema(["label"])
    started = time.perf_counter()
    for count in range(1, CANDIDATE_COUNT + 1):
        candidate = parent.with_steps(step.but(retrieve=count))
        _ = candidate.hash, check(candidate), candidate.to_dict(inline_pools=False)
        Workflow(candidate, schema)
    candidate_ms = 1000 * (time.perf_counter() - started) / CANDIDATE_COUNT
    print(
        f"{len(pool):,} rows: build {build_seconds:.1f} s;"
        f" retrieve and vote {statistics.fmean(latencies):.1f} ms"
        f" (p99 {statistics.quantiles(latencies, n=100)[-1]:.1f} ms);"
        f" edit, hash, check and compile a candidate {candidate_ms:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_csv", type=Path)
    with parser.parse_args().train_csv.open(encoding="utf-8", newline="") as file:
        rows = [(row["text"], row["category"]) for row in csv.DictReader(file)]
    rng = random.Random(0)
    rng.shuffle(rows)
    held_out, training = rows[:HELD_OUT_COUNT], rows[HELD_OUT_COUNT:]
    for pool_rows in (training[:500], training):
        measure_accuracy(build_pool(pool_rows), held_out)
    questions = [text for text, _ in held_out[:500]]
    for row_count in (10_000, 100_000):
        measure_speed(synthesize_rows(training, row_count, rng), questions)


if __name__ == "__main__":
    main()
