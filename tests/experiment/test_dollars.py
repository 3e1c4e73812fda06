"""`budget.dollars` bounds a whole run, and `--dry-run` bounds its cost."""

import contextlib
import re

import pytest

import evoproc
from evoproc import Completion
from evoproc.common.errors import BackendError, InputError
from evoproc.store.database import Store
from tests.fakes import Adder, make_sums

PRICE = {"input": 1, "output": 1}


class BillingModel(Adder):
    """Reports `reply_tokens` for a reply, or `test_reply_tokens` on a test question."""

    def __init__(self, reply_tokens=100, test_reply_tokens=None, fail_after=None):
        super().__init__()
        self.reply_tokens = {False: reply_tokens, True: test_reply_tokens or reply_tokens}
        self.fail_after, self.bills = fail_after, []

    def complete(self, request):
        if self.fail_after is not None and len(self.bills) >= self.fail_after:
            raise BackendError("the server is down")
        reply = super().complete(request)
        is_test = bool(re.search(r"What is 5\d\d ", str(request.messages)))
        completion = Completion(reply.text, reply.prompt_tokens, self.reply_tokens[is_test])
        self.bills.append(completion.tokens / 1e6)
        return completion


@pytest.fixture
def evolve(config, tmp_path):
    def run_search(model, dollars, max_tokens=300, **options):
        options = {"test": {"baselines": ["cot"]}, "price": PRICE, "concurrency": 2} | options
        budget = {"dollars": dollars, "calls": None}
        return evoproc.evolve(
            config, tmp_path / "run", model=model, budget=budget, max_tokens=max_tokens, **options
        )

    return run_search


@pytest.mark.parametrize(("reply_tokens", "dollars"), [(100, 0.06), (1500, 0.4)])
def test_the_search_and_the_test_together_fit_the_dollars(evolve, reply_tokens, dollars):
    model = BillingModel(reply_tokens)
    run = evolve(model, dollars, max_tokens=reply_tokens)
    assert len(run.rollouts("best")) == 10
    assert sum(model.bills) <= dollars


def test_dollars_that_cannot_cover_the_test_are_refused_before_any_call(evolve, tmp_path):
    model = BillingModel()
    with pytest.raises(InputError, match="must cover the search and the test"):
        evolve(model, 0.01)
    assert not model.bills
    assert not (tmp_path / "run").exists()


def test_the_suggested_dollars_suffice(evolve):
    model = BillingModel()
    with pytest.raises(InputError) as error:
        evolve(model, 0.01)
    suggested = float(re.search(r"at least ([\d.]+),", str(error.value))[1])
    assert evolve(model, suggested).summary["finished"]


def test_a_search_stops_once_replies_show_that_the_test_cannot_fit(evolve):
    model = BillingModel(3000)
    with pytest.raises(InputError, match="replies of about 3,000 tokens"):
        evolve(model, 0.15, max_tokens=3000)
    assert sum(model.bills) < 0.15


def test_dollars_added_for_an_unfinished_test_do_not_reopen_the_search(evolve):
    model = BillingModel(100, test_reply_tokens=5000)
    with pytest.raises(InputError, match="the test has used up"):
        evolve(model, 0.08, max_tokens=5000)
    assert sum(model.bills) <= 0.08
    request_count = len(model.requests)
    run = evolve(model, 2, max_tokens=5000)
    assert all("What is 50" in str(request.messages) for request in model.requests[request_count:])
    assert not run.meta.get("earlier_tests")


def test_the_billed_total_covers_every_command(evolve):
    models = [BillingModel(fail_after=count) for count in (20, 20, None)]
    for model in models[:2]:
        with pytest.raises(BackendError):
            evolve(model, 0.06)
    billed = evolve(models[2], 0.06).summary["usage"]["billed"]
    bills = [bill for model in models for bill in model.bills]
    assert (billed["calls"], billed["dollars"]) == (len(bills), pytest.approx(sum(bills)))


def test_the_billed_total_includes_the_calls_of_a_run_of_format_2(tmp_path):
    models = [BillingModel(fail_after=count) for count in (2, None)]
    options = {"out": tmp_path / "run", "price": PRICE, "concurrency": 1}
    with pytest.raises(BackendError):
        evoproc.evaluate("cot", make_sums(5), model=models[0], **options)
    with contextlib.closing(Store(tmp_path / "run" / "run.sqlite")) as store:
        store.select("DELETE FROM meta WHERE key = 'billed'")
    usage = evoproc.evaluate("cot", make_sums(5), model=models[1], **options).summary["usage"]
    assert usage["billed"]["dollars"] == pytest.approx(sum(models[0].bills + models[1].bills))


def test_retried_replies_that_carry_usage_are_billed(server, tmp_path):
    usage = {"prompt_tokens": 1000, "completion_tokens": 500}
    failure = (503, {"error": "busy", "usage": usage}, {"Retry-After": "0"})
    server.fault = lambda body: failure if len(server.bodies) == 1 else None
    options = {"model": "openai:fake", "hosts": [f"{server.url}/v1"], "price": PRICE}
    summary = evoproc.evaluate("cot", make_sums(1), tmp_path / "run", **options).summary
    charged, billed = (summary["usage"][key]["dollars"] for key in ("charged", "billed"))
    assert billed - charged == pytest.approx(1500 / 1e6)
    assert "may have been billed" in " ".join(summary["warnings"])


def test_the_estimated_range_of_a_search_contains_the_actual_cost(config, tmp_path):
    model = BillingModel(1500)
    options = {"model": model, "price": PRICE, "budget": {"calls": 100}, "max_tokens": 1500}
    total = evoproc.estimate_evolution(config, **options)["total"]
    evoproc.evolve(config, tmp_path / "run", **options)
    assert total["min_dollars"] <= sum(model.bills) <= total["max_dollars"]
    assert total["min_calls"] <= len(model.bills) <= total["max_calls"]


@pytest.mark.parametrize("reply_tokens", [1, 1500])
def test_the_estimated_range_of_an_evaluation_contains_the_actual_cost(tmp_path, reply_tokens):
    model = BillingModel(reply_tokens)
    options = {"model": model, "price": PRICE, "max_tokens": 1500}
    total = evoproc.estimate_evaluation("cot", make_sums(5), **options)["total"]
    evoproc.evaluate("cot", make_sums(5), tmp_path / "run", **options)
    assert total["min_dollars"] <= sum(model.bills) <= total["max_dollars"] < 5 * 1500 * 5 / 1e6
