"""How full a search keeps a server that takes one second a call and allows 128 at a time.

python -m benchmarks.utilization --calls 3000
"""

import argparse
import time

import evoproc
from benchmarks.harness import FakeModel, make_rows, use_empty_cache


class TimedFake(FakeModel):
    def __init__(self, capacity):
        super().__init__(latency=1, capacity=capacity)
        self.intervals = []

    def complete(self, request):
        start = time.perf_counter()
        reply = super().complete(request)
        if "What is 9999 " not in request.messages[-1][1]:  # the test question
            self.intervals.append((start, time.perf_counter()))
        return reply


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=3000)
    parser.add_argument("--concurrency", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    model = TimedFake(arguments.concurrency)
    config = {
        "benchmark": {"train": make_rows(2000), "test": make_rows(1, start=9999)},
        "budget": {"calls": arguments.calls},
        "test": {"baselines": []},
        "concurrency": arguments.concurrency,
        "seed": arguments.seed,
    }
    with use_empty_cache() as directory:
        evoproc.evolve(config, directory / "run", model=model)
    starts, ends = zip(*model.intervals, strict=True)
    seconds = max(ends) - min(starts)
    print(f"{len(starts):,} calls in {seconds:.1f} s: {len(starts) / seconds:.1f} in flight")


if __name__ == "__main__":
    main()
