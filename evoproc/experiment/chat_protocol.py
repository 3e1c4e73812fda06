"""OpenAI's chat completion format: a request to a problem, and an execution to a response."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal, Self

import pydantic

from evoproc.common.errors import Outcome
from evoproc.models.base import Finish, estimate_missing_usage
from evoproc.procedure.named_inputs import Problem
from evoproc.procedure.schemas import Schema, as_text, get_answer_field
from evoproc.workflow.execution import Execution

Body = dict[str, Any]

_SYSTEM_ROLES = ("system", "developer")
_FINISH_REASONS = {Outcome.CUT_OFF: "length", Outcome.REFUSED: "content_filter"}


class ApiError(Exception):
    """An HTTP error response. `code` is a stable identifier, and `message` is for the client."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    @property
    def body(self) -> Body:
        error_type = "server_error" if self.status >= 500 else "invalid_request_error"
        details = {"message": str(self), "type": error_type, "param": None, "code": self.code}
        return {"error": details}


class _TextPart(pydantic.BaseModel):
    type: Literal["text"]
    text: str


class _Message(pydantic.BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[_TextPart] = pydantic.Field(fail_fast=True)

    @pydantic.field_validator("content", mode="before")
    @classmethod
    def _wrap_text(cls, content: Any) -> Any:
        if isinstance(content, str):
            return [{"type": "text", "text": content}]
        if not isinstance(content, list):
            raise ValueError("expected a string or a list of text parts")
        return content

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content)


class _StreamOptions(pydantic.BaseModel):
    include_usage: bool = False


class _ResponseFormat(pydantic.BaseModel):
    type: Literal["text", "json_object"]


class ChatRequest(pydantic.BaseModel):
    """The fields that affect the response. The procedure fixes others, such as `temperature`."""

    messages: list[_Message] = pydantic.Field(min_length=1, fail_fast=True)
    inputs: dict[str, Any] | None = None  # named inputs other than the question
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    response_format: _ResponseFormat | None = None
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    tools: list[Any] | None = pydantic.Field(None, max_length=0)

    @pydantic.model_validator(mode="after")
    def _require_question(self) -> Self:
        if self.messages[-1].role != "user" or not self.messages[-1].text.strip():
            raise ValueError("the last of `messages` must have the role 'user' and some text")
        return self

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Parse `content`, or raise an `ApiError` that names the first invalid field."""
        try:
            return cls.model_validate_json(content)
        except pydantic.ValidationError as error:
            first = error.errors(include_input=False)[0]
            location = ".".join(map(str, first["loc"])) or "the request body"
            cause = first["msg"].removeprefix("Value error, ")
            raise ApiError(400, "invalid_request", f"{location}: {cause}") from None

    def build_problem(self, input_names: tuple[str, ...]) -> Problem:
        """Return the problem for a procedure whose named inputs are `input_names`.

        The messages' text is the last input that `inputs` lacks. Without `inputs` it is the whole
        problem.
        """
        has_history = any(message.role == "assistant" for message in self.messages)
        text = "\n\n".join(
            f"{message.role.capitalize()}: {message.text}"
            if has_history and message.role not in _SYSTEM_ROLES
            else message.text
            for message in self.messages
        )
        if not self.inputs:
            return text
        absent_names = [name for name in input_names if name not in self.inputs]
        if not absent_names and self.inputs.keys() <= set(input_names):
            message = "`inputs` must leave out the input whose value is in `messages`"
            raise ApiError(400, "invalid_request", message)
        return self.inputs | dict.fromkeys(absent_names[-1:], text)


def build_response(
    request: ChatRequest, execution: Execution, answer_schema: Schema, model_name: str
) -> Body:
    """Return the chat completion for `execution`. Its content is empty if a step failed.

    Raises:
        ApiError: A prompt exceeded the model's context, or the model's server failed on it.
    """
    failure = execution.failure
    outcome = failure.outcome if failure else None
    if outcome is Outcome.PROMPT_TOO_LONG:
        raise ApiError(400, "context_length_exceeded", str(failure))
    if outcome is Outcome.SERVER_ERROR:
        raise ApiError(502, "model_error", str(failure))
    outputs = {} if failure else execution.steps[-1].outputs
    if request.response_format and request.response_format.type == "json_object":
        content = as_text(outputs)
    else:
        content = _format_answer(outputs.get(get_answer_field(answer_schema), ""))
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, "refusal": None},
        "logprobs": None,
        "finish_reason": _FINISH_REASONS.get(outcome, "stop") if outcome else "stop",
    }
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model_name,
        "choices": [choice],
        "usage": _sum_usage(execution),
        "evoproc": {"outputs": outputs, "failure": outcome, "error": failure and str(failure)},
    }


def _format_answer(answer: Any) -> str:
    is_whole_number = isinstance(answer, float) and answer.is_integer()
    return as_text(int(answer) if is_whole_number else answer)


def _sum_usage(execution: Execution) -> Body:
    """Sum the tokens of the calls in `execution`. A reply that two steps share counts once."""
    calls = [call for step in execution.steps for call in step.calls]
    completions = {
        completion.key or index: estimate_missing_usage(request, completion)
        if completion.finish in (Finish.STOP, Finish.CUT_OFF)
        else completion
        for index, (request, completion) in enumerate(calls)
    }.values()
    return {
        "prompt_tokens": sum(completion.prompt_tokens for completion in completions),
        "completion_tokens": sum(completion.completion_tokens for completion in completions),
        "total_tokens": sum(completion.tokens for completion in completions),
    }


def generate_events(request: ChatRequest, response: Body) -> Iterator[str]:
    """Yield `response` as server-sent events: the content, the finish reason and the usage."""
    (choice,) = response["choices"]
    header = {key: response[key] for key in ("id", "created", "model")}
    header["object"] = "chat.completion.chunk"
    chunks: list[Body] = [
        {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]},
        {
            "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}],
            "evoproc": response["evoproc"],
        },
    ]
    if request.stream_options and request.stream_options.include_usage:
        chunks.append({"choices": [], "usage": response["usage"]})
    for chunk in chunks:
        yield f"data: {json.dumps(header | chunk)}\n\n"  # ASCII, so text cannot end the event
    yield "data: [DONE]\n\n"
