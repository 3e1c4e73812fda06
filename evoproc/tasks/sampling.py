"""Selection of the examples of a split that a run scores."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from evoproc.common.errors import InputError
from evoproc.common.seeds import compute_digest
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.example import REPEAT_SEPARATOR
from evoproc.tasks.grading.graders import Kind

MAX_REPEAT_COUNT = 1000
_SIGNIFICANCE_LEVEL = 1e-4  # at which a prefix with few classes is attributed to the rows' order


def select_examples(
    benchmark: Benchmark, split: str, limit: int | None = None, sample: int | None = None
) -> Sequence[Example]:
    """Return the first `limit` examples of `split`, a random `sample` of that size, or all.

    A sample is seeded by the questions and not by a run's seed, so that all runs can be paired, and
    a larger sample contains a smaller one. For ARC-AGI both count tasks, which are never divided.
    """
    if limit is not None and sample is not None:
        raise InputError("`limit` and `sample` are mutually exclusive; give one of them")
    examples, count = benchmark.get_split(split), sample if limit is None else limit
    if count is None:
        return examples
    if count < 1:
        raise InputError(
            f"the {'sample' if limit is None else 'limit'} must be 1 or more, not {count}"
        )
    groups: dict[str | int, list[int]] = {}
    for index, example in enumerate(examples):
        key = str(example.cluster) if benchmark.has_grid_tasks else index
        groups.setdefault(key, []).append(index)
    ordered = list(groups.values())
    if sample is not None:
        ordered.sort(key=lambda indices: compute_digest("sample", examples[indices[0]].question))
    selected = [examples[i] for i in sorted(i for indices in ordered[:count] for i in indices)]
    has_classes = benchmark.labels or benchmark.kind in (Kind.BOOLEAN, Kind.CHOICE)
    if limit is not None and has_classes and benchmark.has_golds:
        _check_class_coverage(selected, examples, benchmark.name)
    return selected


def repeat_examples(examples: Sequence[Example], repeats: int) -> Sequence[Example]:
    """Return `repeats` copies of `examples`, with the ids `ID#1`, `ID#2`...; for 1, `examples`."""
    if type(repeats) is not int or not 1 <= repeats <= MAX_REPEAT_COUNT:
        raise InputError(
            f"`repeats` must be an integer from 1 to {MAX_REPEAT_COUNT}, got {repeats!r}"
        )
    if repeats == 1:
        return examples
    return [
        replace(example, id=f"{example.id}{REPEAT_SEPARATOR}{number}", repeat_number=number)
        for number in range(1, repeats + 1)
        for example in examples
    ]


def _check_class_coverage(
    prefix: Sequence[Example], examples: Sequence[Example], name: str
) -> None:
    """Raise if `prefix` has at most half of the classes, and that is statistically significant."""
    row_counts = Counter(str(example.target).casefold() for example in examples)
    covered = {str(example.target).casefold() for example in prefix}
    if 2 * len(covered) > len(row_counts):
        return
    # A union bound on the probability that shuffled rows would stay within so few classes.
    covered_share = sum(row_counts[label] for label in covered) / len(examples)
    log_probability = math.log(math.comb(len(row_counts), len(covered)))
    log_probability += len(prefix) * math.log(covered_share)
    if log_probability < math.log(_SIGNIFICANCE_LEVEL):
        raise InputError(
            f"the first {len(prefix)} rows of {name} hold only {len(covered)} of its"
            f" {len(row_counts)} classes, so the file is probably sorted; for a seeded random"
            f" sample, replace the limit with --sample {len(prefix)} (in a config, test > sample)"
        )
