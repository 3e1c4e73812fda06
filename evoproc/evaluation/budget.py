"""The cost of a run so far, and the limits that a search never exceeds.

Each distinct call is charged once, whether it is new or replayed. A search spends in batches, and
a batch counts only if it would have fitted in every order of its replies. Otherwise it is
discarded and its phase ends. If that, the time limit or `--finish` ends a phase, `BudgetLog`
records the batch count, so that a replay stops at the same batch.

`budget.dollars` also covers the final test, so a search gets what the test's reserve leaves.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel

from evoproc.common.errors import InputError
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.dollar_plan import CallSizes, DollarPlan
from evoproc.evaluation.limits import Limits
from evoproc.evaluation.spend_ledger import SpendLedger, SpendLimitExceeded
from evoproc.models.base import Completion
from evoproc.models.cache import Reservation
from evoproc.models.deadline import DeadlineExceeded, get_remaining_seconds, set_deadline
from evoproc.store.database import Store

_UNLIMITED = Cost(math.inf, math.inf, math.inf)
_ZERO = Cost()
_ONE_CALL = Cost(calls=1)
_ESTIMATE_MARGIN = 1.15
_DOLLAR_QUANTUM = 2.0**-40


class BudgetExhausted(Exception):
    """The current phase cannot make another call."""


class Phase(StrEnum):
    EXPLORE = "explore"
    VALIDATE = "validate"


class EarlyStop(BaseModel):
    """Marks a phase that a limit or `--finish` ended."""

    # Set if a batch was discarded: its cost depends on thread timing, so a replay needs the total.
    charged: Cost | None = None


class PhaseLog(BaseModel):
    batches: int = 0
    seconds: float = 0
    ending: EarlyStop | None = None


class BudgetLog(BaseModel):
    """The stored progress of the main search or, with `is_control`, of the control search."""

    explore: PhaseLog = PhaseLog()
    validation: PhaseLog = PhaseLog()

    def get_phase_log(self, phase: Phase) -> PhaseLog:
        return self.explore if phase is Phase.EXPLORE else self.validation

    @classmethod
    def from_store(cls, store: Store, is_control: bool) -> BudgetLog:
        meta = store.meta
        stored = meta.get("control_budget_log") if is_control else meta.get("budget_log")
        return cls.model_validate(stored or {})

    def save_to_store(self, store: Store, is_control: bool) -> None:
        if is_control:
            store.set_meta(control_budget_log=self.model_dump())
        else:
            store.set_meta(budget_log=self.model_dump())


def end_search(store: Store) -> None:
    """Make the next replay of `store` stop after its last completed batch."""
    for is_control in (False, True):
        log = BudgetLog.from_store(store, is_control)
        if is_control and not log.explore.batches:
            store.set_meta(is_control_capped=True)  # not started; see `create_control_budget`
            continue
        for phase_log in (log.explore, log.validation):
            phase_log.ending = phase_log.ending or EarlyStop()
        log.save_to_store(store, is_control)
    store.set_meta(is_ended_early=True)


def reopen_search(store: Store) -> None:
    """Let the next replay of `store` explore past its last batch, and then validate again."""
    for is_control in (False, True):
        explore_log = BudgetLog.from_store(store, is_control).explore
        explore_log.ending = None
        BudgetLog(explore=explore_log).save_to_store(store, is_control)
    store.set_meta(is_ended_early=False, is_control_capped=False)


class Charge(NamedTuple):
    """The usage of one call, and its reservation if tokens or dollars were limited."""

    prompt_tokens: int
    reply_tokens: int
    dollars: float
    reserved_tokens: float | None
    reserved_dollars: float


class Budget:
    """Counts every call. `limits` apply between `begin_phase` and `remove_limits`.

    With a `dollar_plan`, its `max_dollars` apply throughout, and it replaces `limits.dollars`.
    It implements the cache's `Meter`.
    """

    def __init__(
        self,
        store: Store,
        limits: Limits | None = None,
        ledger: SpendLedger | None = None,
        dollar_plan: DollarPlan | None = None,
        *,
        is_control: bool = False,
    ) -> None:
        self.charged = _ZERO
        self.newly_spent = _ZERO  # the attempts of this process, including failed ones
        self.ledger = ledger  # None without prices
        self._store = store
        self._limits = limits
        self._dollar_plan = dollar_plan
        self._is_control = is_control
        self._log = BudgetLog.from_store(store, is_control)
        self._phase_log = PhaseLog()
        self._batch_count = 0  # in the current phase
        self._search_ceiling = limits.ceiling if limits else _UNLIMITED  # of both phases
        self._ceiling = _UNLIMITED  # of the current phase
        self._max_seconds = math.inf
        self._deadline = math.inf  # of the current batch
        self._reserved_share = 0.0  # of `_search_ceiling`, for the next phase
        self._charges: dict[str, Charge] = {}  # by call key
        self._in_flight_cost = _ZERO  # the sum of the upper bounds of the calls in flight
        self._largest_call = _ZERO
        self._call_sizes = CallSizes()
        self._test_dollars = 0.0  # reserved for the final test
        self._changed = threading.Condition()
        self._update_test_reserve()
        self.remove_limits()

    def create_control_budget(self) -> Budget:
        """Return the budget of the control search, with the same ceiling as the main search."""
        control = Budget(self._store, self._limits, self.ledger, self._dollar_plan, is_control=True)
        control._test_dollars = self._test_dollars
        control._search_ceiling = self._search_ceiling
        if self._store.meta.get("is_control_capped"):  # `--finish` ended the main search early
            call_limit = max(1, self.charged.calls)
            control._search_ceiling = replace(self._search_ceiling, calls=call_limit)
        return control

    def add_charges(self, other: Budget) -> None:
        """Charge the calls of `other` that this budget has not, and remove the limits."""
        for key, charge in other._charges.items():
            if key not in self._charges:
                self._add_charge(key, charge)
        self.remove_limits()

    def _update_test_reserve(self) -> None:
        """Uses only the calls of completed batches, so that a replay computes the same reserve."""
        plan = self._dollar_plan
        if plan is None or self._is_control:
            return
        estimate = plan.reserve.estimate_dollars(self._call_sizes)
        if estimate > plan.max_dollars:
            raise InputError(
                f"budget.dollars is {plan.max_dollars:g}, but with replies of about"
                f" {self._call_sizes.typical_reply_tokens:,.0f} tokens the test alone would cost"
                f" about ${estimate:.3g}; raise it and repeat the command, or reduce `test.limit`"
                " and give a new --out"
            )
        self._test_dollars = plan.reserve.get_reserved_dollars(
            plan.planned_dollars, self._call_sizes
        )
        dollars = (plan.planned_dollars - self._test_dollars) / plan.search_count
        self._search_ceiling = replace(self._search_ceiling, dollars=dollars)

    def _limit_ledger(self) -> None:
        """Prevent failed and interrupted calls from using the dollars of later phases."""
        if self.ledger and self._dollar_plan:
            reserved = self._test_dollars + self._search_ceiling.dollars * self._reserved_share
            self.ledger.max_dollars = self._dollar_plan.max_dollars - reserved

    @property
    def counts_tokens(self) -> bool:
        return self._ceiling.tokens < math.inf or self._ceiling.dollars < math.inf

    def is_charged(self, key: str) -> bool:
        return key in self._charges

    @contextlib.contextmanager
    def reserve_call(self, key: str, upper_bound: Completion | None) -> Iterator[Reservation]:
        """Reserve `upper_bound` for the block, then charge the reservation's `usage` to `key`.

        Raises:
            BudgetExhausted: The call does not fit, or it reaches the time or dollar limit.
        """
        reserved = _compute_cost(upper_bound) if upper_bound else _ONE_CALL
        self._wait_for_capacity(reserved)
        reservation = Reservation()
        try:
            with set_deadline(self._deadline):
                get_remaining_seconds()  # raises if the deadline has passed
                yield reservation
        except DeadlineExceeded, SpendLimitExceeded:
            raise BudgetExhausted from None
        finally:
            with self._changed:
                self._in_flight_cost -= reserved
                if usage := reservation.usage:
                    charge = Charge(
                        usage.prompt_tokens,
                        usage.completion_tokens,
                        _quantize_dollars(usage),
                        reserved.tokens if upper_bound else None,
                        reserved.dollars,
                    )
                    self._add_charge(key, charge)
                self._changed.notify_all()

    @contextlib.contextmanager
    def reserve_attempt(self, upper_bound: Completion | None) -> Iterator[Reservation]:
        """Reserve `upper_bound` in the ledger for the block, then record the actual `usage`."""
        reserved = _compute_cost(upper_bound) if upper_bound else _ONE_CALL
        if self.ledger:
            self.ledger.reserve_attempt(reserved)
        reservation, billed = Reservation(), _ZERO
        try:
            yield reservation
        except DeadlineExceeded, KeyboardInterrupt:  # the service may still complete the request
            billed = reserved
            raise
        finally:
            if reservation.usage:
                billed = _compute_cost(reservation.usage)
                with self._changed:
                    self.newly_spent += billed
            if self.ledger:
                self.ledger.record_actual_cost(reserved, billed)

    def get_charge(self, key: str) -> Charge:
        return self._charges[key]

    def restore_charges(self, charges: Mapping[str, Charge]) -> bool:
        """Apply stored `charges` as `reserve_call` would, in order and with no call in flight.

        Return False, and charge nothing, if a reservation that the limits need was not recorded.
        """
        new_charges = {key: charge for key, charge in charges.items() if key not in self._charges}
        counts_tokens = self.counts_tokens
        if counts_tokens and any(charge.reserved_tokens is None for charge in new_charges.values()):
            return False
        for key, charge in new_charges.items():
            reserved = _ONE_CALL
            if counts_tokens:
                reserved = Cost(charge.reserved_tokens or 0, 1, charge.reserved_dollars)
            if not (self.charged + reserved).is_within(self._ceiling):
                raise BudgetExhausted
            self._update_largest_call(reserved)
            self._add_charge(key, charge)
        return True

    def _add_charge(self, key: str, charge: Charge) -> None:
        self._charges[key] = charge
        self.charged += Cost(charge.prompt_tokens + charge.reply_tokens, 1, charge.dollars)
        if self._dollar_plan:
            self._call_sizes = self._call_sizes.add_call(charge.prompt_tokens, charge.reply_tokens)

    def _update_largest_call(self, reserved: Cost) -> None:
        largest = self._largest_call
        if reserved.tokens > largest.tokens or reserved.dollars > largest.dollars:
            self._largest_call = Cost(
                tokens=max(largest.tokens, reserved.tokens),
                dollars=max(largest.dollars, reserved.dollars),
            )

    def _wait_for_capacity(self, reserved: Cost) -> None:
        """Add `reserved` to the cost in flight once it fits, or raise `BudgetExhausted`."""
        with self._changed:
            while not (self.charged + self._in_flight_cost + reserved).is_within(self._ceiling):
                if not self._in_flight_cost.calls:
                    raise BudgetExhausted
                self._changed.wait()  # the calls in flight may cost less than they reserved
            self._in_flight_cost += reserved
            self._update_largest_call(reserved)

    def begin_phase(self, phase: Phase, reserved_share: float = 0.0) -> None:
        """Start `phase`, reserving `reserved_share` of each limit for the next phase."""
        assert self._limits, "only a search has phases"
        early_stop = self._phase_log.ending
        if early_stop and early_stop.charged:
            # The remainder depends on thread timing, so allow exactly the share that was reserved.
            share = self._reserved_share
            self._ceiling = self.charged + (self._search_ceiling * share if share else _ZERO)
        else:
            self._ceiling = self._search_ceiling * (1 - reserved_share)
        self._max_seconds = self._limits.seconds * (1 - reserved_share)
        self._reserved_share = reserved_share
        self._phase_log = self._log.get_phase_log(phase)
        self._batch_count = 0
        self._limit_ledger()

    def remove_limits(self) -> None:
        """End the search. Only the run's `budget.dollars` limits later calls."""
        self._ceiling = _UNLIMITED
        if self.ledger and self._dollar_plan:
            self.ledger.max_dollars = self._dollar_plan.max_dollars

    @property
    def share_used(self) -> float:
        """The largest fraction of any limit that the search has used, from 0 to 1."""
        assert self._limits
        charged, ceiling = self.charged, self._search_ceiling
        shares = (
            charged.tokens / ceiling.tokens,
            charged.calls / ceiling.calls,
            charged.dollars / ceiling.dollars if ceiling.dollars else 1,
            self._elapsed_seconds / self._limits.seconds,
        )
        return min(1.0, max(shares))

    @property
    def _elapsed_seconds(self) -> float:
        return self._log.explore.seconds + self._log.validation.seconds

    def can_afford(self, estimate: Cost) -> bool:
        """Return whether a batch that is expected to cost `estimate` fits in the phase."""
        required = estimate * _ESTIMATE_MARGIN + self._largest_call
        return not estimate.calls or (self.charged + required).is_within(self._ceiling)

    def run_batch[T](self, batch: Callable[[], T]) -> T:
        """Return the result of `batch`, or end the phase and raise `BudgetExhausted`."""
        log = self._phase_log
        is_new = self._batch_count >= log.batches  # and not a replay
        if is_new and log.ending:
            self.charged = log.ending.charged or self.charged
            raise BudgetExhausted
        remaining_seconds = self._max_seconds - self._elapsed_seconds
        mean_batch_seconds = log.seconds / max(1, log.batches)
        if is_new and remaining_seconds <= mean_batch_seconds:
            raise self._end_phase(EarlyStop())

        start_time = time.monotonic()
        self._deadline = start_time + remaining_seconds if is_new else math.inf
        try:
            result = batch()
        except BudgetExhausted:
            log.seconds += time.monotonic() - start_time
            raise self._end_phase(EarlyStop(charged=self.charged)) from None
        finally:
            self._deadline = math.inf
        fits_in_any_order = (self.charged + self._largest_call).is_within(self._ceiling)
        if not fits_in_any_order:
            raise self._end_phase(EarlyStop(charged=self.charged))

        self._batch_count += 1
        if is_new:
            log.batches = self._batch_count
            log.seconds += time.monotonic() - start_time
            self._log.save_to_store(self._store, self._is_control)
        if self._dollar_plan and log is self._log.explore:
            self._update_test_reserve()
            dollars = self._search_ceiling.dollars * (1 - self._reserved_share)
            self._ceiling = replace(self._ceiling, dollars=dollars)
            self._limit_ledger()
        return result

    def _end_phase(self, early_stop: EarlyStop) -> BudgetExhausted:
        """Store `early_stop`, and return the exception for the caller to raise."""
        self._phase_log.batches = self._batch_count
        self._phase_log.ending = early_stop
        self._log.save_to_store(self._store, self._is_control)
        return BudgetExhausted()


def _compute_cost(usage: Completion) -> Cost:
    return Cost(usage.tokens, 1, _quantize_dollars(usage))


def _quantize_dollars(usage: Completion) -> float:
    """Multiples of a power of two add exactly, so their order cannot affect a replay."""
    return math.ceil((usage.dollars or 0) / _DOLLAR_QUANTUM) * _DOLLAR_QUANTUM
