import re
import time
from dataclasses import replace
from unittest.mock import patch

import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.common.seeds import derive_rng
from evoproc.search.operators.context import replace_step
from evoproc.search.operators.registry import OPERATORS
from evoproc.search.plan import plan_search
from evoproc.search.settings import SearchSettings
from evoproc.tasks.baselines import build_cot
from tests.fakes import Adder, make_sums, make_worked_sums
from tests.search.helpers import list_search_requests, run_short_search


def test_it_finds_a_planted_structure(tmp_path):
    """The model is reliable only as a program after a preparation. Each half helps a little."""

    def get_accuracy(request, mode):
        prepared = bool(re.search(r"\n(facts|plan|background|notes)\w*: ", request.messages[-1][1]))
        is_program = mode == "program"
        return 0.15 + 0.25 * is_program + 0.2 * prepared + 0.38 * (is_program and prepared)

    def is_found(seed):
        search = {"block": 4, "questions": 24, "recombination": False}
        best = run_short_search(
            tmp_path / str(seed), Adder(get_accuracy, seed), 1200, 1, seed=seed, search=search
        ).best
        programs = [step for step in best.steps if step.mode in ("program", "python")]
        return any(len(step.inputs) > 1 for step in programs)

    assert sum(map(is_found, range(10))) >= 9


def score_randomly(prediction, gold):
    return derive_rng(prediction, gold).random()


@pytest.mark.parametrize(("scorer", "wrong_answers"), [(None, 1), (score_randomly, 999)])
def test_it_claims_no_gain_on_noise(tmp_path, scorer, wrong_answers):
    """No edit helps, and no vote does."""

    def run_paired_test(seed):
        model = Adder(lambda *_: 0 if scorer else 0.5, seed, wrong_answers)
        run = run_short_search(tmp_path / str(seed), model, 150, 40, seed=seed, scorer=scorer)
        return evoproc.compare(run).tests[0]

    tests = [run_paired_test(seed) for seed in range(20)]
    assert sum(test["p_value"] < 0.05 and test["difference"] > 0 for test in tests) <= 2
    assert sum(not test["same_procedure"] for test in tests) >= 5


def test_the_initial_populations_vote_wins_within_the_cost_cap_before_any_child(tmp_path):
    search = {"max_calls_per_question": 4.5, "generations": 1}
    run = run_short_search(tmp_path / "a", Adder(lambda *_: 0.55), 900, 100, search=search)
    assert run.best.steps[-1].mode == "vote"
    scores = evoproc.compare(run).procedures.set_index("procedure")
    assert scores.accuracy["best"] > scores.accuracy["cot"] + 0.15
    assert run.candidates.query("fate == 'champion'").calls_per_question.item() <= 4.5


def test_the_initial_population_has_every_mode_and_demo_style():
    benchmark = evoproc.load_benchmark({"train": make_worked_sums(160), "test": make_sums(1, 1000)})
    plan = plan_search(benchmark, [], [build_cot()], SearchSettings(), seed=0)
    initial_steps = [procedure.steps[0] for procedure in plan.baselines + plan.initial_population]
    replies = [demo.reply for step in initial_steps for demo in step.demos]
    assert {step.mode for step in initial_steps} == {"json", "prose", "program", "python"}
    assert all(any(map(re.compile(style).match, replies)) for style in ("The sum", r"answer = \d"))


def test_twelve_hundred_calls_score_twenty_children(tmp_path):
    table = run_short_search(tmp_path / "a", Adder(lambda *_: 0.4), 1200, 1).candidates
    assert table.query("train_n > 0").operator.isin(OPERATORS).sum() >= 20
    assert not table.validation_n.any()


def test_a_large_budget_keeps_a_share_for_validation(tmp_path, monkeypatch):
    monkeypatch.setattr("evoproc.search.loop._MIN_VALIDATION_CALLS", 100)
    benchmark = {
        "train": make_worked_sums(60),
        "validation": make_sums(8, 200),
        "test": make_sums(1, 1000),
    }
    run = run_short_search(tmp_path / "a", Adder(), 800, benchmark=benchmark)
    assert set(run.candidates.query("fate in ['finalist', 'champion']").validation_n) == {8}
    assert run.meta["search_charged"]["calls"] <= 800


@pytest.fixture
def race_result(tmp_path):
    model = Adder(lambda request, mode: 0 if mode == "json" else 0.7)
    return run_short_search(tmp_path / "a", model, search={"operators": {"trace-demos": 20}}), model


def test_the_race_prunes_weak_candidates_early(race_result):
    table = race_result[0].candidates
    assert table.fate[2] == "lost race"
    assert table.train_n[2] < table.train_n.max() / 2


def test_no_test_question_is_asked_before_the_search_ends(race_result):
    _, model = race_result
    requests = list_search_requests(model)
    assert model.requests[: len(requests)] == requests != model.requests


def test_no_candidate_is_scored_on_its_own_demos(race_result):
    run, _ = race_result
    assert "trace-demos" in set(run.candidates.operator)
    for key, procedure in run.procedures.items():
        shown = {demo.inputs.get("problem_text") for demo in procedure.demos}
        assert not shown & {row["question"] for row in run.rollouts(key)}


