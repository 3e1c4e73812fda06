"""Seeded word problems with exact answers and worked solutions. Splits share no template."""

import re
from collections.abc import Collection, Iterator
from importlib import resources
from itertools import islice
from random import Random
from typing import Any, NamedTuple

import yaml

from evoproc.common.seeds import derive_rng
from evoproc.procedure.expressions.arithmetic import evaluate_expression
from evoproc.tasks.benchmark import Example

SIZES = {"wordmath": {"train": 960, "test": 360}, "wordmath-hard": {"train": 480, "test": 240}}

Template = dict[str, Any]


class _Calculation(NamedTuple):
    name: str
    expression: str
    sentence: str


def generate_splits(name: str = "wordmath") -> dict[str, list[Example]]:
    """Return the splits of the benchmark `name`, whose templates are in `name`.yaml."""
    templates = yaml.safe_load(resources.files(__package__).joinpath(f"{name}.yaml").read_bytes())
    splits = {}
    for split, size in SIZES[name].items():
        count = size // len(templates[split])
        columns = [islice(_generate_examples(*item), count) for item in templates[split].items()]
        # Interleaved, so that the first N questions cover the templates evenly.
        splits[split] = [example for row in zip(*columns, strict=True) for example in row]
    return splits


def _generate_examples(name: str, template: Template) -> Iterator[Example]:
    rng = derive_rng("wordmath", name)
    calculations = [_Calculation(*re.split(r" [=|] ", step)) for step in template["steps"]]
    seen: set[str] = set()
    while True:
        values = _sample_values(template, calculations, rng)
        if values is None:
            continue
        question = template["text"].format(**values)
        if question not in seen:
            seen.add(question)
            yield Example(
                id=f"{name}-{len(seen)}",
                question=question,
                target=values[calculations[-1].name],
                solution=_render_solution(calculations, values),
                program=_render_program(calculations, values, input_names=template["numbers"]),
            )


def _sample_values(
    template: Template, calculations: list[_Calculation], rng: Random
) -> dict[str, int] | None:
    """Return sampled numbers and each result, or None unless all are positive integers."""
    values = {
        name: rng.randrange(low, high + 1, *stride)
        for name, (low, high, *stride) in template["numbers"].items()
    }
    for calculation in calculations:
        result = evaluate_expression(calculation.expression, values)
        if result <= 0 or result.denominator != 1:
            return None
        values[calculation.name] = int(result)
    return values


def _substitute_values(expression: str, values: dict[str, int], names: Collection[str]) -> str:
    """Return `expression` with each of `names` replaced by its entry in `values`."""
    return re.sub(
        r"[a-z_]+", lambda name: str(values[name[0]]) if name[0] in names else name[0], expression
    )


def _render_solution(calculations: list[_Calculation], values: dict[str, int]) -> str:
    sentences = []
    for name, expression, sentence in calculations:
        substituted = _substitute_values(expression, values, names=values)
        annotation = f"<<{substituted.replace(' ', '')}={values[name]}>>"
        sentences.append(sentence.format(f"{substituted} = {annotation}{values[name]}"))
    return "\n".join(sentences)


def _render_program(
    calculations: list[_Calculation], values: dict[str, int], input_names: Collection[str]
) -> str:
    lines = [
        f"{calculation.name} = {_substitute_values(calculation.expression, values, input_names)}"
        for calculation in calculations
    ]
    return "\n".join([*lines, f"answer = {calculations[-1].name}"])
