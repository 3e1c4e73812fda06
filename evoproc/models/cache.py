"""The reply cache. A request whose reply is in the run's store or the shared cache is not sent."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from evoproc.common.files import get_cache_directory
from evoproc.common.notices import count_notice
from evoproc.common.seeds import compute_digest
from evoproc.common.single_flight import SingleFlight
from evoproc.models.base import (
    Backend,
    Completion,
    Finish,
    Request,
    bound_dollars,
    estimate_missing_usage,
)
from evoproc.models.failures import BilledOutage
from evoproc.models.retry import complete_metered
from evoproc.models.server_errors import ServerErrorLimit
from evoproc.store import queries
from evoproc.store.database import Store
from evoproc.store.migrations import CACHE_FORMAT_VERSION

_COLUMNS = ("text", "prompt_tokens", "completion_tokens", "finish", "key", "cached_tokens")
# The fields of `Completion` that are stored in the column `details`, if they are set.
_DETAILS = ("label_logprobs", "cache_write_tokens", "is_usage_estimated", "error")
# Any other finish may be due to the server's settings or state, which the key does not cover.
_MODEL_FINISHES = (Finish.STOP, Finish.CUT_OFF)
_UNSCORED_LABELS_NOTICE = (
    "{count} label requests got no usable log-probabilities, so the label was read from the reply."
)


@dataclass(slots=True)
class Reservation:
    """Budget that is held for a call or an attempt. Its holder sets `usage` to be charged."""

    usage: Completion | None = None


class Meter(Protocol):
    """Counts a run's calls, and raises to refuse one. An upper bound is a `Completion`'s usage."""

    @property
    def counts_tokens(self) -> bool:
        """Whether `reserve_call` needs an `upper_bound`, which may be expensive to compute."""
        ...

    def is_charged(self, key: str) -> bool: ...

    def reserve_call(
        self, key: str, upper_bound: Completion | None
    ) -> contextlib.AbstractContextManager[Reservation]:
        """Reserve the call `key`, stored or new. The caller has one call in flight for each key."""
        ...

    def reserve_attempt(
        self, upper_bound: Completion | None
    ) -> contextlib.AbstractContextManager[Reservation]:
        """Reserve one request to a backend. `upper_bound` is None if the backend has no price."""
        ...


class CacheMiss(Exception):
    """A replay requested a call that the run has not stored."""


def open_shared_cache() -> contextlib.closing[Store]:
    """Open the store of replies that all of this user's runs share."""
    directory = get_cache_directory()
    directory.mkdir(parents=True, exist_ok=True)
    store = Store(directory / "replies.sqlite", format_version=CACHE_FORMAT_VERSION)
    return contextlib.closing(store)


