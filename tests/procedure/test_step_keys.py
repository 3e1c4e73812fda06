"""The step keys `frozen` and `retries`."""

import evoproc
from evoproc import Procedure, Step

STEP = Step(description="Solve.", inputs=["problem_text"], outputs=["final_answer"], mode="python")


def test_frozen_does_not_change_the_prompt_hash():
    assert STEP.but(frozen=True).prompt_hash == STEP.prompt_hash


def test_frozen_in_a_subprocedure_does_not_change_the_outer_prompt_hash():
    outer_steps = [
        STEP.but(mode="workflow", workflow=Procedure(steps=[STEP.but(frozen=frozen)]))
        for frozen in (False, True)
    ]
    assert outer_steps[0].prompt_hash == outer_steps[1].prompt_hash


def test_frozen_and_retries_survive_a_round_trip(tmp_path):
    procedure = Procedure(steps=[STEP.but(frozen=True, retries=2)])
    procedure.save(tmp_path / "saved.yaml")
    assert evoproc.load_procedure(tmp_path / "saved.yaml") == procedure


def test_retries_outside_python_mode_is_a_warning():
    (diagnostic,) = evoproc.check(Procedure(steps=[STEP.but(mode="prose", retries=1)]))
    assert diagnostic.code == "unused-key"
