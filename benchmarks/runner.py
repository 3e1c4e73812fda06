"""Questions per hour on one three-step JSON procedure, against PyPI's evoproc-procedures on Ollama.

    python -m benchmarks.runner --limit 48

Needs `ollama` on the PATH. Both engines hold the same model at 8 bits, and are loaded before they
are timed. The embedded engine needs many questions to fill its batch. The peer takes one at a
time, so on a slow machine --ollama-limit gives both sides on Ollama only the first few.
"""

import argparse

import evoproc
from benchmarks.harness import USER_CACHE_DIRECTORY, measure_seconds, run_peer, use_empty_cache
from evoproc.models.connect import connect_model
from evoproc.models.registry import DEFAULT_MODEL, split_name
from evoproc.models.settings import Settings
from tests.services import run_ollama_server

PEER_REQUIREMENTS = ["evoproc-procedures[llm]==1.2.0"]
LIMITS = {"max_tokens": 256, "context": 2048}
PROBLEM = {"name": "problem_text", "description": "The problem"}
FACTS = {"name": "facts", "description": "The given quantities"}
CALCULATION = {"name": "calculation", "description": "An arithmetic expression"}
ANSWER = {"name": "final_answer", "description": "The result"}
PROCEDURE = {
    "NameDescription": "Solve a word problem",
    "steps": [
        {
            "id": 1,
            "stepDescription": "Extract the facts from the problem.",
            "inputs": [PROBLEM],
            "output": [FACTS],
        },
        {
            "id": 2,
            "stepDescription": "Write the calculation.",
            "inputs": [PROBLEM, FACTS],
            "output": [CALCULATION],
        },
        {
            "id": 3,
            "stepDescription": "Compute the final answer.",
            "inputs": [CALCULATION],
            "output": [ANSWER],
        },
    ],
}


def load_backend(model, **settings):
    backend = connect_model(model, Settings(**settings, **LIMITS))
    backend.model.complete(evoproc.Request((("user", "Hello"),), max_tokens=1))
    return backend


def run_evoproc(backend, benchmark, limit):
    with use_empty_cache() as directory:
        settings = {
            "model": backend.model,
            "concurrency": backend.concurrency,
            "max_tokens": backend.max_tokens,
        }
        questions = {"split": "validation", "limit": limit}
        seconds = measure_seconds(
            lambda: evoproc.evaluate(
                PROCEDURE, benchmark, directory / "run", **questions, **settings
            )
        )
        results = evoproc.load_run(directory / "run").results.set_index("example_id")
    backend.close()
    tokens = results.prompt_tokens.sum() + results.completion_tokens.sum()
    answers = [results.prediction[example.id] for example in benchmark.validation[:limit]]
    return {"answers": answers, "tokens": tokens, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--limit", type=int, default=48)
    parser.add_argument("--ollama-limit", type=int)
    arguments = parser.parse_args()
    gsm8k, common_count = (
        evoproc.load_benchmark("gsm8k"),
        min(arguments.ollama_limit or arguments.limit, arguments.limit),
    )

    def print_result(title, result):
        answers = result["answers"]
        speedup = len(answers) / result["seconds"] / (common_count / peer["seconds"])
        correct = [
            a is not None and gsm8k.score_prediction(a, e).value == 1
            for a, e in zip(answers, gsm8k.validation, strict=False)
        ]
        print(
            f"{title}: {3600 * len(answers) / result['seconds']:.0f}"
            f" questions an hour ({speedup:.2f} times),"
            f" {result['tokens'] / len(answers):.0f} tokens each,"
            f" {result['tokens'] / result['seconds']:.1f} tokens/s;"
            f" of {len(answers)}, {sum(correct)} right and {answers.count(None)} unanswered;"
            f" of the first {common_count}, {sum(correct[:common_count])} right",
            flush=True,
        )

    hub_id, ollama_directory = (
        split_name(arguments.model)[1],
        USER_CACHE_DIRECTORY / "peers" / "ollama",
    )
    name = hub_id.rpartition("/")[2].lower()
    ollama_directory.mkdir(parents=True, exist_ok=True)
    with run_ollama_server(
        ollama_directory, hub_id, name, "--quantize", "q8_0", OLLAMA_NUM_PARALLEL="8"
    ) as host:
        ollama_backend = load_backend(f"ollama:{name}", hosts=[host])
        questions = [example.question for example in gsm8k.validation[:common_count]]
        job = {"procedure": PROCEDURE, "questions": questions, "model": name, **LIMITS}
        peer = run_peer("pypi_runner", PEER_REQUIREMENTS, job, {"OLLAMA_HOST": host})
        print_result("evoproc-procedures on Ollama", peer)
        print_result("evoproc on the same server", run_evoproc(ollama_backend, gsm8k, common_count))
    print_result(
        "evoproc, embedded", run_evoproc(load_backend(arguments.model), gsm8k, arguments.limit)
    )


if __name__ == "__main__":
    main()
