"""The ways to spend a search's budget. To add one, write a `Strategy` and list it here."""

from evoproc.search.context import Strategy
from evoproc.search.strategies import genetic, race

STRATEGIES: dict[str, Strategy] = {"race": race.run_search, "genetic": genetic.run_search}
