"""The structured values of a step's `demos`, `repeat` and `retrieve`."""

from typing import Annotated, Any

import pydantic

from evoproc.common.config_model import ConfigModel

MAX_ROUNDS = 20
MAX_RETRIEVED = 256


class Demo(ConfigModel):
    """A worked example, which the model sees as an earlier chat turn.

    Args:
        inputs: The step's inputs, by name.
        reply: The expected reply.
        source: The id of the training question that it came from.

    Example:
        Demo(inputs={"problem_text": "What is 2 plus 3?"}, reply="Answer: 5")
    """

    inputs: dict[str, pydantic.JsonValue]
    reply: str
    source: str | None = None


class Repeat(ConfigModel):
    """A bounded loop: `times` iterations, or fewer once the condition `until` is true."""

    times: Annotated[int, pydantic.Field(ge=1, le=MAX_ROUNDS)]
    until: str | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_times(cls, value: Any) -> Any:
        return {"times": value} if isinstance(value, int) else value


class Retrieve(ConfigModel):
    """Which rows of the procedure's `demo_pool` a step retrieves for each question.

    Args:
        count: The number of nearest rows to retrieve.
        restrict_labels: Whether the answer must be that of a retrieved row.
        replies: A key of the rows' `replies`. Only rows that have it are retrieved.

    Example:
        Retrieve(count=6, restrict_labels=True)
    """

    count: Annotated[int, pydantic.Field(ge=1, le=MAX_RETRIEVED)]
    restrict_labels: bool = False
    replies: Annotated[str, pydantic.Field(min_length=1)] | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_count(cls, value: Any) -> Any:
        return {"count": value} if type(value) is int else value
