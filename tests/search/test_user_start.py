"""Evolving the user's own procedure, on the simulated task of benchmarks/reflection.py."""

import json
import re
from statistics import fmean

import pytest

import evoproc
from benchmarks.reflection import Simulator, Task, measure_accuracy, score_answer
from evoproc.cli.output import print_run
from evoproc.search.operators.context import replace_step

TASK = Task()
START = TASK.make_start()


def evolve_start(directory, calls=150, start=START, model=None, **overrides):
    config = {
        "benchmark": TASK.make_splits(0) | {"scorer": score_answer},
        "start": [start],
        "budget": {"calls": calls},
        "test": {"baselines": [], "limit": 10},
    }
    return evoproc.evolve(config, directory, model=model or Simulator(TASK, 0), **overrides)


def test_an_able_proposer_repairs_the_faulty_step(tmp_path):
    champions = [evolve_start(tmp_path / str(seed), seed=seed).best for seed in range(4)]
    assert fmean(measure_accuracy(champion, TASK, 0) for champion in champions) >= 0.9


def test_most_rollouts_go_to_the_starts_lineage(tmp_path):
    table = evolve_start(tmp_path).candidates.query("operator != 'recombine'")
    is_initial = table.operator.isin(["baseline", "founder"])
    assert table.train_n[~is_initial].sum() > 2 * table.train_n[is_initial].sum()


def test_the_best_descendant_is_tested_and_saved(tmp_path):
    run = evolve_start(tmp_path)
    assert list(run.results.procedure.unique()) == ["best", "start", "start-evolved"]
    saved = evoproc.load_procedure(tmp_path / "start-evolved.json")
    assert saved.hash == run.procedure("start-evolved").hash != START.hash


def test_the_summary_says_what_each_edit_changed_and_gained(tmp_path, capsys):
    run = evolve_start(tmp_path)
    assert run.summary["edits"]["start-evolved"][0]["paired_gain"] > 0
    print_run(run)
    expected = r"reflect: Step 2: new instruction \(\+[\d.]+ points on \d+ unseen questions\)"
    assert re.search(expected, capsys.readouterr().out)


def test_a_stalled_lineage_yields_to_the_initial_population(tmp_path):
    run = evolve_start(tmp_path, 500, model=Simulator(Task(is_proposer_able=False), 0))
    assert run.candidates.query("operator == 'founder'").train_n.sum() > 40
    assert run.summary["rejected_proposals"]["fixed no failure"] >= 3


class Memorizer(Simulator):
    """Its proposals list the cases that it was shown, and it is right on just those."""

    def propose_instruction(self, prompt, rng):
        return " ".join([START.steps[1].description, *re.findall(r"Case \d+ ", prompt)])

    def answer_question(self, prompt, rng):
        cases = re.findall(r"Case (\d+) is of kind (\d+)", prompt)
        if cases and prompt.count(f"Case {cases[-1][0]} ") > 1:
            return 100 * int(cases[-1][0]) + int(cases[-1][1])
        return super().answer_question(prompt, rng)


def test_a_proposal_that_memorises_its_failures_is_never_accepted(tmp_path):
    run = evolve_start(tmp_path, 400, model=Memorizer(TASK, 0), search={"structure": "fixed"})
    assert run.summary["rejected_proposals"]["no gain on unseen examples"] >= 2
    assert "Case" not in json.dumps([step.description for step in run.best.steps])


def test_a_fixed_structure_keeps_the_data_flow_of_every_candidate(tmp_path):
    run = evolve_start(
        tmp_path, 400, model=Simulator(Task(has_noise=True), 0), search={"structure": "fixed"}
    )
    flows = {
        str([(step.input_names, step.output_names) for step in procedure.steps])
        for procedure in run.procedures.values()
    }
    assert len(flows) == 1 < len(run.procedures)


@pytest.mark.parametrize("strategy", ["race", "genetic"])
def test_every_candidate_keeps_a_frozen_step(tmp_path, strategy):
    start = replace_step(START, 1, START.steps[1].but(frozen=True))
    run = evolve_start(tmp_path, 300, start, search={"strategy": strategy})
    assert len(run.procedures) > 3
    for procedure in run.procedures.values():
        assert start.steps[1].but(id=None) in [step.but(id=None) for step in procedure.steps]
