"""The limit on requests that end as `server_error` in one run."""

import threading

from evoproc.common.errors import BackendError
from evoproc.models.base import Completion, Finish
from evoproc.store import queries
from evoproc.store.database import Store

_TOLERATED_COUNT = 3
_TOLERATED_RATE = 0.1  # further errors for each reply that the model has given


class ServerErrorLimit:
    """Stops a run in which so many requests fail that the server is the likelier cause.

    The errors stored until then are no longer trusted, so a resume sends those requests again.
    """

    def __init__(self, run: Store, identity: str, concurrency: int) -> None:
        self._run = run
        self._identity = identity
        # Failing requests finish last, so each worker may end a batch with one.
        self._max_consecutive_count = concurrency + _TOLERATED_COUNT
        self._consecutive_count = 0
        self._stop_error: BackendError | None = None
        self._lock = threading.Lock()

    def needs_retry(self, key: str) -> bool:
        return key in self._load_retry_keys()

    def _load_retry_keys(self) -> set[str]:
        return set(self._run.meta.get("retry_call_keys", ()))

    def _save_retry_keys(self, keys: set[str]) -> None:
        self._run.set_meta(retry_call_keys=sorted(keys))

    def store_completion(self, completion: Completion, row: dict[str, object]) -> None:
        """Write `row` to the run's `calls`, or raise `BackendError` if it exceeds the limit."""
        with self._lock:
            if completion.finish == Finish.SERVER_ERROR:
                self._check_error(completion)
            elif not row["from_cache"]:
                self._consecutive_count = 0
            self._run.insert_rows("calls", row, replace=True)

    def _check_error(self, completion: Completion) -> None:
        if self._stop_error:
            raise self._stop_error
        self._consecutive_count += 1
        error_keys = queries.list_failed_call_keys(self._run, self._identity)
        reply_count = queries.count_model_replies(self._run, self._identity)
        retry_keys = self._load_retry_keys()
        error_count = len(error_keys - retry_keys) + 1
        if (
            error_count > _TOLERATED_COUNT + _TOLERATED_RATE * reply_count
            or self._consecutive_count > self._max_consecutive_count
        ):
            self._save_retry_keys(retry_keys | error_keys)
            self._stop_error = BackendError(
                f"too many requests fail on every attempt ({error_count} of"
                f" {error_count + reply_count}); fix the server or the settings, and the same"
                f" command sends them again. The last error: {completion.error}"
            )
            raise self._stop_error
        if completion.key in retry_keys:
            self._save_retry_keys(retry_keys - {completion.key})
