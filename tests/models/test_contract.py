"""What every backend must do, checked on the real engines with SmolLM2-135M-Instruct."""

import contextlib
import importlib.util
import json
import math
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace

import httpx
import pytest

import evoproc
from evoproc import Request
from evoproc.common.errors import BackendError
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.models.connect import connect_model
from evoproc.models.deadline import CallCancelled, DeadlineExceeded, set_cancel_event, set_deadline
from evoproc.models.embedded.memory import compute_cache_gigabytes
from evoproc.models.settings import Settings
from evoproc.procedure.schemas import build_object_schema
from tests.fakes import make_procedure, make_step
from tests.services import find_ollama_gguf, run_ollama_server

HUB_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build_request(text, **options):
    return Request((("user", text),), **options)


@pytest.fixture(scope="module")
def ollama_home(tmp_path_factory):
    return tmp_path_factory.mktemp("ollama")


@pytest.fixture(scope="module")
def ollama_host(absent, ollama_home):
    if not shutil.which("ollama") or not importlib.util.find_spec("huggingface_hub"):
        absent('needs `ollama` on the PATH, and the "local" extra to download its model')
    with run_ollama_server(ollama_home, HUB_ID, "smol") as host:
        yield host


@pytest.fixture(scope="module", params=["local", "ollama", "gguf"])
def backend(request, absent, users_cache):
    if request.param == "ollama":
        opened = connect_model(
            "smol", Settings(hosts=(request.getfixturevalue("ollama_host"),), context=512)
        )
    elif request.param == "gguf":
        if not importlib.util.find_spec("xllamacpp"):
            absent('needs llama.cpp: pip install ".[gguf]"')
        request.getfixturevalue("ollama_host")
        file = find_ollama_gguf(request.getfixturevalue("ollama_home"), "smol")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("EVOPROC_CACHE", str(file.parent))
            opened = connect_model(f"gguf:{file}", Settings(context=512))
    else:
        if not importlib.util.find_spec("openvino_genai"):
            absent('needs the embedded engine: pip install ".[local]"')
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("EVOPROC_CACHE", str(users_cache))
            opened = connect_model(f"local:{HUB_ID}", Settings(context=512))
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def few_shot_call(backend):
    turns = (
        ("user", "Capital of Spain?"),
        ("assistant", "Madrid."),
        ("user", "Capital of Italy?"),
        ("assistant", "Rome."),
    )
    request = Request((*turns, ("user", "Capital of France?")), max_tokens=60)
    return request, backend.model.complete(request)


def test_a_few_shot_request_gets_a_complete_reply(few_shot_call):
    _, reply = few_shot_call
    assert "Paris" in reply.text
    assert reply.finish == "stop"


def test_token_counts_are_within_their_bounds(backend, few_shot_call):
    request, reply = few_shot_call
    assert 10 < reply.prompt_tokens <= backend.get_prompt_bound(request)
    assert 0 < reply.completion_tokens <= 60


def test_decoding_follows_the_schema_in_its_key_order(backend):
    schema = build_object_schema(
        {"zone": {"type": "string", "enum": ["north", "south"]}, "agreed": {"type": "boolean"}}
    )
    reply = json.loads(
        backend.model.complete(
            build_request("Reply in JSON with zone and agreed.", schema=schema, max_tokens=60)
        ).text
    )
    assert list(reply) == ["zone", "agreed"]
    assert reply["zone"] in ("north", "south")
    assert isinstance(reply["agreed"], bool)


def test_the_token_limit_is_a_cut_off(backend):
    reply = backend.model.complete(build_request("Write a long story.", max_tokens=4))
    assert (reply.finish, reply.completion_tokens) == ("cut_off", 4)


def test_a_long_prompt_is_refused(backend):
    assert (
        backend.model.complete(build_request("one two three " * 400, max_tokens=4)).finish
        == "prompt_too_long"
    )


def test_seeds_vary_samples(backend):
    requests = [
        build_request("Write a poem.", temperature=1.2, seed=seed, max_tokens=10)
        for seed in (1, 2, 3)
    ]
    assert len({reply.text for reply in map_in_parallel(backend.model.complete, requests, 3)}) > 1


def test_concurrent_callers_get_their_own_replies_after_shared_turns(backend):
    turns = (("system", "Name the capital."), ("user", "Spain"), ("assistant", "Madrid"))
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}
    requests = [
        Request((*turns, ("user", f"What is the capital of {country}?")), max_tokens=12)
        for country in capitals
    ]
    replies = map_in_parallel(backend.model.complete, requests, 4)
    assert all(city in reply.text for city, reply in zip(capitals.values(), replies, strict=True))


def build_label_request(demos, question, labels):
    messages = []
    for text, label in demos:
        messages += [("user", text), ("assistant", json.dumps({"answer": label}))]
    return Request.from_labels((*messages, ("user", question)), labels)


LABEL_CASES = {
    "one token": ("A", "B", "C"),
    "several tokens": ("lemon_sorbet", "tiger_stripes", "éclair"),
    "shared first token": ("card_arrival", "card_payment", "card"),
}


@pytest.mark.parametrize("labels", LABEL_CASES.values(), ids=LABEL_CASES)
def test_label_scores_are_a_distribution_that_favors_the_copied_label(backend, labels):
    demos = [(f"Copy: {label}", label) for label in labels]
    expected = labels[1]
    reply = backend.model.complete(build_label_request(demos * 2, f"Copy: {expected}", labels))
    logprobs = reply.label_logprobs
    assert json.loads(reply.text) == {"answer": expected}
    assert tuple(logprobs) == labels
    assert max(logprobs, key=logprobs.get) == expected
    assert sum(map(math.exp, logprobs.values())) == pytest.approx(1)


