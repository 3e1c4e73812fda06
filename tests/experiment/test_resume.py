"""A run is a function of its config, its data and the model's replies."""

import itertools
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

import evoproc
from evoproc.common.errors import InputError, StoreError
from tests.fakes import Adder, make_sums

CONCURRENCY = 4


class RunState(NamedTuple):
    files: list[str]
    candidates: list
    search_cost: dict
    call_keys: list[str]


class Reference(NamedTuple):
    """A run without interruptions."""

    directory: Path
    cache_directory: Path
    state: RunState
    call_count: int


def load_state(directory):
    run = evoproc.load_run(directory)
    files = [(directory / name).read_text() for name in ("best.json", "results.jsonl")]
    return RunState(files, run.candidate_records, run.meta["search_charged"], list(run.calls.key))


def count_stored_calls(directory):
    return len(evoproc.load_run(directory).calls) if directory.exists() else 0


def start_process(config, server, directory, concurrency=CONCURRENCY, **environment):
    # If pytest was started in the background, its subprocesses inherit an ignored SIGINT.
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "import evoproc.analysis.exports as exports; exports.report = lambda run: None;"
        "import evoproc.__main__"
    )
    options = ["--out", directory, "--host", server.url, "--concurrency", str(concurrency)]
    return subprocess.Popen(
        [sys.executable, "-c", code, "evolve", config, *options],
        env=os.environ | {"EVOPROC_CACHE": f"{directory}-cache"} | environment,
        stdout=subprocess.DEVNULL,
    )


@pytest.fixture
def reference(compute_once, config, serve, tmp_path):
    def run_reference(directory):
        server = serve()
        evoproc.evolve(config, directory / "run", hosts=[server.url])
        shutil.move(tmp_path / "cache", directory / "cache")
        state = load_state(directory / "run")
        return Reference(directory / "run", directory / "cache", state, len(server.answered))

    return compute_once(run_reference)


@pytest.fixture
def finished_run(reference, tmp_path):
    """A copy of the reference run, as the directory that `evolve` uses."""
    return shutil.copytree(reference.directory, tmp_path / "run")


@pytest.fixture
def evolve(config, server, tmp_path):
    return lambda **options: evoproc.evolve(config, tmp_path / "run", hosts=[server.url], **options)


def test_twenty_kills_repeat_only_the_calls_in_flight(config, server, tmp_path, reference):
    directory = tmp_path / "run"
    for kill_index in sorted(random.Random(0).sample(range(reference.call_count), 20)):
        stored_count = count_stored_calls(directory)
        indices, request_count = itertools.count(stored_count), len(server.bodies)
        process = start_process(config, server, directory)

        def kill_at_index(body, process=process, indices=indices, kill_index=kill_index):
            if next(indices) >= kill_index:
                process.kill()

        server.fault = kill_at_index
        assert process.wait() == -signal.SIGKILL
        newly_stored_count = count_stored_calls(directory) - stored_count
        assert len(server.bodies) - request_count - newly_stored_count <= CONCURRENCY

    missing_count = reference.call_count - count_stored_calls(directory)
    server.fault, request_count = lambda body: None, len(server.bodies)
    assert start_process(config, server, directory).wait() == 0
    assert len(server.bodies) - request_count == missing_count
    assert load_state(directory) == reference.state


@pytest.mark.parametrize(("concurrency", "hash_seed"), [(1, "1"), (16, "2")])
def test_the_run_is_independent_of_concurrency_and_hash_seed(
    config, server, tmp_path, reference, concurrency, hash_seed
):
    process = start_process(config, server, tmp_path / "run", concurrency, PYTHONHASHSEED=hash_seed)
    assert process.wait() == 0
    assert load_state(tmp_path / "run") == reference.state
    assert len(server.answered) == reference.call_count


def test_repeating_a_moved_run_sends_no_request(evolve, server, finished_run, reference):
    evolve()
    assert not server.bodies
    assert load_state(finished_run) == reference.state


def test_a_repeated_run_has_no_newly_spent_calls(evolve, finished_run, reference):
    usage = evolve().summary["usage"]
    assert (usage["charged"]["calls"], usage["newly_spent"]["calls"]) == (reference.call_count, 0)


@pytest.mark.parametrize("model", ["ollama:fake", "openai:fake"])
def test_transient_failures_do_not_change_the_run(evolve, server, tmp_path, reference, model):
    rng, faults = random.Random(0), itertools.cycle(["reset", 429, 503, "half"] * 3 + ["timeout"])
    server.fault = lambda body: next(faults) if rng.random() < 0.2 else None
    evolve(model=model, timeout=1, concurrency=16)
    assert len(server.bodies) > 1.15 * reference.call_count
    assert load_state(tmp_path / "run")[:3] == reference.state[:3]  # call keys name the backend


