"""Cascades across priced models: an expensive voter is asked only where cheap ones disagree."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import combinations

from evoproc.procedure.model import Mode
from evoproc.search.candidate import Candidate

_MIN_EXAMPLE_COUNT = 24  # on fewer, a voter is in the simulation mostly by imputed answers
_CHEAP_VOTER_COUNT = 4
_STRONG_VOTER_COUNT = 3
_CHEAP_SHARE = 0.5  # a voter that costs more of the strong one's price than this saves nothing


def generate_escalations(
    voters: Sequence[Candidate], get_lower_bound: Callable[[Candidate], float]
) -> Iterator[tuple[tuple[Candidate, ...], int]]:
    """Yield the voters of each cascade to try, and the vote margin at which it stops.

    It has a few of the best `voters` for their price, and then one of the most accurate. That one
    is chosen by `get_lower_bound`, since the most expensive have answered the fewest examples. Few
    are tried, to limit selection bias.
    """
    min_count = min(_MIN_EXAMPLE_COUNT, max(len(voter.train) for voter in voters) // 4)
    voters = [voter for voter in voters if len(voter.train) >= min_count]
    for strong in sorted(voters, key=get_lower_bound, reverse=True)[:_STRONG_VOTER_COUNT]:
        max_dollars = _CHEAP_SHARE * strong.cost.dollars
        cheap = _select_diverse([voter for voter in voters if voter.cost.dollars < max_dollars])[
            :_CHEAP_VOTER_COUNT
        ]
        for pair in combinations(cheap, 2):
            yield (*pair, strong), 2
        for size in range(3, len(cheap) + 1):
            chosen = (*sorted(cheap[:size], key=lambda voter: voter.cost.dollars), strong)
            yield chosen, 2
            yield chosen, 3


def _select_diverse(voters: Sequence[Candidate]) -> list[Candidate]:
    """One for each model; or with a single cheap model, one for each way of asking it.

    A model that is asked alike repeats its mistakes, and that agreement would end the cascade.
    """
    by_model = _select_first_per_key(voters, lambda voter: voter.models)
    if len(by_model) > 1:
        return by_model
    return _select_first_per_key(voters, _get_prompt_class)


def _get_prompt_class(voter: Candidate) -> Hashable:
    """A reply with no reasoning hardly changes with the wording. One with reasoning does."""
    last = voter.procedure.steps[-1]
    return Mode.JSON if last.mode is Mode.JSON else voter.hash


def _select_first_per_key(
    voters: Sequence[Candidate], get_key: Callable[[Candidate], Hashable]
) -> list[Candidate]:
    firsts: dict[Hashable, Candidate] = {}
    for voter in voters:
        firsts.setdefault(get_key(voter), voter)
    return list(firsts.values())
