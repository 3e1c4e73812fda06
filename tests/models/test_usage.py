"""Token counts and billing of every attempt."""

import pytest

import evoproc
from evoproc import Completion, Request
from evoproc.common.errors import BackendError
from evoproc.models.prices import Price
from tests.fakes import build_chat_body, make_sums

pytestmark = pytest.mark.usefixtures("no_backoff")

REQUEST = Request((("user", "x" * 35),))
PRICE = Price(input=1_000_000, output=2_000_000, cached=100_000)  # dollars equal tokens in
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
ZERO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def build_ollama_body(**fields):
    return {"message": {"content": "y" * 7}, "done": True, "done_reason": "stop", **fields}


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("openai:fake", build_chat_body("y" * 7, usage=ZERO_USAGE)),
        ("openai:fake", build_chat_body("y" * 7)),
        ("openai:fake", build_chat_body("y", reasoning_content="y" * 6)),
        ("ollama:fake", build_ollama_body(prompt_eval_count=0, eval_count=0)),
    ],
)
def test_zero_or_absent_usage_is_estimated(server, open_cached, model, body):
    server.fault = lambda _: (200, body)
    reply = open_cached(model, price=PRICE).complete(REQUEST)
    assert (reply.prompt_tokens, reply.completion_tokens, reply.dollars) == (10, 2, 14)
    assert reply.is_usage_estimated


def test_reported_usage_is_not_an_estimate(open_cached):
    assert not open_cached().complete(REQUEST).is_usage_estimated


def test_a_users_model_without_counts_is_estimated_and_the_summary_says_so(tmp_path):
    class Uncounted:
        def complete(self, request):
            return Completion("Answer: 3")

    run = evoproc.evaluate("cot", make_sums(2), tmp_path / "run", model=Uncounted())
    assert run.calls.prompt_tokens.min() > 0
    assert any("estimated" in text for text in run.summary["warnings"])


def test_a_token_budget_bounds_a_server_that_reports_zero_usage(config, server, tmp_path):
    server.fault = lambda _: (200, build_chat_body("So " * 500 + "3", usage=ZERO_USAGE))
    options = {"model": "openai:fake", "host": server.url, "budget": {"tokens": 60_000}}
    evoproc.evolve(config, tmp_path / "run", **options)
    assert 0 < len(server.bodies) < 300


@pytest.mark.parametrize(
    ("price", "expected"), [(PRICE, 30 + 2 + 62.5 + 20), (PRICE.but(cache_write=2_000_000), 152)]
)
def test_cache_writes_are_priced_and_replayed(server, open_cached, price, expected):
    details = {"prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 50}}
    server.fault = lambda _: (200, build_chat_body(usage=USAGE | details))
    assert open_cached("openai:fake", price=price).complete(REQUEST).dollars == expected
    assert open_cached("openai:fake", price=price).replay_request(REQUEST).dollars == expected


def test_the_bound_of_an_attempt_covers_a_cache_write_of_the_whole_prompt(open_cached, meter):
    open_cached(price=PRICE).complete(REQUEST)
    (bound,) = meter.bounds
    assert bound.dollars == 1.25 * bound.prompt_tokens + 2 * 2048


def test_ollamas_cached_tokens_are_discounted(server, open_cached):
    body = build_ollama_body(prompt_eval_count=100, eval_count=10, prompt_eval_cached_count=90)
    server.fault = lambda _: (200, body)
    assert open_cached(price=PRICE).complete(REQUEST).dollars == 10 + 9 + 20


def fail_first_request(server, failure):
    server.fault = lambda _: failure if len(server.bodies) == 1 else None


@pytest.mark.parametrize(
    ("model", "failure"),
    [
        ("openai:fake", (200, build_chat_body(None, usage=USAGE))),
        ("openai:fake", (200, {"error": {"code": 502}, "usage": USAGE})),
        ("openai:fake", (400, {"error": "limit reached", "usage": USAGE})),
        ("ollama:fake", (200, {"done": False, "prompt_eval_count": 100, "eval_count": 10})),
    ],
)
def test_a_retried_reply_is_billed_by_its_usage(server, open_cached, meter, model, failure):
    fail_first_request(server, failure)
    reply = open_cached(model, price=PRICE).complete(REQUEST)
    assert [attempt.dollars for attempt in meter.billed] == [120, reply.dollars]


@pytest.mark.parametrize("failure", ["trickle", "reset", (504, {})])
def test_an_attempt_of_unknown_usage_is_billed_at_its_bound(server, open_cached, meter, failure):
    fail_first_request(server, failure)
    open_cached(price=PRICE, timeout=1).complete(REQUEST)
    assert meter.billed[0] == meter.bounds[0]


@pytest.mark.parametrize("failure", [429, 503])
def test_a_busy_server_bills_nothing(server, open_cached, meter, failure):
    fail_first_request(server, failure)
    open_cached(price=PRICE).complete(REQUEST)
    assert len(meter.billed) == 1


def test_every_attempt_before_an_outage_is_billed(server, open_cached, meter):
    server.fault = lambda _: (200, build_chat_body(None, usage=USAGE))
    with pytest.raises(BackendError):
        open_cached("openai:fake", price=PRICE, retries=2).complete(REQUEST)
    assert len(meter.billed) == len(server.bodies) > 2


def test_a_refusal_keeps_its_usage(server, open_cached):
    server.fault = lambda _: (400, {"error": {"code": "content_filter"}, "usage": USAGE})
    reply = open_cached("openai:fake", price=PRICE).complete(REQUEST)
    assert (reply.finish, reply.dollars) == ("refused", 120)


def test_a_model_without_a_price_is_named_in_the_summary(serve, tmp_path):
    priced = {"model": "fake", "host": serve().url, "price": {"input": 1, "output": 1}}
    run = evoproc.evaluate(
        "cot", make_sums(1), tmp_path / "run", models={"a": priced, "b": "other"}
    )
    assert any("b has no price" in text for text in run.summary["warnings"])
