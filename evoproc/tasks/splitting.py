"""Partitioning examples into splits, with no question in two of them."""

from collections.abc import Iterable, Mapping, Sequence

from evoproc.common.seeds import compute_digest
from evoproc.procedure.model import PROBLEM, Procedure
from evoproc.procedure.named_inputs import format_problem
from evoproc.procedure.questions.duplicates import normalize_question
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.grading.graders import Kind

VALIDATION_SHARE = 0.25
MAX_VALIDATION_SIZE = 1000
_SPLIT_ORDER = ("train", "validation", "dev", "test", "all")

KeyedExamples = list[tuple[str, Example]]  # each example with its `normalize_question`


def assemble_benchmark(
    name: str, kind: Kind, source_splits: Mapping[str, Sequence[Example]]
) -> Benchmark:
    """Return a benchmark of `source_splits`. The result depends on no seed, so runs share it.

    `all` is partitioned into train and test. A missing validation split is taken from train.
    """
    splits = {
        split: [(normalize_question(example.question), example) for example in examples]
        for split, examples in source_splits.items()
    }
    if "all" in splits:
        splits["train"], splits["test"] = _partition_examples(splits["all"], share=0.5)
    dropped_count = _drop_held_out(splits)
    if "train" in splits and "validation" not in splits:
        parts = _partition_examples(splits["train"], VALIDATION_SHARE, MAX_VALIDATION_SIZE)
        splits["train"], splits["validation"] = parts
    ordered_splits = {
        split: tuple(example.with_split(split) for _, example in splits[split])
        for split in _SPLIT_ORDER
        if split in splits
    }
    return Benchmark(name, kind, ordered_splits, dropped_count)


def _drop_held_out(splits: dict[str, KeyedExamples]) -> int:
    """Remove from validation and train the questions of later `splits`, and return their count."""
    held_out = {key for split in ("test", "dev") for key, _ in splits.get(split, ())}
    dropped_count = 0
    for split in ("validation", "train"):
        if split in splits:
            kept = [pair for pair in splits[split] if pair[0] not in held_out]
            dropped_count += len(splits[split]) - len(kept)
            splits[split] = kept
            held_out.update(key for key, _ in kept)
    return dropped_count


def _partition_examples(
    examples: KeyedExamples, share: float, max_group_count: int | None = None
) -> tuple[KeyedExamples, KeyedExamples]:
    """Return the remaining `examples` and the selected `share` of them, each in file order.

    A question's part follows from a hash of its content, so adding or removing rows moves no other
    into test. Repeats and variants stay in one part.
    """
    groups = [example.cluster or key for key, example in examples]
    draws = {group: int(compute_digest("split", share, group), 16) / 16**32 for group in groups}
    below = sorted((draw, group) for group, draw in draws.items() if draw < share)
    selected_groups = {group for _, group in below[:max_group_count]}
    remaining, selected = KeyedExamples(), KeyedExamples()
    for pair, group in zip(examples, groups, strict=True):
        (selected if group in selected_groups else remaining).append(pair)
    return remaining, selected


def collect_demo_keys(procedures: Iterable[Procedure]) -> set[str]:
    """Return the normalized question of each demo in `procedures`."""
    return {
        normalize_question(
            str(demo.inputs[PROBLEM]) if PROBLEM in demo.inputs else format_problem(demo.inputs)
        )
        for procedure in procedures
        for demo in procedure.demos
    }


def remove_demo_examples(
    examples: Sequence[Example], procedures: Iterable[Procedure]
) -> list[Example]:
    """Return the `examples` that none of `procedures` has as a demo."""
    demo_keys = collect_demo_keys(procedures)
    if not demo_keys:
        return list(examples)
    return [
        example for example in examples if normalize_question(example.question) not in demo_keys
    ]
