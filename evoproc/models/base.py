"""The types that every backend accepts and returns."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Protocol

from evoproc.models.prices import Price
from evoproc.procedure.prompts import Message
from evoproc.procedure.schemas import Schema, build_object_schema

SERVER_MAX_TOKENS = 2048
THINKING_MAX_TOKENS = 8192
SERVER_CONCURRENCY = 8
LABEL_FIELD = "answer"  # the only key of the JSON reply to a request with `labels`


class Finish(StrEnum):
    """Why a reply ended. All but `stop` are also outcomes."""

    STOP = "stop"
    CUT_OFF = "cut_off"
    PROMPT_TOO_LONG = "prompt_too_long"
    REFUSED = "refused"
    SERVER_ERROR = "server_error"


@dataclass(frozen=True)
class Request:
    """A request to a model.

    Args:
        messages: The chat, as (role, content) pairs.
        schema: A JSON Schema that the reply should follow.
        temperature: 0 for greedy decoding.
        seed: Makes a sampled reply repeatable, where the model allows.
        max_tokens: The maximum length of the reply. None is the backend's limit.
        labels: The labels to score. `Request.from_labels` sets them with the matching `schema`.

    Example:
        Request((("user", "What is 2 plus 3?"),), max_tokens=20)
    """

    messages: tuple[Message, ...]
    schema: Schema | None = None
    temperature: float = 0.0
    seed: int = 0
    max_tokens: int | None = None
    labels: tuple[str, ...] = ()

    @classmethod
    def from_labels(
        cls, messages: tuple[Message, ...], labels: Iterable[str], seed: int = 0
    ) -> Request:
        """Build a greedy request whose reply is `{"answer": LABEL}`.

        Args:
            messages: The chat, as (role, content) pairs.
            labels: The allowed values of LABEL. Duplicates are ignored.
            seed: The request's seed.
        """
        unique_labels = tuple(dict.fromkeys(labels))
        if not unique_labels:
            raise ValueError("`labels` must contain at least one label")
        schema = build_object_schema({LABEL_FIELD: {"type": "string", "enum": list(unique_labels)}})
        return cls(messages, schema, seed=seed, labels=unique_labels)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Request:
        """Build a request from `fields`, the JSON form of `vars(request)`."""
        messages, labels = tuple(map(tuple, fields["messages"])), tuple(fields.get("labels", ()))
        fields = fields | {"messages": messages, "labels": labels}
        return cls(**fields)

    @property
    def chat(self) -> list[dict[str, str]]:
        return [{"role": role, "content": content} for role, content in self.messages]

    def get_token_limit(self, backend_limit: int) -> int:
        """Return `max_tokens`, capped at `backend_limit`."""
        return min(self.max_tokens or backend_limit, backend_limit)


@dataclass(frozen=True)
class Completion:
    """A model's reply.

    Args:
        text: The generated text.
        prompt_tokens: The size of the request, which budgets count.
        completion_tokens: The size of the reply, with any hidden reasoning.
        finish: `stop` for a complete reply; otherwise `cut_off`, `prompt_too_long`, `refused` or
            `server_error`.
        key: The key of the stored call. The cache sets it.
        cached_tokens: The part of `prompt_tokens` that the service billed as cached.
        dollars: The cost, if the model has a price. The cache sets it.
        label_logprobs: The log-probability of each of the request's `labels`, normalized over
            those labels. None if the backend cannot score them.
        cache_write_tokens: The part of `prompt_tokens` that the service billed as a cache write.
        is_usage_estimated: Whether a token count is an estimate. Counts left at 0 are estimated.
        error: The last error, if `finish` is `server_error`.

    Example:
        Completion("Answer: 5", prompt_tokens=12, completion_tokens=4)
    """

    text: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    finish: Finish = Finish.STOP
    key: str | None = None
    cached_tokens: int = 0
    dollars: float | None = None
    label_logprobs: Mapping[str, float] | None = None
    cache_write_tokens: int = 0
    is_usage_estimated: bool = False
    error: str | None = None

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class Model(Protocol):
    """Any object with `complete` can be a config's `model`.

    Give it an `identity` string too, and its replies are shared between runs.

    Example:
        class Echo:
            def complete(self, request):
                return evoproc.Completion(request.messages[-1][1])
    """

    def complete(self, request: Request) -> Completion:
        """Return the reply to `request`, or raise `Outage` if a retry may succeed. Thread-safe."""
        ...


def bound_prompt_tokens(request: Request) -> int:
    """Return an upper bound without a tokenizer: a token is at least one byte of `request`."""
    return 128 + sum(len(content.encode(errors="replace")) + 8 for _, content in request.messages)


def bound_dollars(price: Price, prompt_tokens: float, reply_tokens: float) -> float:
    """Return the cost of a call at `price`, with a cache write of its prompt if that costs more."""
    return max(
        price.compute_dollars(prompt_tokens, reply_tokens, 0, count) for count in (0, prompt_tokens)
    )


def estimate_token_count(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / 3.5)


def parse_token_count(reported: Any) -> int | None:
    """Return the count `reported` by a server, which may be a string; None if it is invalid."""
    if isinstance(reported, float) and reported.is_integer():
        reported = int(reported)
    return int(reported) if re.fullmatch("[0-9]{1,12}", str(reported)) else None


def build_completion(
    request: Request,
    text: str,
    finish: Finish,
    prompt_tokens: Any = None,
    reply_tokens: Any = None,
    cached_tokens: Any = None,
    cache_write_tokens: Any = None,
    *,
    reasoning: Any = None,
) -> Completion:
    """Build a completion from a server's unvalidated token counts, estimating absent ones."""
    text = text.encode(errors="replace").decode()  # SQLite rejects lone surrogates
    reported = Completion(
        text, parse_token_count(prompt_tokens) or 0, parse_token_count(reply_tokens) or 0, finish
    )
    completion = estimate_missing_usage(request, reported, str(reasoning or ""))
    cached_count = min(completion.prompt_tokens, parse_token_count(cached_tokens) or 0)
    write_count = min(
        completion.prompt_tokens - cached_count, parse_token_count(cache_write_tokens) or 0
    )
    return replace(completion, cached_tokens=cached_count, cache_write_tokens=write_count)


