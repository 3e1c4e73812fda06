"""Mocks of nine services' requests, replies, errors and rate limits, as documented."""

import itertools
import json
from urllib.parse import urlsplit

from evoproc import Request
from evoproc.procedure.schemas import get_schema
from tests.fakes import Adder, Server, _Handler

KEY = "very-secret"
TOO_LONG, FILTERED = "What is 501 ", "What is 502 "


def build_error(status, message, **details):
    return status, {"error": {"message": message, **details}}


class Service:
    """The common behaviour. The fifth chat request gets a rate limit error."""

    name, host_path, api_path = "model", "", "/v1"
    listed = [{"id": "model"}]
    unsupported_fields = []
    too_long = build_error(400, "Too many tokens.", code="context_length_exceeded")
    filtered = None
    rate_limit = (*build_error(429, "Slow down."), {"Retry-After": "0"})

    def is_authorised(self, headers):
        return headers["authorization"] == f"Bearer {KEY}"

    def validate_body(self, body):
        return None

    def list_models(self):
        return (200, {"data": self.listed}) if self.listed else build_error(404, "Not found.")

    def build_reply(self, text, usage):
        return {
            "choices": [{"message": {"content": text}, "finish_reason": "stop"}],
            "usage": usage,
        }


class OpenAI(Service):
    name, listed, unsupported_fields = (
        "o4-mini",
        [{"id": "o4-mini", "owned_by": "system"}],
        ["temperature"],
    )
    filtered = build_error(400, "Your prompt was flagged.", code="invalid_prompt")

    def validate_body(self, body):
        if "max_tokens" in body:
            return build_error(
                400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            )
        if body.get("temperature", 1) != 1:
            return build_error(
                400, "Unsupported value: 'temperature' does not support 0.", param="temperature"
            )
        json_schema = body.get("response_format", {}).get("json_schema", {})
        if json_schema.get("strict") and set(json_schema["schema"]["required"]) != set(
            json_schema["schema"]["properties"]
        ):
            return build_error(400, "Invalid schema: 'required' must include every key.")
        return None


class Azure(Service):
    name, listed = "my-deployment", None
    api_path = "/openai/deployments/my-deployment"
    host_path = f"{api_path}/chat/completions?api-version=2024-10-21"
    filtered = build_error(
        400, "Filtered.", code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}
    )
    rate_limit = (*build_error(429, "Rate limit.", code="429"), {"retry-after-ms": "10"})

    def is_authorised(self, headers):
        return headers["api-key"] == KEY


class Gemini(Service):
    name, listed, unsupported_fields = (
        "gemini-2.5-flash",
        [{"id": "models/gemini-2.5-flash"}],
        ["seed"],
    )
    host_path, api_path = "/v1beta/openai/", "/v1beta/openai"
    too_long = (
        400,
        [
            build_error(
                400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."
            )[1]
        ],
    )
    filtered = (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]})
    rate_limit = (
        429,
        [build_error(429, "You exceeded your current quota.", details=[{"retryDelay": "0s"}])[1]],
    )

    def validate_body(self, body):
        unknown = 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
        return (400, [build_error(400, unknown)[1]]) if "seed" in body else None


class OpenRouter(Service):
    name, listed = "vendor/model:nitro", [{"id": "vendor/model"}]
    host_path = api_path = "/api/v1"
    too_long = build_error(400, "This endpoint's maximum context length is 8 tokens.", code=400)
    filtered = build_error(
        403, "Flagged.", code=403, metadata={"reasons": ["x"], "flagged_input": "q"}
    )
    rate_limit = build_error(200, "Rate limited upstream.", code=429)


class Mistral(Service):
    too_long = (
        400,
        {"object": "error", "message": "Too large for model with 8 maximum context length"},
    )

    def validate_body(self, body):
        detail = {
            "type": "extra_forbidden",
            "loc": ["body", "seed"],
            "msg": "Extra inputs are not permitted",
        }
        return (
            (422, {"object": "error", "message": {"detail": [detail]}}) if "seed" in body else None
        )

    def build_reply(self, text, usage):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Answer: 0"}]}
        return super().build_reply([thinking, {"type": "text", "text": text}], usage)


class DeepSeek(Service):
    unsupported_fields = ["json_schema"]
    too_long = build_error(400, "This model's maximum context length is 8 tokens.")
    filtered = build_error(400, "Content Exists Risk")
    rate_limit = (
        200,
        {
            "choices": [
                {"message": {"content": "An"}, "finish_reason": "insufficient_system_resource"}
            ]
        },
    )

    def validate_body(self, body):
        is_schema = body.get("response_format", {}).get("type") == "json_schema"
        return (
            build_error(400, "This response_format type is unavailable now") if is_schema else None
        )

    def build_reply(self, text, usage):
        return super().build_reply(text, usage | {"prompt_cache_hit_tokens": 5})


class VLLM(Service):
    listed = [{"id": "model", "owned_by": "vllm", "root": "org/model", "max_model_len": 4096}]
    too_long = (
        400,
        {"object": "error", "message": "This model's maximum context length is 4096 tokens."},
    )

    def validate_body(self, body):
        return self.too_long if body["max_tokens"] > 2048 else None


class LMStudio(Service):
    listed = [{"id": "model", "owned_by": "organization_owner"}]
    too_long = (
        400,
        {
            "error": "Trying to keep the first 9 tokens when context the overflows. However,"
            " the model is loaded with context length of only 8 tokens"
        },
    )


class Anthropic(Service):
    unsupported_fields = ["temperature"]

    def list_models(self):
        return build_error(401, "Invalid bearer token", type="authentication_error")

    def validate_body(self, body):
        message = "`temperature` is deprecated for this model."
        return build_error(400, message) if "temperature" in body else None


SERVICES = [OpenAI, Anthropic, Azure, Gemini, OpenRouter, Mistral, DeepSeek, VLLM, LMStudio]


class _ServiceHandler(_Handler):
    def is_endpoint(self, endpoint):
        service, url = self.server.service, urlsplit(self.path)
        return (
            url.path == service.api_path + endpoint
            and url.query == urlsplit(service.host_path).query
        )

    def do_GET(self):
        is_listing = self.is_endpoint("/models")
        self.send_json(
            *(self.server.service.list_models() if is_listing else build_error(404, "Not found."))
        )

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.send_json(*self.build_response(body))

    def build_response(self, body):
        service, prompt = self.server.service, body["messages"][-1]["content"]
        if not service.is_authorised(self.headers):
            return build_error(401, f"Incorrect API key {KEY[:8]}")
        if not self.is_endpoint("/chat/completions") or body["model"] != service.name:
            return build_error(404, "Not found.")
        if rejection := service.validate_body(body):
            return rejection
        if next(self.server.request_counter) == 4:
            return service.rate_limit
        if TOO_LONG in prompt or (FILTERED in prompt and service.filtered):
            return service.too_long if TOO_LONG in prompt else service.filtered
        response_format = body.get("response_format")
        schema = response_format and response_format.get("json_schema", {}).get(
            "schema", get_schema("gsm")
        )
        messages = tuple((message["role"], message["content"]) for message in body["messages"])
        reply = self.server.model.complete(Request(messages, schema))
        usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
        return 200, service.build_reply(reply.text, usage)


def start_mock(service):
    server = Server(Adder(lambda *_: 1))
    server.service, server.request_counter = service, itertools.count()
    server.RequestHandlerClass = _ServiceHandler
    return server
