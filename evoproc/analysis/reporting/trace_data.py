"""The questions and traces for the page's script. Each text is stored once, and used by index."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from evoproc.analysis.stored_run import Row, StoredRun, parse_step_traces
from evoproc.analysis.systems import System
from evoproc.procedure.schemas import as_text
from evoproc.store.records import ResultRecord, restore_inputs

MAX_LISTED_QUESTIONS = 5000  # per procedure; more would make the page slow to open


def build_trace_data(systems: Sequence[System]) -> Row:
    """Return the JSON data of the question table for `systems`."""
    encoder = _TraceEncoder()
    questions: dict[tuple[Any, ...], Row] = {}
    for column, system in enumerate(systems):
        for key, result in islice(system.rows.items(), MAX_LISTED_QUESTIONS):
            gold = _format_optional(result["target"])
            text_index = encoder.intern_text(result["question"])
            entry = {"id": result["example_id"], "text": text_index, "gold": gold, "rollouts": {}}
            question = questions.setdefault((key, gold), entry)
            question["rollouts"][column] = encoder.encode_rollout(system.run, result)
    calls = encoder.encode_calls()
    return {
        "procedures": [system.label for system in systems],
        "questions": list(questions.values()),
        "calls": calls,
        "texts": list(encoder.text_indices),
    }


def _format_optional(value: Any) -> str:
    return "" if value is None else as_text(value)


class _TraceEncoder:
    def __init__(self) -> None:
        self.text_indices: dict[str, int] = {}
        # By run, since two runs may hold different replies under one key.
        self._call_indices: dict[StoredRun, dict[str, int]] = defaultdict(dict)
        self._call_count = 0

    def intern_text(self, value: Any) -> int:
        return self.text_indices.setdefault(as_text(value), len(self.text_indices))

    def encode_rollout(self, run: StoredRun, result: ResultRecord) -> Row:
        steps = [
            {
                **step,
                "inputs": self._intern_values(restore_inputs(step, result["question"])),
                "outputs": self._intern_values(step.get("outputs", {})),
                "calls": [self._intern_call(run, key) for key in step.get("calls", ())],
            }
            for step in parse_step_traces(result)
        ]
        return {
            "outcome": result["outcome"],
            "score": result["score"],
            "prediction": _format_optional(result["prediction"]),
            "steps": steps,
        } | ({"feedback": self.intern_text(result["feedback"])} if result["feedback"] else {})

    def _intern_values(self, values: dict[str, Any]) -> dict[str, int]:
        return {name: self.intern_text(value) for name, value in values.items()}

    def _intern_call(self, run: StoredRun, key: str) -> int:
        if key not in self._call_indices[run]:
            self._call_indices[run][key] = self._call_count
            self._call_count += 1
        return self._call_indices[run][key]

    def encode_calls(self) -> dict[int, Any]:
        """Return the messages and the reply of each interned call, by index."""
        calls = {}
        for run, indices in self._call_indices.items():
            for key, call in run.get_call_records(list(indices)).items():
                messages = [
                    [role, self.intern_text(text)] for role, text in call["request"]["messages"]
                ]
                calls[indices[key]] = [messages, self.intern_text(call["text"])]
        return calls
