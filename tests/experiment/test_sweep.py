import html
import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.experiment import backends
from evoproc.experiment.grid import Grid
from evoproc.experiment.job import load_job
from tests.analysis.builders import make_search_config
from tests.fakes import Adder


@pytest.fixture
def run_sweep(config, cli, server, tmp_path):
    """Return a function that runs `evoproc sweep` into the directory `grid`."""

    def run(*flags, **axes):
        document = json.loads(config.read_text()) | {
            "hosts": [server.url],
            "budget": {"calls": 30},
            "test": {"baselines": ["cot"], "limit": 3, "curve": 0},
            "sweep": axes,
        }
        (path := config.with_name("grid.json")).write_text(json.dumps(document))
        return cli("sweep", path, "--out", tmp_path / "grid", *flags)

    return run


@pytest.fixture
def list_reported_cells(monkeypatch):
    """Return a function that gives the cells of the last sweep report, which is not drawn."""
    reports = []
    monkeypatch.setattr(
        "evoproc.experiment.sweep.write_report", lambda runs, *_, **__: reports.append(runs)
    )
    return lambda: sorted(run.folder.name for run in reports[-1])


def test_a_dry_run_calls_no_model(run_sweep, server):
    assert "total" in run_sweep("--dry-run", seed=[0, 1]).stdout
    assert not server.bodies


def test_a_repeated_sweep_prints_the_same_and_calls_no_model(
    run_sweep, server, list_reported_cells
):
    axes = {"search.strategy": ["race", "genetic"]}
    output = run_sweep(**axes).stdout
    server.bodies.clear()
    assert "best [genetic]" in output
    assert (run_sweep(**axes).stdout, server.bodies) == (output, [])


def test_a_new_value_runs_only_its_cells(tmp_path, list_reported_cells):
    evoproc.sweep(make_search_config(sweep={"seed": [0]}), tmp_path)
    runs = evoproc.sweep(make_search_config(sweep={"seed": [0, 1]}), tmp_path).runs.values()
    assert [bool(run.meta["usage"]["newly_spent"]["calls"]) for run in runs] == [False, True]


def test_the_last_curve_point_is_the_champions_mean(tmp_path, list_reported_cells):
    config = make_search_config(test={"baselines": []}, sweep={"seed": [0, 1]})
    comparison = evoproc.compare(evoproc.sweep(config, tmp_path).folder)
    assert comparison.curve_points[-1]["accuracy"] == pytest.approx(comparison.methods.accuracy[0])


def test_a_curve_is_scored_only_after_the_search(tmp_path):
    config = make_search_config(budget={"calls": 100}, test={"baselines": [], "curve": 4})
    run = evoproc.evolve(config, tmp_path)
    prompts = (request.messages[-1][1] for request in config["model"].requests)
    is_test = [bool(re.search(r"What is 50\d", prompt)) for prompt in prompts]
    assert len(run.summary["curve"]) > 1
    assert is_test == sorted(is_test)


def test_a_failed_cell_exits_with_1_and_the_others_finish(run_sweep, list_reported_cells):
    result = run_sweep(model={"absent": "ollama:absent", "fake": "ollama:fake"})
    assert "ollama pull absent" in result.stderr
    assert (result.exit_code, list_reported_cells()) == (1, ["model=fake"])


def test_an_unexpected_exception_stops_only_its_cell(tmp_path, list_reported_cells):
    def raise_error(request, mode):
        raise ZeroDivisionError("a bug")

    axes = {"model": {"broken": Adder(raise_error), "sound": Adder()}}
    sweep = evoproc.sweep(make_search_config(sweep=axes), tmp_path)
    assert "a bug" in sweep.failures["model=broken"]
    assert list_reported_cells() == ["model=sound"]
    assert "The cell model=broken failed, and is left out." in evoproc.compare(tmp_path).notes


def test_the_report_keeps_the_cells_of_an_earlier_config(tmp_path, list_reported_cells):
    evoproc.sweep(make_search_config(sweep={"seed": [0, 1]}), tmp_path)
    changed = make_search_config(search={"racing": False}, sweep={"seed": [1, 2]})
    assert list(evoproc.sweep(changed, tmp_path).failures) == ["seed=1"]
    assert list_reported_cells() == ["seed=0", "seed=1", "seed=2"]


def test_the_report_has_the_cells_of_concurrent_sweeps(tmp_path, list_reported_cells):
    configs = [make_search_config(sweep={"seed": [seed]}) for seed in (0, 1)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(evoproc.sweep, configs, [tmp_path / "grid"] * 2))
    assert list_reported_cells() == ["seed=0", "seed=1"]


def test_the_report_repeats_the_sweep_with_one_command(
    run_sweep, cli, server, tmp_path, monkeypatch
):
    run_sweep("--task", "Add.", ablation={"full": {}, "no-racing": {"search.racing": False}})
    page = (tmp_path / "grid" / "report.html").read_text()
    config, command = map(
        html.unescape, re.findall(r'"(?:config|command)">(.*?)</pre>', page, re.S)
    )
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    (tmp_path / "other" / "repeat.yaml").write_text(config)
    cli(*shlex.split(command)[1:], "--host", server.url)
    original, repeated = (evoproc.compare(path) for path in (tmp_path / "grid", "runs/repeat"))
    assert repeated.scores == original.scores
    assert repeated.runs[1].meta["manifest"] == original.runs[1].meta["manifest"]


