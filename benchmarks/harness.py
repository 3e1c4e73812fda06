"""Shared by the benchmarks: empty caches, synthetic questions, a fake model and peers."""

import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import evoproc
from evoproc.common.files import get_cache_directory

ROOT = Path(__file__).parents[1]
USER_CACHE_DIRECTORY = get_cache_directory()
SMALL_MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
REASONING_TEXT = (
    "First we add the two amounts, and then we check the total against the question. " * 8
)
# Without this variable, DSPy downloads a price list at its first call.
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "true"}


@contextlib.contextmanager
def use_empty_cache():
    """Yield a temporary EVOPROC_CACHE that has the converted models and no replies."""
    with tempfile.TemporaryDirectory() as directory:
        (USER_CACHE_DIRECTORY / "models").mkdir(parents=True, exist_ok=True)
        Path(directory, "models").symlink_to(USER_CACHE_DIRECTORY / "models")
        os.environ["EVOPROC_CACHE"] = directory
        try:
            yield Path(directory)
        finally:
            os.environ["EVOPROC_CACHE"] = str(USER_CACHE_DIRECTORY)


def measure_seconds(action, repeats=1):
    """Return the minimum wall time of `action` over `repeats` calls."""

    def measure_once():
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return min(measure_once() for _ in range(repeats))


def make_rows(count, start=0):
    preamble = (
        "A shop sells pens in boxes, and a school orders some of them for each of its classes. " * 2
    )
    return [
        {"question": f"{preamble}What is {n} modulo 3?", "answer": n % 3}
        for n in range(start, start + count)
    ]


class FakeModel:
    """A model that takes `latency` seconds per call, with up to `capacity` concurrent calls."""

    def __init__(self, latency=0, capacity=1000, identity="fake"):
        self.identity = identity  # enables the shared cache for its replies
        self.latency, self.slots = latency, threading.Semaphore(capacity)

    def complete(self, request):
        if self.latency:
            with self.slots:
                time.sleep(self.latency)
        prompt = request.messages[-1][1]
        checksum = zlib.crc32(repr((self.identity, request.messages, request.seed)).encode())
        reasoning, answer = f"{REASONING_TEXT}{checksum}", checksum % 3
        if "<plan>" in prompt:  # DSPy's format
            text = f"<plan>\n{reasoning}\n</plan>\n\n<answer>\n{answer}\n</answer>"
        elif request.schema:
            fields = request.schema["properties"].items()
            text = json.dumps({name: _make_value(schema, answer) for name, schema in fields})
        else:
            text = (
                f"answer = {answer}"
                if "name = expression" in prompt
                else f"{reasoning}.\nAnswer: {answer}"
            )
        return evoproc.Completion(text, 90, 170)


def _make_value(schema, answer):
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "number":
        return min(answer, schema.get("maximum", answer))
    return str(answer)


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_peer(script, requirements, job, environment=()):
    """Run benchmarks/peers/`script`.py in a venv of `requirements`, with `job` as JSON on stdin."""
    venv_directory = USER_CACHE_DIRECTORY / "peers" / script
    if not (venv_directory / "bin" / "python").exists():
        subprocess.run([sys.executable, "-m", "venv", venv_directory], check=True)
    subprocess.run(
        [venv_directory / "bin" / "pip", "install", "--quiet", *requirements],
        check=True,
        capture_output=True,
    )
    # -I keeps our package off the path of a peer that has the same package name.
    command = [
        venv_directory / "bin" / "python",
        "-I",
        ROOT / "benchmarks" / "peers" / f"{script}.py",
    ]
    result = subprocess.run(
        command,
        input=json.dumps(job),
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | dict(environment),
        check=True,
    )
    return json.loads(result.stdout.splitlines()[-1])
