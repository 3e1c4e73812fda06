"""The behaviour of real servers, faked at the HTTP level."""

import itertools
import time
from functools import partial

import pytest

import evoproc
from evoproc import Request
from evoproc.common.errors import BackendError, InputError
from evoproc.models.connect import connect_model
from evoproc.models.providers.ollama import parse_server_url
from evoproc.models.settings import Settings
from tests.fakes import ConstantModel, build_chat_body, make_procedure, make_step, make_sums

HELLO = Request((("user", "What is 1 plus 2?"),))
both_protocols = pytest.mark.parametrize("model", ["ollama:fake", "openai:fake"])


def evaluate_sums(proc, server, tmp_path, model="ollama:fake"):
    return evoproc.evaluate(proc, make_sums(3), tmp_path / "run", model=model, hosts=[server.url])


def join_warnings(run):
    return " ".join(run.summary["warnings"])


def complete_once(server, model, request=HELLO, **settings):
    backend = connect_model(model, Settings(hosts=(server.url,), retries=0, **settings))
    return backend.model.complete(request)


def test_ollama_request_disables_truncation(server):
    complete_once(server, "fake")
    assert [server.bodies[0][key] for key in ("truncate", "shift", "stream")] == [False] * 3


def test_ollama_keeps_its_default_for_thinking(server):
    complete_once(server, "fake")
    assert "think" not in server.bodies[0]


def test_ollama_gets_every_sampler_option(server):
    complete_once(server, "fake")
    expected = "num_predict num_ctx temperature seed top_k top_p min_p repeat_penalty".split()
    assert set(expected) <= set(server.bodies[0]["options"])


def test_ollama_gets_the_simplified_schema_in_key_order(server):
    complete_once(server, "fake", Request(HELLO.messages, evoproc.get_schema("gsm")))
    properties = server.bodies[0]["format"]["properties"]
    assert list(properties.items())[2] == ("confidence", {"type": "number"})


@pytest.mark.parametrize(("schema", "strict"), [("gsm", False), ("arc", True)])
def test_openai_gets_strict_mode_if_the_schema_allows_it(server, schema, strict):
    complete_once(server, "openai:fake", Request(HELLO.messages, evoproc.get_schema(schema)))
    assert server.bodies[0]["response_format"]["json_schema"]["strict"] is strict


def test_default_token_limit_is_a_quarter_of_the_listed_context(server):
    complete_once(server, "openai:fake")
    assert server.bodies[0]["max_tokens"] == 512


def test_openai_falls_back_to_max_completion_tokens(server):
    server.fault = lambda body: (
        (400, {"error": "use max_completion_tokens"}) if "max_tokens" in body else None
    )
    assert (
        connect_model("openai:fake", Settings(hosts=(server.url,))).model.complete(HELLO).finish
        == "stop"
    )


@pytest.mark.parametrize(
    ("model", "response", "outcome"),
    [
        (
            "ollama:fake",
            (400, {"error": "the input length exceeds the context length"}),
            "prompt_too_long",
        ),
        (
            "ollama:fake",
            (200, {"message": {"role": "assistant", "content": "3 3 3 3"}, "done": False}),
            "cut_off",
        ),
        (
            "ollama:fake",
            (
                200,
                {
                    "message": {"role": "assistant", "content": "", "thinking": "3"},
                    "done": True,
                    "done_reason": "stop",
                },
            ),
            "no_answer",
        ),
        ("openai:fake", (400, {"error": {"type": "exceed_context_size_error"}}), "prompt_too_long"),
        (
            "openai:fake",
            (400, {"message": "This model's maximum context length is 8 tokens"}),
            "prompt_too_long",
        ),
        (
            "openai:fake",
            (
                200,
                {
                    "choices": [
                        {"message": {"content": None, "reasoning": "3"}, "finish_reason": "length"}
                    ]
                },
            ),
            "cut_off",
        ),
    ],
)
def test_unfinished_replies_have_distinct_outcomes(server, tmp_path, model, response, outcome):
    server.fault = lambda body: response
    assert set(evaluate_sums("cot", server, tmp_path, model).results.outcome) == {outcome}


@both_protocols
def test_an_ignored_schema_gives_invalid_replies(serve, tmp_path, model):
    run = evaluate_sums("direct", serve(ConstantModel("It is 3.")), tmp_path, model)
    assert set(run.results.outcome) == {"invalid_reply"}


