"""Every patch of SOE, and all parsing of the text that SOE generates.

Both depend on internals of the pinned version, which `tests/workflow/test_soe_compat.py` checks.
Importing this module changes nothing in SOE. `sandbox_templates` installs the patches, and they
act only inside it, so any other use of SOE in the process is unaffected.
"""

import contextlib
import functools
import itertools
import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import jinja2
import soe.broker
import soe.lib.jinja_render
import soe.nodes.lib.conditions
import soe.nodes.lib.llm_resolver
import soe.nodes.lib.output
import soe.nodes.llm.factory
import soe.validation.jinja
from jinja2.sandbox import SandboxedEnvironment
from soe.lib.schema_validation import schema_to_root_model
from soe.nodes.lib.llm_resolver import _get_format_instructions
from soe.nodes.lib.response_builder import build_response_model

from evoproc.common.errors import EvoprocError, ProcedureError
from evoproc.procedure.prompts import Message
from evoproc.procedure.schemas import Schema

# Takes a template, its context, its error and a lenient renderer; returns the text to use.
ErrorHandler = Callable[[str, Mapping[str, Any], Exception, Callable[[], str]], str]

_HISTORY_FILTER = "accumulated"  # SOE creates this filter again for each context
_SIGNALS_FIELD = "selected_signals"
_SCHEMA_INSTRUCTION_END = "Return a JSON instance of the schema."
_GENERATED_DESCRIPTION = re.compile(r"The \S+ value.*|")
_TURN_PREFIX = re.compile(r"\n\[(user|assistant)\]: ")
_TOOL_CALL_PREFIX = re.compile(r"^\[(Tool: |Tool Error: |System Error\])", re.MULTILINE)


