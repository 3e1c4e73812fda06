"""Calling a user's scorer function, and validating its return value."""

import copy
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from evoproc.common.errors import InputError, ScorerError
from evoproc.common.plugins import format_traceback
from evoproc.tasks.example import Example, ExampleView
from evoproc.tasks.grading.score import Score

_KEYWORD_ARGUMENTS = ("example", "state")
_POSITIONAL_ARGUMENTS = ("prediction", "gold")
_MAX_METRIC_COUNT = 100


@dataclass(frozen=True)
class ScorerSignature:
    """Which argument each parameter of a scorer gets: `prediction`, `gold`, `example`, `state`."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    has_optional_gold: bool = False

    @classmethod
    def from_function(cls, function: Callable[..., Any], name: str) -> ScorerSignature:
        """Bind `example` and `state` by name, and the prediction and the gold by position."""
        if inspect.iscoroutinefunction(function):
            raise InputError(f"the scorer {name} is async; define it with a plain `def`")
        try:
            parameters = inspect.signature(function).parameters
        except ValueError:  # a function written in C
            return cls(_POSITIONAL_ARGUMENTS)
        by_name = [argument for argument in _KEYWORD_ARGUMENTS if argument in parameters]
        if by_name:
            by_name += [argument for argument in _POSITIONAL_ARGUMENTS if argument in parameters]
        unbound = [argument for argument in _POSITIONAL_ARGUMENTS if argument not in by_name]
        positional: list[str] = []
        keywords: list[str] = []
        has_optional_gold = False
        for parameter in parameters.values():
            is_required = parameter.default is parameter.empty
            is_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
            follows_keyword_argument = not set(positional).isdisjoint(_KEYWORD_ARGUMENTS)
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional, unbound = [*positional, *unbound], []
            elif parameter.name in by_name:
                is_by_position = parameter.kind is parameter.POSITIONAL_ONLY or (
                    unbound and not is_keyword
                )
                (positional if is_by_position else keywords).append(parameter.name)
            elif unbound and not is_keyword and (is_required or not follows_keyword_argument):
                positional.append(unbound.pop(0))
                has_optional_gold |= positional[-1] == "gold" and not is_required
            elif is_required and parameter.kind is not parameter.VAR_KEYWORD:
                raise InputError(
                    f"the scorer {name} has the required parameter {parameter.name!r}; a scorer"
                    " takes the prediction, then optionally the gold, `example` and `state`"
                )
            else:  # it keeps its default, so any later parameter is passed by name
                unbound = []
        if not positional and not keywords:
            raise InputError(f"the scorer {name} has no parameter for the prediction")
        return cls(tuple(positional), tuple(keywords), has_optional_gold)

    def has_argument(self, argument: str) -> bool:
        return argument in self.positional or argument in self.keywords

    @property
    def requires_gold(self) -> bool:
        """Whether the gold is its only reference, so that a missing answer column is an error."""
        has_other_reference = any(map(self.has_argument, _KEYWORD_ARGUMENTS))
        return self.has_argument("gold") and not (self.has_optional_gold or has_other_reference)


def call_scorer(
    function: Callable[..., Any],
    signature: ScorerSignature,
    name: str,
    prediction: Any,
    example: Example,
    state: Mapping[str, Any],
) -> Score:
    """Return the validated result of `function`. If it raises, raise `ScorerError`."""
    values = {"prediction": prediction, "gold": example.target, "example": ExampleView(example)}
    if signature.has_argument("state"):
        values["state"] = copy.deepcopy(dict(state))  # the stored trace shares these objects
    try:
        result = function(
            *(values[argument] for argument in signature.positional),
            **{argument: values[argument] for argument in signature.keywords},
        )
    except Exception as error:  # a bug in the user's code stops the run, and is never a score
        raise ScorerError(
            f"the scorer {name} raised {error!r} on the answer {prediction!r:.80}\n"
            + format_traceback(error)
        ) from error
    return _parse_score(result)


def _parse_score(result: Any) -> Score:
    value, feedback, metrics = result, None, {}
    if isinstance(result, tuple | list) and len(result) == 2:
        value, feedback = result
    if isinstance(value, Mapping):
        metrics = dict(value)
        feedback = metrics.pop("feedback", feedback)
        value = metrics.pop("score") if "score" in metrics else next(iter(metrics.values()), None)
    if not _is_finite_number(value) or not 0 <= value <= 1 or not isinstance(feedback, str | None):
        raise InputError(
            "the scorer must return True or False, a number from 0 to 1, or a dict of metrics whose"
            " `score` (or first value) is such a number, optionally with a string of feedback,"
            f" but it returned {result!r:.60}"
        )
    if len(metrics) > _MAX_METRIC_COUNT:
        raise InputError(
            f"the scorer returned {len(metrics)} metrics; the limit is {_MAX_METRIC_COUNT}"
        )
    for name, metric in metrics.items():
        if not isinstance(name, str) or not _is_finite_number(metric):
            raise InputError(
                f"the scorer returned the metric {name!r:.40} = {metric!r:.60}; expected a string"
                " name and a finite number (put text under the key `feedback`)"
            )
    return Score(float(value), feedback, {k: float(v) for k, v in metrics.items()} or None)


def _is_finite_number(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) or type(value).__name__ == "bool"  # or NumPy's
    return is_number and math.isfinite(value)
