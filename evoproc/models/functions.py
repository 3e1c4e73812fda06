"""A script's `query_fn` as a `Model`."""

import copy
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, cast

from evoproc.common.errors import InputError, InvalidReplyError, Outcome
from evoproc.models.async_bridge import run_on_caller_loop
from evoproc.models.base import Completion, Finish, Model, Request, build_completion
from evoproc.models.entries import ModelsLike, load_entries, require_models
from evoproc.models.registry import get_shared_backend
from evoproc.procedure.prompts import flatten_messages
from evoproc.procedure.schemas import Schema

QueryFn = Callable[[str, Any, Any, int], Any]  # (prompt, model, JSON Schema or None, seed) -> text


@dataclass(frozen=True)
class FunctionModel:
    query_fn: QueryFn
    name: Any

    def complete(self, request: Request) -> Completion:
        # A copy, because the schema is shared by every run of the compiled procedure.
        text = self.query_fn(
            flatten_messages(request.messages),
            self.name,
            copy.deepcopy(request.schema),
            request.seed,
        )
        if inspect.iscoroutine(text):
            text = run_on_caller_loop(text)
        if not isinstance(text, str):
            raise InputError(
                f"query_fn must return the reply as a string, not {type(text).__name__}"
            )
        return build_completion(request, text, Finish.STOP)


class ScriptModels:
    """The models of `make_call_llm`: its default, and those of a `models` section. No cache."""

    def __init__(self, default: Any, query_fn: QueryFn | None, models: ModelsLike | None) -> None:
        self._default = default
        self._query_fn = query_fn
        self._entries = load_entries(models) if models else {}

    def require_names(self, names: Collection[str | None]) -> None:
        """Raise `InputError` for a name that is not in `models`, unless `query_fn` takes it."""
        if self._entries or self._query_fn is None:
            require_models(filter(None, names), self._entries)

    def open_models(self, names: Collection[str | None]) -> dict[str | None, Model]:
        """Return the model of each of `names`, in which None is the default."""
        self.require_names(names)
        return {name: self._open_model(name or self._default) for name in names}

    def _open_model(self, model: Any) -> Model:
        entry = self._entries.get(model) if isinstance(model, str) else None
        if entry:
            model = entry.model
        if self._query_fn is not None:
            return FunctionModel(self._query_fn, model)
        if isinstance(model, str):
            return get_shared_backend(model, entry.as_json() if entry else "{}").model
        return cast(Model, model)


def query(prompt: str, model: str, fmt: Schema | None = None, seed: int = 1234) -> str:
    """Return one greedy reply from the server at OLLAMA_HOST.

    Args:
        prompt: The user message.
        model: The name of an Ollama model.
        fmt: A JSON Schema for the reply.
        seed: Passed to the model.
    """
    backend = get_shared_backend(f"ollama:{model.removeprefix('ollama:')}")
    completion = backend.model.complete(Request((("user", prompt),), fmt or None, seed=seed))
    if completion.finish != Finish.STOP:
        raise InvalidReplyError(
            f"{model}: {completion.finish.replace('_', ' ')}", Outcome(completion.finish)
        )
    return completion.text
