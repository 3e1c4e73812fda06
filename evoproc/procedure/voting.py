"""The vote rule: the answer with the most votes wins, and a tie goes to the first.

The margin is the winner's vote count minus the runner-up's. `tally_running_votes` is the same rule
on arrays, for the search's simulations.
"""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from evoproc.procedure.answers.equivalence import are_equivalent, is_formula, normalize_text
from evoproc.procedure.answers.mathematics.answers import MathAnswer, parse_answer
from evoproc.procedure.answers.numerals import parse_exact_numeral

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

ABSTENTION = 0  # the code of a voter that gave no answer


def canonicalize_answer(value: Any) -> Hashable:
    """Return a hashable key for the answer `value`. Values with equal keys are equivalent.

    The converse cannot hold, since equivalence is not transitive: 5 is both 5 cm and 5 m.
    """
    if type(value) is int:
        return value
    if isinstance(value, str):
        return _get_text_key(value)
    if isinstance(value, int | float | Fraction) and not isinstance(value, bool):
        rounded = value if value == int(value) else float(_format_without_noise(value))
        return int(rounded) if rounded == int(rounded) else rounded
    if isinstance(value, dict):
        return ("object", *((name, canonicalize_answer(value[name])) for name in sorted(value)))
    return ("json", json.dumps(value, sort_keys=True))


def _format_without_noise(number: float | Fraction) -> str:
    return f"{float(number):.{12 if -1e6 < number < 1e6 else 15}g}"


@lru_cache(maxsize=16384)
def _get_text_key(text: str) -> Hashable:
    normalized = normalize_text(text)
    answer = parse_answer(text) if is_formula(text) else None
    number = None if re.search("[%$€£,]", text) else parse_exact_numeral(normalized)
    if answer and answer == MathAnswer(answer.key) and isinstance(answer.key, Fraction):
        number = answer.key
    if number is not None:
        is_short_decimal = abs(number) < 1e15 and Fraction(_format_without_noise(number)) == number
        return canonicalize_answer(number) if is_short_decimal else number
    return answer or (normalized if are_equivalent(text, normalized) else text)


def find_majority_index(values: Sequence[Any]) -> int:
    """Return the index of the first element of `values` that is equivalent to the most elements."""
    return _find_winner(values)[0]


def find_majority(values: Sequence[Any]) -> Any:
    """Return the element of `values` at `find_majority_index`."""
    return values[find_majority_index(values)]


def find_weighted_majority(keys: Sequence[Hashable], weights: Sequence[float]) -> tuple[int, float]:
    """Return the first index of the key with the highest sum of `weights`, and that sum."""
    totals: dict[Hashable, float] = defaultdict(float)
    for key, weight in zip(keys, weights, strict=True):
        totals[key] += weight
    winner = max(totals, key=totals.__getitem__)
    return keys.index(winner), totals[winner]


def compute_vote_margin(values: Sequence[Any]) -> int:
    """Return the vote count of the majority of `values` minus that of the runner-up."""
    if not values:
        return 0
    index, vote_count = _find_winner(values)
    others = [value for value in values if not are_equivalent(value, values[index])]
    return vote_count - (_find_winner(others)[1] if others else 0)


def tally_running_votes(
    codes: NDArray[np.int64], ties_to_last: bool = False
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the winning column and the margin of each row, over every prefix of the columns.

    Args:
        codes: A row for each question and a column for each voter. Equal codes in a row are the
            same answer, and `ABSTENTION` is none.
        ties_to_last: Whether the voters count in reverse order, so that a tie goes to the last.

    Returns:
        Two arrays of the shape of `codes`. Column `i` is the result after voters 0 to `i`.
    """
    import numpy as np

    rows = np.arange(len(codes))
    winners, margins, vote_counts = (np.zeros_like(codes) for _ in range(3))
    for voter in range(codes.shape[1]):
        vote_counts += (codes == codes[:, [voter]]) & (codes != ABSTENTION)
        counts = vote_counts[:, : voter + 1]
        winner = voter - counts[:, ::-1].argmax(axis=1) if ties_to_last else counts.argmax(axis=1)
        is_other_answer = codes[:, : voter + 1] != codes[rows, winner][:, None]
        winners[:, voter] = winner
        margins[:, voter] = counts[rows, winner] - (counts * is_other_answer).max(axis=1)
    return winners, margins


def _find_winner(values: Sequence[Any]) -> tuple[int, int]:
    """Return the index of the first value with the most votes, and its vote count."""
    if all(type(value) is int for value in values):
        ((winner, vote_count),) = Counter(values).most_common(1)
        return values.index(winner), vote_count
    keys = [repr(value) for value in values]
    copy_counts = Counter(keys)
    indices = [keys.index(key) for key in copy_counts]
    vote_counts = {index: copy_counts[keys[index]] for index in indices}
    for left, right in itertools.combinations(indices, 2):
        if are_equivalent(values[left], values[right]):
            vote_counts[left] += copy_counts[keys[right]]
            vote_counts[right] += copy_counts[keys[left]]
    return max(vote_counts.items(), key=lambda item: item[1])
