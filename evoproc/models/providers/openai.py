"""OpenAI's /chat/completions, as hosted services and local servers implement it."""

from dataclasses import replace
from functools import partial
from typing import Any

from evoproc.common.errors import BackendError
from evoproc.common.files import format_suggestion
from evoproc.common.seeds import compute_digest
from evoproc.models.base import (
    SERVER_MAX_TOKENS,
    THINKING_MAX_TOKENS,
    Backend,
    Completion,
    Finish,
    Request,
    parse_token_count,
)
from evoproc.models.failures import BilledOutage, RequestRejected
from evoproc.models.providers import services
from evoproc.models.providers.chat_replies import (
    InvalidResponse,
    ServerError,
    read_reply,
    read_usage,
)
from evoproc.models.providers.dialects import Dialect
from evoproc.models.providers.pool import open_host_pool
from evoproc.models.providers.transport import Connection, Response
from evoproc.models.settings import Settings

Entry = dict[str, Any]  # one model in /models

_START_HINT = "start the server (`vllm serve MODEL` or `llama-server -m FILE`) or correct --host"
# `created` is excluded: vLLM and llama-server fill it with the time of the request.
_IDENTITY_KEYS = ("id", "root", "owned_by", "meta", "max_model_len")
# Self-hosted servers fill unsent sampler fields from the model's config or from their own defaults.
# Keyed by `owned_by` in /models.
_VLLM_SAMPLER = {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
_SAMPLERS = {
    "vllm": _VLLM_SAMPLER,
    "sglang": _VLLM_SAMPLER,
    "llamacpp": {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repeat_penalty": 1.0},
    "organization_owner": {"top_p": 1.0, "top_k": 40, "repeat_penalty": 1.0},  # LM Studio
}


def open_backend(name: str, settings: Settings) -> Backend:
    return open_host_pool(partial(_open_host, name, settings), settings)


def _open_host(name: str, settings: Settings, host: str | None) -> Backend:
    url = services.resolve_base_url(host)
    connection = Connection(
        url,
        key_variable=services.get_key_variable(url, settings.api_key_env),
        key_header=services.get_service(url).key_header,
        timeout=settings.timeout,
        how_to_start=_START_HINT,
    )
    entries_by_id = _list_models(connection)
    entry = _find_entry(name, entries_by_id)
    hint = "" if entry or not entries_by_id else f"; {format_suggestion(name, entries_by_id)}"
    # A hosted service has unlisted names. LM Studio would answer one with another model.
    if not entry and any(map(_is_self_hosted, entries_by_id.values())):
        raise BackendError(f"{connection.host} does not serve {name!r}{hint}")

    max_tokens = settings.max_tokens or _get_default_max_tokens(entry)
    fields = _SAMPLERS.get(str(entry.get("owned_by")), {}) | settings.extra | {"model": name}
    fallback_max_tokens = settings.max_tokens or min(max_tokens, SERVER_MAX_TOKENS)
    model = OpenAIModel(connection, fields, max_tokens, fallback_max_tokens, hint)
    return Backend(
        model,
        name=f"openai:{name}",
        identity=_compute_identity(name, entry, settings),
        max_tokens=max_tokens,
        get_unsupported_fields=lambda: model.dialect.unsupported_fields,
        close=connection.close,
        is_identity_verified=bool(settings.weights),
    )


def _list_models(connection: Connection) -> dict[str, Entry]:
    """Return the entries of /models by id, or none if the server lacks that route."""
    response = connection.send_checked("/models")
    # A key may be valid for chat alone, as Anthropic's bearer keys and OpenAI's scoped keys are.
    if response.status == 401 and not connection.has_key:
        raise connection.build_rejection(response)
    listing = response.json if response.is_success else None
    entries = listing.get("data") if isinstance(listing, dict) else listing
    if not isinstance(entries, list):
        return {}
    return {str(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}


def _find_entry(name: str, entries_by_id: dict[str, Entry]) -> Entry:
    # Gemini lists its names with a prefix, and OpenRouter takes suffixes such as :nitro.
    for model_id in (name, f"models/{name}", name.rpartition(":")[0]):
        if model_id in entries_by_id:
            return entries_by_id[model_id]
    if [entry.get("owned_by") for entry in entries_by_id.values()] == ["llamacpp"]:
        return next(
            iter(entries_by_id.values())
        )  # llama-server answers with its one model by any name
    return {}


def _is_self_hosted(entry: Entry) -> bool:
    return "max_model_len" in entry or entry.get("owned_by") == "organization_owner"


def _get_default_max_tokens(entry: Entry) -> int:
    """Return a limit that allows for reasoning, since `entry` does not say if a model reasons."""
    context = parse_token_count(entry.get("max_model_len") or entry.get("context_length"))
    # vLLM refuses even a short prompt unless the longest reply fits beside it.
    return min(THINKING_MAX_TOKENS, max(1, context // 4)) if context else THINKING_MAX_TOKENS


def _compute_identity(name: str, entry: Entry, settings: Settings) -> str:
    """Return an identity from the hosts and `entry`, since the protocol has no weights digest."""
    urls = map(services.resolve_base_url, settings.hosts or (None,))
    addresses = sorted({f"{url.netloc.decode()}{url.path}" for url in urls})
    identity_values = [entry.get(key) for key in _IDENTITY_KEYS]
    digest = compute_digest(settings.weights or addresses, identity_values, settings.extra)
    return f"openai:{name}@{digest[:12]}"


class OpenAIModel:
    def __init__(
        self,
        connection: Connection,
        fields: dict[str, Any],
        max_tokens: int,
        fallback_max_tokens: int,
        name_hint: str,
    ) -> None:
        """A request that is rejected with `max_tokens` is sent again with `fallback_max_tokens`."""
        self.dialect = Dialect()
        self._connection = connection
        self._fields = fields
        self._max_tokens = max_tokens
        self._fallback_max_tokens = fallback_max_tokens
        self._name_hint = name_hint

    def complete(self, request: Request) -> Completion:
        request = replace(request, max_tokens=request.get_token_limit(self._max_tokens))
        response, error = self._send_chat(request)
        usage = read_usage(request, response.json) if error else None
        if error and error.status in (400, 422) and error.outcome != Finish.REFUSED and not usage:
            fallback = replace(
                request, max_tokens=request.get_token_limit(self._fallback_max_tokens)
            )
            if fallback != request:  # the default may exceed the model's output limit or context
                request, (response, error) = fallback, self._send_chat(fallback)
                usage = read_usage(request, response.json) if error else None
        if error is None:
            return self._read_completion(request, response)
        if error.outcome:
            return replace(usage or Completion(""), finish=error.outcome)
        self._connection.raise_if_transient(error.status, response, usage)
        refusal = self._connection.build_rejection(response, self._name_hint)
        if usage and isinstance(refusal, RequestRejected):
            raise BilledOutage(str(refusal), usage)
        raise refusal

    def _send_chat(self, request: Request) -> tuple[Response, ServerError | None]:
        """Send `request`, omitting each field that the server rejects by name."""
        initial_dialect = dialect = self.dialect
        while True:  # each iteration drops a field, so the loop is bounded
            body = self._fields | dialect.build_fields(request, self._max_tokens)
            response = self._connection.send_request("/chat/completions", body)
            error = ServerError.from_response(response.status, response.json or response.text)
            if error is None:
                if (
                    dialect != initial_dialect and self.dialect == initial_dialect
                ):  # kept only after a success
                    self.dialect = dialect
                return response, None
            next_dialect = dialect.adapt_to_error(error.text)
            if error.outcome or error.status not in (400, 403, 422) or next_dialect == dialect:
                return response, error
            dialect = next_dialect

    def _read_completion(self, request: Request, response: Response) -> Completion:
        try:
            return read_reply(request, response.json)
        except InvalidResponse as error:
            usage = read_usage(request, response.json)
            raise BilledOutage(f"{self._connection.host} sent {error}", usage) from None
