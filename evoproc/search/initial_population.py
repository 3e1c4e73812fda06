"""The initial population: one-step candidates of every kind that fits the task.

What helps one model hurts another, so every kind is tried and the evidence chooses.
"""

from collections.abc import Sequence
from random import Random

from evoproc.procedure.model import Mode, Procedure, Retrieve, Step
from evoproc.procedure.prompts import get_labels
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.procedure.schemas import get_graded_schema, get_value_kind
from evoproc.search.operators.demos import draw_worked_demos, set_demos
from evoproc.search.operators.instructions import (
    APPROACHES,
    DEFAULT_INSTRUCTIONS,
    PYTHON_APPROACHES,
    make_format_demo_step,
)
from evoproc.tasks.baselines import (
    FEW_SHOT_DEMO_COUNT,
    build_answer_step,
    build_choice_step,
    build_neighbors_step,
    is_classification,
)
from evoproc.tasks.benchmark import Benchmark, Example

_APPROACH_COUNT = 6
_RETRIEVAL_COUNT = 6
_PERMUTATION_COUNT = 4
_OTHER_MODEL_CANDIDATE_COUNT = 6  # in all, if there are at most that many models


def make_initial_population(
    benchmark: Benchmark, demo_pool: Sequence[Example], may_vote: bool, rng: Random
) -> list[Procedure]:
    """Return the candidates to set beside the baselines. A small population takes a prefix.

    Rewordings serve only as voters, so there is one unless the cost cap leaves room: `may_vote`.
    """
    schema = benchmark.get_answer_schema()
    is_numeric = get_value_kind(get_graded_schema(schema)) == "number"

    def make_step(mode: Mode) -> Step:
        return build_answer_step(
            DEFAULT_INSTRUCTIONS[mode], mode=mode, recompute=is_numeric and mode is Mode.PROSE
        )

    def make_few_shot_step(mode: Mode, one_line: bool = False) -> Step:
        demos = draw_worked_demos(
            demo_pool, mode, schema, FEW_SHOT_DEMO_COUNT, rng, one_line=one_line
        )
        return set_demos(make_step(mode), demos)

    coder = make_step(Mode.PYTHON).but(inputs_first=True)
    steps = [make_format_demo_step(), coder]
    if is_numeric:
        steps += [make_few_shot_step(Mode.PROGRAM, one_line=True), make_few_shot_step(Mode.PROSE)]
        steps += [coder.but(description=rng.choice(PYTHON_APPROACHES))]
    else:
        steps += [make_few_shot_step(Mode.JSON), make_few_shot_step(Mode.PROSE)]
    # Where the instruction stands changes a small model's errors as much as its wording does.
    wordings = [
        DEFAULT_INSTRUCTIONS[Mode.PROSE],
        *rng.sample(APPROACHES, _APPROACH_COUNT * may_vote),
    ]
    steps += [
        make_step(Mode.PROSE).but(description=wording, inputs_first=index % 3 != 2)
        for index, wording in enumerate(wordings)
    ]
    return [Procedure(steps=(step,)) for step in steps]


def make_label_candidates(
    benchmark: Benchmark, pool: DemoPool, max_calls: float
) -> list[Procedure]:
    """Return those that score labels or retrieve from `pool`. The first needs no pool.

    None makes more than `max_calls` calls a question, if that is at least 1.
    """
    if not get_labels(get_graded_schema(benchmark.get_answer_schema())):
        return []
    retrieve = Retrieve(count=_RETRIEVAL_COUNT, restrict_labels=is_classification(benchmark))
    steps = [build_choice_step(), build_choice_step(retrieve=retrieve)]
    if is_classification(benchmark):
        steps += [
            build_neighbors_step(),
            build_answer_step(DEFAULT_INSTRUCTIONS[Mode.JSON], retrieve=retrieve),
        ]
    elif max_calls >= 2:  # a model favors some positions among the options
        steps += [build_choice_step(permutations=int(min(_PERMUTATION_COUNT, max_calls)))]
    return [Procedure(steps=(step,), demo_pool=pool if step.retrieve else None) for step in steps]


def copy_to_models(
    procedures: Sequence[Procedure], models: Sequence[str | None]
) -> list[Procedure]:
    """Return a prefix of `procedures` on each of `models`: a shorter one for more models."""
    count = max(1, _OTHER_MODEL_CANDIDATE_COUNT // max(1, len(models)))
    return [
        procedure.with_default_model(name) for name in models for procedure in procedures[:count]
    ]
