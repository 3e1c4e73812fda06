"""`evoproc serve` on loopback, asked by the real `openai` client."""

import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import openai
import pytest

from evoproc.common.errors import InputError
from evoproc.experiment.serve import open_server
from tests.fakes import Adder, BlockingModel, ConstantModel, make_procedure, make_step
from tests.services import is_listening, run_serve_command, wait_until

QUESTION = "What is 17 plus 25?"
MESSAGES = [{"role": "user", "content": QUESTION}]
DRAFT = make_step("Draft.", "problem_text", "notes", mode="prose")
ONE_STEP = make_procedure(make_step("Add.", "problem_text", "final_answer", mode="prose"))
TWO_STEPS = make_procedure(
    DRAFT, make_step("Answer.", "problem_text notes", "final_answer", mode="prose")
)
WITH_CONTEXT = {"inputs": ["context", "question"]} | make_procedure(
    make_step("Add.", "context question", "final_answer", mode="prose")
)


class Endpoint:
    def __init__(self, http_client, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}/v1"
        self.http_client = http_client

    def post_chat(self, content=QUESTION, headers=None, **fields):
        body = {"messages": [{"role": "user", "content": content}]} | fields
        return self.http_client.post(f"{self.url}/chat/completions", json=body, headers=headers)

    def post_bytes(self, content, media_type="application/json"):
        url, headers = f"{self.url}/chat/completions", {"content-type": media_type}
        return self.http_client.post(url, content=content, headers=headers)


@contextlib.contextmanager
def run_endpoint(http_client, proc, **options):
    with open_server(proc, port=0, **options) as (server, listener):
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            endpoint = Endpoint(http_client, listener.getsockname()[1])
            endpoint.server = server
            yield endpoint
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def http_client():
    with httpx.Client(timeout=60, limits=httpx.Limits(max_keepalive_connections=0)) as client:
        yield client


@pytest.fixture
def start_endpoint(http_client):
    with contextlib.ExitStack() as stack:
        yield lambda proc=ONE_STEP, **options: stack.enter_context(
            run_endpoint(http_client, proc, **options)
        )


@pytest.fixture(scope="module")
def shared(http_client):
    """One server of `TWO_STEPS`, its model, and an `openai` client."""
    model = Adder(lambda *_: 1)
    with (
        run_endpoint(http_client, TWO_STEPS, model=model, cache=False, name="adder") as endpoint,
        openai.OpenAI(base_url=endpoint.url, api_key="unused", max_retries=0) as client,
    ):
        yield SimpleNamespace(endpoint=endpoint, model=model, client=client)


def get_content(response):
    return response.json()["choices"][0]["message"]["content"]


def test_openai_client_gets_the_answer(shared):
    response = shared.client.chat.completions.create(model="adder", messages=MESSAGES)
    assert response.choices[0].message.content == "42"


def test_response_is_a_valid_chat_completion(shared):
    completion = openai.types.chat.ChatCompletion.model_validate(shared.endpoint.post_chat().json())
    assert completion.choices[0].finish_reason == "stop"


def test_openai_client_assembles_a_streamed_answer(shared):
    with shared.client.chat.completions.stream(model="adder", messages=MESSAGES) as stream:
        (choice,) = stream.get_final_completion().choices
    assert (choice.message.content, choice.finish_reason) == ("42", "stop")


def test_openai_client_lists_the_model(shared):
    assert [model.id for model in shared.client.models.list()] == ["adder"]


def test_stream_ends_with_the_usage_if_asked(shared):
    options = {"model": "adder", "messages": MESSAGES}
    *_, last = shared.client.chat.completions.create(
        **options, stream=True, stream_options={"include_usage": True}
    )
    assert last.usage == shared.client.chat.completions.create(**options).usage


@pytest.mark.parametrize("cache", [True, False])
def test_usage_sums_all_calls_of_the_procedure(start_endpoint, server, cache):
    endpoint = start_endpoint(TWO_STEPS, model="fake", hosts=server.url, cache=cache)
    usage = endpoint.post_chat().json()["usage"]
    (_, first_count), (_, second_count) = server.answered
    assert usage["total_tokens"] == first_count + second_count


def test_json_object_format_gives_all_outputs(shared):
    response = shared.endpoint.post_chat(response_format={"type": "json_object"})
    assert json.loads(get_content(response)) == {"final_answer": "42", "final_answer_numerical": 42}


def test_template_syntax_in_a_question_stays_text(shared):
    question = "{{ 7 * 7 }} {% raw %} ${HOME} <b>é</b>\n\ndata: [DONE]\n\nWhat is 1 plus 2?"
    shared.endpoint.post_chat(question)
    assert question in shared.model.requests[-1].messages[-1][1]


