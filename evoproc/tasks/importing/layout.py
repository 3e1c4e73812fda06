"""The keys of a config's `benchmark` that describe its data."""

from functools import cached_property
from typing import Any, Literal, Self

import pydantic

from evoproc.common.config_model import ConfigModel
from evoproc.procedure.answers.numerals import DecimalSeparator
from evoproc.procedure.model import ANSWER, FINAL, PROBLEM
from evoproc.tasks.example import normalize_column_name
from evoproc.tasks.grading.graders import Kind
from evoproc.tasks.grading.scorers import Scorer


class Columns(ConfigModel):
    """Each value is a column's name or, in a file with no header, its position from 1."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    question: str | None = None
    answer: str | None = None
    id: str | None = None
    choices: str | None = None
    solution: str | None = None
    context: tuple[str, ...] | None = None  # prepended to the question
    inputs: tuple[str, ...] = ()  # labeled in the problem, and readable by name

    @pydantic.field_validator("context", "inputs", mode="before")
    @classmethod
    def _wrap_single_column(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

    @pydantic.model_validator(mode="after")
    def _validate_inputs(self) -> Self:
        if self.inputs and self.context:
            raise ValueError("`context` and `inputs` are mutually exclusive; use `inputs` alone")
        for name in self.inputs:
            if not name.isidentifier() or name in (PROBLEM, FINAL, ANSWER):
                raise ValueError(
                    f"{name!r} cannot name an input; use an identifier other than {PROBLEM},"
                    f" {FINAL} and {ANSWER}, such as source_text for the column 'Source text'"
                )
        return self

    @property
    def input_columns(self) -> dict[str, str]:
        return {name: normalize_column_name(name) for name in self.inputs}


class Layout(ConfigModel):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    columns: Columns = Columns()
    kind: Kind | None = None
    decimal: DecimalSeparator | None = None
    sheet: str | None = None
    answer_is: Literal["label", "text", "index0", "index1"] | None = None
    answer_list: Literal["any", "all"] | None = None  # alternatives, or the parts of one answer
    task: str | None = None
    labels: tuple[str, ...] | None = None  # None: inferred from the data
    scorer: Any = None
    check_golds: bool | None = None

    @pydantic.field_validator("decimal", mode="before")
    @classmethod
    def _name_separator(cls, value: Any) -> Any:
        return {".": "point", ",": "comma"}.get(str(value), value)

    @cached_property
    def resolved_scorer(self) -> Scorer | None:
        return Scorer.from_spec(self.scorer) if self.scorer else None

    @property
    def has_custom_scorer(self) -> bool:
        return bool(self.resolved_scorer and self.resolved_scorer.is_custom)

    @property
    def passes_gold(self) -> bool:
        """Whether the scorer is a function with a parameter for the gold."""
        signature = self.resolved_scorer and self.resolved_scorer.signature
        return bool(signature and signature.has_argument("gold"))

    @property
    def required_roles(self) -> list[str]:
        requires_gold = not self.resolved_scorer or self.resolved_scorer.requires_gold
        return ["question"] * (not self.columns.inputs) + ["answer"] * requires_gold
