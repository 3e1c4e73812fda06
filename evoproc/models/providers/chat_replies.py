"""Parsing an OpenAI-compatible response. Only a known `finish_reason` makes a completion."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from evoproc.models.base import Completion, Finish, Request, build_completion, parse_token_count
from evoproc.models.labels import read_label_logprobs

_FINISHES = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), Finish.STOP),
    **dict.fromkeys(("length", "model_length", "max_tokens"), Finish.CUT_OFF),
    **dict.fromkeys(("content_filter", "safety", "refusal"), Finish.REFUSED),
}
_TOO_LONG = re.compile(
    r"exceed_context_size_error|context_length_exceeded|maximum (context|model) length"
    r"|exceeds the maximum number of tokens"  # Gemini
    r"|loaded with (a )?context length|greater than the context length"  # LM Studio
)
_FILTERED = re.compile(
    r"content_filter|content_policy_violation|invalid_prompt|flagged_input|Content Exists Risk"
)


class InvalidResponse(Exception):
    """The response holds no usable reply. The message describes what it holds."""


@dataclass(frozen=True)
class ServerError:
    status: int
    text: str  # the error's keys and values, without any echo of the request

    @classmethod
    def from_response(cls, status: int, body: Any) -> ServerError | None:
        """Return the error in `body`, if any. OpenRouter sends some with the `status` 200."""
        if isinstance(body, list) and body:  # Gemini
            body = body[0]
        error = body.get("error") if isinstance(body, dict) else None
        if status >= 300:
            return cls(status, _flatten_error(body))
        if not error:
            return None
        code = parse_token_count(error.get("code")) if isinstance(error, dict) else None
        return cls(code if code and 400 <= code < 600 else 502, _flatten_error(error))

    @property
    def outcome(self) -> Finish | None:
        """The finish of an error that is specific to this prompt, or else None."""
        if self.status in (400, 403) and _FILTERED.search(self.text):
            return Finish.REFUSED
        if self.status in (400, 413, 422) and _TOO_LONG.search(self.text):
            return Finish.PROMPT_TOO_LONG
        return None


def _flatten_error(value: Any, depth: int = 0) -> str:
    if depth > 8:
        return ""
    if isinstance(value, dict):
        fields = {key: None if key.endswith("input") else item for key, item in value.items()}
        return " ".join(f"{key} {_flatten_error(item, depth + 1)}" for key, item in fields.items())
    if isinstance(value, list):
        return " ".join(_flatten_error(item, depth + 1) for item in value)
    return str(value)


def read_reply(request: Request, body: Any) -> Completion:
    try:
        choice = body["choices"][0]
        message = choice.get("message") or {}
        reason = str(choice.get("finish_reason")).lower().partition(":")[0]
        text = _read_content(message.get("content"))
        reasoning = message.get("reasoning_content") or message.get("reasoning")
        finish = Finish.REFUSED if message.get("refusal") else _FINISHES.get(reason)
    except LookupError, TypeError, AttributeError:
        raise InvalidResponse("something other than a chat reply") from None
    if finish is None or choice.get("error"):
        raise InvalidResponse(f"a reply that ended with {reason!r:.40}")
    if finish is Finish.STOP and not text and reasoning:
        if not (request.schema and _is_json_object(reasoning)):
            raise InvalidResponse("only reasoning, and no content")
        text, reasoning = reasoning, None  # LM Studio applies the schema to the reasoning
    if finish is Finish.STOP and text is None:
        raise InvalidResponse("a reply with no content")
    counts = _read_token_counts(body.get("usage"))
    completion = build_completion(request, text or "", finish, *counts, reasoning=reasoning)
    logprobs = choice.get("logprobs")
    positions = logprobs.get("content") if isinstance(logprobs, dict) else None
    return replace(completion, label_logprobs=read_label_logprobs(request.labels, positions))


def read_usage(request: Request, body: Any) -> Completion | None:
    """Return the token counts in a response that holds no usable reply, if it reports any."""
    counts = _read_token_counts(body.get("usage") if isinstance(body, dict) else None)
    return build_completion(request, "", Finish.SERVER_ERROR, *counts) if any(counts) else None


def _is_json_object(text: Any) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError, TypeError, RecursionError:
        return False


def _read_content(content: Any) -> str | None:
    """Return the text of `content`: a string, or a list of parts that may include reasoning."""
    if content is None or isinstance(content, str):
        return content
    texts = [part["text"] for part in content if part.get("type", "text") == "text"]
    return "".join(texts) if texts else None


def _read_token_counts(usage: Any) -> tuple[int | None, int | None, int | None, int | None]:
    """Return the tokens of the prompt, the reply with any reasoning, cache reads and writes."""
    if not isinstance(usage, dict):
        return None, None, None, None
    prompt, reply = (
        parse_token_count(usage.get(key)) for key in ("prompt_tokens", "completion_tokens")
    )
    total = parse_token_count(usage.get("total_tokens"))
    if prompt and total is not None and total - prompt > (reply or 0):
        reply = total - prompt  # Gemini counts its thinking only in the total
    details = usage.get("prompt_tokens_details")
    details = details if isinstance(details, dict) else {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    return prompt, reply, parse_token_count(cached), parse_token_count(written)
