"""The ASGI application of `evoproc serve`: routes, authentication and limits."""

import asyncio
import json
import logging
import secrets
import threading
import time
from typing import cast

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from evoproc.common.errors import BackendError, EvoprocError, InputError
from evoproc.experiment.chat_protocol import (
    ApiError,
    Body,
    ChatRequest,
    build_response,
    generate_events,
)
from evoproc.experiment.solve import ProcedureRunner
from evoproc.models.async_bridge import run_cancellable
from evoproc.procedure.named_inputs import Problem
from evoproc.workflow.execution import Execution

log = logging.getLogger("evoproc")

_BODY_TIMEOUT_SECONDS = 60
_ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


class ChatService:
    """Serves `runner` as the model `model_name`. An empty `api_key` requires none."""

    def __init__(
        self,
        runner: ProcedureRunner,
        model_name: str,
        api_key: str,
        max_requests: int,
        max_request_bytes: int,
    ) -> None:
        self._runner = runner
        self._model_name = model_name
        self._api_key = api_key
        self._max_requests = max_requests
        self._max_request_bytes = max_request_bytes
        self._request_slots = threading.Semaphore(max_requests)
        self._start_time = int(time.time())

    def build_app(self, allowed_hosts: list[str]) -> Starlette:
        """Return the application, which refuses a Host header that is not in `allowed_hosts`."""
        return Starlette(
            routes=[
                Route("/v1/models", self._list_models),
                Route("/v1/chat/completions", self._complete_chat, methods=["POST"]),
            ],
            middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)],
            exception_handlers=dict.fromkeys((ApiError, HTTPException), _render_error),
        )

    async def _list_models(self, request: Request) -> Response:
        self._authenticate_request(request)
        model = {"id": self._model_name, "object": "model", "created": self._start_time}
        return _render_json({"object": "list", "data": [model | {"owned_by": "evoproc"}]})

    async def _complete_chat(self, request: Request) -> Response:
        self._authenticate_request(request)
        runner = self._runner
        try:
            chat = ChatRequest.from_json(await self._read_body(request))
            problem = chat.build_problem(runner.workflow.procedure.inputs)
            execution = await self._run_while_connected(request, problem)
        except ClientDisconnect:
            return Response(status_code=499)  # never sent
        except asyncio.CancelledError:  # by the server, once its shutdown timeout has passed
            raise ApiError(503, "shutting_down", "the server is shutting down") from None
        response = build_response(chat, execution, runner.answer_schema, self._model_name)
        if chat.stream:  # only now, so that an outage still has its own status
            events = "".join(generate_events(chat, response))
            return Response(events, media_type="text/event-stream")
        return _render_json(response)

    def _authenticate_request(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        is_match = secrets.compare_digest(key.encode(), self._api_key.encode())
        if self._api_key and not (is_match and scheme.lower() == "bearer"):
            message = "send the server's key in the header `Authorization: Bearer KEY`"
            raise ApiError(401, "invalid_api_key", message)

    async def _read_body(self, request: Request) -> bytes:
        # Any web page may post other media types to loopback, with no CORS preflight.
        media_type = request.headers.get("content-type", "").partition(";")[0]
        if media_type.strip().lower() != "application/json":
            message = "the header Content-Type must be application/json"
            raise ApiError(415, "unsupported_media_type", message)
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self._max_request_bytes:
                        message = f"the request body exceeds {self._max_request_bytes} bytes"
                        raise ApiError(413, "request_too_large", message)
        except TimeoutError:
            message = f"the request body did not arrive within {_BODY_TIMEOUT_SECONDS} seconds"
            raise ApiError(408, "request_timeout", message) from None
        return bytes(body)

    async def _run_while_connected(self, request: Request, problem: Problem) -> Execution:
        """Return the execution of `problem`, or cancel it and raise `ClientDisconnect`."""
        if not self._request_slots.acquire(blocking=False):
            message = f"{self._max_requests} requests are in progress; retry later"
            raise ApiError(429, "too_many_requests", message)
        running = run_cancellable(lambda: self._run_problem(problem))
        execution = asyncio.create_task(running, eager_start=True)  # its thread frees the slot
        disconnect = asyncio.ensure_future(request.receive())  # no other message follows the body
        try:
            await asyncio.wait([execution, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if not execution.done():
                raise ClientDisconnect
            return execution.result()
        finally:
            execution.cancel()
            disconnect.cancel()

    def _run_problem(self, problem: Problem) -> Execution:
        """Run `problem`. Only the log gets the details of a failure, which may name hosts."""
        try:
            return self._runner.run_questions([problem])[0]
        except InputError as error:
            raise ApiError(400, "invalid_request", str(error)) from None
        except BackendError as error:
            log.error("%s", error)
            message = "the procedure's model or tool is unavailable; retry later"
            raise ApiError(503, "model_unavailable", message) from None
        except EvoprocError as error:
            log.error("%s", error)
            message = "the procedure failed; the server's log has the cause"
            raise ApiError(500, "procedure_error", message) from None
        finally:
            self._request_slots.release()


async def _render_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}; use POST /v1/chat/completions or GET /v1/models"
        error = ApiError(error.status_code, "unknown_route", message)
    api_error = cast(ApiError, error)
    return _render_json(api_error.body, api_error.status)


def _render_json(body: Body, status: int = 200) -> Response:
    # ASCII, because a model's JSON may hold a lone surrogate, which UTF-8 cannot encode.
    return Response(json.dumps(body), status, _ERROR_HEADERS.get(status), "application/json")
