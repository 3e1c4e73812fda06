import json
from functools import partial
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evoproc
from evoproc.common.errors import Outcome
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.rollouts import Rollout, StepRecord
from evoproc.search.offspring import find_violation
from evoproc.search.operators.context import EditContext, replace_step
from evoproc.search.operators.demos import set_demos
from evoproc.search.operators.registry import OPERATORS
from evoproc.tasks.baselines import build_cot, build_direct
from evoproc.workflow.execution import Workflow
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.tools import DEFAULT_TOOLS
from tests.fakes import Adder, make_procedure, make_step, make_worked_sums

SCHEMA = evoproc.get_schema("gsm")
BENCHMARK = evoproc.load_benchmark(make_worked_sums(12), split="train")
POOL, RETRIEVAL_POOL = BENCHMARK.train, evoproc.build_demo_pool(BENCHMARK)
CHAIN = evoproc.load_procedure(
    make_procedure(
        make_step("Find.", "problem_text", "a b"),
        make_step("Add.", "a b", "c:number"),
        make_step("", "c", "final_answer", mode="formula", formula="c"),
    )
)
WORKFLOW = evoproc.load_procedure(Path(__file__).parents[2] / "examples" / "plan_and_solve.yaml")


def make_rollouts(parent):
    rollouts = []
    for example, outcome in zip(POOL, (Outcome.CORRECT, Outcome.WRONG), strict=False):
        executor = StepExecutor({None: Adder(), "large": Adder()}, tools=DEFAULT_TOOLS)
        execution = Workflow(parent, SCHEMA).run(example.question, executor)
        assert execution.failure is None
        steps = [
            StepRecord(
                s.inputs,
                s.outputs,
                tuple(item.text for _, item in s.calls),
                s.error,
                s.label,
                s.inner,
            )
            for s in execution.steps
        ]
        rollouts.append(
            Rollout(example, 1, 1, outcome, 0, "Mind the sign.", Cost(), partial(tuple, steps))
        )
    return rollouts


def ask_fake_proposer(prompt, schema, examples):
    if "steps" in schema["properties"]:
        return evoproc.Completion(
            json.dumps(make_procedure(make_step("Add.", "problem_text", "total")))
        )
    return Adder().complete(evoproc.Request((("user", prompt),), schema))


def apply_operator(name, parent, mate, seed):
    return OPERATORS[name].edit(parent, make_context(parent, mate, seed))


def make_context(parent, mate, seed):
    return EditContext(
        Random(seed),
        SCHEMA,
        make_rollouts(parent),
        POOL,
        mate,
        ask_fake_proposer,
        None,
        (None, "large"),
        ["calculator"],
        retrieval_pool=RETRIEVAL_POOL,
    )


@given(
    st.sampled_from([build_cot(), build_direct(), CHAIN, WORKFLOW]),
    st.lists(st.sampled_from(list(OPERATORS)), min_size=3, max_size=7),
    st.integers(0, 99),
)
def test_any_chain_of_edits_gives_procedures_that_run(start, names, seed):
    family = [start]
    for name in names:
        child = OPERATORS[name].edit(
            family[-1], make_context(family[-1], Random(seed).choice(family), seed)
        )
        if child:
            assert not [str(diagnostic) for diagnostic in evoproc.check(child) if diagnostic.fatal]
            assert evoproc.load_procedure(child.to_dict()).hash == child.hash
            family.append(child)


@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - {"parameterize"}))  # it needs programs
def test_every_operator_changes_something(name):
    shown = OPERATORS["new-demos"].edit(build_cot(), make_context(build_cot(), build_cot(), 0))
    parents = [(parent, seed) for parent in (shown, CHAIN, WORKFLOW) for seed in range(4)]
    mate = OPERATORS["insert"].edit(build_cot(), make_context(build_cot(), build_cot(), 0))
    children = [
        (parent, OPERATORS[name].edit(parent, make_context(parent, mate, seed)))
        for parent, seed in parents
    ]
    assert any(child and child.hash != parent.hash for parent, child in children)


def test_a_python_demo_is_the_code_alone():
    reply = "Here it is:\n```python\nprint(1 + 2)\n```\nThis adds them."
    step = set_demos(
        build_cot().steps[0].but(mode="python"), [evoproc.Demo(inputs={}, reply=reply)]
    )
    assert step.demos[0].reply == "```python\nprint(1 + 2)\n```"


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("index", [0, 1])
def test_no_operator_edits_a_frozen_step_undetected(name, index):
    parent = replace_step(CHAIN, index, CHAIN.steps[index].but(frozen=True))
    for seed in range(4):
        child = apply_operator(name, parent, build_cot(), seed) or parent
        is_kept = parent.steps[index].but(id=None) in [step.but(id=None) for step in child.steps]
        assert is_kept or find_violation(parent, child, "free") == "changed a frozen step"
