"""`local:` models."""

import threading
from collections import Counter
from functools import partial
from pathlib import Path

from evoproc.models.base import Backend
from evoproc.models.embedded.conversion import prepare_libraries, prepare_model
from evoproc.models.embedded.engine import CONCURRENCY, LocalModel
from evoproc.models.settings import Settings

_EngineKey = tuple[Path, int | None, int | None]  # the directory, `context` and `max_tokens`


class _EngineRegistry:
    """Runs that overlap in one process share an engine, so their requests fill one batch."""

    def __init__(self) -> None:
        self._engines: dict[_EngineKey, LocalModel] = {}
        self._reference_counts: Counter[LocalModel] = Counter()
        self._lock = threading.Lock()

    def acquire_engine(self, directory: Path, settings: Settings) -> LocalModel:
        key = (directory, settings.context, settings.max_tokens)
        with self._lock:
            if key not in self._engines or not self._engines[key].is_running:
                self._engines[key] = LocalModel(directory, settings)
            self._reference_counts[self._engines[key]] += 1
            return self._engines[key]

    def release_engine(self, engine: LocalModel) -> None:
        with self._lock:
            self._reference_counts[engine] -= 1
            if self._reference_counts[engine] <= 0:
                del self._reference_counts[engine]
                engine.close()


_engines = _EngineRegistry()


def open_backend(name: str, settings: Settings) -> Backend:
    prepare_libraries()
    directory, weights = prepare_model(name)
    model = _engines.acquire_engine(directory, settings)
    return Backend(
        model,
        name=f"local:{name}",
        identity=f"local:{weights} context={model.context}",
        max_tokens=model.max_tokens,
        concurrency=CONCURRENCY,
        get_prompt_bound=model.count_prompt_tokens,
        is_prompt_bound_exact=True,
        close=partial(_engines.release_engine, model),
    )