def test_an_ignored_schema_is_reported(serve, tmp_path):
    run = evaluate_sums("direct", serve(ConstantModel("It is 3.")), tmp_path)
    assert "ignores schemas" in join_warnings(run)


def test_reordered_keys_are_reported(serve, tmp_path):
    server = serve(ConstantModel('{"answer": 3, "reasoning": "x"}'))
    steps = make_procedure(
        make_step("Think.", "problem_text", "reasoning answer"),
        make_step("", "answer", "final_answer", mode="vote"),
    )
    assert "another order" in join_warnings(evaluate_sums(steps, server, tmp_path))


def test_an_ollama_that_ignores_truncate_is_refused(server):
    server.version = "0.12.5"
    with pytest.raises(BackendError, match="upgrade it to 0.12.6"):
        connect_model("fake", Settings(hosts=(server.url,)))


@pytest.fixture
def run_eval(cli, server, tmp_path):
    options = ("--benchmark", "wordmath", "--out", tmp_path / "run", "--host", server.url)
    return lambda model: cli("eval", "cot", *options, "--model", model)


@pytest.mark.parametrize(
    ("model", "hint"), [("gemma3", "ollama pull gemma3"), ("openai:fako", "did you mean 'fake'")]
)
def test_an_unknown_model_gets_a_hint(run_eval, model, hint):
    assert hint in run_eval(model).stderr


def test_a_stopped_server_fails_with_the_command_that_starts_it(run_eval, server):
    server.stop()
    result = run_eval("fake")
    assert result.exit_code == 1
    assert "ollama serve" in result.stderr


def test_a_stopped_server_leaves_no_run_directory(run_eval, server, tmp_path):
    server.stop()
    run_eval("fake")
    assert not (tmp_path / "run").exists()


@both_protocols
def test_retry_after_is_honoured(server, model):
    times = []
    server.fault = lambda body: (
        times.append(time.monotonic())
        or ((429, {}, {"Retry-After": "1"}) if len(times) == 1 else None)
    )
    connect_model(model, Settings(hosts=(server.url,))).model.complete(HELLO)
    assert times[1] - times[0] >= 1


def evaluate_until_outage(server, directory, model):
    """Fail every request after the fourth. Return a function that repeats the evaluation."""
    counter = itertools.count()
    server.fault = lambda body: 503 if next(counter) >= 4 else None
    options = {"model": model, "hosts": [server.url], "retries": 1, "concurrency": 2}
    evaluate = partial(evoproc.evaluate, "cot", make_sums(10), directory, **options)
    with pytest.raises(BackendError, match="503"):
        evaluate()
    return evaluate


@both_protocols
def test_an_outage_is_not_scored(server, tmp_path, model):
    evaluate_until_outage(server, tmp_path / "run", model)
    run = evoproc.load_run(tmp_path / "run")
    assert len(run.results) == len(run.calls) == 4


def test_a_run_resumes_after_an_outage_without_repeating_calls(server, tmp_path):
    evaluate = evaluate_until_outage(server, tmp_path / "run", "fake")
    server.fault = lambda body: None
    assert len(evaluate().results) == len(server.answered) == 10


def test_a_host_that_is_down_at_the_start_is_skipped(serve, tmp_path):
    healthy, stopped = serve(), serve()
    stopped.stop()
    hosts = [stopped.url, healthy.url]
    evoproc.evaluate("cot", make_sums(3), tmp_path / "run", model="fake", hosts=hosts)
    assert len(healthy.answered) == 3


def test_a_host_that_fails_midway_gets_few_further_requests(serve, tmp_path):
    healthy, failing = serve(), serve()
    failing.fault = lambda body: "reset" if len(failing.answered) >= 3 else None
    options = {"model": "fake", "hosts": [healthy.url, failing.url], "concurrency": 4}
    run = evoproc.evaluate("cot", make_sums(80), tmp_path / "run", **options)
    assert len(run.results) == len(healthy.answered) + len(failing.answered) == 80
    assert 3 <= len(failing.bodies) < 12


def test_hosts_with_different_weights_are_refused(serve):
    first, second = serve(), serve()
    second.digest = "sha256:2"
    with pytest.raises(BackendError, match="different models"):
        connect_model("fake", Settings(hosts=(first.url, second.url)))


