"""The exception hierarchy, and the outcomes of a rollout."""

from enum import StrEnum


class Outcome(StrEnum):
    """How a rollout ended. An outage is not an outcome: it is never scored."""

    CORRECT = "correct"
    WRONG = "wrong"
    NO_ANSWER = "no_answer"
    INVALID_REPLY = "invalid_reply"
    CUT_OFF = "cut_off"
    PROMPT_TOO_LONG = "prompt_too_long"
    REFUSED = "refused"
    SERVER_ERROR = "server_error"  # this request always failed while others succeeded


class EvoprocError(Exception):
    """The base class of all errors whose message is meant for the user.

    Example:
        try:
            evoproc.evolve("mine.yaml", "runs/mine")
        except evoproc.EvoprocError as error:
            print(error)
    """


class InputError(EvoprocError, ValueError):
    """A file, config or argument is invalid."""


class ProcedureError(EvoprocError, RuntimeError):
    """A procedure cannot run, or a tool that it calls is broken."""


class ScorerError(EvoprocError, RuntimeError):
    """A scorer failed. That stops the run, and is never a score."""


class StoreError(EvoprocError, RuntimeError):
    """A run directory or the cache cannot be read or written."""


class BackendError(EvoprocError, RuntimeError):
    """The model cannot be used, and a retry will not help."""


class Outage(BackendError):
    """A transient failure of a model, after which a retry may succeed.

    Args:
        message: The cause.
        retry_after: The minimum number of seconds before the next attempt.
    """

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class StepFailure(EvoprocError):
    """A step gave no usable output for one question."""

    def __init__(self, message: str, outcome: Outcome = Outcome.INVALID_REPLY) -> None:
        super().__init__(message)
        self.outcome = outcome


class InvalidReplyError(StepFailure, ValueError):
    """The reply cannot be parsed, is truncated, or violates its schema."""


class MissingValueError(StepFailure, RuntimeError):
    """A required output is missing from the reply, or an input was never set."""