def test_labels_that_the_model_would_never_write_get_a_constrained_reply(backend):
    labels = ("ǂǂ", "ǂǃ")
    reply = backend.model.complete(build_label_request([], "Pick one.", labels))
    assert json.loads(reply.text)["answer"] in labels


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_openvino_scores_single_token_labels_in_one_job(backend, monkeypatch):
    jobs, run_job = [], backend.model._run_job
    monkeypatch.setattr(
        backend.model, "_run_job", lambda *a, **k: jobs.append(a) or run_job(*a, **k)
    )
    request = build_label_request([("Copy: A", "A")], "Copy: B", "ABCD")
    assert backend.model.complete(request).label_logprobs
    assert len(jobs) == 1


@pytest.mark.parametrize("backend", ["ollama"], indirect=True)
def test_an_openai_compatible_server_scores_labels_like_its_native_api(backend, ollama_host):
    request = build_label_request([("Copy: A", "A")], "Copy: B", "AB")
    with contextlib.closing(
        connect_model("openai:smol", Settings(hosts=ollama_host))
    ) as compatible:
        logprobs = compatible.model.complete(request).label_logprobs
    assert logprobs == pytest.approx(backend.model.complete(request).label_logprobs, abs=0.3)


@pytest.mark.parametrize("backend", ["gguf"], indirect=True)
def test_llama_cpp_reuses_a_prefix(backend):
    turns = (("system", "Name the capital of the land that you are given, and nothing else."),)
    for country in ("Peru", "Chile"):
        reply = backend.model.complete(Request((*turns, ("user", country)), max_tokens=4))
    assert reply.cached_tokens > 15


@pytest.mark.parametrize("backend", ["gguf"], indirect=True)
def test_llama_cpp_refuses_http_clients(backend):
    address = httpx.URL(next(iter(backend.model.models.values())).address)
    chat = {"messages": [{"role": "user", "content": "Hello."}]}
    assert address.host == "127.0.0.1"
    assert httpx.post(address.join("/v1/chat/completions"), json=chat).status_code == 401


@pytest.mark.parametrize("backend", ["gguf"], indirect=True)
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "neither a file"), (b"<html>", "not a GGUF"), (b"GGUF\3", "cannot load")],
)
def test_a_bad_gguf_file_is_named(backend, content, cause, saved, tmp_path):
    if content:
        saved("model.gguf", content)
    with pytest.raises(BackendError, match=cause):
        connect_model(f"gguf:{tmp_path / 'model.gguf'}", Settings())


FIRST_REQUESTS = f"""
import sys, evoproc
sys.setswitchinterval(1e-6)
context = int(sys.argv[1])
evoproc.solve_many("cot", list("abcdefgh"), model="local:{HUB_ID}", max_tokens=1, context=context)
"""


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_the_first_requests_of_a_process_may_come_at_once(backend, users_cache, tmp_path):
    """The race fails about half of the time, and can occur only once in a process."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "models").symlink_to(users_cache / "models")
    for context in ("512", "513", "514"):  # each has a reply cache of its own
        subprocess.run([sys.executable, "-c", FIRST_REQUESTS, context], check=True, timeout=120)


def test_the_script_api_answers_through_ollama_by_default(ollama_host, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama_host)
    choose = make_procedure(make_step("Choose the right option.", "problem_text", "final_answer"))
    state = evoproc.run_steps_stateful_minimal(
        choose, "Which is cold?\nA. ice\nB. fire", evoproc.get_schema("arc"), "smol"
    )
    assert state["final_answer"] in list("ABCDE")


@pytest.mark.parametrize(("free", "cache"), [(3, 1), (7, 2), (64, 6)])
def test_the_cache_fits_the_free_memory(free, cache):
    assert compute_cache_gigabytes(free * 2**30, weight_bytes=1_713_000_000) == cache


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_overlapping_runs_share_an_engine_until_the_last_ends(backend, users_cache, monkeypatch):
    monkeypatch.setenv("EVOPROC_CACHE", str(users_cache))
    name, settings = f"local:{HUB_ID}", Settings(context=256)
    first, second = connect_model(name, settings), connect_model(name, settings)
    assert first.model is second.model is not backend.model
    first.close()
    assert second.model.complete(Request((("user", "Hello"),), max_tokens=2)).text
    second.close()
    assert not second.model.is_running
    with contextlib.closing(connect_model(name, settings)) as later:
        assert later.model.is_running


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_the_engine_survives_a_call_that_exceeds_its_deadline(backend):
    story = Request((("user", "Write a very long story."),), max_tokens=400)
    backend.model.complete(replace(story, max_tokens=1))  # the model is loaded
    with pytest.raises(DeadlineExceeded), set_deadline(time.monotonic() + 0.1):
        backend.model.complete(story)
    assert backend.model.complete(replace(story, max_tokens=3)).completion_tokens == 3


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_cancellation_abandons_a_generation(backend):
    cancel_event = threading.Event()
    threading.Timer(0.05, cancel_event.set).start()
    with pytest.raises(CallCancelled), set_cancel_event(cancel_event):
        backend.model.complete(build_request("Write a very long story.", max_tokens=400))