@pytest.mark.parametrize("status", [400, 401, 500])
def test_secrets_reach_no_file_or_message(server, tmp_path, monkeypatch, caplog, status):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    options = {"model": "openai:fake", "hosts": [server.url], "retries": 0}
    options["api_key_env"] = "OPENAI_API_KEY"
    evoproc.evaluate("cot", make_sums(2), tmp_path / "run", **options)
    assert server.headers[0]["authorization"] == "Bearer sk-very-secret"
    server.fault = lambda body: (status, {"error": "bad key sk-very-secret"})
    with pytest.raises(BackendError) as caught:
        evoproc.evaluate("direct", make_sums(2), tmp_path / "other", **options)
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "very-secret" not in f"{caught.value} {caplog.text} {stored}"


@pytest.mark.parametrize(
    ("model", "response", "cause"),
    [
        ("openai:fake", (200, build_chat_body(None, reasoning_content="3")), "only reasoning"),
        ("openai:fake", (200, build_chat_body(None)), "no content"),
        ("openai:fake", (200, build_chat_body(finish_reason=None)), "ended with 'none'"),
        (
            "openai:fake",
            (200, build_chat_body(finish_reason="insufficient_system_resource")),
            "insufficient_system",
        ),
        (
            "openai:fake",
            (200, build_chat_body() | {"error": {"message": "upstream died"}}),
            "upstream died",
        ),
        ("openai:fake", (200, {"choices": []}), "other than a chat reply"),
        ("openai:fake", (403, "You were idle for too long"), "403"),
        ("openai:fake", (307, {}, {"Location": "/elsewhere"}), "redirects"),
        ("fake", (200, {"message": {"content": ""}, "done": True, "done_reason": "load"}), "load"),
        ("fake", (200, {"message": {"content": "First we"}, "done": False}), "incomplete reply"),
        ("fake", (200, {"error": "runner crashed"}), "runner crashed"),
        ("fake", (403, "You were idle for too long"), "403"),
    ],
)
def test_an_unusable_response_is_not_stored(server, tmp_path, model, response, cause):
    options = {"model": model, "hosts": [server.url], "retries": 0}
    server.fault = lambda body: response
    with pytest.raises(BackendError, match=cause):
        evoproc.evaluate("cot", make_sums(2), tmp_path / "run", **options)
    assert evoproc.load_run(tmp_path / "run").calls.empty
    server.fault = lambda body: None
    assert not evoproc.evaluate(
        "cot", make_sums(2), tmp_path / "new", **options
    ).calls.from_cache.any()


@pytest.mark.parametrize(
    "response",
    [
        (400, {"error": {"code": "content_filter"}}),
        (200, build_chat_body(None, refusal="I cannot help.")),
        (200, build_chat_body("", "content_filter")),
    ],
)
def test_a_refusal_is_the_outcome_of_its_question_only(server, tmp_path, response):
    server.fault = lambda body: response if "What is 1 " in str(body) else None
    run = evaluate_sums("cot", server, tmp_path, "openai:fake")
    assert list(run.results.outcome == "refused") == [False, True, False]


def test_the_summary_reports_refusals(server, tmp_path):
    response = 200, build_chat_body("", "content_filter")
    server.fault = lambda body: response if "What is 1 " in str(body) else None
    run = evaluate_sums("cot", server, tmp_path, "openai:fake")
    assert run.summary["procedures"][0]["refused"] == 1
    assert "refused" in join_warnings(run)


def test_content_parts_and_string_token_counts_are_parsed(server):
    parts = [{"type": "thinking", "thinking": [{"text": "2?"}]}, {"type": "text", "text": "3"}]
    usage = {"prompt_tokens": "7", "completion_tokens": "2", "total_tokens": 29}
    server.fault = lambda body: (200, build_chat_body(parts) | {"usage": usage})
    server.pages["/v1/models"] = {"data": None}
    reply = complete_once(server, "openai:fake")
    assert (reply.text, reply.prompt_tokens, reply.completion_tokens) == ("3", 7, 22)


@pytest.fixture
def evaluate_new_server(serve, tmp_path):
    """Evaluates a new server, whose model has the same name and always gives `answer`."""

    def evaluate(answer, run_name, **settings):
        settings |= {"model": "openai:fake", "host": serve(ConstantModel(f"Answer: {answer}")).url}
        return evoproc.evaluate("cot", make_sums(2), tmp_path / run_name, **settings)

    return evaluate


def test_two_servers_with_one_model_name_share_no_replies(evaluate_new_server):
    evaluate_new_server(3, "a")
    assert set(evaluate_new_server(99, "b").results.prediction) == {99}


def test_a_run_does_not_resume_on_another_server(evaluate_new_server):
    evaluate_new_server(3, "a")
    with pytest.raises(InputError, match="model > identity"):
        evaluate_new_server(99, "a")


