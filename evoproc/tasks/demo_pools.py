"""Building a demo pool from a benchmark's examples."""

import json
from collections.abc import Iterable

from evoproc.common.errors import InputError
from evoproc.common.seeds import compute_digest
from evoproc.procedure.model import PROBLEM, Mode
from evoproc.procedure.retrieval.demo_pool import MAX_POOL_BYTES, MAX_POOL_ROWS, DemoPool, PoolRow
from evoproc.procedure.schemas import Schema
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.solutions import build_demo, get_gold_answer

_MAX_GOLD_BYTES = MAX_POOL_BYTES * 3 // 4  # the rest is left for `DemoPool.with_replies`


def build_demo_pool(benchmark: Benchmark, examples: Iterable[Example] | None = None) -> DemoPool:
    """Build a `demo_pool` with the gold answer and worked solution of each example.

    Args:
        benchmark: The result of `load_benchmark`.
        examples: The examples to include. By default, the train and validation splits.

    Returns:
        The pool. If the examples exceed its limits, it holds a pseudorandom sample of them.

    Example:
        pool = evoproc.build_demo_pool(evoproc.load_benchmark("wordmath"))
    """
    if not benchmark.has_golds:
        raise InputError(f"{benchmark.name} has no golds, which a demo pool needs")
    if examples is None:
        examples = (*benchmark.train, *benchmark.validation)
    schema = benchmark.get_answer_schema()
    rows = [_build_row(example, schema) for example in examples]
    if not rows:
        raise InputError(f"{benchmark.name} has no training examples for a demo pool; give --train")
    if len(rows) > MAX_POOL_ROWS or len(json.dumps(rows)) > _MAX_GOLD_BYTES:
        rows = _sample_rows(rows)
    return DemoPool.from_rows(rows)


def _build_row(example: Example, answer_schema: Schema) -> PoolRow:
    row: PoolRow = {"inputs": {PROBLEM: example.question}, "answer": get_gold_answer(example)}
    if example.solution or example.program:
        demos = {
            mode: build_demo(example, mode, answer_schema) for mode in (Mode.PROSE, Mode.PROGRAM)
        }
        row["replies"] = {str(mode): demo.reply for mode, demo in demos.items() if demo}
    if example.cluster:
        row["cluster"] = example.cluster
    return row


def _sample_rows(rows: list[PoolRow]) -> list[PoolRow]:
    sample, size = [], 0
    for row in sorted(rows, key=compute_digest)[:MAX_POOL_ROWS]:
        size += len(json.dumps(row))
        if size > _MAX_GOLD_BYTES:
            break
        sample.append(row)
    return sample
