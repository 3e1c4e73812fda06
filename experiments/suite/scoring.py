"""Token counting and grading for the peers."""

import contextlib
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import evoproc
from evoproc.evaluation.budget import Budget
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.experiment.backends import Connections
from evoproc.experiment.model_settings import ModelSettings
from evoproc.models.cache import CachedModel, open_shared_cache
from evoproc.store.database import Store

SELECTION_EXAMPLE_COUNT = 50  # validation examples that choose among a peer's variants
RANDOM_SEED = 0


class TokenMeter:
    """A model that records each distinct reply of `model`, whether or not it was cached."""

    def __init__(self, model):
        self._model = model
        self.replies = {}  # by cache key

    def complete(self, request):
        reply = self._model.complete(request)
        self.replies[reply.key] = reply
        return reply

    @property
    def tokens(self):
        return sum(reply.tokens for reply in list(self.replies.values()))


class Variant(NamedTuple):
    """One configuration of a peer. `predict(example, model)` returns its answer, or None."""

    name: str
    predict: Callable[[Any, evoproc.Model], Any]
    search_tokens: int = 0


class Selection(NamedTuple):
    """The best of several variants, and the validation accuracy of each by name."""

    variant: Variant
    accuracies: dict[str, float]


@dataclass(frozen=True)
class PeerContext:
    """What a peer gets for one task. During a search, `benchmark` has no test split."""

    benchmark: evoproc.Benchmark
    model: evoproc.Model
    concurrency: int
    token_budget: int  # of each search

    def is_correct(self, prediction, example):
        return (
            prediction is not None
            and self.benchmark.score_prediction(prediction, example).value == 1
        )

    def score_variant(self, variant, examples):
        """Return a row of results.jsonl for each of `examples`."""

        def score_example(example):
            meter = TokenMeter(self.model)
            prediction = variant.predict(example, meter)
            is_correct, replies = self.is_correct(prediction, example), meter.replies.values()
            failure = "no_answer" if prediction is None else "wrong"
            return {
                "procedure": variant.name,
                "split": example.split,
                "example_id": example.id,
                "prediction": prediction,
                "target": example.target,
                "correct": is_correct,
                "outcome": "correct" if is_correct else failure,
                "prompt_tokens": sum(reply.prompt_tokens for reply in replies),
                "completion_tokens": sum(reply.completion_tokens for reply in replies),
                "calls": len(replies),
                "score": float(is_correct),
                "cost": None,
            }

        return map_in_parallel(score_example, examples, self.concurrency)

    def select_variant(self, variants, example_count=SELECTION_EXAMPLE_COUNT):
        """Select the most accurate of `variants` on validation; on a tie, the earlier one.

        These calls are not charged to any search.
        """
        examples = self.benchmark.validation[:example_count]

        def measure_accuracy(variant):
            return statistics.fmean(row["score"] for row in self.score_variant(variant, examples))

        scores = map_in_parallel(measure_accuracy, variants, len(variants))
        accuracies = dict(zip((variant.name for variant in variants), scores, strict=True))
        return Selection(variants[scores.index(max(scores))], accuracies)


@contextlib.contextmanager
def open_peer_context(benchmark, model_settings, token_budget, store_path):
    """Yield a context whose model stores its replies in `store_path` and in the shared cache."""
    store_path.parent.mkdir(parents=True, exist_ok=True)
    with (
        Connections() as connections,
        open_shared_cache() as shared,
        contextlib.closing(Store(store_path)) as store,
    ):
        backend = connections.open_backend(ModelSettings(**model_settings))
        model = CachedModel(backend, store, shared, Budget(store))
        yield PeerContext(benchmark, model, backend.concurrency, token_budget)
