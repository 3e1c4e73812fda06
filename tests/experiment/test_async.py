"""The async script calls, and the settings that all script calls share."""

import asyncio
import contextlib
import threading
import time

import pytest

import evoproc
from evoproc.common.errors import BackendError, InputError, Outage
from tests.fakes import Adder, BlockingModel, make_procedure, make_step
from tests.services import wait_until

QUESTION = "What is 2 plus 3?"
ONE_STEP = make_procedure(make_step("Add.", "problem_text", "final_answer", mode="prose"))
DRAFT = make_step("Draft.", "problem_text", "notes", mode="prose")
ANSWER = make_step("Answer.", "problem_text notes", "final_answer", mode="prose")
MULTI_CALL_PROCEDURES = {
    "steps": make_procedure(DRAFT, ANSWER),
    "samples": make_procedure(ONE_STEP["steps"][0] | {"samples": 5}),
    "loop": make_procedure(DRAFT | {"repeat": {"times": 3}}, ANSWER),
}


async def call_solve_async(proc, question, model, **options):
    return (await evoproc.solve_async(proc, question, model=model, **options)).state


async def call_runner_async(proc, question, model, **options):
    return await evoproc.run_steps_stateful_minimal_async(proc, question, "gsm", model, **options)


CALLS = {
    "solve": lambda model, **options: (
        evoproc.solve(ONE_STEP, QUESTION, model=model, **options).state
    ),
    "solve_many": lambda model, **options: evoproc.solve_many(
        ONE_STEP, [QUESTION], model=model, **options
    ).iloc[0],
    "solve_async": lambda model, **options: asyncio.run(
        call_solve_async(ONE_STEP, QUESTION, model, **options)
    ),
    "runner": lambda model, **options: evoproc.run_steps_stateful_minimal(
        ONE_STEP, QUESTION, "gsm", model, **options
    ),
    "runner_async": lambda model, **options: asyncio.run(
        call_runner_async(ONE_STEP, QUESTION, model, **options)
    ),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
both_async_calls = pytest.mark.parametrize("call", [call_solve_async, call_runner_async])


@contextlib.contextmanager
def join_new_threads():
    """Wait, after the block, for the threads that it started."""
    earlier_threads = set(threading.enumerate())
    yield
    wait_until(lambda: set(threading.enumerate()) <= earlier_threads)


def cancel_when(coroutine, predicate):
    async def run_and_cancel():
        task = asyncio.create_task(coroutine)
        await asyncio.to_thread(wait_until, predicate)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run_and_cancel())


@every_call
@pytest.mark.parametrize(("cache", "request_count"), [(True, 1), (False, 2)])
def test_every_call_takes_hosts_and_cache(call, server, cache, request_count):
    for _ in range(2):
        call("fake", hosts=server.url, cache=cache)
    assert len(server.bodies) == request_count


@every_call
def test_every_call_takes_a_query_fn(call):
    state = call("7", query_fn=lambda prompt, model, schema, seed: f"Answer: {model}")
    assert state["final_answer"] == "7"


@every_call
def test_every_call_rejects_an_unknown_setting(call):
    with pytest.raises(InputError, match="unknown key 'hots'"):
        call("fake", hots="gpu")


@pytest.mark.parametrize(("name", "request_count"), [("solve", 1), ("runner", 2)])
def test_only_solve_caches_by_default(server, name, request_count):
    for _ in range(2):
        CALLS[name]("fake", hosts=server.url)
    assert len(server.bodies) == request_count


def test_cache_false_writes_no_file(server, tmp_path):
    CALLS["solve"]("fake", hosts=server.url, cache=False)
    assert not list(tmp_path.rglob("*.sqlite"))


def test_sequential_cached_calls_notice_new_weights(server):
    CALLS["solve"]("fake", hosts=server.url)
    server.digest = "sha256:2"
    CALLS["solve"]("fake", hosts=server.url)
    assert len(server.bodies) == 2


async def gather_sums(call, model, count, **options):
    questions = (f"What is {number} plus 1?" for number in range(count))
    states = await asyncio.gather(*(call(ONE_STEP, text, model, **options) for text in questions))
    return [state["final_answer_numerical"] for state in states]


