"""Tokens a second over a whole `evolve`, against the engine alone on the same calls.

    python -m benchmarks.evolve --tokens 200000

The engine alone is given all the calls at once, sorted by prompt, behind the same gate for shared
prefixes.
"""

import argparse
import time
from collections import Counter

import evoproc
from benchmarks.harness import measure_seconds, use_empty_cache
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.models.connect import connect_model
from evoproc.models.embedded.engine import LocalModel
from evoproc.models.registry import DEFAULT_MODEL
from evoproc.models.settings import Settings

MIN_BATCH_SIZE = 8


class TimedPipeline:
    """Wraps `pipeline`, and adds each step's time to `seconds`, keyed by the size of its batch."""

    def __init__(self, pipeline, seconds):
        self._pipeline, self._seconds = pipeline, seconds

    def __getattr__(self, name):
        return getattr(self._pipeline, name)

    def step(self):
        start = time.perf_counter()
        self._pipeline.step()
        is_small = self._pipeline.get_metrics().requests < MIN_BATCH_SIZE
        self._seconds["small" if is_small else "large"] += time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=200_000)
    parser.add_argument("--limit", type=int, default=48, help="test questions")
    parser.add_argument("--max-tokens", type=int)
    arguments = parser.parse_args()
    step_seconds, open_pipeline = Counter(), LocalModel.open_pipeline
    LocalModel.open_pipeline = lambda model: TimedPipeline(open_pipeline(model), step_seconds)

    def report_rate(title, tokens, seconds):
        print(f"{title}: {tokens:,} tokens in {seconds:.0f} s, {tokens / seconds:.1f} tokens/s")
        print(
            f"  {step_seconds['large'] / seconds:.0%} on batches,"
            f" {step_seconds['small'] / seconds:.0%} on fewer than {MIN_BATCH_SIZE} requests,"
            f" {1 - step_seconds.total() / seconds:.0%} outside the engine",
            flush=True,
        )
        step_seconds.clear()
        return tokens / seconds

    config = {
        "benchmark": "wordmath",
        "budget": {"tokens": arguments.tokens},
        "test": {"limit": arguments.limit},
    }
    with use_empty_cache() as directory:
        settings = {"model": arguments.model, "max_tokens": arguments.max_tokens}
        seconds = measure_seconds(lambda: evoproc.evolve(config, directory / "run", **settings))
        run = evoproc.load_run(directory / "run")
        calls = run.select("SELECT request, prompt_tokens + completion_tokens AS tokens FROM calls")
        print(
            "candidates:",
            dict(Counter(candidate["operator"] for candidate in run.candidate_records)),
        )
    evolve_rate = report_rate("evolve", sum(call["tokens"] for call in calls), seconds)

    requests = sorted(
        (evoproc.Request.from_json(call["request"]) for call in calls), key=lambda r: r.messages
    )
    backend, replies = connect_model(arguments.model, Settings(max_tokens=arguments.max_tokens)), []
    seconds = measure_seconds(
        lambda: replies.extend(
            map_in_parallel(backend.model.complete, requests, backend.concurrency)
        )
    )
    backend.close()
    engine_rate = report_rate("the engine alone", sum(reply.tokens for reply in replies), seconds)
    print(f"ratio: {evolve_rate / engine_rate:.0%}")


if __name__ == "__main__":
    main()
