"""Retries with backoff over a pool of hosts, and distinguishing a bad request from an outage."""

import contextlib
import logging
import math
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import tenacity

from evoproc.common.errors import BackendError, Outage
from evoproc.models.base import Completion, Finish, Model, Request
from evoproc.models.deadline import (
    DeadlineExceeded,
    get_remaining_seconds,
    raise_if_cancelled,
    sleep_until_cancelled,
)
from evoproc.models.failures import RateLimited, RequestRejected

log = logging.getLogger("evoproc")

MAX_RETRY_AFTER_SECONDS = 900.0  # a longer Retry-After stops the run
COOLDOWN_SECONDS = 30.0  # a host is skipped this long after a failure, if another is available
PROBE_MESSAGES = (("user", "Reply with OK."),)
_MIN_PROBE_COUNT = 3
_URL = re.compile(r"\w+://[^\s;]*[^\s;:]")
_backoff = tenacity.wait_exponential(multiplier=0.25, max=30) + tenacity.wait_random(0, 0.1)

# Runs one attempt at the given request, and accounts for what that attempt is billed.
AttemptMeter = Callable[[Request, Callable[[], Completion]], Completion]


def retry_on_outage[T](
    action: Callable[[], T], retries: int, fatal_types: tuple[type[Outage], ...] = ()
) -> T:
    """Call `action`, and up to `retries` more times after an `Outage` not in `fatal_types`."""

    def is_retryable(error: BaseException) -> bool:
        is_transient = isinstance(error, Outage) and error.retry_after <= MAX_RETRY_AFTER_SECONDS
        return is_transient and not isinstance(error, fatal_types)

    def compute_delay(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        retry_after = error.retry_after if isinstance(error, Outage) else 0
        return min(max(_backoff(state), retry_after), get_remaining_seconds())

    try:
        return action()  # tenacity's setup would add 3% to the CPU time of every call
    except Outage as outage:
        first_failures = [outage]

    def resume_attempts() -> T:
        if first_failures:
            raise first_failures.pop()
        return action()

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_retryable),
        wait=compute_delay,
        stop=tenacity.stop_after_attempt(retries + 1),
        sleep=sleep_until_cancelled,
        reraise=True,
    )(resume_attempts)


def complete_metered(model: Model, request: Request, meter: AttemptMeter) -> Completion:
    """Complete `request`, passing every attempt through `meter`, retries and probes included."""
    if isinstance(model, HostPool):
        return model.complete(request, meter)
    return meter(request, lambda: model.complete(request))


def complete_once(model: Model, request: Request) -> Completion:
    """Make one attempt at `request`, for a caller that retries by itself."""
    return model.send_request(request) if isinstance(model, HostPool) else model.complete(request)


def run_unmetered(request: Request, attempt: Callable[[], Completion]) -> Completion:
    return attempt()


