"""The manual's examples run, against a fake Ollama."""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

import evoproc
from evoproc.cli.main import main
from evoproc.experiment.config import Config
from tests.fakes import Adder, make_worked_sums

ROOT = Path(__file__).parents[1]
PAGES = "tutorial own-task sweeps procedures data search per-problem backends soe comparing".split()
PAGES += ["models", "workflows", "own-procedure", "explain", "classification", "sandbox", "arc"]


def list_code_blocks(page):
    return re.findall(
        r"^```(\w+) ?(.*?)\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text(), re.S | re.M
    )


def test_examples_run_in_reading_order(cli, serve, tmp_path, monkeypatch):
    server = serve(Adder(lambda request, mode: 1 if mode == "program" else 0.6))
    server.name = "gemma3"
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    hosted = serve(Adder(lambda request, mode: 1))
    hosted.pages = {"/v1/models": {"data": [{"id": "large"}]}}
    monkeypatch.setenv("OPENAI_BASE_URL", f"{hosted.url}/v1")
    monkeypatch.chdir(tmp_path)
    for name, rows in {
        "train.csv": make_worked_sums(40),
        "test.csv": make_worked_sums(10, start=100),
    }.items():
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([("question", "answer"), *(row.values() for row in rows)])
    for page in PAGES:
        for language, note, text in list_code_blocks(page):
            if note.startswith("file="):
                Path(note.removeprefix("file=")).write_text(text)
            elif language == "yaml":
                Config.parse(yaml.safe_load(text), page)
            elif language == "sh":
                for line in text.splitlines():
                    result = cli(*shlex.split(line)[1:])
                    assert result.exit_code == 0, (line, result.output)
        scripts = [text for *heading, text in list_code_blocks(page) if heading == ["python", ""]]
        if code := "".join(scripts):
            subprocess.run([sys.executable, "-c", code], check=True)
    assert not evoproc.check("add.json")


def test_the_reference_has_every_key_with_its_default():
    (documented,) = (
        yaml.safe_load(text) for _, note, text in list_code_blocks("reference") if note == "config"
    )
    defaults = Config(benchmark="gsm8k").model_dump(mode="json")
    assert documented == defaults | {"budget": {"tokens": 1_000_000}}


def test_the_reference_has_every_command():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in main.commands if f"| `{name}" not in reference] == []


def test_links_lead_to_files_and_headings():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], (
                page.name,
                anchor,
            )


def test_the_shipped_configs_are_valid():
    files = list((ROOT / "configs").glob("*.yaml"))
    assert files
    assert all(
        Config.parse(yaml.safe_load(file.read_text()), file).benchmark in file.stem
        for file in files
    )
