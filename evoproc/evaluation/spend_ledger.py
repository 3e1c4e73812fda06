"""The total that services may have billed for a run, over all of its commands.

A replay charges only the calls whose replies were stored. A service also bills failed attempts and
calls that a kill interrupts, so each attempt is recorded at its upper bound before it is sent.
"""

import math
import threading

from evoproc.evaluation.cost import Cost
from evoproc.models.prices import Price
from evoproc.store import queries
from evoproc.store.database import Store


class SpendLimitExceeded(Exception):
    """An attempt could exceed `SpendLedger.max_dollars`."""


class SpendLedger:
    def __init__(self, store: Store) -> None:
        self.max_dollars = math.inf
        self.billed = _load_billed_cost(store)
        self._store = store
        self._in_flight_count = 0
        self._changed = threading.Condition()

    def reserve_attempt(self, upper_bound: Cost) -> None:
        """Record `upper_bound` once it fits within `max_dollars`, or raise `SpendLimitExceeded`."""
        with self._changed:
            while self.billed.dollars + upper_bound.dollars > self.max_dollars:
                if not self._in_flight_count:
                    raise SpendLimitExceeded
                self._changed.wait()  # the attempts in flight may cost less than their bounds
            self._add_cost(upper_bound, in_flight_change=1)

    def record_actual_cost(self, upper_bound: Cost, actual: Cost) -> None:
        """Replace the reserved `upper_bound` of an attempt with its `actual` cost."""
        with self._changed:
            self._add_cost(actual - upper_bound, in_flight_change=-1)

    def _add_cost(self, cost: Cost, in_flight_change: int) -> None:
        self.billed += cost
        self._in_flight_count += in_flight_change
        self._changed.notify_all()
        self._store.set_meta(billed=self.billed.to_dict())


def _load_billed_cost(store: Store) -> Cost:
    if billed := store.meta.get("billed"):
        return Cost(**billed)
    # Format 2 had no ledger, so its total follows from the stored calls.
    total = Cost()
    for row in queries.sum_uncached_usage(store):
        price = _get_stored_price(store, row["model"])
        token_counts = (row["prompt_tokens"], row["completion_tokens"])
        dollars = price.compute_dollars(*token_counts, row["cached_tokens"]) if price else 0
        total += Cost(sum(token_counts), row["call_count"], dollars)
    return total


def _get_stored_price(store: Store, identity: str) -> Price | None:
    manifest = store.meta["manifest"]
    for backend in (manifest["model"], *manifest["models"].values()):
        if backend["identity"] == identity and backend["price"]:
            return Price.model_validate(backend["price"])
    return None
