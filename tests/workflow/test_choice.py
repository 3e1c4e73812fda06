"""`mode: choice`: label scoring, permutations and confidence."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoproc
from evoproc import Completion
from evoproc.common.errors import ProcedureError
from evoproc.procedure.questions.options import parse_options
from evoproc.procedure.schemas import build_choice_schema
from tests.fakes import ScriptedQuery, make_procedure, make_step

QUESTION = "Which is a metal?\nA. wood\nB. glass\nC. iron\nD. wool"


class BiasedModel:
    """Weights the option `iron` by `knowledge`, and the first label by `bias`."""

    def __init__(self, knowledge=3, bias=1, has_logprobs=lambda call_index: True):
        self.knowledge, self.bias, self.has_logprobs = knowledge, bias, has_logprobs
        self.requests = []

    def complete(self, request):
        self.requests.append(request)
        if not request.labels:
            return Completion("Answer: B")
        prompt = request.messages[-1][1]
        weights = {
            label: self.knowledge if f"{label}. iron" in prompt else 1 for label in request.labels
        }
        weights[request.labels[0]] *= self.bias
        total = sum(weights.values())
        logprobs = {label: math.log(weight / total) for label, weight in weights.items()}
        return Completion(
            json.dumps({"answer": max(weights, key=weights.get)}),
            label_logprobs=logprobs if self.has_logprobs(len(self.requests) - 1) else None,
        )


def run_choice(model, question=QUESTION, schema="arc", query_fn=None, **keys):
    solver = make_step("Answer.", "problem_text", "final_answer", mode="choice", **keys)
    return evoproc.run_steps_stateful_minimal(
        make_procedure(solver), question, schema, model, query_fn=query_fn
    )


def run_gated(model):
    gated = make_procedure(
        make_step("Answer.", "problem_text", "guess:answer", mode="choice"),
        make_step(
            "Reason.", "problem_text", "guess:answer", mode="prose", when="guess_confidence < 0.6"
        ),
        make_step("", "guess", "final_answer", mode="vote"),
    )
    return evoproc.run_steps_stateful_minimal(gated, QUESTION, "arc", model)["final_answer"]


def test_confidence_is_the_probability_of_the_label():
    expected = {"problem_text": QUESTION, "final_answer": "C", "final_answer_confidence": 0.5}
    assert run_choice(BiasedModel()) == expected


def test_only_the_labels_that_the_question_lists_are_scored():
    run_choice(model := BiasedModel())
    assert model.requests[0].labels == ("A", "B", "C", "D")


def test_permutations_cancel_position_bias():
    states = [run_choice(BiasedModel(bias=9), permutations=count) for count in (1, 4)]
    assert [state["final_answer"] for state in states] == ["A", "C"]


def test_permutations_average_log_probabilities():
    assert run_choice(BiasedModel(bias=9), permutations=4)["final_answer_confidence"] == 0.5


def test_permutations_are_capped_at_the_option_count():
    run_choice(model := BiasedModel(), permutations=8)
    assert len(model.requests) == len({request.messages for request in model.requests}) == 4


@pytest.mark.parametrize("has_logprobs", [lambda index: False, lambda index: index % 2])
def test_confidence_without_log_probabilities_is_the_vote_share(has_logprobs):
    state = run_choice(BiasedModel(has_logprobs=has_logprobs), permutations=4)
    assert (state["final_answer"], state["final_answer_confidence"]) == ("C", 1)


def test_single_reply_without_log_probabilities_has_no_confidence():
    assert "final_answer_confidence" not in run_choice(BiasedModel(has_logprobs=lambda _: False))


@pytest.mark.parametrize("reply", ['{"answer": "C"}', "C", "The answer is (C).", "C. iron"])
def test_unconstrained_reply_is_read(reply):
    assert run_choice("any", query_fn=ScriptedQuery(reply))["final_answer"] == "C"


def test_reply_that_is_no_label_fails_the_step():
    with pytest.raises(ValueError, match="none of the labels"):
        run_choice("any", query_fn=ScriptedQuery('{"answer": "Z"}'))


def test_boolean_answer_is_a_choice_of_yes_or_no():
    state = run_choice("any", "Is iron wood?", "bool", ScriptedQuery({"answer": "no"}))
    assert state["final_answer_bool"] is False


def test_class_labels_are_rotated_in_the_prompt():
    run_choice(
        model := BiasedModel(), "Nice.", build_choice_schema(["good", "bad"]), permutations=2
    )
    assert "bad, good" in model.requests[1].messages[-1][1]


def test_numbered_list_in_a_rated_text_is_not_a_list_of_options():
    run_choice(model := BiasedModel(), "Flaws:\n1. slow\n2. loud", build_choice_schema("12345"))
    assert model.requests[0].labels == tuple("12345")


def test_numeric_answer_is_refused_before_any_call():
    with pytest.raises(ProcedureError, match="needs an output that is a label"):
        run_choice(object(), schema="gsm")


def test_confident_answer_is_not_escalated():
    assert run_gated(BiasedModel(knowledge=9)) == "C"


def test_uncertain_answer_is_replaced_by_the_later_step():
    assert run_gated(BiasedModel(knowledge=2)) == "B"


def test_absent_confidence_escalates():
    assert run_gated(BiasedModel(knowledge=9, has_logprobs=lambda _: False)) == "B"


def test_accept_reads_the_confidence():
    with pytest.raises(ValueError, match="fails `final_answer_confidence"):
        run_choice(BiasedModel(), accept="final_answer_confidence > 0.6")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    texts=st.lists(
        st.from_regex(r"[a-z{]([a-z .]{0,9}[a-z])?", fullmatch=True), min_size=2, max_size=5
    ),
    prefix=st.sampled_from(["{}. ", "({}) ", "{}) "]),
    suffix=st.sampled_from(["", "\nAnswer:"]),
    shift=st.integers(0, 1),
)
def test_rotation_moves_only_the_option_texts(texts, prefix, suffix, shift):
    def format_question(options):
        lines = (prefix.format(label) + text for label, text in zip("ABCDE", options, strict=False))
        return "A. Lincoln asked:\n" + "\n".join(lines) + suffix

    rotated = parse_options(format_question(texts), "ABCDE").rotate_options(shift)
    assert rotated == format_question(texts[shift:] + texts[:shift])