class PropagatedError(BaseException):
    """Carries `error` through SOE's nodes, which catch every `Exception`."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def propagate_errors(
    function: Callable[..., Any], *, unless: tuple[type[Exception], ...] = ()
) -> Callable[..., Any]:
    """Wrap `function` so that SOE sees only exceptions in `unless`. Others end the run."""

    @functools.wraps(function)
    def call_function(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except unless:
            raise
        except Exception as error:
            raise PropagatedError(error) from None

    return call_function


@dataclass(frozen=True)
class _Scope:
    """The state of one `sandbox_templates` block."""

    trusted_texts: frozenset[str]
    on_error: ErrorHandler | None
    execution_numbers: Iterator[int] = field(default_factory=itertools.count)

    def is_trusted(self, source: str) -> bool:
        """A template of a node that the config injects is a substring of a trusted text."""
        return source in self.trusted_texts or any(source in text for text in self.trusted_texts)


_current_scope: ContextVar[_Scope | None] = ContextVar("SOE sandbox", default=None)


@contextlib.contextmanager
def sandbox_templates(
    trusted_texts: frozenset[str], on_error: ErrorHandler | None = None
) -> Iterator[None]:
    """Make SOE render templates in Jinja's sandbox, and unwrap any `PropagatedError`.

    Args:
        trusted_texts: The only strings that are rendered. Any other comes from a model or from
            the data, and stays text.
        on_error: Handles a template that raises. Validation renders nothing and needs none.
    """
    install_patches()
    token = _current_scope.set(_Scope(trusted_texts, on_error))
    try:
        yield
    except PropagatedError as wrapper:
        raise wrapper.error from wrapper.error.__cause__
    finally:
        _current_scope.reset(token)


class _Sandbox(SandboxedEnvironment):
    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        message = f"a template accesses the unsafe attribute {attribute!r}; remove that access"
        raise PropagatedError(ProcedureError(message))


class _UnprintableUndefined(jinja2.Undefined):
    """False in a condition, as by default, but an error where it would print as empty text."""

    __str__ = jinja2.Undefined._fail_with_undefined_error


@jinja2.pass_context
def _apply_history_filter(variables: jinja2.runtime.Context, value: Any) -> Any:
    return variables[_HISTORY_FILTER](value)


_sandbox = _Sandbox()
_sandbox.filters[_HISTORY_FILTER] = _apply_history_filter
_strict_sandbox = _sandbox.overlay(undefined=_UnprintableUndefined)
_parse_template = lru_cache(maxsize=1024)(_sandbox.parse)
_compile_leniently = lru_cache(maxsize=1024)(_sandbox.from_string)
_compile_strictly = lru_cache(maxsize=1024)(_strict_sandbox.from_string)


class _Environment:
    """The members of `jinja2.Environment` that SOE uses."""

    def __init__(self, scope: _Scope, is_condition: bool) -> None:
        self.filters: dict[str, Any] = {}
        self.parse = _parse_template
        self._scope = scope
        self._is_condition = is_condition

    def from_string(self, source: str) -> Any:
        if not self._scope.is_trusted(source):
            return SimpleNamespace(render=lambda **_: "false" if self._is_condition else source)
        template = (_compile_leniently if self._is_condition else _compile_strictly)(source)
        return SimpleNamespace(render=partial(self._render_template, template, source))

    def _render_template(self, template: jinja2.Template, source: str, **variables: Any) -> str:
        def render_leniently() -> str:
            return "false" if self._is_condition else _compile_leniently(source).render(variables)

        variables |= self.filters
        try:
            return template.render(variables)
        except Exception as error:
            assert self._scope.on_error, "validation compiles templates and renders none"
            try:
                return self._scope.on_error(source, variables["context"], error, render_leniently)
            except EvoprocError as failure:
                raise PropagatedError(failure) from None


def _create_environment(is_condition: bool, **options: Any) -> Any:
    scope = _current_scope.get()
    return _Environment(scope, is_condition) if scope else jinja2.Environment(**options)


def _create_execution_id() -> uuid.UUID:
    """Number the executions: a prompt may contain the id, and a replay must send that prompt."""
    scope = _current_scope.get()
    return uuid.UUID(int=next(scope.execution_numbers)) if scope else uuid.uuid4()


@dataclass(frozen=True)
class _Call:
    """The arguments of a call, hashed by `key`. Holding them keeps the ids in `key` unique."""

    key: str
    arguments: tuple[Any, ...] = field(compare=False)
    keywords: dict[str, Any] = field(compare=False)


def _memoize_in_scope(function: Callable[..., Any]) -> Callable[..., Any]:
    """Cache a pure `function` of JSON data and classes, for calls inside `sandbox_templates`."""

    @lru_cache(maxsize=1024)
    def compute_result(call: _Call) -> Any:
        return function(*call.arguments, **call.keywords)

    def call_function(*arguments: Any, **keywords: Any) -> Any:
        if not _current_scope.get():
            return function(*arguments, **keywords)
        key = json.dumps([arguments, keywords], default=id)
        return compute_result(_Call(key, arguments, keywords))

    return call_function


PATCHES: Mapping[tuple[ModuleType, str], Callable[..., Any]] = {
    # SOE has no setting for a sandbox, nor for reproducible ids.
    (soe.lib.jinja_render, "Environment"): partial(_create_environment, False),
    (soe.validation.jinja, "Environment"): partial(_create_environment, False),
    (soe.nodes.lib.conditions, "Environment"): partial(_create_environment, True),
    (soe.broker, "uuid4"): _create_execution_id,
    # It builds a pydantic class and its JSON schema for each call, a third of that call's CPU time.
    (soe.nodes.lib.output, "schema_to_root_model"): _memoize_in_scope(schema_to_root_model),
    (soe.nodes.llm.factory, "build_response_model"): _memoize_in_scope(build_response_model),
    (soe.nodes.lib.llm_resolver, "_get_format_instructions"): _memoize_in_scope(
        _get_format_instructions
    ),
}


def install_patches() -> None:
    """Apply `PATCHES`. It is idempotent, and raises `AttributeError` if SOE lacks a target."""
    for (module, name), replacement in PATCHES.items():
        if getattr(module, name) is not replacement:
            setattr(module, name, replacement)


class Stage(Enum):
    """Which request an envelope holds: an llm node's, or one of an agent's three."""

    PROMPT = auto()
    DECIDE = auto()
    ARGUMENTS = auto()
    RESPOND = auto()


@dataclass(frozen=True)
class Envelope:
    """The text that SOE passes to `call_llm`: a JSON object, a schema, and any retry message."""

    stage: Stage
    prompt: str  # the node's template, rendered
    schema: Schema  # as pydantic generated it
    history: str
    instructions: str | None  # SOE's, for an agent's stage
    tool_descriptions: str | None  # in `Stage.DECIDE`
    tool_name: str | None  # in `Stage.ARGUMENTS`
    retry_message: str  # the earlier replies and their validation errors
    _context_json: str

    @classmethod
    def from_text(cls, text: str) -> Envelope:
        decoder = json.JSONDecoder()
        fields, end = decoder.raw_decode(text)
        schema, end = decoder.raw_decode(text, text.index("{", end))
        stage = _detect_stage(fields)
        return cls(
            stage,
            fields["prompt" if stage is Stage.PROMPT else "task_description"],
            schema,
            fields["conversation_history"],
            fields.get("instructions"),
            fields.get("available_tools"),
            fields.get("tool_name"),
            text[end:].partition(_SCHEMA_INSTRUCTION_END)[2].strip(),
            fields["context"],
        )

    @property
    def context(self) -> dict[str, Any]:
        """The context fields that the node's template names."""
        return dict(json.loads(self._context_json or "{}"))

    @property
    def tool_call_count(self) -> int:
        return len(_TOOL_CALL_PREFIX.findall(self.history))

    @property
    def requests_signals(self) -> bool:
        """Whether the model must select the signals to emit."""
        return _SIGNALS_FIELD in self.schema.get("properties", ())

    def parse_history(self) -> list[Message]:
        """Return `history` as messages. Only the first can have the system role."""
        opening, *later = _TURN_PREFIX.split("\n" + self.history)
        identity = opening.strip().removeprefix("[system]: ")
        turns = list(zip(later[::2], later[1::2], strict=True))
        return [("system", identity), *turns] if identity else turns


def _detect_stage(fields: Mapping[str, str]) -> Stage:
    if "prompt" in fields:
        return Stage.PROMPT
    if "available_tools" in fields:
        return Stage.DECIDE
    return Stage.ARGUMENTS if "tool_name" in fields else Stage.RESPOND


def has_user_description(schema: Schema) -> bool:
    """Return whether `schema` has a description other than the one that SOE generates."""
    return not _GENERATED_DESCRIPTION.fullmatch(schema.get("description", ""))


def encode_reply(value: Any) -> str:
    """Return `value` as JSON from whose strings SOE's parser cuts no <think> block or fence."""
    text = json.dumps(value)
    for character in "<`{[" if isinstance(value, str) else "<`":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text
