"""A real scheduler and worker processes on loopback, each worker with its own fake server."""

import contextlib
import re
import shutil
import subprocess
import time
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import evoproc
from evoproc.common.errors import BackendError
from evoproc.models.connect import connect_model
from evoproc.models.deadline import DeadlineExceeded, set_deadline
from evoproc.models.failures import BilledOutage
from evoproc.models.settings import Settings
from tests.fakes import Adder, Server, build_chat_body, make_sums
from tests.services import run_dask_cluster

pytest.importorskip("distributed", reason='needs Dask: pip install ".[dask]"')


@pytest.fixture
def cluster(serve):
    """The scheduler's address, and for each of three workers its process and its server."""
    servers = [serve() for _ in range(3)]
    with run_dask_cluster([{"OLLAMA_HOST": server.url} for server in servers]) as (
        address,
        _,
        workers,
    ):
        yield address, workers, servers


def test_worker_and_server_failures_do_not_change_the_result(
    cluster, config, server, tmp_path, monkeypatch
):
    address, workers, (healthy, killed, failing) = cluster
    killed.fault = lambda body: workers[1].kill() if len(killed.bodies) >= 10 else None
    failing.fault = lambda body: "reset" if len(failing.answered) >= 5 else None
    cluster_run = evoproc.evolve(config, tmp_path / "cluster", cluster=address)
    assert workers[1].poll()
    assert 5 < len(failing.bodies) < len(healthy.bodies) / 4
    monkeypatch.setenv("EVOPROC_CACHE", str(tmp_path / "other-cache"))
    local_run = evoproc.evolve(config, tmp_path / "local", hosts=[server.url])
    assert cluster_run.best == local_run.best
    assert cluster_run.results.equals(local_run.results)


def test_workers_must_agree_on_the_model(cluster):
    address, _, servers = cluster
    servers[0].digest = "sha256:2"
    with pytest.raises(BackendError, match="different models"):
        connect_model("fake", Settings(cluster=address))


def test_a_cluster_that_we_start_listens_on_loopback_only(server, tmp_path):
    import psutil

    listening = set()

    def record_listeners(body):
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            listening.update(
                connection.laddr
                for connection in process.net_connections()
                if connection.status == "LISTEN"
            )

    server.fault = record_listeners
    assert (
        len(
            evoproc.evaluate(
                "cot", make_sums(2), tmp_path / "run", model="fake", hosts=[server.url], cluster=1
            ).results
        )
        == 2
    )
    assert len(listening) > 2
    assert {address.ip for address in listening} == {"127.0.0.1"}


def test_a_cluster_with_the_manuals_tls_settings(server, tmp_path, monkeypatch, absent):
    import dask

    if not shutil.which("openssl"):
        absent("needs `openssl` on the PATH")
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text()
    script = "\n".join([*re.findall(r"^(?:openssl|export) .*", manual, re.M), "env"])
    output = subprocess.run(
        ["bash", "-ec", script], check=True, capture_output=True, text=True
    ).stdout
    variables = dict(re.findall(r"^(DASK_\w+)=(.*)", output, re.M))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    # This process read its environment when it imported Dask.
    settings = {
        name.removeprefix("DASK_").lower().replace("__", "."): value
        for name, value in variables.items()
    }
    with (
        dask.config.set(settings),
        run_dask_cluster([{"OLLAMA_HOST": server.url}], "tls") as (address, _, _),
    ):
        run = evoproc.evaluate("cot", make_sums(2), tmp_path / "run", model="fake", cluster=address)
    assert address.startswith("tls://")
    assert len(run.results) == len(server.answered) == 2


@pytest.fixture(scope="module")
def shared_cluster():
    """A fake server, and a one-worker cluster's backend for it."""
    server = Server(Adder())
    settings = Settings(cluster=1, hosts=[server.url], timeout=20)
    with contextlib.closing(connect_model("openai:fake", settings)) as backend:
        yield server, backend
    server.stop()


def test_a_cluster_does_not_retry_an_empty_account(shared_cluster):
    server, backend = shared_cluster
    server.bodies.clear()
    server.fault = lambda body: (429, {"error": {"code": "insufficient_quota"}})
    with pytest.raises(BackendError, match="out of credit"):
        backend.model.complete(evoproc.Request((("user", "Hello"),)))
    assert len(server.bodies) == 1


def test_a_workers_billed_failures_reach_the_driver(shared_cluster):
    server, backend = shared_cluster
    failure = 200, build_chat_body(None, usage={"prompt_tokens": 7, "completion_tokens": 1})
    server.fault = lambda body: failure

    def read_billed_usage(request, attempt):
        with pytest.raises(BilledOutage) as caught:
            attempt()
        return caught.value.usage

    request = evoproc.Request((("user", "Hello"),))
    assert backend.model.complete(request, read_billed_usage).tokens == 8


def test_a_cluster_distinguishes_one_failing_request_from_an_outage(shared_cluster):
    server, backend = shared_cluster
    server.fault = lambda body: (
        (400, {"error": "no"}) if "Hello" in str(body) else (200, build_chat_body())
    )
    assert backend.model.complete(evoproc.Request((("user", "Hello"),))).finish == "server_error"


def test_a_cluster_keeps_unidentified_weights_out_of_the_shared_cache(shared_cluster):
    assert not shared_cluster[1].is_identity_verified


def test_the_deadline_ends_a_call_on_a_worker(shared_cluster):
    server, backend = shared_cluster
    server.fault = lambda body: time.sleep(1) or (200, build_chat_body())
    with set_deadline(time.monotonic() + 0.3), pytest.raises(DeadlineExceeded):
        backend.model.complete(evoproc.Request((("user", "Hello"),)))


def test_a_workers_unsupported_fields_reach_the_driver(shared_cluster):
    server, backend = shared_cluster
    rejection, reply = (400, {"error": {"message": "Unknown name: seed"}}), (200, build_chat_body())
    server.fault = lambda body: rejection if "seed" in body else reply
    backend.model.complete(evoproc.Request((("user", "Hello"),)))
    assert set(backend.get_unsupported_fields()) == {"seed"}


def test_the_oldest_dask_that_we_allow_has_the_errors_that_we_catch():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (requirement,) = project["optional-dependencies"]["dask"]
    assert not Requirement(requirement).specifier.contains("2025.7.0")  # no WorkerStartTimeoutError