def test_streamed_answer_cannot_end_its_event(start_endpoint):
    answer = "a\n\ndata: [DONE]\n\n\u2028b"
    procedure = make_procedure(make_step("Copy.", "problem_text", "final_answer"))
    model = ConstantModel(json.dumps({"final_answer": answer}))
    endpoint = start_endpoint(procedure, model=model, answer="general")
    with openai.OpenAI(base_url=endpoint.url, api_key="unused") as client:
        stream = client.chat.completions.create(model="m", messages=MESSAGES, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == answer


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([("system", "Be brief."), ("user", QUESTION)], f"Be brief.\n\n{QUESTION}"),
        ([("user", [{"type": "text", "text": text} for text in "ab"])], "a\nb"),
        ([("user", "a"), ("assistant", "b"), ("user", "c")], "User: a\n\nAssistant: b\n\nUser: c"),
    ],
)
def test_every_message_reaches_the_procedure(shared, messages, expected):
    shared.endpoint.post_chat(messages=[{"role": role, "content": text} for role, text in messages])
    assert expected in shared.model.requests[-1].messages[-1][1]


def test_named_inputs_reach_the_steps(start_endpoint):
    model = Adder(lambda *_: 1)
    start_endpoint(WITH_CONTEXT, model=model).post_chat(inputs={"context": "Apples."})
    assert f"context: Apples.\nquestion: {QUESTION}" in model.requests[0].messages[-1][1]


def test_missing_named_input_is_a_400(start_endpoint):
    response = start_endpoint(WITH_CONTEXT, model=Adder()).post_chat()
    assert response.status_code == 400
    assert "'context'" in response.json()["error"]["message"]


def test_200_concurrent_requests_get_their_own_answers(start_endpoint):
    barrier = threading.Barrier(200, timeout=60)  # no reply until all are in progress
    endpoint = start_endpoint(model=Adder(lambda *_: barrier.wait() + 1))

    def ask_sum(number):
        connection = httpx.HTTPTransport(verify=False)  # skips loading certificates
        with httpx.Client(transport=connection, timeout=90) as client:
            return get_content(
                Endpoint(client, endpoint.port).post_chat(f"What is {number} plus 1?")
            )

    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(ask_sum, range(200))) == [str(number + 1) for number in range(200)]


def test_request_above_max_requests_gets_a_429(start_endpoint):
    model = BlockingModel()
    endpoint = start_endpoint(model=model, max_requests=1)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(endpoint.post_chat)
        wait_until(lambda: model.active_count)
        second = endpoint.post_chat()
        model.released.set()
    statuses = [response.status_code for response in (first.result(), second, endpoint.post_chat())]
    assert statuses == [200, 429, 200]


@pytest.mark.parametrize(
    "content", [b" " * 2**23, iter([b" " * 2**16] * 17)], ids=["declared", "chunked"]
)
def test_oversized_body_gets_a_413(shared, content):
    response = shared.endpoint.post_bytes(content)
    assert response.status_code == 413
    assert "exceeds 1048576 bytes" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "Invalid JSON"),
        (b"\xff", "Invalid JSON"),
        pytest.param(b"[" * 100_000, "recursion limit", id="nested"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', "Invalid JSON"),
        ([], "the request body"),
        ({}, "messages: Field required"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": 3}]}, "messages.0.content"),
        ({"messages": [{"role": "user", "content": " "}]}, "some text"),
        ({"messages": [{"role": "assistant", "content": "3"}]}, "role 'user'"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "'text'"),
        ({"messages": MESSAGES, "n": 2}, "n: "),
        ({"messages": MESSAGES, "tools": [{}]}, "tools"),
        ({"messages": MESSAGES, "response_format": {"type": "json_schema"}}, "response_format"),
        ({"messages": MESSAGES, "inputs": {"context": "a"}}, "unknown input 'context'"),
    ],
)
def test_malformed_request_gets_a_400_that_names_the_cause(shared, body, cause):
    response = shared.endpoint.post_bytes(body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_other_media_type_gets_a_415(shared):
    body = json.dumps({"messages": MESSAGES})
    assert shared.endpoint.post_bytes(body, "text/plain").status_code == 415


def test_unknown_route_names_the_routes(shared):
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        shared.client.embeddings.create(model="adder", input=QUESTION)


@pytest.mark.parametrize(("host", "status"), [("localhost:1", 200), ("other.test", 400)])
def test_server_without_a_key_checks_the_host_header(shared, host, status):
    assert shared.endpoint.post_chat(headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bind": "0.0.0.0"}, "needs a key"),
        ({"bind": "::"}, "needs a key"),
        ({"bind": "0.0.0.0", "key_env": "UNSET_KEY"}, "unset or empty"),
        ({"key_env": "sk-secret"}, "environment variable, not the key$"),
        ({"bind": "gpu1"}, "must be an IP address"),
    ],
)
def test_unsafe_setting_is_refused_before_any_socket(monkeypatch, options, cause):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listens"))
    with pytest.raises(InputError, match=cause), open_server(ONE_STEP, model=Adder(), **options):
        pass


