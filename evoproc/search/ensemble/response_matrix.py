"""What some candidates answered, as arrays, and the similarity of their errors."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evoproc.procedure.voting import ABSTENTION, canonicalize_answer
from evoproc.search.candidate import Candidate
from evoproc.search.ensemble.answer_constraints import AnswerConstraints
from evoproc.search.rasch import Floats
from evoproc.tasks.benchmark import Example

Integers = NDArray[np.int64]

_PRIOR_AGREEMENT_RATE = 0.2
_PRIOR_COPY_RATE = 0.05
_PRIOR_ERROR_COUNT = 3  # the weight of each prior, in observed errors


@dataclass(frozen=True)
class ResponseMatrix:
    """Each array has a row for each question and a column for each candidate."""

    candidates: Sequence[Candidate]
    codes: Integers  # equal within a row for answers that a vote would group
    scores: Floats
    is_evaluated: NDArray[np.bool_]

    @classmethod
    def from_candidates(
        cls,
        candidates: Sequence[Candidate],
        questions: Sequence[Example],
        constraints: AnswerConstraints,
    ) -> ResponseMatrix:
        shape = (len(questions), len(candidates))
        codes, scores = np.full(shape, ABSTENTION), np.zeros(shape)
        is_evaluated = np.zeros(shape, dtype=bool)
        row_of = {example.id: row for row, example in enumerate(questions)}
        code_of: dict[Hashable, int] = {}
        for column, candidate in enumerate(candidates):
            for example_id, rollout in candidate.train.items():
                cell = (row_of[example_id], column)
                is_evaluated[cell] = True
                if rollout.answer is not None and constraints.is_met_by(rollout.answer):
                    codes[cell] = code_of.setdefault(
                        canonicalize_answer(rollout.answer), len(code_of) + 1
                    )
                    scores[cell] = rollout.score
        return cls(candidates, codes, scores, is_evaluated)

    def get_columns(self, candidates: Sequence[Candidate]) -> list[int]:
        return [self.candidates.index(candidate) for candidate in candidates]

    def impute_answers(self, voters: Sequence[Candidate]) -> tuple[Integers, Floats]:
        """Their codes and scores, with another candidate's answer where a voter was not asked.

        Later candidates are not evaluated on examples that all earlier ones passed, so without
        imputation every easy example would count against a vote of later candidates.
        """
        rows = np.arange(len(self.codes))[:, None]
        columns = np.array(self.get_columns(voters))
        evaluated_first = np.argsort(~self.is_evaluated, axis=1, kind="stable")
        evaluated_count = self.is_evaluated.sum(axis=1, keepdims=True).clip(min=1)
        substitutes = evaluated_first[rows, np.arange(len(voters)) % evaluated_count]
        source = np.where(self.is_evaluated[:, columns], columns, substitutes)
        return self.codes[rows, source], self.scores[rows, source]

    @cached_property
    def _is_wrong(self) -> NDArray[np.bool_]:
        return self.is_evaluated & (self.scores < 1)

    def _count_agreements(self, cells: NDArray[np.bool_]) -> Floats:
        """For each pair of candidates, count the examples among `cells` on which they agree."""
        agree = self.codes[:, :, None] == self.codes[:, None, :]
        return _clear_diagonal((agree & cells[:, :, None] & cells[:, None, :]).sum(axis=0))

    @cached_property
    def error_agreement_rate(self) -> float:
        """The probability that two candidates which are both wrong give the same answer."""
        same = self._count_agreements(self._is_wrong & (self.codes != ABSTENTION)).sum()
        both_wrong = _count_pairs(self._is_wrong).sum()
        prior = _PRIOR_AGREEMENT_RATE * _PRIOR_ERROR_COUNT
        return float((same + prior) / (both_wrong + _PRIOR_ERROR_COUNT))

    @cached_property
    def error_similarity(self) -> Floats:
        """For each pair, how often one copies the other: 0 at the base rate, and 1 always."""
        same = self._count_agreements(self._is_wrong)
        either_wrong = _count_pairs(self.is_evaluated) - _count_pairs(
            self.is_evaluated & ~self._is_wrong
        )
        base_rate = same.sum() / (either_wrong.sum() + _PRIOR_ERROR_COUNT)
        shared = (same + base_rate * _PRIOR_ERROR_COUNT) / (either_wrong + _PRIOR_ERROR_COUNT)
        excess = np.clip((shared - base_rate) / (1 - base_rate), 0, 1)
        similarity: Floats = np.maximum(excess, self._compute_copy_probability())
        return similarity

    def _compute_copy_probability(self) -> Floats:
        """Return the posterior that two candidates are copies. It is 0 once they have disagreed."""
        shared, agreed = _count_pairs(self.is_evaluated), self._count_agreements(self.is_evaluated)
        agreement_rate = (agreed.sum() + 1) / (shared.sum() + 2)
        posterior = _PRIOR_COPY_RATE / (
            _PRIOR_COPY_RATE + (1 - _PRIOR_COPY_RATE) * agreement_rate**shared
        )
        return np.where(agreed == shared, posterior, 0)


def _count_pairs(cells: NDArray[np.bool_]) -> Floats:
    """For each pair of candidates, the questions on which both are among the cells."""
    counts = cells.astype(float)
    return _clear_diagonal(counts.T @ counts)


def _clear_diagonal(square: NDArray[np.number]) -> Floats:
    result: Floats = square.astype(float) * (1 - np.eye(len(square)))
    return result