class HostPool:
    """Sends each request to the host with the fewest in flight, skipping those in cooldown."""

    def __init__(self, models: Mapping[str, Model], retries: int) -> None:
        self.models = models
        self._retries = retries
        self._in_flight_counts: Counter[str] = Counter()
        self._failure_times: dict[str, float] = defaultdict(lambda: -math.inf)
        self._log_times: dict[str, float] = defaultdict(lambda: -math.inf)
        self._has_exclusive_attempt = False
        self._condition = threading.Condition()

    def complete(self, request: Request, meter: AttemptMeter = run_unmetered) -> Completion:
        """Return the reply, or a `server_error` completion if only this request fails.

        Raises:
            BackendError: Other requests fail too, and the retries are used up or cannot help.
        """
        failure_count = 0

        def run_attempt() -> Completion:
            nonlocal failure_count
            try:
                return meter(request, lambda: self.send_request(request))
            except (Outage, RequestRejected) as failure:
                failure_count += 1
                is_repeated = failure_count > min(1, self._retries)
                if isinstance(failure, RequestRejected) or is_repeated:
                    return self._diagnose_failure(request, failure, meter)
                raise

        try:
            return retry_on_outage(run_attempt, self._retries)
        except Outage as outage:
            raise BackendError(f"the model is unavailable: {outage}") from outage

    def _diagnose_failure(
        self, request: Request, failure: BackendError, meter: AttemptMeter
    ) -> Completion:
        """Alternate a probe with `request` until `request` succeeds or is shown to be the cause.

        The probe differs only in its messages, so a wrong setting fails it too. The last attempt
        runs with no other in flight, so that load is not the cause either.
        """
        probe = replace(request, messages=PROBE_MESSAGES)
        probe_count = max(self._retries, _MIN_PROBE_COUNT)
        for remaining_count in reversed(range(probe_count)):
            if _is_throttled(failure):
                raise failure
            try:
                meter(probe, lambda: self._send_probe(probe))
            except RequestRejected:
                raise failure from None
            except Outage as outage:  # an outage hides whether a rejection is the request's own
                raise (outage if isinstance(failure, RequestRejected) else failure) from None
            try:
                return meter(request, partial(self.send_request, request, not remaining_count))
            except (Outage, RequestRejected) as error:
                failure = error
        if _is_throttled(failure):
            raise failure
        log.warning("one request failed on every attempt while others succeeded: %s", failure)
        return Completion("", finish=Finish.SERVER_ERROR, error=_URL.sub("HOST", str(failure)))

    def _send_probe(self, probe: Request) -> Completion:
        with self._acquire_host(is_exclusive=False) as (host, model):
            try:
                completion = model.complete(probe)
            except BackendError, DeadlineExceeded:
                raise
            except Exception as error:  # a user's model need not handle the probe's prompt
                raise RequestRejected(f"the probe raised {error!r}") from error
            self._failure_times[host] = -math.inf
            return completion

    def send_request(self, request: Request, is_exclusive: bool = False) -> Completion:
        """Make one attempt. With `is_exclusive`, no other attempt is in flight during it."""
        with self._acquire_host(is_exclusive) as (_, model):
            return model.complete(request)

    @contextlib.contextmanager
    def _acquire_host(self, is_exclusive: bool) -> Iterator[tuple[str, Model]]:
        with self._condition:
            self._wait_until(lambda: not self._has_exclusive_attempt)
            raise_if_cancelled()
            if not (models := self.models):
                raise Outage("no host is available")
            cooldown_start = time.monotonic() - COOLDOWN_SECONDS
            host = min(
                models,
                key=lambda host: (
                    max(self._failure_times[host], cooldown_start),
                    self._in_flight_counts[host],
                ),
            )
            self._in_flight_counts[host] += 1
            self._has_exclusive_attempt = is_exclusive
        try:
            if is_exclusive:
                with self._condition:
                    self._wait_until(lambda: self._in_flight_counts.total() == 1)
            yield host, models[host]
        except (Outage, RequestRejected) as failure:
            self._record_failure(host, failure)
            raise
        finally:
            with self._condition:
                self._in_flight_counts[host] -= 1
                if is_exclusive:
                    self._has_exclusive_attempt = False
                self._condition.notify_all()

    def _wait_until(self, predicate: Callable[[], bool]) -> None:
        while not predicate():
            self._condition.wait(min(get_remaining_seconds(), threading.TIMEOUT_MAX))

    def _record_failure(self, host: str, failure: BackendError) -> None:
        with self._condition:
            now = self._failure_times[host] = time.monotonic()
            if isinstance(failure, Outage) and self._log_times[host] < now - COOLDOWN_SECONDS:
                self._log_times[host] = now
                log.warning("%s; retrying", failure)


def _is_throttled(failure: BackendError) -> bool:
    is_delayed = isinstance(failure, Outage) and failure.retry_after > 0
    return is_delayed or isinstance(failure, RateLimited)
