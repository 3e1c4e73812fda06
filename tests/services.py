"""Real servers on loopback, for tests and benchmarks."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

_NO_DASHBOARD = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextlib.contextmanager
def _run_process(command, environment=(), stderr=subprocess.DEVNULL):
    environment = os.environ | dict(environment)
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=stderr, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until(predicate, ignored_errors=(), timeout=120):
    """Return the first true result of `predicate`. One of `ignored_errors` counts as false."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with contextlib.suppress(ignored_errors):
            if result := predicate():
                return result
        time.sleep(0.02)
    raise TimeoutError(f"the condition did not hold within {timeout} s")


@contextlib.contextmanager
def run_serve_command(*arguments):
    """Run `evoproc serve` with `arguments` on a free port. Yield its base URL and its process."""
    command = [sys.executable, "-m", "evoproc", "serve", *map(str, arguments), "--port", "0"]
    with _run_process(command, stderr=subprocess.PIPE) as process:
        lines = []
        for line in process.stderr:
            if line.startswith("Serving "):
                yield line.split()[-1], process
                return
            lines.append(line)
        raise RuntimeError(f"the server did not start: {''.join(lines)}")


@contextlib.contextmanager
def run_ollama_server(home, hub_id, name, *create_options, **environment):
    """Yield the URL of an Ollama with its files in `home` and the model `hub_id` as `name`."""
    from huggingface_hub import snapshot_download

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host = f"http://127.0.0.1:{probe.getsockname()[1]}"
    environment |= {
        "OLLAMA_HOST": host,
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    with _run_process(["ollama", "serve"], environment):
        wait_until(lambda: is_listening(httpx.URL(host).port))
        tags = httpx.get(f"{host}/api/tags", timeout=120).json()
        if f"{name}:latest" not in [model["name"] for model in tags["models"]]:
            with tempfile.TemporaryDirectory() as scratch:
                weights = snapshot_download(
                    hub_id, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*"
                )
                shutil.copytree(weights, f"{scratch}/weights")  # Ollama follows no symlinks
                Path(scratch, "Modelfile").write_text(f"FROM {scratch}/weights\n")
                command = ["ollama", "create", name, "-f", f"{scratch}/Modelfile", *create_options]
                subprocess.run(
                    command, env=os.environ | environment, check=True, capture_output=True
                )
        yield host


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def run_dask_cluster(environments, protocol="tcp"):
    """Yield a scheduler's address and process, and a worker process for each of `environments`."""
    import distributed

    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "scheduler.json")
        dask = [sys.executable, "-m", "dask"]
        options = ["--protocol", protocol, "--port", "0", "--scheduler-file", path, *_NO_DASHBOARD]
        scheduler = stack.enter_context(_run_process([*dask, "scheduler", *options]))
        address = wait_until(
            lambda: json.loads(path.read_bytes())["address"], (OSError, ValueError)
        )
        command = [*dask, "worker", address, "--nthreads", "1", "--memory-limit", "0"]
        command += ["--no-nanny", *_NO_DASHBOARD]
        workers = [
            stack.enter_context(_run_process(command, environment)) for environment in environments
        ]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(workers), timeout=120)
        yield address, scheduler, workers


def find_ollama_gguf(home, name):
    """Return the path of the GGUF file that `ollama create` wrote for `name` under `home`."""
    (manifest,) = home.glob(f"models/manifests/*/library/{name}/latest")
    layers = json.loads(manifest.read_bytes())["layers"]
    (digest,) = (layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
    return home / "models" / "blobs" / digest.replace(":", "-")