def test_each_model_variant_uses_its_own_host(run_sweep, serve, server, list_reported_cells):
    other_server = serve()
    other_server.name = "other"
    run_sweep(model={"a": "fake", "b": {"model": "other", "hosts": [other_server.url]}})
    models = [{body["model"].split(":")[0] for body in s.bodies} for s in (server, other_server)]
    assert models == [{"fake"}, {"other"}]


@pytest.fixture
def opened_models(monkeypatch):
    names, connect = [], backends.connect_model

    def record_connection(model, settings):
        names.append(model)
        return connect(model, settings)

    monkeypatch.setattr(backends, "connect_model", record_connection)
    return names


def test_each_model_is_opened_once(run_sweep, opened_models, list_reported_cells):
    run_sweep(seed=[0, 1], model=["ollama:fake", "openai:fake"])
    assert opened_models == ["ollama:fake", "openai:fake"]


def test_an_unknown_key_is_found_before_any_model_is_opened(run_sweep, opened_models):
    assert "did you mean 'seed'" in run_sweep(sede=[1]).stderr
    assert not opened_models


def test_a_sweep_over_model_calls_one_model_in_each_cell(tmp_path, list_reported_cells):
    models = {name: Adder(salt=name) for name in ("small", "large")}
    for name, model in models.items():
        model.identity = name
    config = make_search_config(models=models, sweep={"model": list(models)})
    runs = evoproc.sweep(config, tmp_path / "grid").runs.values()
    assert [set(run.calls.model) for run in runs] == [{"small"}, {"large"}]


def expand_configs(overrides=None, **document):
    return [cell.config for cell in Grid(document, None, overrides).build_cells()]


def test_an_isolated_model_keeps_its_proposer():
    models = {"small": "ollama:a", "large": {"model": "ollama:b", "max_tokens": 77}}
    document = make_search_config(models=models, proposer="large", sweep={"model": ["small"]})
    config = load_job(expand_configs(**document)[0], {}, quiet=True).config
    assert (config.names, config.resolve_proposer_entry().max_tokens) == (["small"], 77)


def test_a_variant_that_lists_models_may_mix_them():
    variant = {"model": "a", "models": {"a": "ollama:a", "b": "ollama:b"}}
    assert list(expand_configs(sweep={"setup": {"both": variant}})[0]["models"]) == ["a", "b"]


def test_a_variant_with_its_own_host_does_not_inherit_the_api_key():
    axes = {"model": ["openai:a", {"model": "openai:b", "host": "https://b.example"}]}
    configs = expand_configs(hosts=["https://a.example"], api_key_env="A_KEY", sweep=axes)
    assert [config.get("api_key_env") for config in configs] == ["A_KEY", None]


@pytest.mark.parametrize(
    "axes",
    [
        {"ablation": {"full": None, "no-racing": {"search.racing": False}}},
        {"ablation": {"full": {}, "no-racing": {"search": {"racing": False}}}},
        {"search": {"full": {}, "no-racing": {"racing": False}}},
    ],
)
def test_a_named_variant_changes_only_its_keys(axes):
    configs = expand_configs(search={"block": 2}, sweep=axes)
    assert [config["search"] for config in configs] == [{"block": 2}, {"block": 2, "racing": False}]


def test_paths_in_a_variant_are_relative_to_the_config(tmp_path):
    (cell,) = Grid({"sweep": {"data": {"a": {"benchmark.train": "a.csv"}}}}, tmp_path).build_cells()
    assert cell.config["benchmark"] == {"train": tmp_path / "a.csv"}


@pytest.mark.parametrize(
    ("axes", "overrides", "message"),
    [
        ({"seed": 3}, {}, "list of values"),
        ({"search": {"racing": [True, False]}}, {}, "search.racing: "),
        ({"seed": [0], "setup": {"a": {"seed": 1}}}, {}, "both `seed` and `setup`"),
        ({"budget.calls": [50, 99]}, {"budget": {"calls": 9}}, "is swept"),
        ({"model": {"a": {"model": "a", "host": "x"}}}, {"hosts": ["y"]}, "is swept"),
    ],
)
def test_an_ambiguous_sweep_is_refused(axes, overrides, message):
    with pytest.raises(InputError, match=message):
        expand_configs(overrides, sweep=axes)


@pytest.mark.parametrize("make_axis", [list, lambda values: dict.fromkeys(values, "m")])
def test_different_values_get_different_safe_directory_names(make_axis):
    axis = make_axis(["a/b", "a_b", "A_B", "../..", "x" * 300])
    names = {cell.name.lower() for cell in Grid({"sweep": {"model": axis}}).build_cells()}
    assert len([name for name in names if "/" not in name and len(name) < 100]) == 5