def test_only_the_right_key_is_accepted(start_endpoint, monkeypatch):
    monkeypatch.setenv("SERVE_KEY", "secret")
    endpoint = start_endpoint(model=Adder(), key_env="SERVE_KEY")
    values = (b"", b"Bearer wrong", b"Bearer \xe9", b"Basic secret", b"Bearer secret")
    responses = [endpoint.post_chat(headers={"authorization": value}) for value in values]
    assert [response.status_code for response in responses] == [401, 401, 401, 401, 200]


@pytest.mark.parametrize("stream", [False, True])
def test_outage_is_a_503_until_the_model_recovers(start_endpoint, server, stream):
    endpoint = start_endpoint(model="fake", hosts=server.url, retries=0)
    server.fault = lambda body: 503
    statuses = [endpoint.post_chat(stream=stream).status_code for _ in range(6)]
    server.fault = lambda body: None
    assert [*statuses, endpoint.post_chat(stream=stream).status_code] == [503] * 6 + [200]


def test_request_that_the_model_fails_on_is_not_remembered(start_endpoint, server):
    endpoint = start_endpoint(model="fake", hosts=server.url, retries=0)
    server.fault = lambda body: (500, {}) if QUESTION in str(body) else None
    statuses = [endpoint.post_chat().status_code for _ in range(6)]
    server.fault = lambda body: None
    assert [*statuses, endpoint.post_chat().status_code] == [502] * 6 + [200]


@pytest.mark.parametrize(
    ("finish", "reason"), [("cut_off", "length"), ("refused", "content_filter"), ("stop", "stop")]
)
def test_failed_step_gives_empty_content_and_its_reason(start_endpoint, finish, reason):
    (choice,) = start_endpoint(model=ConstantModel("", finish)).post_chat().json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", reason)


def test_prompt_that_exceeds_the_context_is_a_400(start_endpoint):
    response = start_endpoint(model=ConstantModel("", "prompt_too_long")).post_chat()
    assert response.status_code == 400
    assert response.json()["error"]["code"] == "context_length_exceeded"


def test_broken_tool_is_a_500_without_its_traceback(start_endpoint):
    def look_up(problem_text):
        raise KeyError("private")

    step = make_step("", "problem_text", "final_answer", mode="tool", tool="look_up")
    response = start_endpoint(make_procedure(step), model=Adder(), tools=[look_up]).post_chat()
    assert response.status_code == 500
    assert "private" not in response.text


def test_disconnect_stops_further_model_calls(start_endpoint):
    model = BlockingModel()
    endpoint = start_endpoint(TWO_STEPS, model=model, max_requests=1)
    body = json.dumps({"messages": MESSAGES})
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    with socket.create_connection(("127.0.0.1", endpoint.port)) as connection:
        connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: model.active_count)
    wait_until(lambda: not endpoint.server.server_state.tasks)
    model.released.set()
    wait_until(lambda: endpoint.post_chat().status_code == 200)  # the only slot is free again
    assert len(model.requests) == 1 + 2


def test_request_that_outlasts_the_shutdown_timeout_gets_a_503(start_endpoint):
    model = BlockingModel()
    endpoint = start_endpoint(model=model, cache=False)
    endpoint.server.config.timeout_graceful_shutdown = 0
    with ThreadPoolExecutor() as pool:
        response = pool.submit(endpoint.post_chat)
        wait_until(lambda: model.active_count)
        endpoint.server.should_exit = True
        assert response.result().status_code == 503
    model.released.set()


def test_sigterm_lets_a_request_finish_and_exits_with_0(serve, http_client):
    model = BlockingModel()
    with (
        run_serve_command("cot", "--model", "fake", "--host", serve(model).url) as (url, process),
        ThreadPoolExecutor() as pool,
    ):
        endpoint = Endpoint(http_client, httpx.URL(url).port)
        response = pool.submit(endpoint.post_chat)
        wait_until(lambda: model.active_count)
        process.terminate()
        wait_until(lambda: not is_listening(endpoint.port))
        model.released.set()
        assert (get_content(response.result()), process.wait()) == ("42", 0)
