"""The traces of user-written nodes, and the classification of their template errors."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

import jinja2
from soe.types import EventTypes

from evoproc.common.errors import InvalidReplyError, ProcedureError
from evoproc.common.notices import count_notice
from evoproc.common.seeds import compute_digest
from evoproc.procedure.soe_format.config import Node, NodePath
from evoproc.procedure.soe_format.templates import find_variables
from evoproc.workflow.nodes.soe_compat import propagate_errors
from evoproc.workflow.trace import StepTrace, Tracer


@dataclass(frozen=True)
class _ActiveNode:
    trace: StepTrace
    execution_id: str
    output_field: str
    initial_history_length: int  # of `output_field`


class TraceCollector:
    """SOE's telemetry backend. Nodes call their successors, so a trace ends at the broadcast."""

    def __init__(self, tracer: Tracer, context_backend: Any) -> None:
        self.errors: list[str] = []
        self._tracer = tracer
        self._context_backend = context_backend
        self._active: _ActiveNode | None = None

    @property
    def trace(self) -> StepTrace:
        """The trace of the running user-written node, or an unlabelled one if there is none."""
        return self._active.trace if self._active else StepTrace("")

    @contextlib.contextmanager
    def trace_node(self, execution_id: str, workflow_name: str, node: Node) -> Iterator[None]:
        trace = StepTrace(str(NodePath(workflow_name, node["name"])), inner=True)
        self._tracer.add_trace(trace)
        field = node.get("output_field") or ""
        history_length = len(self._get_history(execution_id, field))
        self._active = _ActiveNode(trace, execution_id, field, history_length)
        try:
            yield
        except Exception as error:
            self.trace.error = str(error)
            raise
        finally:
            self._end_trace()

    def log_event(self, execution_id: str, kind: str, timestamp: str, context: Any) -> None:
        if kind == EventTypes.SIGNALS_BROADCAST:
            self._end_trace(signals=list(context["signals"]))
        elif kind == EventTypes.NODE_ERROR:
            self.errors.append(context["error"])
            self.trace.error = context["error"]

    def _get_history(self, execution_id: str, field: str) -> list[Any]:
        return list(self._context_backend.get_context(execution_id).get(field, ()))

    @propagate_errors
    def _end_trace(self, **emitted: list[str]) -> None:
        node, self._active = self._active, None
        if node:
            history = self._get_history(node.execution_id, node.output_field)
            has_output = len(history) > node.initial_history_length
            outputs = {node.output_field: to_json_data(history[-1])} if has_output else {}
            node.trace.outputs = outputs | emitted


def to_json_data(value: Any) -> Any:
    """Return a copy of `value` that can be stored. A tool may return any object."""
    return json.loads(json.dumps(value, default=str, skipkeys=True), parse_constant=str)


@dataclass(frozen=True)
class TemplateErrorHandler:
    """Decides whether a template failed because of a bug in it or because of a model's output.

    Unmodified SOE hides both: it sends the unrendered prompt, prints nothing for an undefined
    value, and treats a failed condition as false.
    """

    model_fields: Set[str]  # the context fields whose shape a model determines
    collector: TraceCollector
    question: object

    def handle_error(
        self,
        source: str,
        context: Mapping[str, Any],
        error: Exception,
        render_leniently: Callable[[], str],
    ) -> str:
        """Return the text of `source`, whose strict rendering on `context` raised `error`.

        Raises:
            ProcedureError: Every field that `source` reads is set, and no model wrote any.
            InvalidReplyError: `render_leniently` fails too, so there is no prompt to send.
        """
        label = self.collector.trace.label
        if not label:  # a compiled node, which handles its absent inputs itself
            return render_leniently()
        if not any(self._is_unreliable(name, context) for name in find_variables(source).fields):
            raise ProcedureError(
                f"{label}: the template {source!r:.200} raised {type(error).__name__}: {error}."
                " For a value that may be undefined, use `| default(...)`"
            ) from error
        cause = error if isinstance(error, jinja2.UndefinedError) else type(error).__name__
        count_notice(
            "template_errors",
            compute_digest(label, self.question),
            f"On {{count}} questions a template of {label} could not use a value ({cause}).",
        )
        try:
            return render_leniently()
        except Exception:
            raise InvalidReplyError(f"{label}: its template failed: {error}") from None

    def _is_unreliable(self, name: str, context: Mapping[str, Any]) -> bool:
        if name in self.model_fields or name not in context:
            return True
        return context[name] in self.collector.errors  # SOE stores an error as the tool's result
