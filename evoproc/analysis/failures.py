"""Locating the step at which a failed rollout went wrong, from its stored trace."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from evoproc.analysis.stored_run import parse_step_traces
from evoproc.common.errors import Outcome
from evoproc.procedure.answers.equivalence import are_equivalent
from evoproc.procedure.dataflow import QUESTION_INDEX, find_producers
from evoproc.procedure.extraction import read_number
from evoproc.procedure.model import Mode, Procedure
from evoproc.store.records import ResultRecord, StepTraceRecord

# An untyped variable holds an answer if it equals the gold, or the prediction, this often.
_MIN_ANSWER_RATE = 0.6
_MAX_COMPARED_CHARS = 200  # a longer text is an answer only by equality or its stated number

_Variable = tuple[int, str]  # the index of its producer, and its name


class Evidence(StrEnum):
    """Why a wrong answer is attributed to a step. A step that raised has its `Outcome` instead."""

    ANSWERED_WRONG = "answered wrong"
    REPLACED_CORRECT = "replaced a correct answer"
    OUTVOTED_CORRECT = "outvoted a correct answer"
    NO_CORRECT_VOTER = "no voter was correct"
    FIRST_SEEN = "first gave the wrong answer"
    FIXED_BY_REMOVAL = "correct without the step"
    FIXED_BY_RESAMPLING = "correct with another sample of the step"
    UNDETERMINED = "wrong, origin undetermined"


class FailureOrigin(NamedTuple):
    step_index: int | None  # None if no single step is responsible, or none is known
    evidence: Evidence | Outcome


def list_top_level_traces(result: ResultRecord) -> list[StepTraceRecord]:
    """Return the traces of `result` by step index. Those after a step that raised are absent."""
    return [trace for trace in parse_step_traces(result) if not trace.get("inner")]


def states_answer(value: Any, answer: Any) -> bool:
    """Return whether the variable's `value` is `answer`, or is a text that concludes with it."""
    if value is None or answer is None:
        return False
    if isinstance(value, str) and type(answer) in (int, float):
        return are_equivalent(read_number(value), answer)
    if isinstance(answer, list) and not isinstance(value, list):  # several accepted answers
        return any(states_answer(value, accepted) for accepted in answer)
    if isinstance(value, str) and len(value) > _MAX_COMPARED_CHARS:
        return bool(value == answer)
    return are_equivalent(value, answer)


def trace_failures(
    procedure: Procedure, results: Sequence[ResultRecord]
) -> dict[str, FailureOrigin]:
    """Return the origin of each failure of `procedure` in `results`, by example id."""
    failures = [result for result in results if not result["correct"]]
    tracer = _FailureTracer(procedure, results if failures else ())
    return {result["example_id"]: tracer.find_origin(result) for result in failures}


class _FailureTracer:
    """Follows a wrong answer upstream, through the variables that hold an answer."""

    def __init__(self, procedure: Procedure, results: Sequence[ResultRecord]) -> None:
        self._steps = procedure.steps
        self._flow = find_producers(procedure)
        self._answer_variables = {
            (index, step.output_names[0])
            for index, step in enumerate(self._steps)
            if step.outputs_an_answer
        }
        match_counts: dict[_Variable, Counter[str]] = defaultdict(Counter)
        for result in results if len(self._steps) > 1 else ():
            for index, trace in enumerate(list_top_level_traces(result)[: len(self._steps) - 1]):
                for name, value in trace.get("outputs", {}).items():
                    if (index, name) not in self._answer_variables:
                        match_counts[index, name].update(
                            total=1,
                            gold=int(states_answer(value, result["target"])),
                            prediction=int(states_answer(value, result["prediction"])),
                        )
        self._answer_variables |= {
            variable
            for variable, counts in match_counts.items()
            if max(counts["gold"], counts["prediction"]) >= _MIN_ANSWER_RATE * counts["total"]
        }

    def find_origin(self, result: ResultRecord) -> FailureOrigin:
        traces = list_top_level_traces(result)
        index = len(traces) - 1
        if result["outcome"] is not Outcome.WRONG:
            return FailureOrigin(self._find_first_error(traces, index), result["outcome"])
        while answers := self._read_answers(traces, index):
            is_vote = self._steps[index].mode is Mode.VOTE
            if any(states_answer(value, result["target"]) for value in answers.values()):
                evidence = Evidence.OUTVOTED_CORRECT if is_vote else Evidence.REPLACED_CORRECT
                return FailureOrigin(index, evidence)
            if is_vote and len(answers) > 1:
                return FailureOrigin(None, Evidence.NO_CORRECT_VOTER)
            copied = [key for key in answers if states_answer(answers[key], result["prediction"])]
            if not copied and result["target"] is None:  # without a gold, they may be correct
                return FailureOrigin(None, Evidence.UNDETERMINED)
            index, _ = max(copied or answers)
        if not self._list_producers(index):
            return FailureOrigin(index, Evidence.ANSWERED_WRONG)
        if index < len(traces) - 1:
            return FailureOrigin(index, Evidence.FIRST_SEEN)
        return FailureOrigin(None, Evidence.UNDETERMINED)

    def _list_producers(self, index: int) -> list[int]:
        producers = (p for name in self._steps[index].input_names for p in self._flow[index][name])
        return sorted(set(producers) - {QUESTION_INDEX, index})

    def _find_first_error(self, traces: list[StepTraceRecord], index: int) -> int:
        """Return `index`, or if that step had no input, the first producer that abstained."""
        while not traces[index].get("inputs"):
            failed = [
                source for source in self._list_producers(index) if traces[source].get("error")
            ]
            if not failed:
                break
            index = failed[0]
        return index

    def _read_answers(self, traces: list[StepTraceRecord], index: int) -> dict[_Variable, Any]:
        """Return the values of the answer variables that the step at `index` read."""
        answers = {}
        for name in self._steps[index].input_names:
            for producer in self._flow[index][name]:
                outputs = traces[producer].get("outputs", {}) if 0 <= producer < index else {}
                if name in outputs:
                    is_ballot = self._steps[index].mode is Mode.VOTE
                    if is_ballot or (producer, name) in self._answer_variables:
                        answers[producer, name] = outputs[name]
                    break
        return answers