def estimate_missing_usage(
    request: Request, completion: Completion, reasoning: str = ""
) -> Completion:
    """Replace token counts of 0 by estimates from the text, so that they count in a budget."""
    prompt_tokens = completion.prompt_tokens or sum(
        estimate_token_count(content) for _, content in request.messages
    )
    reply_tokens = completion.completion_tokens
    if not reply_tokens:
        limit = request.max_tokens
        reply_tokens = estimate_token_count(reasoning + completion.text)
        is_hidden = not reply_tokens and completion.finish == Finish.CUT_OFF  # all was reasoning
        if limit and (is_hidden or reply_tokens > limit):
            reply_tokens = limit
    if (prompt_tokens, reply_tokens) == (completion.prompt_tokens, completion.completion_tokens):
        return completion
    return replace(
        completion,
        prompt_tokens=prompt_tokens,
        completion_tokens=reply_tokens,
        is_usage_estimated=True,
    )


@dataclass(frozen=True)
class Backend:
    """An open `model`, with its identity, limits and price."""

    model: Model
    name: str
    identity: str | None  # changes whenever the replies might; None disables the shared cache
    max_tokens: int = SERVER_MAX_TOKENS
    concurrency: int = SERVER_CONCURRENCY
    get_prompt_bound: Callable[[Request], int] = bound_prompt_tokens
    close: Callable[[], None] = lambda: None
    get_unsupported_fields: Callable[[], set[str]] = (
        set  # the request fields that the server has rejected
    )
    is_prompt_bound_exact: bool = False  # whether `get_prompt_bound` tokenizes the prompt
    price: Price | None = None
    # False if the weights can change under `identity`, which keeps replies out of the shared cache.
    is_identity_verified: bool = True


def simplify_schema(schema: Any) -> Any:
    """Return the subset of `schema` that every engine supports. The reply is validated in full."""
    if not isinstance(schema, dict):
        return schema
    simplified = {key: schema[key] for key in ("type", "enum", "required") if key in schema}
    if "properties" in schema:
        simplified["properties"] = {
            name: simplify_schema(value) for name, value in schema["properties"].items()
        }
    return simplified | {
        key: simplify_schema(schema[key])
        for key in ("items", "additionalProperties")
        if key in schema
    }
