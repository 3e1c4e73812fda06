"""What a cascade would do, counted from its voters' answers without running it."""

from dataclasses import dataclass

import numpy as np

from evoproc.procedure.voting import tally_running_votes
from evoproc.search.ensemble.cascades import compute_deciding_margin
from evoproc.search.ensemble.response_matrix import Integers
from evoproc.search.rasch import Floats


@dataclass(frozen=True)
class SimulationResult:
    scores: Floats  # on each question
    call_rates: Floats  # for each voter, the share of questions on which it is asked


class CascadeSimulator:
    """The vote on each question after each voter in turn."""

    def __init__(self, codes: Integers, scores: Floats, escalates: bool = False) -> None:
        """Both arrays have a row for each question, and a column for each voter in order."""
        self._rows = np.arange(len(codes))
        winners, margins = tally_running_votes(codes, ties_to_last=escalates)
        before_first_vote = ((0, 0), (1, 0))  # column i is the state after i voters
        self._margins = np.pad(margins, before_first_vote)
        self._scores = np.pad(np.take_along_axis(scores, winners, axis=1), before_first_vote)

    def simulate_cascade(self, size: int, margin: int) -> SimulationResult:
        """Simulate a cascade over the first `size` voters that stops at a vote `margin`."""
        required_margins = [compute_deciding_margin(count, size, margin) for count in range(size)]
        has_ended = self._margins[:, : size + 1] >= [*required_margins, 0]
        answer_counts = has_ended.argmax(axis=1)
        return SimulationResult(
            scores=self._scores[self._rows, answer_counts],
            call_rates=(answer_counts[:, None] > np.arange(size)).mean(axis=0),
        )
