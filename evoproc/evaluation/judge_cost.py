"""A judge's request as a procedure, so that the cost estimators need no case for it."""

from collections.abc import Sequence

from evoproc.procedure.model import FINAL, PROBLEM, Mode, Procedure, Step, Variable
from evoproc.tasks.example import Example, ExampleView
from evoproc.tasks.grading.rubric import JUDGE, Rubric

_SAMPLE_SIZE = 50


def build_judge_procedure(rubric: Rubric, examples: Sequence[Example]) -> Procedure:
    """Return a procedure that costs about as much as one grade of `rubric`. It is never run.

    Its description holds the longest reference (gold and `rubric.columns`) of the first `examples`.
    """
    references = (
        f"{example.target} {[ExampleView(example).get(column) for column in rubric.columns]}"
        for example in examples[:_SAMPLE_SIZE]
    )
    step = Step(
        description=rubric.instruction + max(references, key=len, default=""),
        inputs=(Variable(name=PROBLEM), Variable(name=FINAL)),
        outputs=(Variable(name="grade"),),
        mode=Mode.PROSE,  # its expected length covers the answer in the prompt, and the reply
        model=JUDGE,
    )
    return Procedure(steps=(step,))
