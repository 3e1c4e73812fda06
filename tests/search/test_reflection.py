import json
from dataclasses import replace
from functools import partial
from random import Random

import pytest

import evoproc
from evoproc.evaluation.rollouts import StepRecord
from evoproc.search.operators.context import EditContext, PastEdit, RejectedProposal, replace_step
from evoproc.search.operators.reflection import rewrite_instruction, rewrite_procedure
from tests.fakes import make_procedure, make_step
from tests.search.helpers import make_rollouts

PARENT = evoproc.load_procedure(
    make_procedure(
        make_step("Take notes.", "problem_text", "notes", identity="You are a clerk."),
        make_step("Answer.", "problem_text notes", "final_answer"),
    )
)
LONG_REPLY = "A long reply. " * 50
RECORDS = [StepRecord({}, {}, (text,), None) for text in (LONG_REPLY, "7")]
ROLLOUTS = [
    replace(rollout, feedback="Mind the sign.", read_steps=partial(tuple, RECORDS))
    for rollout in make_rollouts("00001")
]


def run_operator(operator, reply, finish="stop", max_chars=10**6, **fields):
    """Return the child and the prompts. The proposer refuses a prompt over `max_chars`."""
    prompts = []

    def ask(prompt, schema, examples):
        prompts.append(prompt)
        if len(prompt) > max_chars:
            return evoproc.Completion("", finish="prompt_too_long")
        return evoproc.Completion(json.dumps(reply), finish=finish)

    context = EditContext(Random(0), evoproc.get_schema("gsm"), ROLLOUTS, (), PARENT, ask, **fields)
    return operator(PARENT, context), prompts


def test_an_instruction_may_have_any_length():
    instruction = "Add 10 and check the sign of q1." * 200
    child, _ = run_operator(rewrite_instruction, {"step": "2", "instruction": instruction})
    assert child.steps[1].description == instruction


def test_the_proposer_reads_whole_failures_with_their_feedback():
    _, (prompt,) = run_operator(rewrite_instruction, {"step": "1", "instruction": "Try."})
    assert prompt.count(LONG_REPLY) == prompt.count("Feedback: Mind the sign.") == 4


def test_the_proposer_reads_what_was_already_tried():
    tried = replace_step(PARENT, 1, PARENT.steps[1].but(description="Guess."))
    history = [PastEdit(PARENT, tried, "fixed no failure")]
    _, (prompt,) = run_operator(
        rewrite_instruction, {"step": "1", "instruction": "Try."}, history=history
    )
    assert "Already tried for step 2 (fixed no failure): Guess." in prompt


def test_a_prompt_that_is_too_long_is_sent_again_with_fewer_failures():
    child, prompts = run_operator(
        rewrite_instruction, {"step": "1", "instruction": "Try."}, max_chars=1500
    )
    assert [prompt.count(LONG_REPLY) for prompt in prompts] == [4, 2, 1]
    assert child.steps[0].description == "Try."


@pytest.mark.parametrize(
    ("operator", "reply", "finish", "reason"),
    [
        (rewrite_instruction, {"step": "1", "instruction": "Try"}, "cut_off", "cut off"),
        (rewrite_instruction, {"step": "3", "instruction": "Try."}, "stop", "invalid reply"),
        (rewrite_instruction, {"step": "1", "instruction": " "}, "stop", "invalid reply"),
        (rewrite_instruction, ["Try."], "stop", "invalid reply"),
        (rewrite_procedure, {"steps": "best.json"}, "stop", "invalid reply"),
        (
            rewrite_procedure,
            make_procedure(
                make_step("Go.", "problem_text", "final_answer", mode="tool", tool="calculator")
            ),
            "stop",
            "invalid reply",
        ),
    ],
)
def test_an_unusable_reply_is_rejected_with_its_reason(operator, reply, finish, reason):
    with pytest.raises(RejectedProposal, match=reason):
        run_operator(operator, reply, finish)


def test_a_rewritten_procedure_is_repaired_and_keeps_its_unchanged_steps():
    reply = make_procedure(
        make_step("Take notes.", "problem_text", "notes"),
        make_step("Add.", "Notes", "total", mode="python"),
    )
    child, _ = run_operator(rewrite_procedure, reply)
    assert child.steps[0] == PARENT.steps[0]
    assert (child.steps[1].mode, child.steps[1].input_names) == ("python", ["notes"])
    assert evoproc.check(child) == []
