"""Building a cascade: voters that run in turn until one answer leads.

A voter's steps keep their prompts inside a cascade, so its stored replies serve there too.
"""

from collections.abc import Sequence

from evoproc.procedure.model import FINAL, MAX_STEPS, PROBLEM, Mode, Procedure, Step, Variable

_MAX_VOTER_STEPS = 12
MAX_VOTERS = MAX_STEPS // (_MAX_VOTER_STEPS + 1)


def may_vote(procedure: Procedure) -> bool:
    """Return whether `procedure` is small, and overwrites no input that later voters read."""
    input_names = {PROBLEM, *procedure.inputs}
    keeps_question = all(input_names.isdisjoint(step.output_names) for step in procedure.steps)
    return keeps_question and len(procedure.steps) <= _MAX_VOTER_STEPS


def compute_deciding_margin(answer_count: int, size: int, margin: int) -> int:
    """Return `margin`, or less if the remaining `size - answer_count` votes cannot undo less."""
    return min(margin, size - answer_count + 1)


def build_cascade(
    voters: Sequence[Procedure], margin: int, accept: str | None = None, escalates: bool = False
) -> Procedure:
    """Run the voters in order until one answer leads by `margin` votes, then take the majority.

    A voter whose answer fails `accept` abstains. The last is exempt, so that a question whose true
    answer has an unusual form still gets stem. A tie goes to the earliest voter, or if the cascade
    `escalates` to stronger voters, to the latest.
    """
    all_steps = [step for voter in voters for step in voter.steps]
    stem = make_unique_name(all_steps, "answer_1").removesuffix("_1")
    names = [f"{stem}_{number}" for number in range(1, len(voters) + 1)]
    steps = []
    for index, voter in enumerate(voters):
        required_margin = compute_deciding_margin(index, len(voters), margin)
        is_undecided = f"lead({', '.join(names[:index])}) < {required_margin}"
        is_last = index == len(voters) - 1
        for step in _rename_answer(voter, names[index], None if is_last else accept):
            steps.append(_add_condition(step, is_undecided if index >= required_margin else None))
    return _join_steps(voters, steps, names[::-1] if escalates else names)


def build_gate(
    first: Procedure, second: Procedure, threshold: float, accept: str | None = None
) -> Procedure:
    """Run `second` only if the confidence of `first` is below `threshold`. Its answer then wins."""
    guess, review = (
        make_unique_name([*first.steps, *second.steps], stem) for stem in ("guess", "review")
    )
    steps = _rename_answer(first, guess, None)
    is_uncertain = f"{steps[-1].confidence_name} < {threshold}"
    steps += [_add_condition(step, is_uncertain) for step in _rename_answer(second, review, accept)]
    return _join_steps([first, second], steps, [review, guess])


def _rename_answer(voter: Procedure, name: str, accept: str | None) -> list[Step]:
    """Return the steps of `voter`, with the answer under `name` if it meets `accept`."""
    *leading, last = voter.steps
    outputs = (last.outputs[0].but(name=name, type="answer"),)
    return [*leading, last.but(outputs=outputs, accept=_join_conditions(last.accept, accept))]


def _add_condition(step: Step, condition: str | None) -> Step:
    return step.but(when=_join_conditions(condition, step.when))


def make_unique_name(steps: Sequence[Step], stem: str) -> str:
    """Return `stem`, with a numeric suffix if one of `steps` has an output of that name."""
    used_names = {name for step in steps for name in step.output_names}
    names = (stem, *(f"{stem}_{number}" for number in range(2, len(used_names) + 2)))
    return next(name for name in names if name not in used_names)


def _join_steps(
    voters: Sequence[Procedure], steps: Sequence[Step], names: Sequence[str]
) -> Procedure:
    """Return `steps` and a vote over `names`, in which a tie goes to the earliest name."""
    vote = Step(
        description="Take the majority answer.",
        inputs=tuple(Variable(name=name) for name in names),
        outputs=(Variable(name=FINAL),),
        mode=Mode.VOTE,
    )
    pool = next((voter.demo_pool for voter in voters if voter.retrieves), None)
    return voters[0].with_steps(*steps, vote).but(demo_pool=pool)


def _join_conditions(first: str | None, second: str | None) -> str | None:
    return f"({first}) and ({second})" if first and second else first or second
