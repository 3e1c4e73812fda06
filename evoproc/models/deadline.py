"""The deadline and the cancellation of the model calls in the current context."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_CANCELLATION_POLL_SECONDS = 0.1

_deadline = ContextVar("deadline", default=math.inf)
_cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


class DeadlineExceeded(Exception):
    """The deadline has passed. Unlike a timeout, this is not retried."""


class CallCancelled(BaseException):
    """The caller was cancelled. Not an `Exception`, so that no node handles it as a failure."""


@contextlib.contextmanager
def set_deadline(deadline: float) -> Iterator[None]:
    """End the block's model calls by `deadline`, a value of `time.monotonic`."""
    with _deadline.set(deadline):
        yield


@contextlib.contextmanager
def set_cancel_event(event: threading.Event) -> Iterator[None]:
    """Make the block's model calls raise `CallCancelled` once `event` is set."""
    with _cancel_event.set(event):
        yield


def raise_if_cancelled() -> None:
    if (event := _cancel_event.get()) and event.is_set():
        raise CallCancelled


def get_remaining_seconds() -> float:
    """Return the seconds until the deadline, or infinity if there is none.

    Raises:
        DeadlineExceeded: The deadline has passed.
        CallCancelled: The cancel event is set.
    """
    raise_if_cancelled()
    remaining_seconds = _deadline.get() - time.monotonic()
    if remaining_seconds <= 0:
        raise DeadlineExceeded
    return remaining_seconds


def sleep_until_cancelled(seconds: float) -> None:
    """Sleep for `seconds`, or raise `CallCancelled` as soon as the cancel event is set."""
    if event := _cancel_event.get():
        event.wait(seconds)
        raise_if_cancelled()
    else:
        time.sleep(seconds)


def wait_for_result(future: Any) -> Any:
    """Return the result of a thread's or Dask's `future`, or raise as `get_remaining_seconds`."""
    max_wait = _CANCELLATION_POLL_SECONDS if _cancel_event.get() else math.inf
    while True:
        timeout = min(get_remaining_seconds(), max_wait)
        try:
            return future.result(timeout=None if math.isinf(timeout) else timeout)
        except TimeoutError:
            if future.done():  # it finished just now, or the error is its own
                return future.result()
