"""Memoisation of results that no model produced, such as those of tools and programs.

A stored result is replayed like a reply, so a resumed run does not depend on recomputing it.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from evoproc.common.seeds import compute_digest
from evoproc.common.single_flight import SingleFlight
from evoproc.store import queries
from evoproc.store.database import Store


class Memo(Protocol):
    def get_or_compute(self, kind: str, key: object, compute: Callable[[], Any]) -> Any:
        """Return the result for `kind` and `key`, calling `compute` only if none is stored.

        `key` and the result are JSON data, and the result is always returned as decoded from JSON.
        An exception from `compute` propagates and is not stored.
        """
        ...


class MemoMiss(Exception):
    """A replay requested a result that the run has not stored."""


class NullMemo:
    """Stores nothing. Used where there is no run directory."""

    def get_or_compute(self, kind: str, key: object, compute: Callable[[], Any]) -> Any:
        return json.loads(json.dumps(compute()))


NULL_MEMO = NullMemo()


class ReplayMemo:
    """Returns only stored results, and raises `MemoMiss` for any other."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get_or_compute(self, kind: str, key: object, compute: Callable[[], Any]) -> Any:
        return _read_result(self._store, compute_digest(kind, key))


class StoredMemo:
    """Stores results in the table `computed`. Concurrent calls with one key compute once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._single_flight = SingleFlight[None]()

    def get_or_compute(self, kind: str, key: object, compute: Callable[[], Any]) -> Any:
        key_hash = compute_digest(kind, key)
        self._single_flight.run_once(key_hash, partial(self._store_result, kind, key_hash, compute))
        return _read_result(self._store, key_hash)  # each caller gets its own copy

    def _store_result(self, kind: str, key_hash: str, compute: Callable[[], Any]) -> None:
        if not queries.has_computed(self._store, key_hash):
            self._store.insert_rows("computed", {"key": key_hash, "kind": kind, "value": compute()})


def _read_result(store: Store, key_hash: str) -> Any:
    try:
        return queries.get_computed(store, key_hash)
    except KeyError:
        raise MemoMiss from None
