"""Reply limits, sampler fields and errors that differ between servers and libraries."""

import json

import pytest

import evoproc
from evoproc import Request
from evoproc.common.errors import BackendError, InputError
from evoproc.models.connect import connect_model
from evoproc.models.embedded import conversion, llama
from evoproc.models.settings import Settings
from evoproc.procedure.schemas import build_object_schema
from tests.fakes import ConstantModel, build_chat_body, make_sums

REQUEST = Request((("user", "What is 1 plus 2?"),))


def open_listed_model(server, entry, **settings):
    server.pages["/v1/models"] = {"data": [{"id": "fake"} | entry]}
    return connect_model(
        f"openai:{entry.get('id', 'fake')}", Settings(hosts=server.url, **settings)
    )


@pytest.mark.parametrize("name", ["gpt-6-mini", "deepseek-v4-flash", "unheard-of"])
def test_a_hosted_model_gets_the_reasoning_token_limit(server, name):
    open_listed_model(server, {"id": name}).model.complete(REQUEST)
    assert server.bodies[0]["max_tokens"] == 8192


@pytest.mark.parametrize(
    "message", ["at most 4096 output tokens", "maximum context length is 8192"]
)
def test_a_rejected_default_limit_falls_back(server, message):
    server.fault = lambda body: (400, {"error": message}) if body["max_tokens"] > 4096 else None
    assert open_listed_model(server, {}).model.complete(REQUEST).finish == "stop"


def test_a_limit_that_the_user_set_is_never_lowered(server):
    server.fault = lambda body: (400, {"error": "too high"}) if body["max_tokens"] > 4096 else None
    with pytest.raises(BackendError, match="too high"):
        open_listed_model(server, {}, max_tokens=8192).model.complete(REQUEST)


def test_a_run_in_which_no_prompt_fits_stops(tmp_path):
    with pytest.raises(InputError, match="none of the first .* prompts fitted"):
        evoproc.evaluate(
            "cot", make_sums(30), tmp_path / "run", model=ConstantModel("", "prompt_too_long")
        )


def test_a_cached_reply_carries_its_rejected_fields(server, open_cached):
    server.fault = lambda body: (
        (400, {"error": "Unknown name: seed"}) if "seed" in body else (200, build_chat_body())
    )
    for run in ("first", "second"):
        model = open_cached("openai:fake", run=run, weights="v1")
        model.complete(REQUEST)
        assert model._run.meta["left_out"] == ["seed"]
    assert len(server.bodies) == 2


def test_an_unknown_prefix_lists_the_backends(server):
    server.pages["/api/tags"] = {}
    with pytest.raises(BackendError, match="'anthropic' is not a backend.*openai:NAME, local:"):
        connect_model("anthropic:x", Settings(hosts=server.url))


def test_schema_output_in_reasoning_content_is_the_reply(server):
    server.fault = lambda body: (200, build_chat_body("", reasoning_content='{"sum": 3}'))
    request = Request(REQUEST.messages, build_object_schema({"sum": {"type": "integer"}}))
    assert json.loads(open_listed_model(server, {}).model.complete(request).text) == {"sum": 3}


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        ("vllm", {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}),
        ("llamacpp", {"top_p": 1, "top_k": 0, "min_p": 0, "repeat_penalty": 1}),
        ("system", {}),
    ],
)
def test_only_a_self_hosted_server_gets_every_sampler_field(server, owner, expected):
    open_listed_model(server, {"owned_by": owner}).model.complete(REQUEST)
    common_fields = ("model", "messages", "max_tokens", "seed", "temperature")
    assert {k: v for k, v in server.bodies[0].items() if k not in common_fields} == expected


def test_extra_overrides_a_sampler_field(server):
    open_listed_model(server, {"owned_by": "vllm"}, extra={"top_p": 0.9}).model.complete(REQUEST)
    assert server.bodies[0]["top_p"] == 0.9


@pytest.mark.parametrize(
    ("download", "name"),
    [(conversion._download_model, "owner/model"), (llama._download_file, "owner/model/file.gguf")],
)
def test_any_download_error_names_the_model(monkeypatch, download, name):
    hub = pytest.importorskip("huggingface_hub")

    def raise_error(*arguments, **options):
        raise type("ConnectError", (Exception,), {})("no route")  # as of another HTTP client

    monkeypatch.setattr(hub, "snapshot_download", raise_error)
    monkeypatch.setattr(hub, "hf_hub_download", raise_error)
    with pytest.raises(BackendError, match="owner/model.*no route"):
        download(name)
