import time

import pytest

from evoproc import Completion
from evoproc.evaluation.budget import Budget, BudgetExhausted, Phase, end_search, reopen_search
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.dollar_plan import DollarPlan, FinalTestReserve
from evoproc.evaluation.limits import Limits
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.evaluation.spend_ledger import SpendLedger
from evoproc.models.deadline import DeadlineExceeded
from evoproc.store.database import Store

MAX_BATCH_COUNT = 20
ONE_DOLLAR = Completion("", 1, 1, dollars=1)


@pytest.fixture
def store():
    return Store(None)


def start_exploring(store, reserved_share=0, **limits):
    budget = Budget(store, Limits(**limits))
    budget.begin_phase(Phase.EXPLORE, reserved_share)
    return budget


def start_exploring_with_dollars(store, dollars, test_dollars, search_count=1):
    reserve = FinalTestReserve(Cost(), Cost(), max_call_dollars=test_dollars)
    plan = DollarPlan(dollars, dollars, reserve, search_count)
    budget = Budget(store, Limits(dollars=dollars), SpendLedger(store), plan)
    budget.begin_phase(Phase.EXPLORE)
    return budget


def make_call(budget, key, max_tokens=10, seconds=0):
    with budget.reserve_call(str(key), Completion("", max_tokens)) as reservation:
        time.sleep(seconds)
        reservation.usage = Completion("", 10)


def count_completed_batches(budget, seconds=0):
    for index in range(MAX_BATCH_COUNT):
        try:
            budget.run_batch(lambda key=index: make_call(budget, key, seconds=seconds))
        except BudgetExhausted:
            return index
    return MAX_BATCH_COUNT


def count_affordable_calls(budget, key_prefix, attempts_per_call=1):
    for index in range(1000):
        try:
            with budget.reserve_call(f"{key_prefix}{index}", ONE_DOLLAR) as call:
                for _ in range(attempts_per_call):
                    with budget.reserve_attempt(ONE_DOLLAR) as attempt:
                        attempt.usage = ONE_DOLLAR
                call.usage = ONE_DOLLAR
        except BudgetExhausted:
            return index
    return None


@pytest.mark.parametrize(
    ("limits", "call_count"), [({"tokens": 95, "calls": 50}, 9), ({"tokens": 999, "calls": 7}, 7)]
)
def test_limits_hold_with_many_calls_in_flight(store, limits, call_count):
    budget = start_exploring(store, **limits)
    with pytest.raises(BudgetExhausted):
        map_in_parallel(lambda key: make_call(budget, key, seconds=0.002), range(50), workers=16)
    assert budget.charged == Cost(10 * call_count, call_count)


def test_a_failed_call_releases_its_reservation(store):
    budget = start_exploring(store, calls=1)
    with pytest.raises(KeyboardInterrupt), budget.reserve_call("a", None):
        raise KeyboardInterrupt
    assert count_affordable_calls(budget, "b") == 1


def test_a_batch_that_might_not_fit_in_another_order_is_discarded(store):
    budget = start_exploring(store, tokens=100)
    with pytest.raises(BudgetExhausted):
        budget.run_batch(lambda: [make_call(budget, "a", max_tokens=90), make_call(budget, "b")])


def test_a_phase_does_not_spend_the_reserved_share(store):
    assert count_completed_batches(start_exploring(store, reserved_share=0.5, calls=10)) == 5


@pytest.mark.parametrize(("call_count", "expected"), [(4, True), (5, False)])
def test_can_afford_adds_a_margin_to_the_estimate(store, call_count, expected):
    assert start_exploring(store, calls=5).can_afford(Cost(0, call_count)) is expected


def test_the_next_phase_gets_the_reserved_share(store):
    budget = start_exploring(store, reserved_share=0.5, calls=10)
    count_completed_batches(budget)
    budget.begin_phase(Phase.VALIDATE)
    assert count_affordable_calls(budget, "validation") == 5


def test_a_replay_stops_where_the_time_limit_ended_the_search(store):
    batch_count = count_completed_batches(start_exploring(store, minutes=0.002), seconds=0.02)
    assert 0 < batch_count < 7
    assert count_completed_batches(start_exploring(store, minutes=0.002)) == batch_count


def test_a_replay_stops_where_end_search_was_called(store):
    budget = start_exploring(store, calls=99)
    budget.run_batch(lambda: make_call(budget, 0))
    end_search(store)
    assert count_completed_batches(start_exploring(store, calls=99)) == 1


def test_a_reopened_search_continues(store):
    end_search(store)
    reopen_search(store)
    assert count_completed_batches(start_exploring(store, calls=99)) == MAX_BATCH_COUNT


def test_failed_attempts_cannot_use_the_reserve_of_the_test(store):
    budget = start_exploring_with_dollars(store, dollars=100, test_dollars=20)
    assert count_affordable_calls(budget, "search", attempts_per_call=5) == 13
    budget.remove_limits()
    assert count_affordable_calls(budget, "test") == 35


@pytest.mark.parametrize(("error", "dollars"), [(DeadlineExceeded, 1), (ConnectionError, 0)])
def test_only_an_abandoned_attempt_is_billed_at_its_bound(store, error, dollars):
    budget = Budget(store, ledger=SpendLedger(store))
    with pytest.raises(error), budget.reserve_attempt(ONE_DOLLAR):
        raise error
    assert SpendLedger(store).billed.dollars == dollars


def test_the_control_search_gets_an_equal_share_of_the_dollars(store):
    budget = start_exploring_with_dollars(store, dollars=95, test_dollars=20, search_count=2)
    search_call_count = count_affordable_calls(budget, "search")
    control = budget.create_control_budget()
    control.begin_phase(Phase.EXPLORE)
    assert count_affordable_calls(control, "control") == search_call_count == 30


def test_after_end_search_the_control_search_gets_the_calls_that_were_charged(store):
    end_search(store)
    budget = Budget(store, Limits(calls=100))
    for key in "abc":
        make_call(budget, key)
    control = budget.create_control_budget()
    control.begin_phase(Phase.EXPLORE)
    assert count_affordable_calls(control, "control") == 3