def test_a_weak_kind_gets_a_bootstrapped_child_before_it_is_pruned(tmp_path):
    def get_accuracy(request, mode):
        replies = [text for role, text in request.messages if role == "assistant"]
        has_own_programs = any("```python\nanswer = " in reply for reply in replies)
        return 0.95 if has_own_programs else 0.25 if mode == "program" else 0.6

    best = run_short_search(
        tmp_path, Adder(get_accuracy), 200, 1, search={"max_calls_per_question": 1}
    ).best
    assert best.steps[0].mode == "python"
    assert all(demo.source for demo in best.demos)


def test_no_evolution_is_tested_beside_the_champion_on_an_equal_budget(tmp_path):
    model = Adder(lambda request, mode: 1 if "with care" in request.messages[-1][1] else 0.1, 0, 1)
    run = run_short_search(tmp_path, model, 500, test={"baselines": ["no-evolution"]})
    scores = run.results.groupby("procedure").score.mean()
    assert scores["best"] > scores["no-evolution"] + 0.5
    assert 450 < run.meta["control_charged"]["calls"] <= 500


@pytest.mark.parametrize("uses_demos", [False, True])
def test_self_consistency_samples_the_better_of_cot_and_few_shot(tmp_path, uses_demos):
    model = Adder(lambda request, mode: 0.9 if (len(request.messages) > 1) == uses_demos else 0.3)
    evolved = run_short_search(tmp_path / "a", model, 60, test={"baselines": ["self-consistency"]})
    benchmark = {"train": make_worked_sums(60), "test": make_sums(20, 1000)}
    evaluated = evoproc.evaluate("self-consistency", benchmark, tmp_path / "b", model=model)
    for run in (evolved, evaluated):
        assert bool(run.procedure("self-consistency").demos) == uses_demos


def test_the_batch_shape_fills_a_wide_server_only_if_the_budget_allows():
    wide = SearchSettings().choose_batch_shape(3000, concurrency=128)
    assert wide.minibatch_size * wide.slot_count >= 128
    assert SearchSettings().choose_batch_shape(150, concurrency=128).slot_count == 1


def test_the_start_stays_champion_unless_something_beats_it(tmp_path):
    assert (
        run_short_search(tmp_path / "a", Adder(lambda *_: 1), start="direct").best.name == "direct"
    )


@pytest.mark.parametrize("workers", [1, 16])
@pytest.mark.parametrize("tokens", [15_000, 40_000])
def test_a_token_budget_holds_even_when_replies_suddenly_run_long(tmp_path, workers, tokens):
    class LongReplyModel(Adder):
        def complete(self, request):
            reply = super().complete(request)
            is_long = "name = expression" in request.messages[-1][1]
            return replace(reply, completion_tokens=request.max_tokens) if is_long else reply

    def run_with_budget(directory, model, concurrency):
        return run_short_search(
            directory, model, budget={"tokens": tokens}, concurrency=concurrency
        )

    model = LongReplyModel()
    first = run_with_budget(tmp_path / "a", model, workers)
    spent = sum(
        LongReplyModel().complete(request).tokens for request in list_search_requests(model)
    )
    assert spent == first.meta["search_charged"]["tokens"] <= tokens
    assert run_with_budget(tmp_path / "b", LongReplyModel(), 3).best == first.best


@pytest.mark.parametrize("unit", ["tokens", "calls"])
def test_a_tiny_budget_is_refused_with_one_that_works(tmp_path, unit):
    with pytest.raises(InputError, match=f"budget.{unit}") as caught:
        run_short_search(tmp_path / "a", Adder(), budget={unit: 3})
    minimum = max(map(int, re.findall(r"\d+", str(caught.value))))
    run = run_short_search(tmp_path / "a", Adder(), budget={unit: minimum})
    assert run.meta["search_charged"][unit] <= minimum
    assert run.candidates.train_n[:3].min() > 0


def test_a_budget_in_minutes_ends_the_search(tmp_path):
    run = run_short_search(
        tmp_path / "a", Adder(lambda *_: time.sleep(0.002) or 0.3), budget={"minutes": 0.01}
    )
    assert run.meta["budget_log"]["explore"]["ending"]
    assert run.meta["search_charged"]["calls"] <= 300


def test_the_genetic_strategy_keeps_its_elite_and_crosses_over(tmp_path):
    search = {"strategy": "genetic", "population": 6, "block": 4}
    table = run_short_search(tmp_path / "a", Adder(), 600, search=search).candidates.query(
        "train_n > 0"
    )
    assert table.generation.max() >= 3
    assert table.operator.str.contains("splice").any()
    assert "recombine" not in set(table.operator)
    last = table.generation.max()
    assert (table.query("fate != 'retired'").generation < last - 1).any()


@patch.dict(OPERATORS, clear=True)  # it restores their order too, which breaks ties
def test_a_users_operator_and_a_separate_proposer_take_part(tmp_path):
    def set_identity(procedure, context):
        words = context.ask("Say the word.", None).text
        return replace_step(procedure, 0, procedure.steps[0].but(identity=words))

    evoproc.register_operator("set-identity", set_identity)
    proposer, model = Adder(), Adder(lambda request, mode: request.messages[0][0] == "system")
    run = run_short_search(tmp_path / "a", model, proposer=proposer)
    assert any(step.identity for step in run.best.steps)
    assert {request.messages[0][1] for request in proposer.requests} == {"Say the word."}