def test_two_servers_with_equal_weights_share_replies(evaluate_new_server):
    evaluate_new_server(3, "a", weights="v1")
    assert evaluate_new_server(99, "b", weights="v1").calls.from_cache.all()


def test_extra_fields_change_the_cache_key(server):
    for extra in ({}, {"reasoning_effort": "low"}):
        evoproc.solve("cot", "q", model="openai:fake", host=server.url, weights="v1", extra=extra)
    assert [body.get("reasoning_effort") for body in server.bodies] == [None, "low"]


def test_extra_cannot_set_a_reserved_field():
    with pytest.raises(InputError, match="sets 'max_tokens' itself"):
        evoproc.solve("cot", "q", model="openai:fake", extra={"max_tokens": 9})


def test_an_echoed_question_does_not_drop_the_temperature_field(server):
    error = {"detail": [{"msg": "Not permitted", "input": "What is the temperature?"}]}
    server.fault = lambda body: (422, error)
    with pytest.raises(BackendError):
        complete_once(server, "openai:fake")
    assert all("temperature" in body for body in server.bodies)


def test_a_thinking_model_gets_a_higher_token_limit(server):
    server.capabilities = ["completion", "thinking"]
    complete_once(server, "fake")
    assert server.bodies[0]["options"]["num_predict"] == 8192


def test_a_run_of_cut_off_replies_stops_early(serve, tmp_path):
    server = serve(ConstantModel("Let me think", "cut_off"))
    with pytest.raises(InputError, match="cut off at 512 tokens.*--max-tokens 2048"):
        evoproc.evaluate(
            "cot", make_sums(200), tmp_path / "run", model="openai:fake", host=server.url
        )
    assert len(server.bodies) < 40


@both_protocols
def test_a_slow_body_hits_the_timeout(server, model):
    server.fault = lambda body: "trickle"
    with pytest.raises(BackendError, match="timed out"):
        complete_once(server, model, timeout=0.2)


def test_a_slow_body_hits_the_budgets_deadline(config, server, tmp_path):
    server.fault = lambda body: (
        None if "What is 50" in body["messages"][-1]["content"] else "trickle"
    )
    # `self-consistency` would ask training questions after the search, with no deadline.
    overrides = {"budget": {"minutes": 0.005}, "test": {"baselines": ["cot"]}}
    run = evoproc.evolve(config, tmp_path / "run", host=server.url, **overrides)
    assert run.meta["search_charged"]["calls"] == 0
    assert run.best.name == "cot"


@pytest.mark.parametrize("status", [400, 401, 500])
def test_ollamas_key_is_not_printed(server, monkeypatch, status):
    monkeypatch.setenv("OLLAMA_API_KEY", "very-secret")
    server.fault = lambda body: (status, {"error": "bad key very-secret"})
    with pytest.raises(BackendError) as caught:
        complete_once(server, "fake", api_key_env="OLLAMA_API_KEY")
    assert "very-secret" not in str(caught.value)
    assert server.headers[0]["authorization"] == "Bearer very-secret"


@pytest.fixture
def evolve_with_proposer(config, server, serve, tmp_path, monkeypatch):
    """Evolves with an `openai:` proposer, and checks that OPENAI_BASE_URL gets no request."""
    default_server = serve()
    monkeypatch.setenv("OPENAI_BASE_URL", default_server.url)
    options = {"proposer": "openai:fake", "search": {"operators": {"reflect": 99}}}
    yield partial(evoproc.evolve, config, tmp_path / "run", host=server.url, **options)
    assert not default_server.bodies


def test_a_proposer_on_the_solvers_backend_uses_its_host(evolve_with_proposer, server):
    evolve_with_proposer(model="openai:fake")
    assert any("An assistant follows" in str(body) for body in server.bodies)


def test_a_proposer_on_another_backend_needs_its_own_host(evolve_with_proposer):
    with pytest.raises(InputError, match="openai:fake"):
        evolve_with_proposer(model="ollama:fake")


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("gpu1", "http://gpu1:11434"),
        ("http://gpu1", "http://gpu1"),
        (":8080", "http://127.0.0.1:8080"),
        ("gpu1:80/ollama", "http://gpu1/ollama"),
        ("[::1]", "http://[::1]:11434"),
    ],
)
def test_ollama_hosts_are_read_as_ollama_reads_them(host, url):
    assert parse_server_url(host) == url
