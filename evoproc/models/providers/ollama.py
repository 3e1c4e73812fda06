"""Ollama's /api/chat."""

import os
import re
from dataclasses import replace
from functools import partial
from typing import Any

import httpx

from evoproc.common.errors import BackendError
from evoproc.common.seeds import compute_digest
from evoproc.models.base import (
    SERVER_MAX_TOKENS,
    THINKING_MAX_TOKENS,
    Backend,
    Completion,
    Finish,
    Request,
    build_completion,
    simplify_schema,
)
from evoproc.models.failures import BilledOutage
from evoproc.models.labels import TOP_LOGPROB_COUNT, read_label_logprobs
from evoproc.models.providers.pool import open_host_pool
from evoproc.models.providers.services import get_key_variable, get_service
from evoproc.models.providers.transport import Connection, Response, is_public_host, parse_url
from evoproc.models.settings import Settings

DEFAULT_CONTEXT = 8192
_DEFAULT_PORT = 11434
_MIN_VERSION = (0, 12, 6)  # older servers ignore `truncate` and truncate prompts silently
# The server's defaults vary by version and by model, so all are sent.
_SAMPLER = {
    "top_k": 40,
    "top_p": 1.0,
    "min_p": 0.0,
    "repeat_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_NO_TRUNCATION_FIELDS = {"stream": False, "truncate": False, "shift": False}
_COUNT_KEYS = ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")
_FINISHES = {"stop": Finish.STOP, "length": Finish.CUT_OFF}
_TOO_LONG = re.compile(r"context (length|size|window)|(prompt|input) (is )?too long")


def open_backend(name: str, settings: Settings) -> Backend:
    return open_host_pool(partial(_open_host, name, settings), settings)


def parse_server_url(host: str, api_key_env: str | None = None) -> httpx.URL:
    """Parse `host` as Ollama does: `name` means port 11434, and `http://name` port 80.

    A public host that is sent a key defaults to https instead.
    """
    url = parse_url(host)
    if "://" not in host and is_public_host(url) and (api_key_env or get_service(url).key_variable):
        return parse_url(f"https://{host}")
    has_no_port = "://" not in host and not re.search(r":\d+(/|$)", host)
    port = _DEFAULT_PORT if has_no_port else url.port
    return url.copy_with(host=url.host or "127.0.0.1", port=port)


def _open_host(name: str, settings: Settings, host: str | None) -> Backend:
    url = parse_server_url(
        host or os.environ.get("OLLAMA_HOST") or "127.0.0.1", settings.api_key_env
    )
    connection = Connection(
        url,
        key_variable=get_key_variable(url, settings.api_key_env),
        timeout=settings.timeout,
        how_to_start="start Ollama with `ollama serve`",
    )
    _check_version(connection)
    tag, entry = _find_model(connection, name)
    has_thinking = "thinking" in _get_capabilities(connection, name)
    max_tokens = settings.max_tokens or (THINKING_MAX_TOKENS if has_thinking else SERVER_MAX_TOKENS)
    context = settings.context or DEFAULT_CONTEXT * (2 if has_thinking else 1)
    identity = f"ollama:{tag}@{entry['digest']} context={context}"
    if settings.extra:
        identity += f" extra={compute_digest(settings.extra)[:12]}"
    model = OllamaModel(connection, name, max_tokens, context, settings.extra)
    # The digest of a cloud model covers an alias, and not the weights behind it.
    is_alias = bool(entry.get("remote_host") or get_service(url).key_variable)
    if is_alias and settings.weights:
        identity += f" weights={compute_digest(settings.weights)[:12]}"
    return Backend(
        model,
        f"ollama:{name}",
        identity,
        max_tokens,
        close=connection.close,
        is_identity_verified=not is_alias or bool(settings.weights),
    )


def _check_version(connection: Connection) -> None:
    match = re.search(
        r'"version":\s*"(\d+)\.(\d+)\.(\d+)', connection.send_checked("/api/version").text
    )
    # Builds from source report 0.0.0.
    if match and (0, 0, 0) < tuple(map(int, match.groups())) < _MIN_VERSION:
        raise BackendError(
            f"Ollama {'.'.join(match.groups())} at {connection.host} truncates a long"
            f" prompt silently; upgrade it to {'.'.join(map(str, _MIN_VERSION))}"
            " or later"
        )


def _find_model(connection: Connection, name: str) -> tuple[str, dict[str, Any]]:
    """Return the full tag of the model `name`, and its entry in /api/tags."""
    response = connection.send_checked("/api/tags")
    if response.status in (401, 403):
        raise connection.build_rejection(response)
    try:
        entries_by_tag = {
            entry["model"].lower(): entry | {"digest": str(entry["digest"])}
            for entry in response.json["models"] or ()
        }
    except LookupError, TypeError, AttributeError:
        raise BackendError(
            f"{connection.host} is not an Ollama server ({response.status})"
        ) from None
    for tag in (name.lower(), f"{name.lower()}:latest"):
        if tag in entries_by_tag:
            return tag, entries_by_tag[tag]
    raise _build_missing_model_error(connection, name)


def _get_capabilities(connection: Connection, name: str) -> Any:
    details = connection.send_checked("/api/show", {"model": name}).json
    return (details.get("capabilities") if isinstance(details, dict) else None) or ()


def _build_missing_model_error(connection: Connection, name: str) -> BackendError:
    return BackendError(f"{connection.host} has no model {name!r}; run `ollama pull {name}`")


class OllamaModel:
    def __init__(
        self,
        connection: Connection,
        name: str,
        max_tokens: int,
        context: int,
        extra: dict[str, Any],
    ) -> None:
        self._connection = connection
        self._name = name
        self._max_tokens = max_tokens
        self._options = _SAMPLER | extra.get("options", {}) | {"num_ctx": context}
        # `think` is left to the user: switching it off makes some models drop the schema.
        self._fields = extra | {"model": name} | _NO_TRUNCATION_FIELDS

    def complete(self, request: Request) -> Completion:
        options = self._options | {
            "temperature": request.temperature,
            "seed": request.seed,
            "num_predict": request.get_token_limit(self._max_tokens),
        }
        body = self._fields | {"messages": request.chat, "options": options}
        if request.schema:
            body["format"] = simplify_schema(request.schema)
        if request.labels:
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROB_COUNT}
        response = self._connection.send_checked("/api/chat", body)
        if response.is_success:
            return self._read_completion(request, response)
        if response.status == 400 and _TOO_LONG.search(response.text):
            return Completion("", finish=Finish.PROMPT_TOO_LONG)
        if response.status == 404:
            raise _build_missing_model_error(self._connection, self._name)
        raise self._connection.build_rejection(response)

    def _read_completion(self, request: Request, response: Response) -> Completion:
        reply = response.json if isinstance(response.json, dict) else {}
        message = reply.get("message")
        counts = [reply.get(key) for key in _COUNT_KEYS]
        finish = None
        if isinstance(message, dict) and "error" not in reply:
            text, reasoning = message.get("content") or "", message.get("thinking")
            if reply.get("done") is True:
                finish = _FINISHES.get(str(reply.get("done_reason")))
            elif _is_repetition_loop(text or reasoning):
                finish = Finish.CUT_OFF
        if finish is None or not isinstance(text, str):
            usage = build_completion(request, "", Finish.SERVER_ERROR, *counts)
            raise BilledOutage(
                f"{self._connection.host} sent an incomplete reply:"
                f" {self._connection.quote_body(response)}",
                usage if any(counts) else None,
            )
        completion = build_completion(request, text, finish, *counts, reasoning=reasoning)
        label_logprobs = read_label_logprobs(request.labels, reply.get("logprobs"))
        return replace(completion, label_logprobs=label_logprobs)


def _is_repetition_loop(text: Any) -> bool:
    """Return whether `text` ends in repeats. Ollama then sets `done` false, as at a shutdown."""
    if not isinstance(text, str):
        return False
    reversed_text = "".join(text[-400:].split())[::-1]
    return text.endswith((" " * 30, "\n" * 30)) or bool(re.match(r"(.{1,40}?)\1{3}", reversed_text))
