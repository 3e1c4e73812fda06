"""Label scoring: the arithmetic, the servers' fields, and storage."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc import Request
from evoproc.common.notices import collect_notices
from evoproc.common.seeds import compute_digest
from evoproc.models.connect import connect_model
from evoproc.models.labels import read_label_logprobs, score_labels
from evoproc.models.settings import Settings
from tests.fakes import build_chat_body

MESSAGES = (("user", "Which is cold? A. fire B. ice"),)
REQUEST = Request.from_labels(MESSAGES, "AB")


def build_position(token, alternatives=None):
    entries = [
        {"token": text, "logprob": math.log(probability), "bytes": list(text.encode())}
        for text, probability in (alternatives or {token: 1}).items()
    ]
    generated = next(entry for entry in entries if entry["token"] == token)
    return generated | {"top_logprobs": entries}


def build_reply_positions(*label_positions, opening=('{"', "answer", '":', ' "')):
    return [*map(build_position, opening), *label_positions, build_position('"}')]


def read_probabilities(labels, positions):
    logprobs = read_label_logprobs(labels, positions)
    return logprobs and {label: math.exp(logprob) for label, logprob in logprobs.items()}


POSITIONS = build_reply_positions(build_position("B", {"ice": 0.6, "B": 0.3, "A": 0.1}))


def test_probabilities_are_normalized_over_the_labels():
    assert read_probabilities("AB", POSITIONS) == pytest.approx({"A": 0.25, "B": 0.75})


def test_a_shared_first_token_on_the_generated_path_is_divided_by_the_next_token():
    positions = build_reply_positions(
        build_position("card", {"card": 0.8, "cash": 0.2}),
        build_position("_lost", {"_lost": 0.5, "_fee": 0.25, '"}': 0.25}),
    )
    expected = {"card_lost": 0.4, "card_fee": 0.2, "card": 0.2, "cash_limit": 0.2}
    assert read_probabilities(list(expected), positions) == pytest.approx(expected)


def test_a_shared_first_token_off_the_generated_path_gives_no_scores():
    positions = build_reply_positions(build_position("cash", {"cash": 0.6, "card": 0.4}))
    assert read_label_logprobs(["card_lost", "card_fee", "cash"], positions) is None


def test_an_unlisted_label_gets_at_most_the_least_listed_probability():
    positions = build_reply_positions(build_position("A", {"A": 0.9, "x": 0.001}))
    assert 0 < read_probabilities("AB", positions)["B"] < 0.002


def test_a_server_that_lists_only_the_generated_token_gives_no_scores():
    positions = build_reply_positions(build_position("A", {"A": 0.6}))
    assert read_label_logprobs("AB", positions) is None


def test_a_token_may_span_the_opening_quote_and_the_label():
    label = build_position('"B', {'"B': 0.6, '"A': 0.2})
    positions = build_reply_positions(label, opening=('{"', "answer", '":'))
    assert read_probabilities("AB", positions) == pytest.approx({"A": 0.25, "B": 0.75})


def test_a_reply_quoted_in_the_reasoning_is_not_scored():
    reasoning = build_reply_positions(build_position("A", {"A": 0.9, "B": 0.1}))
    assert read_probabilities("AB", reasoning + POSITIONS)["B"] == pytest.approx(0.75)


def test_a_token_may_end_inside_a_character():
    next_tokens = {
        (): {b"\xc3": 0.0},
        (b"\xc3",): {b"\xa9": math.log(0.9), b"\xa8": math.log(0.1)},
    }
    assert math.exp(score_labels("éè", next_tokens.get)["é"]) == pytest.approx(0.9)


@pytest.mark.parametrize(
    "positions",
    [None, 3, "text", [None], [{"token": "A"}], [{"token": 1, "logprob": "x"}], POSITIONS[:4]],
)
def test_malformed_logprobs_give_no_scores(positions):
    assert read_label_logprobs("AB", positions) is None


@given(st.dictionaries(st.text('ab"é', max_size=4), st.integers(1, 9), min_size=1, max_size=6))
def test_scores_recover_the_distribution_of_a_byte_level_model(weights):
    encoded = {json.dumps(label, ensure_ascii=False)[1:].encode(): label for label in weights}

    def get_weight(prefix):
        return sum(weights[label] for text, label in encoded.items() if text.startswith(prefix))

    def get_next_tokens(path):
        prefix = b"".join(path)
        tokens = {text[len(prefix) :][:1] for text in encoded if text.startswith(prefix)}
        return {t: math.log(get_weight(prefix + t) / get_weight(prefix)) for t in sorted(tokens)}

    expected = {label: math.log(w / sum(weights.values())) for label, w in weights.items()}
    assert score_labels(list(weights), get_next_tokens) == pytest.approx(expected, abs=1e-9)


def build_scored_response(model):
    if model.startswith("ollama"):
        message = {"content": '{"answer": "B"}'}
        return 200, {"message": message, "done": True, "done_reason": "stop", "logprobs": POSITIONS}
    body = build_chat_body('{"answer": "B"}')
    body["choices"][0]["logprobs"] = {"content": POSITIONS}
    return 200, body


@pytest.mark.parametrize("model", ["ollama:fake", "openai:fake"])
def test_a_server_scores_labels_in_one_request(server, model):
    server.fault = lambda body: build_scored_response(model) if body["top_logprobs"] else None
    reply = connect_model(model, Settings(hosts=server.url)).model.complete(REQUEST)
    assert math.exp(reply.label_logprobs["B"]) == pytest.approx(0.75)
    assert len(server.bodies) == 1


@pytest.mark.parametrize("model", ["ollama:fake", "openai:fake"])
def test_a_server_without_logprobs_gives_a_constrained_reply_and_a_notice(open_cached, model):
    with collect_notices() as collector:
        reply = open_cached(model).complete(REQUEST)
    assert json.loads(reply.text)["answer"] in REQUEST.labels
    assert reply.label_logprobs is None
    assert [notice.kind for notice in collector.notices] == ["unscored_labels"]


@pytest.mark.parametrize(
    ("status", "message"),
    [(400, "Logprobs is not enabled"), (403, "You are not allowed to request logprobs")],
)
def test_rejected_logprobs_are_omitted_and_reported(server, status, message):
    server.fault = lambda body: (status, {"error": message}) if "logprobs" in body else None
    backend = connect_model("openai:fake", Settings(hosts=server.url))
    assert json.loads(backend.model.complete(REQUEST).text)["answer"] in REQUEST.labels
    assert backend.get_unsupported_fields() == {"logprobs"}


def test_scores_are_replayed_from_the_run_and_the_shared_cache(server, open_cached):
    server.fault = lambda body: build_scored_response("ollama:fake")
    first = open_cached(run="first").complete(REQUEST)
    assert first.label_logprobs
    assert open_cached(run="first").replay_request(REQUEST) == first
    assert open_cached(run="second").complete(REQUEST) == first
    assert len(server.bodies) == 1


def test_a_request_without_labels_keeps_its_key(open_cached):
    identity = "ollama:fake:latest@sha256:1 context=8192"
    expected = compute_digest(identity, MESSAGES, REQUEST.schema, 0.0, 2048, None)
    model = open_cached()
    assert model.complete(Request(MESSAGES, REQUEST.schema)).key == expected
    assert model.complete(REQUEST).key != expected


def test_a_request_survives_json():
    assert Request.from_json(json.loads(json.dumps(vars(REQUEST)))) == REQUEST
