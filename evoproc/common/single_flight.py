"""Deduplication of concurrent calls."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


class SingleFlight[Result]:
    """Runs at most one call for each key at a time. Concurrent callers share its outcome."""

    def __init__(self) -> None:
        # A future is created only when a second caller arrives, since most keys have one caller.
        self._in_flight: dict[str, Future[Result] | None] = {}
        self._lock = threading.Lock()

    def run_once(self, key: str, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, or the result of the call with this `key` that is in flight."""
        future = None
        with self._lock:
            if key in self._in_flight:
                future = self._in_flight[key] or Future()
            self._in_flight[key] = future
        if future:
            return future.result()
        try:
            result = compute()
        except BaseException as error:
            if future := self._release_key(key):
                future.set_exception(error)
            raise
        if future := self._release_key(key):
            future.set_result(result)
        return result

    def _release_key(self, key: str) -> Future[Result] | None:
        with self._lock:
            return self._in_flight.pop(key)
