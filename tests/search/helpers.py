"""Candidates with given answers, and short searches on sums."""

import itertools
import re

import evoproc
from evoproc.common.errors import Outcome
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.rollouts import Rollout
from evoproc.search.candidate import Candidate
from evoproc.search.rasch import RaschEstimator
from evoproc.tasks.baselines import build_answer_step
from evoproc.tasks.benchmark import Example
from tests.fakes import make_sums, make_worked_sums

QUESTIONS = [Example(str(number), f"q{number}", 1, "train") for number in range(200)]
_numbers = itertools.count()


def make_candidate(
    answers, operator="founder", parents=(), tokens=100, split="train", mode="prose"
):
    """`answers` has a character for each example: 1 is right, another digit wrong, - not asked."""
    number = next(_numbers)
    procedure = evoproc.Procedure(steps=(build_answer_step(f"Way {number}.", mode=mode),))
    candidate = Candidate(number, procedure, procedure.hash, operator, tuple(parents), 0)
    candidate.add_rollouts(make_rollouts(answers, tokens, split))
    return candidate


def make_rollouts(answers, tokens=100, split="train"):
    return list(_generate_rollouts(answers, tokens, split))


def _generate_rollouts(answers, tokens, split):
    for example, answer in zip(QUESTIONS, answers, strict=False):
        if answer != "-":
            outcome = Outcome.CORRECT if answer == "1" else Outcome.WRONG
            answer_code, score = int(answer), float(answer == "1")
            yield Rollout(
                example.with_split(split),
                answer_code,
                answer_code,
                outcome,
                score,
                None,
                Cost(tokens, 1),
                tuple,
            )


def fit_model(*candidates, count=200):
    return RaschEstimator().fit_model(candidates, QUESTIONS[:count])


def run_short_search(directory, model, calls=400, test_count=20, **overrides):
    config = {
        "benchmark": {"train": make_worked_sums(160), "test": make_sums(test_count, start=1000)},
        "budget": overrides.pop("budget", {"calls": calls}),
        "test": {"baselines": ["cot"]},
        "concurrency": 1,
    }
    return evoproc.evolve(config, directory, model=model, **overrides)


def list_search_requests(model):
    """The requests that were not about a test question."""
    return [
        request
        for request in model.requests
        if not re.search(r"What is 1\d\d\d ", str(request.messages))
    ]
