"""Several models in one run, and their prices."""

import json
import re
import subprocess
import sys
import threading
import time

import pytest

import evoproc
from evoproc import Completion
from evoproc.cli.output import print_run
from evoproc.common.errors import InputError
from evoproc.evaluation.cost import Cost
from evoproc.experiment.model_settings import ModelSettings
from evoproc.search.candidate import Summary
from evoproc.search.ensemble.escalation import generate_escalations
from evoproc.tasks.baselines import build_answer_step
from tests.fakes import (
    Adder,
    BlockingModel,
    ScriptedQuery,
    bypass_sandbox_for_sums,
    make_procedure,
    make_step,
    make_sums,
    run_on_plain_soe,
)
from tests.search.helpers import make_candidate, run_short_search

CHEAP, EXPENSIVE = {"input": 0.1, "output": 0.4}, {"input": 5, "output": 20}
TWO_MODELS = make_procedure(
    make_step("Think.", "problem_text", "notes", mode="prose", model="small"),
    make_step("Answer.", "problem_text notes", "final_answer", model="large"),
)
SAME_PROMPT = make_procedure(
    make_step("Solve.", "problem_text", "small:answer", model="small"),
    make_step("Solve.", "problem_text", "large:answer", model="large"),
    make_step("", "small large", "final_answer", mode="vote"),
)


def make_two_models(small=0.75, large=0.97):
    return {
        "small": {"model": Adder(lambda *_: small), "price": CHEAP},
        "large": {"model": Adder(lambda *_: large, salt=1), "price": EXPENSIVE},
    }


@pytest.fixture(scope="module")
def priced_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("EVOPROC_CACHE", str(tmp_path_factory.mktemp("cache")))
        bypass_sandbox_for_sums(monkeypatch)
        return run_short_search(
            tmp_path_factory.mktemp("run"),
            None,
            budget={"dollars": 12, "calls": 1500},
            test_count=200,
            models=make_two_models(small=0.85),
            test={"baselines": [], "front": True},
        )


def compute_means(run, column):
    return run.results.groupby("procedure")[column].mean()


def test_the_champion_is_about_as_accurate_as_the_expensive_model(priced_run):
    scores = compute_means(priced_run, "score")
    assert scores["best"] > scores["large alone"] - 0.03 > scores["small alone"]


def test_the_champion_costs_under_a_third_of_the_expensive_model(priced_run):
    costs = compute_means(priced_run, "cost")
    assert costs["best"] < costs["large alone"] / 3


def test_the_front_is_tested(priced_run):
    assert "front 2" in set(priced_run.results.procedure)


def test_the_champion_names_the_model_of_every_step(priced_run):
    assert None not in priced_run.best.models


def test_the_printed_summary_compares_prices(priced_run, capsys):
    print_run(priced_run)
    assert re.search("large alone.*% of its price", capsys.readouterr().out, re.S)


def test_the_report_shows_dollars(priced_run):
    assert "dollars per 1,000 questions" in (priced_run.folder / "report.html").read_text()


def test_the_champion_stays_within_the_cost_cap(tmp_path):
    search = {"max_dollars_per_question": 0.00005, "operators": {"model": 20}}
    run = run_short_search(tmp_path, None, models=make_two_models(small=0.3), search=search)
    assert run.results.query("procedure == 'best'").cost.mean() < 0.00006
    assert 0 in set(run.candidates.query("fate == 'over cost cap'").train_n)


class FixedUsageModel:
    def complete(self, request):
        return Completion("Answer: 3", 1000, 100, cached_tokens=800)


def evaluate_at_price(directory, price):
    return evoproc.evaluate("cot", make_sums(2), directory, model=FixedUsageModel(), price=price)


def test_cost_is_the_reported_tokens_at_the_models_price(tmp_path):
    run = evaluate_at_price(tmp_path / "run", {"input": 2, "cached": 0.5, "output": 10})
    assert run.results.cost.tolist() == pytest.approx([(200 * 2 + 800 * 0.5 + 100 * 10) / 1e6] * 2)


def test_cost_is_null_without_a_price(tmp_path):
    assert evaluate_at_price(tmp_path / "run", None).results.cost.isna().all()


def test_a_run_does_not_resume_at_another_price(tmp_path):
    evaluate_at_price(tmp_path / "run", {"input": 2, "output": 10})
    with pytest.raises(InputError, match="price > input was 2"):
        evaluate_at_price(tmp_path / "run", {"input": 3, "output": 10})


def test_a_dollar_limit_needs_every_price(config):
    models = {"small": {"model": "a", "price": CHEAP}, "large": "b"}
    with pytest.raises(InputError, match="large has none"):
        evoproc.estimate_evolution(config, models=models, model="small", budget={"dollars": 1})


@pytest.fixture
def priced_config(config):
    models = {"small": {"model": "a", "price": CHEAP}, "large": {"model": "b", "price": EXPENSIVE}}
    overrides = {"models": models, "model": "small", "budget": {"dollars": 2}}
    config.write_text(json.dumps(json.loads(config.read_text()) | overrides))
    return config


def test_the_estimate_stays_within_the_dollar_limit(priced_config):
    estimate = evoproc.estimate_evolution(priced_config)
    assert estimate["search"]["dollars"] < estimate["total"]["max_dollars"] == 2


def test_a_dry_run_prints_dollars(priced_config, cli):
    assert "dollars" in cli("evolve", priced_config, "--dry-run").output


