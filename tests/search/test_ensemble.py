from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evoproc
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.rollouts import StepRecord
from evoproc.search.candidate_evaluator import CandidateEvaluator
from evoproc.search.ensemble.answer_constraints import AnswerConstraints
from evoproc.search.ensemble.cascades import build_cascade, build_gate
from evoproc.search.ensemble.gating import estimate_gates
from evoproc.search.ensemble.response_matrix import ResponseMatrix
from evoproc.search.ensemble.selection import EnsembleBuilder, EnsembleSettings
from evoproc.search.ensemble.simulation import CascadeSimulator
from evoproc.search.settings import SearchSettings
from evoproc.tasks.baselines import build_answer_step
from evoproc.tasks.benchmark import Example
from tests.fakes import ScriptedQuery
from tests.search.helpers import QUESTIONS, fit_model, make_candidate, make_rollouts


def run_cascade(procedure, *answers):
    replies = ScriptedQuery(*(f"Answer: {answer}" if answer else "" for answer in answers))
    state = evoproc.run_steps_stateful_minimal(procedure, "q", "gsm", "m", query_fn=replies)
    return state["final_answer_numerical"], len(replies.calls)


def make_voters(count):
    return [make_candidate("").procedure for _ in range(count)]


@given(st.lists(st.integers(0, 3), min_size=3, max_size=7).filter(any), st.sampled_from([2, 3]))
def test_a_simulation_gives_the_answer_and_the_calls_of_the_real_cascade(answers, margin):
    codes = np.array([answers])
    result = CascadeSimulator(codes, scores=codes.astype(float)).simulate_cascade(
        len(answers), margin
    )
    assert run_cascade(build_cascade(make_voters(len(answers)), margin), *answers) == (
        result.scores[0],
        result.call_rates.sum(),
    )


def test_a_voter_abstains_from_an_answer_that_breaks_the_constraints():
    cascade = build_cascade(make_voters(3), 2, AnswerConstraints.from_examples(QUESTIONS).condition)
    assert run_cascade(cascade, 2.5, 2.5, 4) == (4, 3)


def test_the_last_voter_is_exempt_from_the_constraints():
    cascade = build_cascade(make_voters(3), 2, AnswerConstraints.from_examples(QUESTIONS).condition)
    assert run_cascade(cascade, -1, -1, -7) == (-7, 3)


@pytest.mark.parametrize(("answer", "expected"), [(2.5, False), (-1, False), (4, True)])
def test_the_constraints_follow_the_golds(answer, expected):
    assert AnswerConstraints.from_examples(QUESTIONS).is_met_by(answer) is expected


def test_a_fractional_gold_removes_the_integer_constraint():
    constraints = AnswerConstraints.from_examples([*QUESTIONS, Example("x", "q", 0.5)])
    assert constraints == AnswerConstraints(is_non_negative=True)


def test_few_golds_give_no_constraint():
    assert AnswerConstraints.from_examples(QUESTIONS[:10]).condition is None


def make_disjoint_error_solvers(count, right=2):
    """Solvers that take turns at being wrong, each with a wrong answer of its own."""
    turns = ["1" * right + str(2 + number) for number in range(count)]
    return [make_candidate((turn * 70)[number:][:60]) for number, turn in enumerate(turns)]


def make_builder(max_calls=6):
    evaluator = Mock(register_procedure=lambda procedure: procedure.hash)
    evaluator.benchmark.input_names = ()
    evaluator = CandidateEvaluator(evaluator, Mock(charged=Cost()), None)
    cost_cap = SearchSettings(max_calls_per_question=max_calls).cost_cap
    return EnsembleBuilder(evaluator, EnsembleSettings(), AnswerConstraints(), cost_cap, 16)


def test_a_solver_that_repeats_anothers_errors_gets_no_vote():
    first, *others = make_disjoint_error_solvers(3)
    solvers = [make_candidate("112" * 20), first, *others]
    (best,) = make_builder().build_ensembles(solvers, fit_model(*solvers))
    assert len(best.parents) == 3
    assert set(others) < set(best.parents)


def test_no_ensemble_is_built_over_the_cost_cap():
    solvers = make_disjoint_error_solvers(5)
    assert make_builder(max_calls=2).build_ensembles(solvers, fit_model(*solvers)) == []


def make_confident_candidate():
    """It is right on even examples, and confident on just those."""
    candidate = make_candidate("", mode="choice")
    records = [StepRecord({}, {"final_answer_confidence": value}, (), None) for value in (0.9, 0.3)]
    rollouts = make_rollouts("12" * 50, tokens=10)
    candidate.add_rollouts(
        [
            replace(rollout, read_steps=partial(tuple, [records[index % 2]]))
            for index, rollout in enumerate(rollouts)
        ]
    )
    return candidate


def test_a_gate_asks_the_second_candidate_only_where_the_first_is_uncertain():
    solvers = [make_confident_candidate(), make_candidate("1112" * 25)]
    gates = dict(estimate_gates(solvers, fit_model(*solvers)))
    spec = max(gates, key=lambda spec: gates[spec].accuracy)
    assert 0.3 < spec.threshold <= 0.9
    assert gates[spec].training.accuracy == 0.75
    assert gates[spec].training.cost.calls == 1.5


def test_a_gate_is_a_procedure_that_can_run():
    gate = build_gate(make_confident_candidate().procedure, make_candidate("").procedure, 0.6)
    assert evoproc.check(gate) == []
    assert [step.when for step in gate.steps] == [None, "guess_confidence < 0.6", None]


def test_a_cascade_answers_under_a_schema_with_two_required_fields():
    fields = {"final_answer": {"type": "string"}, "unit": {"type": "string"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    solvers = [
        evoproc.Procedure(steps=(build_answer_step(f"Way {number}."),)) for number in range(3)
    ]
    right, wrong = {"final_answer": "5", "unit": "kg"}, {"final_answer": "7", "unit": "g"}
    replies = ScriptedQuery(wrong, right, right)
    state = evoproc.run_steps_stateful_minimal(
        build_cascade(solvers, margin=2), "q", schema, "m", query_fn=replies
    )
    assert right.items() <= state.items()


def test_solvers_that_have_never_disagreed_are_more_likely_copies():
    solvers = [make_candidate(answers) for answers in ("1" * 8, "1" * 8, "12" * 4, "31" * 4)]
    responses = ResponseMatrix.from_candidates(solvers, QUESTIONS[:8], AnswerConstraints())
    assert responses.error_similarity[0, 1] > 0.5 > responses.error_similarity[2, 3]
