"""One request that always fails is an outcome. An outage never is."""

import itertools
import random
import threading
import time

import pytest

import evoproc
from evoproc import Completion, Request
from evoproc.common.errors import BackendError, Outage
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.models.connect import connect_model
from evoproc.models.retry import PROBE_MESSAGES, HostPool
from evoproc.models.settings import Settings
from tests.fakes import build_chat_body, make_sums

pytestmark = pytest.mark.usefixtures("no_backoff")

FAILING = "What is 1 "
FAILING_REQUEST = Request((("user", "What is 1 plus 2?"),))
FAILURES = {
    "ollama loop": ("ollama:fake", (500, {"error": "token repeat limit reached"})),
    "openai limit": (
        "openai:fake",
        (400, {"error": {"message": "max_tokens or model output limit was reached"}}),
    ),
    "llama-server format": (
        "openai:fake",
        (500, {"error": {"message": "does not match the expected peg-native format"}}),
    ),
    "sglang context": (
        "openai:fake",
        (400, {"message": "The input is longer than the model's context length"}),
    ),
    "null content": ("openai:fake", (200, build_chat_body(None))),
    "recitation": ("openai:fake", (200, build_chat_body("", "RECITATION"))),
    "firewall": ("openai:fake", (403, "Blocked")),
    "crash": ("ollama:fake", "reset"),
}


def fail_prompts(server, text, failure=(500, {"error": "unheard of"})):
    server.fault = lambda body: failure if text in str(body["messages"]) else None


@pytest.mark.parametrize(("model", "failure"), FAILURES.values(), ids=FAILURES)
def test_one_failing_question_is_an_outcome(server, tmp_path, model, failure):
    fail_prompts(server, FAILING, failure)
    run = evoproc.evaluate("cot", make_sums(3), tmp_path / "run", model=model, host=server.url)
    assert list(run.results.outcome == "server_error") == [False, True, False]
    assert run.summary["procedures"][0]["server_error"] == 1


def test_the_summary_counts_failing_questions(server, tmp_path):
    fail_prompts(server, FAILING)
    run = evoproc.evaluate("cot", make_sums(3), tmp_path / "run", model="fake", host=server.url)
    assert any("1 of 3" in text and "every attempt" in text for text in run.summary["warnings"])


def test_a_failing_request_is_replayed_but_not_shared(server, open_cached):
    fail_prompts(server, FAILING)
    failed = open_cached().complete(FAILING_REQUEST)
    server.fault = lambda body: None
    assert open_cached().replay_request(FAILING_REQUEST) == failed
    assert open_cached(run="other").complete(FAILING_REQUEST).finish == "stop"


def test_the_stored_error_has_the_servers_message_and_no_host(server, open_cached):
    fail_prompts(server, FAILING)
    expected = 'HOST answered 500: {"error": "unheard of"}'
    assert open_cached().complete(FAILING_REQUEST).error == expected


@pytest.mark.parametrize(
    "failure", [(429, {}), (503, {}, {"Retry-After": "0.001"}), (402, {}), (401, {})]
)
def test_a_limit_of_the_account_is_never_an_outcome(server, open_cached, failure):
    fail_prompts(server, FAILING, failure)
    with pytest.raises(BackendError, match=str(failure[0])):
        open_cached(retries=2).complete(FAILING_REQUEST)


def test_a_setting_that_the_server_rejects_stops_the_run(server, open_cached):
    server.fault = lambda body: (400, {"error": "bad limit"}) if body["max_tokens"] > 9 else None
    with pytest.raises(BackendError, match="bad limit"):
        open_cached("openai:fake").complete(FAILING_REQUEST)
    assert len(server.bodies) == 2


class FaultyModel:
    def __init__(self, is_failing):
        self.is_failing = is_failing

    def complete(self, request):
        if self.is_failing(request):
            raise Outage("failed")
        return Completion("ok")


def test_random_failures_are_not_outcomes():
    rng = random.Random(0)
    hosts = HostPool({"host": FaultyModel(lambda request: rng.random() < 0.3)}, retries=8)
    assert {hosts.complete(FAILING_REQUEST).finish for _ in range(500)} == {"stop"}


def test_a_failure_under_load_is_not_an_outcome():
    is_busy, has_started = threading.Event(), threading.Event()

    def is_failing(request):
        if request.messages[0][1] == "slow":
            is_busy.set()
            has_started.set()
            time.sleep(0.3)
            is_busy.clear()
        return request == FAILING_REQUEST and has_started.wait() and is_busy.is_set()

    hosts = HostPool({"host": FaultyModel(is_failing)}, retries=3)
    replies = map_in_parallel(hosts.complete, [Request((("user", "slow"),)), FAILING_REQUEST], 2)
    assert replies[1].finish == "stop"


def test_a_model_that_cannot_answer_the_probe_reports_its_outage():
    model = FaultyModel(lambda request: {FAILING_REQUEST: True}[request])
    with pytest.raises(BackendError, match="unavailable: failed"):
        connect_model(model, Settings(retries=2)).model.complete(FAILING_REQUEST)


def test_too_many_failing_requests_stop_the_run_and_are_sent_again(server, tmp_path):
    options = {"model": "fake", "host": server.url, "retries": 0}
    fail_prompts(server, "What is")
    with pytest.raises(BackendError, match="too many requests fail.*unheard of"):
        evoproc.evaluate("cot", make_sums(20), tmp_path / "run", **options)
    fail_prompts(server, FAILING)
    run = evoproc.evaluate("cot", make_sums(20), tmp_path / "run", **options)
    assert list(run.results.outcome).count("server_error") == 1


def test_consecutive_failures_stop_a_run_with_many_replies(server, open_cached):
    model = open_cached(retries=0, concurrency=1)
    requests = (Request((("user", f"Question {index}"),)) for index in itertools.count())
    for request in itertools.islice(requests, 40):
        model.complete(request)
    fail_prompts(server, "Question")
    assert {model.complete(next(requests)).finish for _ in range(4)} == {"server_error"}
    with pytest.raises(BackendError, match="too many requests fail"):
        model.complete(next(requests))


def test_the_probe_is_not_stored(server, tmp_path):
    fail_prompts(server, FAILING)
    run = evoproc.evaluate("cot", make_sums(2), tmp_path / "run", model="fake", host=server.url)
    assert any(PROBE_MESSAGES[0][1] in str(body) for body in server.bodies)
    assert len(run.calls) == 2
