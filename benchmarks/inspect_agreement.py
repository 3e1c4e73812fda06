"""Whether Inspect, run against `evoproc serve`, gets the answers and scores of `evoproc eval`.

python -m benchmarks.inspect_agreement PATH_TO_INSPECT --limit 100

Install `inspect-ai` and `openai` in an environment of their own. The evaluation puts its replies in
the shared cache, so both harnesses score the same replies. Exits with 1 if any answer differs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import evoproc
from evoproc.common.files import write_jsonl
from evoproc.models.registry import DEFAULT_MODEL
from tests.services import run_serve_command

TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import match

@task
def gsm8k():
    return Task(dataset=json_dataset("questions.jsonl"), scorer=match(numeric=True))
"""


def run_inspect(executable, base_url, examples, directory):
    """Return the samples in Inspect's log, by id."""
    rows = [
        {"id": example.id, "input": example.question, "target": str(example.target)}
        for example in examples
    ]
    write_jsonl(directory / "questions.jsonl", rows)
    (directory / "task.py").write_text(TASK)
    # Inspect has telemetry only through hooks that these variables would name.
    environment = {key: value for key, value in os.environ.items() if "INSPECT" not in key}
    environment |= {"EVOPROC_BASE_URL": base_url, "EVOPROC_API_KEY": "unused"}
    environment |= {"HF_HUB_OFFLINE": "1", "XDG_DATA_HOME": str(directory)}
    command = [executable, "eval", "task.py", "--model", "openai-api/evoproc/procedure"]
    command += ["--log-format", "json", "--log-dir", "logs", "--display", "none"]
    command += ["--ctl-server=false"]
    subprocess.run(command, cwd=directory, env=environment, check=True)
    (log_path,) = (directory / "logs").glob("*gsm8k*.json")
    return {sample["id"]: sample for sample in json.loads(log_path.read_bytes())["samples"]}


def count_agreements(run, samples):
    counts = dict.fromkeys(("answers", "scores", "token counts"), 0)
    for row in run.results.itertuples():
        sample = samples[row.example_id]
        content = sample["output"]["choices"][0]["message"]["content"]
        has_answer = row.outcome in ("correct", "wrong")
        counts["answers"] += float(content) == row.prediction if has_answer else not content
        counts["scores"] += (sample["scores"]["match"]["value"] == "C") == row.correct
        tokens = row.prompt_tokens + row.completion_tokens
        counts["token counts"] += sample["output"]["usage"]["total_tokens"] == tokens
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inspect", type=Path)
    parser.add_argument("--procedure", default="cot")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--limit", type=int, default=100)
    arguments = parser.parse_args()
    benchmark = evoproc.load_benchmark("gsm8k")
    examples = benchmark.validation[: arguments.limit]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run = evoproc.evaluate(
            arguments.procedure,
            benchmark,
            directory / "run",
            split="validation",
            limit=arguments.limit,
            model=arguments.model,
        )
        with run_serve_command(arguments.procedure, "--model", arguments.model) as (base_url, _):
            samples = run_inspect(arguments.inspect.absolute(), base_url, examples, directory)
        counts = count_agreements(run, samples)
        print(f"stored replies: {run.calls.from_cache.sum()} of {len(run.calls)}")
        print(f"outcomes: {run.results.outcome.value_counts().to_dict()}")
    for label, count in counts.items():
        print(f"equal {label}: {count} of {len(examples)}")
    sys.exit(counts["answers"] != len(examples))


if __name__ == "__main__":
    main()
