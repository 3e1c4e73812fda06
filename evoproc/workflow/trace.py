"""The record of each step of an execution, and of the steps or nodes inside it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from evoproc.models.base import Completion, Request
from evoproc.workflow.plan import StepPlan, Values


@dataclass
class StepTrace:
    label: str
    inputs: Values = field(default_factory=dict)
    calls: list[tuple[Request, Completion]] = field(default_factory=list)
    outputs: Values = field(default_factory=dict)
    skipped: bool = False
    error: str | None = None
    reordered: bool = False  # the reply's keys were not in the schema's order
    shared_chars: int = 0  # the length of the prompt prefix that all questions share
    # A subprocedure's step, an SOE node or an earlier round. Each step has one trace that is not.
    inner: bool = False
    nodes: list[StepTrace] = field(default_factory=list)  # of the SOE config that the step ran


class Tracer:
    """Collects the traces of one execution in the order in which they end, and calls `on_end`."""

    def __init__(self, on_end: Callable[[StepTrace], None] | None = None) -> None:
        self._on_end = on_end
        self._ended: list[StepTrace] = []
        self._open: dict[str, StepTrace] = {}  # by context field; a step may have several nodes
        self._rounds: dict[str, list[StepTrace]] = {}

    def get_trace(self, plan: StepPlan) -> StepTrace:
        """Return the open trace of `plan`, creating it if there is none."""
        if plan.field not in self._open:
            self._open[plan.field] = StepTrace(plan.label, inner=plan.inner)
        return self._open[plan.field]

    def end_step(self, plan: StepPlan) -> None:
        trace = self._open.pop(plan.field)
        rounds = self._rounds.setdefault(plan.field, [])
        if rounds and not plan.inner:
            rounds[-1].inner = True
            rounds[-1].label += f", round {len(rounds)}"
        rounds.append(trace)
        self.add_trace(trace)

    def add_trace(self, trace: StepTrace) -> None:
        self._ended.append(trace)
        if self._on_end:
            self._on_end(trace)

    def iter_traces(self) -> Iterator[StepTrace]:
        """Yield the ended traces, then those that a failure left open, the outermost last."""
        for trace in (*self._ended, *reversed(self._open.values())):
            yield from trace.nodes
            yield trace
