"""The peer in benchmarks/runner.py: PyPI's evoproc-procedures, called in a loop."""

import json
import sys
import time

import ollama

from evoproc_procedures.runners import run_steps_stateful_minimal
from evoproc_procedures.schemas import get_schema

job = json.load(sys.stdin)
tokens = 0


def query_greedily(prompt, model, fmt=None, seed=1234):
    """Replaces the peer's `query`, whose temperature of 1 and unlimited replies score lower."""
    global tokens
    options = {
        "temperature": 0,
        "seed": seed,
        "num_predict": job["max_tokens"],
        "num_ctx": job["context"],
    }
    reply = ollama.generate(model, prompt, format=fmt, options=options)
    tokens += reply.prompt_eval_count + reply.eval_count
    return reply.response


def answer_question(question):
    try:
        state = run_steps_stateful_minimal(
            job["procedure"], question, get_schema("gsm"), job["model"], query_fn=query_greedily
        )
    except ValueError, RuntimeError:
        return None
    return state["final_answer_numerical"]


start = time.perf_counter()
answers = [answer_question(question) for question in job["questions"]]
print(json.dumps({"answers": answers, "tokens": tokens, "seconds": time.perf_counter() - start}))
