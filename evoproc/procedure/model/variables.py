"""The variables of a procedure's state."""

from typing import Annotated, Any, Literal

import pydantic

from evoproc.common.config_model import ConfigModel
from evoproc.procedure.retrieval.demo_pool import QUESTION_KEY

PROBLEM = QUESTION_KEY
FINAL = "final_answer"
ANSWER = "answer"  # an alias of a step's answer output in programs, follow-ups and `accept`
CONFIDENCE_SUFFIX = "_confidence"

ValueType = Literal["number", "integer", "string", "boolean", "array", "object", "answer"]


class Variable(ConfigModel):
    """An input or output of a step.

    Args:
        name: The variable's key in the state.
        description: A short description that the prompt shows.
        type: A JSON type, or `answer` for the type of the final answer.

    Example:
        Variable(name="total", description="The cost in dollars", type="number")
    """

    name: Annotated[str, pydantic.Field(min_length=1)]
    description: str | None = None
    type: ValueType | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value
