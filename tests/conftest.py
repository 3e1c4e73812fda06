import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from evoproc.cli.main import main
from evoproc.common.files import get_cache_directory, write_jsonl
from tests.fakes import Adder, Server, bypass_sandbox_for_sums, make_worked_sums

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

_USER_CACHE_DIRECTORY = get_cache_directory()


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("EVOPROC_CACHE", str(tmp_path / "cache"))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OLLAMA_API_KEY", "OLLAMA_HOST"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def skip_report_unless_marked(request, monkeypatch):
    """Drawing the charts takes longer than most tests' whole runs."""
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr("evoproc.analysis.exports.report", lambda run: None)


@pytest.fixture(autouse=True)
def skip_sandbox_for_fake_sums(monkeypatch):
    bypass_sandbox_for_sums(monkeypatch)


@pytest.fixture
def saved(tmp_path):
    def save_file(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save_file


@pytest.fixture(scope="session")
def users_cache():
    """Where converted models are kept between test runs."""
    return _USER_CACHE_DIRECTORY


@pytest.fixture(scope="session")
def absent():
    """Skips a test that lacks a program or library, or fails it if CI requires them."""
    return pytest.fail if os.environ.get("EVOPROC_REQUIRE_BACKENDS") else pytest.skip


@pytest.fixture(scope="session")
def data():
    directory = os.environ.get("EVOPROC_DATA")
    if not directory or not Path(directory, "gsm8k").is_dir():
        pytest.skip("set EVOPROC_DATA to a directory with the published benchmarks")
    return Path(directory)


@pytest.fixture
def serve():
    servers = []

    def start_server(model=None):
        servers.append(Server(model or Adder()))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


@pytest.fixture
def config(tmp_path):
    """A small search on sums, as a file beside its data."""
    write_jsonl(tmp_path / "train.jsonl", make_worked_sums(80))
    write_jsonl(tmp_path / "test.jsonl", make_worked_sums(10, start=500))
    document = {"benchmark": {"train": "train.jsonl", "test": "test.jsonl"}, "model": "ollama:fake"}
    (tmp_path / "config.json").write_text(json.dumps(document | {"budget": {"calls": 190}}))
    return tmp_path / "config.json"
