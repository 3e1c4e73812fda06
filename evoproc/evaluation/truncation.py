"""Aborts a run in which so many replies are truncated that it would measure only the limit."""

import threading

from evoproc.common.errors import InputError
from evoproc.models.base import Finish
from evoproc.workflow.execution import Execution

_MIN_REPLY_COUNT = 20
_MAX_REPLY_COUNT = 200  # monitoring ends after this many distinct replies


class TruncationMonitor:
    def __init__(self) -> None:
        self._finishes: dict[str | None, Finish] = {}  # by call key
        self._lock = threading.Lock()

    @property
    def is_done(self) -> bool:
        """Whether it has seen `_MAX_REPLY_COUNT` replies, and so checks no more."""
        return len(self._finishes) >= _MAX_REPLY_COUNT

    def check_execution(self, execution: Execution, max_tokens: int) -> None:
        """Count the replies of `execution`, and raise `InputError` if too many were truncated."""
        if self.is_done:
            return
        with self._lock:
            for step in execution.steps:
                for _, reply in step.calls:
                    self._finishes[reply.key] = reply.finish
            finishes = list(self._finishes.values())
        reply_count, truncated_count = len(finishes), finishes.count(Finish.CUT_OFF)
        if reply_count < _MIN_REPLY_COUNT:
            return
        if finishes.count(Finish.PROMPT_TOO_LONG) == reply_count:
            raise InputError(
                f"none of the first {reply_count} prompts fitted the model's context beside a reply"
                f" of {max_tokens} tokens; raise `context` or lower `max_tokens`, and give a new"
                " --out"
            )
        if truncated_count > reply_count / 2:
            raise InputError(
                f"{truncated_count} of the first {reply_count} replies were cut off at {max_tokens}"
                " tokens, which is typical of a reasoning model; raise `max_tokens`, for example"
                f" with --max-tokens {4 * max_tokens}, and give a new --out"
            )
