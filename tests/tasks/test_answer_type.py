import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.procedure.model import Demo, Mode
from evoproc.tasks.baselines import build_cot
from tests.fakes import ConstantModel

CHOICE_ROWS = [{"question": "Which is a metal?", "options": ["neon", "zinc"], "answer": "B"}]
DEMO = Demo(inputs={"problem_text": "What is 1 plus 2?"}, reply="Answer: 3")


def make_procedure(answer, **step_options):
    return build_cot().but(
        name="sums", answer=answer, steps=(build_cot().steps[0].but(**step_options),)
    )


@pytest.mark.parametrize(
    ("answer", "step_options", "feature"),
    [
        ("gsm", {"mode": Mode.PROGRAM}, "mode: program"),
        ("gsm", {"demos": (DEMO,)}, "demos"),
        ("gsm", {"accept": "answer >= 0"}, "accept"),
        (None, {"mode": Mode.PROGRAM}, "mode: program"),
    ],
)
def test_numeric_procedure_is_refused_on_multiple_choice(tmp_path, answer, step_options, feature):
    procedure = make_procedure(answer, **step_options)
    with pytest.raises(InputError, match=f"'sums' cannot run.*kind choice.*step 1.*{feature}"):
        evoproc.evaluate(procedure, CHOICE_ROWS, tmp_path / "run", model=ConstantModel("B"))


def test_procedure_without_typed_features_is_adapted(tmp_path):
    run = evoproc.evaluate(
        make_procedure("gsm"), CHOICE_ROWS, tmp_path / "run", model=ConstantModel("B")
    )
    assert list(run.results.correct) == [True]


def test_numeric_start_is_refused_by_evolve(tmp_path):
    rows = [CHOICE_ROWS[0] | {"question": f"Which is metal {n}?"} for n in range(20)]
    config = {"benchmark": rows, "start": make_procedure("gsm", mode=Mode.PROGRAM)}
    with pytest.raises(InputError, match="'sums' cannot run"):
        evoproc.evolve(config, tmp_path / "run", model=ConstantModel("B"))