@pytest.fixture
def blocked_process(config, server, tmp_path):
    """A process whose requests after the 30th get no reply, and the event that releases them."""
    is_blocked, release = threading.Event(), threading.Event()
    server.fault = lambda body: (
        len(server.bodies) > 30 and (is_blocked.set() or not release.wait(60))
    )
    process = start_process(config, server, tmp_path / "run")
    assert is_blocked.wait(60)
    yield process, release
    process.kill()
    process.wait()
    release.set()


def test_a_run_resumes_after_ctrl_c(blocked_process, evolve, tmp_path, reference):
    process, release = blocked_process
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 1
    release.set()
    evolve()
    assert load_state(tmp_path / "run") == reference.state


def test_an_active_run_can_be_read_but_not_written(blocked_process, evolve, tmp_path):
    assert "No question has been tested yet" in evoproc.report(tmp_path / "run").read_text()
    with pytest.raises(StoreError, match="in use by another"):
        evolve()


def test_a_run_resumes_after_a_full_disk(evolve, server, tmp_path, reference, monkeypatch):
    def connect_with_page_limit(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 40")  # SQLite then fails as on a full disk
        return connection

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="disk is full"):
        patch.setattr(sqlite3, "connect", connect_with_page_limit)
        evolve()
    assert server.answered
    evolve()
    assert load_state(tmp_path / "run") == reference.state


def test_concurrent_processes_share_one_cache(config, server, tmp_path, reference):
    cache = str(tmp_path / "cache")
    processes = [
        start_process(config, server, tmp_path / name, EVOPROC_CACHE=cache) for name in "ab"
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert load_state(tmp_path / "a") == load_state(tmp_path / "b") == reference.state


@pytest.mark.parametrize(("digest", "is_cached"), [("sha256:1", True), ("sha256:2", False)])
def test_cached_replies_are_reused_only_for_the_same_weights(
    evolve, server, tmp_path, reference, digest, is_cached
):
    shutil.copytree(reference.cache_directory, tmp_path / "cache")
    server.digest = digest
    assert set(evolve().calls.from_cache) == {is_cached}
    assert bool(server.bodies) != is_cached


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seed": 1}, "seed was 0, and is now 1"),
        ({"search": {"children": 2}}, "search > children was None, and is now 2"),
        ({"search": {"operators": {"mode": 0}}}, "search > operators was {}"),
        ({"budget": {"calls": 100}}, "it can be raised"),
    ],
)
def test_a_changed_config_is_refused(evolve, finished_run, reference, overrides, message):
    with pytest.raises(InputError, match=message):
        evolve(**overrides)
    assert load_state(finished_run) == reference.state


def test_changed_weights_are_refused(evolve, server, finished_run):
    server.digest = "sha256:2"
    with pytest.raises(InputError, match="model > identity was ollama:fake:latest@sha256:1"):
        evolve()


def test_changed_data_is_refused(evolve, tmp_path, finished_run):
    path = tmp_path / "test.jsonl"
    path.write_text(path.read_text().replace("#### 503", "#### 9"))
    with pytest.raises(InputError, match=r"data has changed \(in test\)"):
        evolve()


def test_a_raised_budget_repeats_no_call(evolve, server, finished_run, reference):
    calls = evolve(budget={"calls": 400}).calls
    request_counts = Counter(body for body, _ in server.answered)
    assert request_counts.total() == len(request_counts) == len(calls) - reference.call_count > 0


@pytest.mark.parametrize("name", ["notes.txt", "results.jsonl", "run.sqlite"])
def test_a_directory_with_other_content_is_not_modified(tmp_path, name):
    directory, content = tmp_path / "mine", "user data " * 20
    directory.mkdir()
    (directory / name).write_text(content)
    with pytest.raises(evoproc.EvoprocError):
        evoproc.evaluate("cot", make_sums(2), directory, model=Adder())
    assert {path.name: path.read_text() for path in directory.glob("[!.]*")} == {name: content}


def test_a_repeated_eval_parses_its_stored_replies_again(tmp_path, monkeypatch):
    model = Adder()
    benchmark = evoproc.load_benchmark(make_sums(3), split="test", check_golds=False)
    evoproc.evaluate("cot", benchmark, tmp_path / "run", model=model)
    monkeypatch.setattr("evoproc.procedure.extraction.read_number", lambda *_: -1)
    run = evoproc.evaluate("cot", benchmark, tmp_path / "run", model=model)
    assert set(run.results.prediction) == {-1}
    assert len(model.requests) == 3
