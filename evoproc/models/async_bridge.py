"""Running blocking, model-calling code from an event loop, with cancellation."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from evoproc.common.errors import InputError
from evoproc.models.deadline import set_cancel_event, wait_for_result

_caller_loop = contextvars.ContextVar[asyncio.AbstractEventLoop]("caller_loop")


async def run_cancellable[Result](function: Callable[[], Result]) -> Result:
    """Return the result of `function`, which runs on a thread of its own.

    Cancellation returns at once, and the thread raises `CallCancelled` at its next model call.
    `asyncio.to_thread` would allow only a few calls at a time, and block the loop's shutdown.
    """
    loop, cancel_event, future = asyncio.get_running_loop(), threading.Event(), Future[Result]()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            with _caller_loop.set(loop), set_cancel_event(cancel_event):
                future.set_result(function())
        except BaseException as error:  # raised again in the awaiting task
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True, context=contextvars.copy_context()).start()
    try:
        return await asyncio.wrap_future(future)
    finally:
        cancel_event.set()


def run_on_caller_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Return the result of `coroutine`, run on the loop that awaits this thread."""
    loop = _caller_loop.get(None)
    if loop is None:
        coroutine.close()
        raise InputError("an async query_fn needs solve_async or run_steps_stateful_minimal_async")
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return wait_for_result(future)
    finally:
        future.cancel()
