import contextlib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from evoproc.models.cache import CachedModel, open_shared_cache
from evoproc.models.connect import connect_model
from evoproc.models.settings import Settings
from evoproc.store.database import Store


class RecordingMeter:
    """Permits everything, and records each attempt's bound and what it was billed."""

    counts_tokens = False

    def __init__(self):
        self.bounds, self.billed = [], []

    def is_charged(self, key):
        return True

    @contextlib.contextmanager
    def reserve_attempt(self, upper_bound):
        self.bounds.append(upper_bound)
        reservation = SimpleNamespace(usage=None)
        try:
            yield reservation
        finally:
            if reservation.usage:
                self.billed.append(reservation.usage)


@pytest.fixture
def meter():
    return RecordingMeter()


@pytest.fixture
def open_cached(server, meter, tmp_path):
    """Opens the fake server's model behind a run's store and the shared cache."""
    with contextlib.ExitStack() as stack:

        def open_model(model="ollama:fake", run="run", price=None, **settings):
            backend = replace(
                connect_model(model, Settings(hosts=server.url, **settings)), price=price
            )
            stack.callback(backend.close)
            store = stack.enter_context(contextlib.closing(Store(tmp_path / f"{run}.sqlite")))
            return CachedModel(backend, store, stack.enter_context(open_shared_cache()), meter)

        yield open_model


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("evoproc.models.retry._backoff", lambda state: 0)
