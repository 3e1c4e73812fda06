"""Notices reach summary.json, the printed summary and the report."""

import html
import json

import pytest

import evoproc
from evoproc.cli.output import print_run
from evoproc.common.notices import collect_notices, count_notice, report_notice
from evoproc.experiment.grid import Grid
from tests.experiment.test_code_digest import make_closure
from tests.fakes import Adder, make_sums
from tests.tasks.test_data_notices import modified_gsm8k  # noqa: F401


class ReportingModel(Adder):
    def complete(self, request):
        report_notice("odd_server", "The server is <odd>.")
        count_notice("odd_replies", str(request.messages), "{count} replies were odd.")
        return super().complete(request)


@pytest.mark.report
def test_notices_are_in_every_output_of_a_repeated_run(tmp_path, capsys):
    for _ in range(2):
        run = evoproc.evaluate("cot", make_sums(3), tmp_path / "run", model=ReportingModel())
    print_run(run)
    outputs = [
        str(json.loads((run.folder / "summary.json").read_text())["warnings"]),
        capsys.readouterr().err,
        (run.folder / "report.html").read_text(),
    ]
    assert all("3 replies were odd." in output for output in outputs)
    assert html.escape("The server is <odd>.") in outputs[2]


def test_a_column_that_is_not_shown_is_in_the_summary(tmp_path):
    rows = [
        row | {"background": f"A long text that the question needs, number {index}. " * 9}
        for index, row in enumerate(make_sums(3))
    ]
    run = evoproc.evaluate(
        "cot", evoproc.load_benchmark(rows, split="test"), tmp_path / "run", model=Adder()
    )
    assert "background" in " ".join(run.summary["warnings"])


def test_a_modified_benchmark_file_is_in_the_summary(modified_gsm8k, tmp_path):  # noqa: F811
    summary = evoproc.evaluate("cot", modified_gsm8k, tmp_path / "run", model=Adder()).summary
    assert summary["benchmark"] == "gsm8k (modified)"
    assert "modified_data" in [notice["kind"] for notice in summary["notices"]]


def test_a_model_with_no_price_is_in_the_summary(tmp_path):
    models = {"a": {"model": Adder(), "price": {"input": 1, "output": 1}}, "b": {"model": Adder()}}
    run = evoproc.evaluate("cot", make_sums(2), tmp_path / "run", models=models)
    assert "b has no price" in " ".join(run.summary["warnings"])


def test_compare_prints_the_warnings_of_each_run(cli, tmp_path):
    for name, model in {"odd": ReportingModel(), "plain": Adder()}.items():
        evoproc.evaluate("cot", make_sums(3), tmp_path / name, model=model)
    result = cli("compare", tmp_path / "odd", tmp_path / "plain")
    assert "warning: odd: 3 replies were odd." in result.stderr


def test_compare_does_not_pair_runs_of_two_versions_of_a_scorer(tmp_path):
    for name, tolerance in {"a": 1, "b": 2}.items():
        benchmark = evoproc.load_benchmark(
            make_sums(3), split="test", scorer=make_closure(tolerance)
        )
        evoproc.evaluate("cot", benchmark, tmp_path / name, model=Adder())
    assert "their scorers differ" in " ".join(evoproc.compare(tmp_path / "a", tmp_path / "b").notes)


def test_a_notice_is_logged_once_for_each_command(monkeypatch):
    logged = []
    monkeypatch.setattr("evoproc.common.notices.log.warning", lambda *args: logged.append(args))
    with collect_notices():
        report_notice("odd_server", "The server is odd.")
        report_notice("odd_server", "The server is odd.")
    assert len(logged) == 1


@pytest.fixture
def sweep_directory(compute_once, config, server):
    def run_sweep(directory):
        write_sweep_config(config, server.url)
        assert evoproc.sweep(config, directory).runs
        return directory

    return compute_once(run_sweep)


def write_sweep_config(config, host):
    """Make `config` a sweep of two models, one of which `host` does not serve."""
    document = json.loads(config.read_text()) | {"budget": {"calls": 100}, "model": "one"}
    document["test"] = {"baselines": [], "curve": 0, "limit": 2}
    document["sweep"] = {
        "models": [
            {"one": {"model": f"ollama:{name}", "hosts": [host]}} for name in ("fake", "absent")
        ]
    }
    config.write_text(json.dumps(document))


@pytest.mark.report
def test_a_sweep_reports_its_failed_cell(sweep_directory):
    assert "failed, and is left out" in (sweep_directory / "report.html").read_text()


@pytest.mark.report
def test_a_sweep_writes_no_host(sweep_directory):
    for path in sweep_directory.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        assert b"127.0.0.1" not in content + path.name.encode(), path


@pytest.mark.parametrize(
    "axes",
    [
        {"hosts": ["http://gpu1", "http://gpu2"]},
        {"models.a.host": ["http://gpu1", "http://gpu2"]},
        {"proposer": [{"model": "m", "hosts": [host]} for host in ("http://gpu1", "http://gpu2")]},
    ],
)
def test_cells_that_differ_only_in_hosts_have_distinct_names_without_them(axes):
    names = {cell.name for cell in Grid({"sweep": axes}).build_cells()}
    assert len(names) == 2
    assert "gpu" not in str(names)
