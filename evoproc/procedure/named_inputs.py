"""A problem with several named inputs, such as a context and a question.

`problem_text` is always the whole problem, so prompts, demos, retrieval and duplicate detection
need no case for named inputs. A step that needs only a part declares that part by name.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from evoproc.common.errors import InputError
from evoproc.procedure.model import PROBLEM
from evoproc.procedure.schemas import as_text

INPUTS_FIELD = "problem_inputs"  # the SOE context field that holds the named inputs
# Inputs that need no label in `problem_text`.
UNLABELED_INPUTS = frozenset(
    "instruction context passage body story article paragraph document text content table"
    " sentence ctx input prompt query question".split()
)

Problem = str | Mapping[str, Any]  # a question, or named inputs


def format_problem(inputs: Mapping[str, Any]) -> str:
    """Return the `problem_text` of `inputs`: each value that is not empty, on a new line."""
    return "\n".join(
        ("" if name in UNLABELED_INPUTS else f"{name.capitalize()}: ") + as_text(value)
        for name, value in inputs.items()
        if value not in (None, "")
    )


def build_initial_state(
    problem: Problem, input_names: Sequence[str], required_names: Collection[str]
) -> dict[str, Any]:
    """Return `problem_text` and the named inputs of `problem`.

    Args:
        problem: A question, or values by name. `problem_text` is built from them if it is absent.
        input_names: The procedure's `inputs`, in the order in which `problem_text` has them.
        required_names: Those of `input_names` that a step reads.
    """
    values = {PROBLEM: problem} if isinstance(problem, str) else problem
    if unknown := [name for name in values if name != PROBLEM and name not in input_names]:
        raise InputError(
            f"unknown input {unknown[0]!r}; the procedure's `inputs` are {list(input_names)}"
        )
    if missing := [name for name in required_names if name not in values]:
        raise InputError(
            f"the procedure reads the input {missing[0]!r}; pass a dict with the keys"
            f" {list(input_names)} as the question"
        )
    inputs = {name: values[name] for name in input_names if name in values}
    problem_text = values[PROBLEM] if PROBLEM in values else format_problem(inputs)
    if not isinstance(problem, str) and not (isinstance(problem_text, str) and problem_text):
        raise InputError(f"expected a non-empty problem, got {problem!r:.80}")
    return {PROBLEM: problem_text} | inputs