@both_async_calls
def test_gathered_calls_run_concurrently_and_get_their_own_answers(call):
    barrier = threading.Barrier(40, timeout=30)
    model = Adder(lambda *_: barrier.wait() + 1)
    assert asyncio.run(gather_sums(call, model, 40)) == list(range(1, 41))


@both_async_calls
def test_gathered_calls_share_the_concurrency_limit(call, serve):
    model = BlockingModel(delay=0.02)
    asyncio.run(gather_sums(call, "fake", 12, hosts=serve(model).url, concurrency=2))
    assert model.peak_count == 2


@both_async_calls
def test_an_async_query_fn_runs_on_the_callers_loop(call):
    async def query_fn(*arguments):
        return f"Answer: {threading.current_thread() is threading.main_thread():d}"

    assert asyncio.run(call(ONE_STEP, QUESTION, "m", query_fn=query_fn))["final_answer"] == "1"


def test_a_blocking_call_refuses_an_async_query_fn():
    async def query_fn(*arguments):
        return "Answer: 5"

    with pytest.raises(InputError, match="needs solve_async"):
        CALLS["solve"]("m", query_fn=query_fn)


def test_the_async_runner_raises_a_step_failure():
    procedure = make_procedure(make_step("Add.", "problem_text", "final_answer"))
    with pytest.raises(ValueError, match="Step 1.*not valid JSON"):
        asyncio.run(call_runner_async(procedure, QUESTION, "m", query_fn=lambda *_: "no"))


@both_async_calls
def test_an_unreachable_server_fails_every_gathered_call(call, server):
    server.stop()

    async def gather_errors():
        calls = (call(ONE_STEP, QUESTION, "fake", hosts=server.url) for _ in range(3))
        return await asyncio.gather(*calls, return_exceptions=True)

    assert list(map(type, asyncio.run(gather_errors()))) == [BackendError] * 3


@both_async_calls
@pytest.mark.parametrize("proc", MULTI_CALL_PROCEDURES.values(), ids=MULTI_CALL_PROCEDURES)
def test_cancellation_stops_further_model_calls(call, proc):
    model = BlockingModel()
    with join_new_threads():
        cancel_when(call(proc, QUESTION, model), lambda: model.active_count)
        model.released.set()
    assert len(model.requests) == 1


def test_cancellation_drops_calls_that_wait_for_a_slot():
    model = BlockingModel()
    with join_new_threads():
        calls = gather_sums(call_solve_async, model, 5, concurrency=1)
        cancel_when(calls, lambda: model.active_count)
        model.released.set()
    assert len(model.requests) == 1


def test_cancellation_stops_a_later_tool_step():
    model, tool_calls = BlockingModel(), []

    def send_notes(notes):
        tool_calls.append(notes)
        return 1

    tool_step = make_step("", "notes", "final_answer", mode="tool", tool="send_notes")
    call = call_solve_async(make_procedure(DRAFT, tool_step), QUESTION, model, tools=[send_notes])
    with join_new_threads():
        cancel_when(call, lambda: model.active_count)
        model.released.set()
    assert not tool_calls


def test_cancellation_interrupts_the_wait_before_a_retry():
    attempt_times = []

    class BusyModel:
        def complete(self, request):
            attempt_times.append(time.monotonic())
            raise Outage("busy", retry_after=600)

    with join_new_threads():
        cancel_when(call_solve_async(ONE_STEP, QUESTION, BusyModel()), lambda: attempt_times)
    assert len(attempt_times) == 1


def test_cancellation_reaches_an_async_query_fn():
    started, cancelled = threading.Event(), asyncio.Event()

    async def query_fn(*arguments):
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    async def cancel_call():
        task = asyncio.create_task(call_solve_async(ONE_STEP, QUESTION, "m", query_fn=query_fn))
        await asyncio.to_thread(wait_until, started.is_set)
        task.cancel()
        return await asyncio.wait_for(cancelled.wait(), 30)

    assert asyncio.run(cancel_call())


def test_the_reply_in_flight_at_a_cancellation_is_cached():
    model = BlockingModel()
    model.identity = "blocking"
    with join_new_threads():
        cancel_when(call_solve_async(ONE_STEP, QUESTION, model), lambda: model.active_count)
        model.released.set()
    CALLS["solve"](model)
    assert len(model.requests) == 1