class CachedModel:
    """A `Model` that looks in the store `run`, then in `shared`, and then calls `backend`."""

    def __init__(self, backend: Backend, run: Store, shared: Store, meter: Meter) -> None:
        self.max_tokens = backend.max_tokens
        self.price = backend.price
        self._backend = backend
        self._identity = backend.identity or backend.name
        self._semaphore = threading.Semaphore(backend.concurrency)  # workers serve several models
        self._run = run
        self._shared = shared if backend.identity and backend.is_identity_verified else None
        self._meter = meter
        self._error_limit = ServerErrorLimit(run, self._identity, backend.concurrency)
        self._single_flight = SingleFlight[Completion]()
        self._unsupported_fields: set[str] = set()
        self._unsupported_fields_lock = threading.Lock()

    def complete(self, request: Request) -> Completion:
        """Return the stored or new reply to `request`. Equal concurrent requests share one call."""
        key = self._compute_key(request)
        return self._single_flight.run_once(key, partial(self._load_or_fetch, key, request))

    def replay_request(self, request: Request) -> Completion:
        """Return the run's stored reply to `request`, or raise `CacheMiss`. Not thread-safe."""
        key = self._compute_key(request)
        stored = self._load_from_run(key)
        if stored is None:
            raise CacheMiss
        return self._charge_call(key, request, stored)

    def _compute_key(self, request: Request) -> str:
        limit = request.get_token_limit(self.max_tokens)
        # The seed does not affect a greedy reply, so runs with different seeds share those.
        seed = request.seed if request.temperature else None
        content = (request.messages, request.schema, request.temperature, limit, seed)
        labels = (request.labels,) if request.labels else ()  # absent from older keys
        return compute_digest(self._identity, *content, *labels)

    def _load_or_fetch(self, key: str, request: Request) -> Completion:
        return self._charge_call(key, request, self._load_from_run(key))

    def _charge_call(self, key: str, request: Request, stored: Completion | None) -> Completion:
        """Return `stored`, or else fetch the reply. The meter is charged once for `key`."""
        if self._meter.is_charged(key):
            return stored or self._fetch_reply(key, request)
        upper_bound = self._bound_call(request, stored) if self._meter.counts_tokens else None
        with self._meter.reserve_call(key, upper_bound) as reservation:
            reservation.usage = completion = stored or self._fetch_reply(key, request)
        return completion

    def _load_from_run(self, key: str) -> Completion | None:
        stored = self._load_reply(self._run, key)
        if stored and stored.finish == Finish.SERVER_ERROR and self._error_limit.needs_retry(key):
            return None
        return stored

    def _load_from_shared_cache(self, key: str) -> Completion | None:
        cached = self._load_reply(self._shared, key) if self._shared else None
        if cached and cached.finish == Finish.CUT_OFF and not cached.completion_tokens:
            return None  # a cache of format 1 may hold an empty reply that the server aborted
        return cached

    def _load_reply(self, store: Store, key: str) -> Completion | None:
        fields = queries.find_reply(store, key)
        if fields is None:
            return None
        fields |= fields.pop("details") or ()
        return self._add_price(Completion(**fields))

    def _fetch_reply(self, key: str, request: Request) -> Completion:
        """Get the reply from the shared cache or the backend, and store it in the run."""
        request = replace(request, max_tokens=request.get_token_limit(self.max_tokens))
        if cached := self._load_from_shared_cache(key):
            completion = self._add_price(estimate_missing_usage(request, cached))
        else:
            with self._semaphore:
                completion = complete_metered(self._backend.model, request, self._run_attempt)
            completion = self._add_price(replace(completion, key=key))
        self._record_unsupported_fields(is_cached=bool(cached))
        row = _build_row(completion) | {"model": self._identity}
        run_row = row | {"request": vars(request), "from_cache": bool(cached)}
        self._error_limit.store_completion(completion, run_row)
        if request.labels and completion.finish == Finish.STOP and not completion.label_logprobs:
            count_notice("unscored_labels", key, _UNSCORED_LABELS_NOTICE)
        if self._shared and not cached and completion.finish in _MODEL_FINISHES:
            self._shared.insert_rows("calls", row, replace=True)
        return completion

    def _run_attempt(self, request: Request, attempt: Callable[[], Completion]) -> Completion:
        """Run `attempt` under a reservation, which records its cost even if it fails."""
        upper_bound = self._bound_attempt(request) if self.price else None
        with self._meter.reserve_attempt(upper_bound) as reservation:
            try:
                completion = attempt()
            except BilledOutage as failure:
                usage = failure.usage and self._add_price(failure.usage)
                reservation.usage = usage or upper_bound or self._bound_attempt(request)
                raise
            if completion.finish in _MODEL_FINISHES:
                completion = estimate_missing_usage(request, completion)
            reservation.usage = completion = self._add_price(completion)
        return completion

    def _add_price(self, reply: Completion) -> Completion:
        if not self.price:
            return reply
        counts = (reply.completion_tokens, reply.cached_tokens, reply.cache_write_tokens)
        return replace(reply, dollars=self.price.compute_dollars(reply.prompt_tokens, *counts))

    def _bound_call(self, request: Request, stored: Completion | None) -> Completion:
        """Return the usage to reserve for `request`, which is equal in a run and in its replay."""
        if stored and stored.prompt_tokens and self._backend.is_prompt_bound_exact:
            prompt_tokens = stored.prompt_tokens  # tokenizing would dominate the cost of a replay
        else:
            prompt_tokens = self._backend.get_prompt_bound(request)
        reply_tokens = request.get_token_limit(self.max_tokens)
        return self._add_price(Completion("", prompt_tokens, reply_tokens))

    def _bound_attempt(self, request: Request) -> Completion:
        """Return the maximum that one attempt at `request` can be billed."""
        prompt_tokens = self._backend.get_prompt_bound(request)
        reply_tokens = request.get_token_limit(self.max_tokens)
        dollars = bound_dollars(self.price, prompt_tokens, reply_tokens) if self.price else None
        return Completion("", prompt_tokens, reply_tokens, dollars=dollars)

    def _record_unsupported_fields(self, is_cached: bool) -> None:
        """Store the request fields that the server rejected, before a reply that lacked them."""
        if is_cached and self._shared:
            fields = self._shared.get_unsupported_fields(self._identity)
        else:
            fields = self._backend.get_unsupported_fields()
        if fields <= self._unsupported_fields:
            return
        with self._unsupported_fields_lock:
            self._run.set_meta(left_out=sorted(fields.union(self._run.meta.get("left_out", ()))))
            if self._shared:
                self._shared.add_unsupported_fields(self._identity, fields)
            self._unsupported_fields |= fields


def _build_row(completion: Completion) -> dict[str, Any]:
    details = {name: value for name in _DETAILS if (value := getattr(completion, name))}
    if completion.label_logprobs:
        scores = completion.label_logprobs.items()  # a user's model may return NumPy floats
        details["label_logprobs"] = {label: float(logprob) for label, logprob in scores}
    return {name: getattr(completion, name) for name in _COLUMNS} | {"details": details or None}
