"""DSPy's side of benchmarks/overhead.py."""

import json
import logging
import sys
import time

import dspy

job = json.load(sys.stdin)
logging.disable(logging.INFO)
model = dspy.LM(
    "hosted_vllm/fake",
    api_base=f"{job['host']}/v1",
    api_key="none",
    temperature=0,
    seed=0,
    cache=job["cache"],
)
dspy.configure(lm=model)
program = dspy.ChainOfThought("question -> answer: float")


def measure_cpu_seconds(rows):
    examples = [dspy.Example(**row).with_inputs("question") for row in rows]
    evaluate = dspy.Evaluate(
        devset=examples,
        metric=lambda gold, reply: gold.answer == reply.answer,
        num_threads=job["threads"],
        max_errors=1,
    )
    start = time.process_time()
    evaluate(program)
    return time.process_time() - start


measure_cpu_seconds(job["warm_up"])
print(json.dumps(measure_cpu_seconds(job["rows"])))
