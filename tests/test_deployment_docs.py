"""The examples of the pages on scripts, serving and GPU servers, against fake model servers."""

import re
import shlex
import time
from pathlib import Path

import pytest
import yaml

from evoproc.common.files import write_jsonl
from tests.fakes import Adder, BlockingModel, make_worked_sums
from tests.services import run_serve_command

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def read_blocks(page, info_string):
    text = (DOCS_DIRECTORY / f"{page}.md").read_text()
    return re.findall(rf"^```{re.escape(info_string)}\n(.*?)^```", text, re.S | re.M)


def list_commented_outputs(code):
    return re.findall(r"print\(.*\)  # (.*)", code)


@pytest.fixture
def ollama(serve, tmp_path, monkeypatch):
    server = serve(Adder(lambda *_: 1))
    server.name = "gemma3"
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    monkeypatch.chdir(tmp_path)
    return server


def test_script_examples_print_their_commented_outputs(ollama, capsys):
    Path("adder.yaml").write_text(*read_blocks("scripts", "yaml file=adder.yaml"))
    code = "".join(read_blocks("scripts", "python"))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == list_commented_outputs(code)


def test_client_example_prints_its_commented_outputs(ollama, capsys):
    (command,), (code,) = read_blocks("serving", "bash"), read_blocks("serving", "python client")
    with run_serve_command(*shlex.split(command)[2:]) as (url, _):
        exec(code.replace("http://127.0.0.1:8000/v1", url), {})
    assert capsys.readouterr().out.splitlines() == list_commented_outputs(code)


class BatchingModel(BlockingModel):
    """Holds its replies while requests keep arriving, so that the peak ignores the CPU's speed."""

    def wait_for_release(self):
        previous_count = 0
        while self.active_count > previous_count:
            previous_count = self.active_count
            time.sleep(0.3)


@pytest.mark.parametrize("name", ["vllm", "ollama"])
def test_gpu_example_fills_its_concurrency(ollama, cli, name):
    """The fake server ends the search once `concurrency` requests have been in flight."""
    (text,) = read_blocks("gpu", f"yaml file={name}.yaml")
    config = yaml.safe_load(text)
    ollama.model = model = BatchingModel()
    entry = {"id": config["model"].partition(":")[2], "owned_by": "vllm", "max_model_len": 8192}
    ollama.pages["/v1/models"] = {"data": [entry]}
    ollama.fault = lambda body: (402, {}) if model.peak_count >= config["concurrency"] else None
    write_jsonl(Path("train.jsonl"), make_worked_sums(400))
    write_jsonl(Path("test.jsonl"), make_worked_sums(1, start=500))
    config |= {"benchmark": {"train": "train.jsonl", "test": "test.jsonl"}, "hosts": ollama.url}
    Path(f"{name}.yaml").write_text(yaml.safe_dump(config))
    for line in "".join(read_blocks("gpu", "bash")).splitlines():
        if f"{name}.yaml" in line:
            cli(*shlex.split(line)[1:])
    assert model.peak_count == config["concurrency"]
