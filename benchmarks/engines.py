"""The two embedded engines on the same questions, through `evaluate`.

    python -m benchmarks.engines local:HuggingFaceTB/SmolLM2-135M-Instruct gguf:FILE

Give one model at 8 bits in both forms. `ollama create -q q8_0` leaves a GGUF file among its blobs.
"""

import argparse

import evoproc
from benchmarks.harness import run_in_subprocess, use_empty_cache


def measure_throughput(model, procedure, limit, max_tokens):
    with use_empty_cache() as directory:
        settings = {"model": model, "max_tokens": max_tokens, "split": "validation", "limit": limit}
        run = evoproc.evaluate(procedure, "gsm8k", directory / "run", **settings)
        calls, seconds = run.calls, run.meta["usage"]["seconds"]
        return (
            f"{3600 * limit / seconds:,.0f} questions an hour,"
            f" {calls.completion_tokens.sum() / seconds:.0f} tokens written a second,"
            f" {calls.completion_tokens.mean():.0f} a reply, {run.results.correct.sum()} right"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--limit", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=512)
    arguments = parser.parse_args()
    for procedure in ("cot", "few-shot"):
        for model in arguments.models:
            figures = run_in_subprocess(
                measure_throughput, model, procedure, arguments.limit, arguments.max_tokens
            )
            print(f"{procedure}, {model}: {figures}", flush=True)


if __name__ == "__main__":
    main()
