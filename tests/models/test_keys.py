"""Keys and cached replies go only to, and come only from, the service that they belong to."""

import io
import json
from types import SimpleNamespace

import pytest
import urllib3

import evoproc
from evoproc import Request
from evoproc.common.errors import BackendError, InputError
from evoproc.experiment.model_settings import ModelSettings
from evoproc.models.connect import connect_model
from evoproc.models.providers.services import resolve_base_url
from evoproc.models.settings import Settings
from tests.fakes import ConstantModel, build_chat_body, make_sums

REQUEST = Request((("user", "What is 1 plus 2?"),))
VARIABLES = "OPENAI AZURE_OPENAI ANTHROPIC GEMINI OPENROUTER MISTRAL DEEPSEEK OLLAMA OWN".split()


@pytest.fixture
def sent_requests(monkeypatch):
    """Mocks the transport, so nothing leaves the process. Each key is its own variable name."""
    requests = []

    def open_url(pool, method, target, body, headers, **options):
        requests.append(SimpleNamespace(url=pool, headers=headers))  # with `scheme` and `host`
        content = json.dumps({"models": [{"model": "m", "digest": "1"}]}).encode()
        return urllib3.HTTPResponse(io.BytesIO(content), status=200, preload_content=False)

    monkeypatch.setattr(urllib3.HTTPConnectionPool, "urlopen", open_url)
    monkeypatch.setattr("urllib.request.getproxies", dict)
    for name in VARIABLES:
        monkeypatch.setenv(f"{name}_API_KEY", f"{name}_API_KEY")
    return requests


def get_sent_keys(requests):
    values = [value for request in requests for value in request.headers.values()]
    return {value.removeprefix("Bearer ") for value in values if "API_KEY" in value}


@pytest.mark.parametrize(
    ("model", "host", "variable"),
    [
        ("openai:m", (), "OPENAI_API_KEY"),
        ("openai:m", "api.anthropic.com", "ANTHROPIC_API_KEY"),
        ("openai:m", "x.openai.azure.com", "AZURE_OPENAI_API_KEY"),
        ("openai:m", "openrouter.ai", "OPENROUTER_API_KEY"),
        ("ollama:m", "ollama.com", "OLLAMA_API_KEY"),
    ],
)
def test_a_service_gets_its_own_key_over_https(sent_requests, model, host, variable):
    connect_model(model, Settings(hosts=host))
    assert get_sent_keys(sent_requests) == {variable}
    assert {request.url.scheme for request in sent_requests} == {"https"}


@pytest.mark.parametrize("model", ["openai:m", "ollama:m"])
@pytest.mark.parametrize(
    "host",
    [
        "api.example.com/v1",
        "localhost:8000",
        "https://api.openai.com.example.com",
        "https://notdeepseek.com",
        "https://example.westus.cloudapp.azure.com",
        "https://example.com/?api-version=1",
    ],
)
def test_an_unlisted_host_gets_no_key(sent_requests, model, host):
    connect_model(model, Settings(hosts=host))
    assert sent_requests
    assert not get_sent_keys(sent_requests)


def test_a_host_from_the_environment_gets_no_key(sent_requests, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://example.com/v1")
    connect_model("openai:m", Settings())
    assert sent_requests[0].url.host == "example.com"
    assert not get_sent_keys(sent_requests)


def test_a_service_without_its_own_key_does_not_get_openais(sent_requests, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    connect_model("openai:m", Settings(hosts="api.deepseek.com"))
    assert not get_sent_keys(sent_requests)


@pytest.mark.parametrize("model", ["openai:m", "ollama:m"])
def test_a_named_key_goes_to_a_bare_public_host_over_https(sent_requests, model):
    connect_model(model, Settings(hosts="api.example.com", api_key_env="OWN_API_KEY"))
    assert get_sent_keys(sent_requests) == {"OWN_API_KEY"}
    assert {request.url.scheme for request in sent_requests} == {"https"}


def test_a_known_service_is_refused_over_http(sent_requests):
    with pytest.raises(InputError, match="over https"):
        connect_model("openai:m", Settings(hosts="http://api.openai.com"))
    assert not sent_requests


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("api.example.com/v1", "https://api.example.com/v1"),
        ("api.example.com:80", "https://api.example.com:80/v1"),
        ("openrouter.ai", "https://openrouter.ai/api/v1"),
        ("https://x.openai.azure.com/", "https://x.openai.azure.com/openai/v1"),
        ("http://gpu.example.com:8000", "http://gpu.example.com:8000/v1"),
        ("gpu1:8000", "http://gpu1:8000/v1"),
        ("gpu1.internal:8000", "http://gpu1.internal:8000/v1"),
        ("10.0.0.2:8000", "http://10.0.0.2:8000/v1"),
        ("[::1]:8000", "http://[::1]:8000/v1"),
    ],
)
def test_only_a_private_host_defaults_to_http(host, expected):
    assert resolve_base_url(host) == expected


def test_a_missing_key_names_the_setting(server):
    server.fault = lambda body: (401, {})
    with pytest.raises(BackendError, match="no key was sent, so set `api_key_env`"):
        connect_model("openai:fake", Settings(hosts=server.url)).model.complete(REQUEST)


@pytest.mark.parametrize(
    ("top_level_hosts", "expected"),
    [({}, ["OWN_API_KEY", None]), ({"hosts": "top"}, [None, "OWN_API_KEY"])],
)
def test_a_top_level_key_is_inherited_only_with_its_hosts(top_level_hosts, expected):
    models = {"a": {"model": "openai:a", "hosts": "own"}, "b": "openai:b"}
    settings = ModelSettings(models=models, api_key_env="OWN_API_KEY", **top_level_hosts)
    assert [settings.get_entry(name).api_key_env for name in models] == expected


def test_new_weights_behind_one_name_are_scored_on_their_own_replies(serve, tmp_path):
    server = serve(ConstantModel("Answer: 3"))
    options = {"model": "openai:fake", "host": server.url}
    evoproc.evaluate("cot", make_sums(2), tmp_path / "old", **options)
    server.model = ConstantModel("Answer: 99")
    run = evoproc.evaluate("cot", make_sums(2), tmp_path / "new", **options)
    assert set(run.results.prediction) == {99}


def test_a_run_replays_its_own_replies_of_unidentified_weights(server, open_cached):
    server.fault = lambda body: (200, build_chat_body())
    first = open_cached("openai:fake").complete(REQUEST)
    assert open_cached("openai:fake").replay_request(REQUEST) == first


@pytest.mark.parametrize(("weights", "request_count"), [(None, 2), ("v1", 1)])
def test_an_ollama_cloud_alias_is_shared_only_with_weights(
    server, open_cached, weights, request_count
):
    entry = {"model": "fake:latest", "digest": "1", "remote_host": "https://example.com"}
    server.pages["/api/tags"] = {"models": [entry]}
    for run in ("first", "second"):
        open_cached(run=run, weights=weights).complete(REQUEST)
    assert len(server.bodies) == request_count