def test_the_dollar_limit_holds_across_kills(config, serve, tmp_path):
    """The server bills every request that it takes, even if its client has been killed."""
    billed, lock = [], threading.Lock()

    class BillingModel(Adder):
        def complete(self, request):
            reply = super().complete(request)
            with lock:
                billed.append((reply.prompt_tokens + 100) / 1e6)
            time.sleep(0.02)
            return Completion(reply.text, reply.prompt_tokens, 100)

    server = serve(BillingModel())
    document = json.loads(config.read_text()) | {
        "price": {"input": 1, "output": 1},
        "max_tokens": 100,
    }
    document |= {"budget": {"dollars": 0.04}, "hosts": [server.url], "concurrency": 16}
    config.write_text(json.dumps(document | {"test": {"baselines": [], "limit": 1}}))
    command = [sys.executable, "-m", "evoproc", "evolve", config, "--out", tmp_path / "run"]
    for calls in (30, 70, 110):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while len(billed) < calls and process.poll() is None:
                time.sleep(0.002)
            process.kill()
    run = evoproc.evolve(config, tmp_path / "run")
    usage = run.summary["usage"]
    assert usage["charged"]["dollars"] < sum(billed) <= usage["billed"]["dollars"] <= 0.04


def test_each_model_has_its_own_concurrency(tmp_path):
    small, large = BlockingModel(delay=0.01), BlockingModel(delay=0.01)
    models = {
        "small": {"model": small, "concurrency": 4},
        "large": {"model": large, "concurrency": 1},
    }
    evoproc.evaluate(SAME_PROMPT, make_sums(12), tmp_path, models=models)
    assert large.peak_count == 1 < small.peak_count


def test_models_share_no_replies(tmp_path):
    models = {"small": Adder(), "large": Adder()}
    evoproc.evaluate(SAME_PROMPT, make_sums(3), tmp_path, models=models)
    assert [len(model.requests) for model in models.values()] == [3, 3]


@pytest.mark.parametrize("interface", ["cli", "runner", "soe"])
def test_each_step_reaches_the_model_that_it_names(serve, saved, cli, interface):
    servers = {"small": serve(Adder(lambda *_: 1)), "large": serve(Adder(lambda *_: 1))}
    servers["large"].digest = "sha256:2"
    models = {name: {"model": "ollama:fake", "hosts": servers[name].url} for name in servers}
    path = saved("config.json", json.dumps({"benchmark": "gsm8k", "models": models}))
    champion, question = saved("best.json", json.dumps(TWO_MODELS)), "What is 2 plus 3?"
    if interface == "cli":
        output = cli("solve", champion, question, "--models", path).output
    elif interface == "runner":
        state = evoproc.run_steps_stateful_minimal(champion, question, "gsm", "small", models=path)
        output = json.dumps(state)
    else:
        config = evoproc.compile_procedure(champion)
        output = json.dumps(run_on_plain_soe(config, question, "small", models=models))
    assert '"final_answer": "5"' in output
    assert [len(server.bodies) for server in servers.values()] == [1, 1]


def test_a_query_fn_gets_each_steps_model_name():
    query_fn = ScriptedQuery("Five.", {"final_answer": "5", "final_answer_numerical": 5})
    evoproc.run_steps_stateful_minimal(TWO_MODELS, "q", "gsm", "small", query_fn=query_fn)
    assert [model for _, model, *_ in query_fn.calls] == ["small", "large"]


def test_a_missing_model_is_an_error_before_any_call(tmp_path):
    model = Adder()
    for run in (
        lambda: evoproc.solve(TWO_MODELS, "q", models={"small": model}),
        lambda: evoproc.run_steps_stateful_minimal(
            TWO_MODELS, "q", "gsm", "small", models={"small": model}
        ),
        lambda: run_on_plain_soe(
            evoproc.compile_procedure(TWO_MODELS), "q", model, models={"small": model}
        ),
        lambda: run_short_search(tmp_path, None, models={"small": model}, start=[TWO_MODELS]),
    ):
        with pytest.raises((InputError, RuntimeError), match="'large', which is not in `models`"):
            run()
    assert not model.requests


@pytest.fixture
def settings():
    models = {"a": "ollama:a", "b": "ollama:b", "c": "openai:c"}
    return ModelSettings(models=models, hosts=["http://gpu"], timeout=5, price=CHEAP)


def test_top_level_hosts_reach_only_models_on_the_default_backend(settings):
    hosts = [settings.get_entry(name).hosts for name in "abc"]
    assert hosts == [("http://gpu",), ("http://gpu",), ()]


def test_top_level_timeout_reaches_every_model(settings):
    assert {settings.get_entry(name).timeout for name in "abc"} == {5}


def test_top_level_price_reaches_only_the_default_model(settings):
    assert settings.unpriced == ["b", "c"]


def test_direct_answers_of_one_cheap_model_cannot_end_a_cascade_by_agreeing():
    def make_voter(mode, model, dollars, accuracy):
        candidate = make_candidate("1")
        candidate.procedure = evoproc.Procedure(
            steps=(build_answer_step("Solve.", mode=mode, model=model),)
        )
        candidate.summary, candidate.estimated_accuracy = (
            Summary(1, 1, Cost(1, 1, dollars)),
            accuracy,
        )
        return candidate

    direct, reworded, prose = (
        make_voter(mode, "small", 1, 0.5) for mode in ("json", "json", "prose")
    )
    large = make_voter("json", "large", 9, 0.9)
    voters = [direct, reworded, prose, large]
    escalations = generate_escalations(voters, lambda voter: voter.estimated_accuracy)
    assert list(escalations) == [((direct, prose, large), 2)]
