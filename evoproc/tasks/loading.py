"""Loading a `Benchmark` from a name, a file or a table."""

import contextlib
import gc
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion
from evoproc.common.notices import collect_notices, report_notice
from evoproc.procedure.answers.equivalence import normalize_text
from evoproc.procedure.schemas import as_answer_schema, build_decimal_comma_schema
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.benchmarks.catalogue import CATALOGUE
from evoproc.tasks.benchmarks.downloads import MODIFIED_DATA
from evoproc.tasks.example import ExampleView
from evoproc.tasks.grading.graders import Kind
from evoproc.tasks.grading.scorers import Scorer
from evoproc.tasks.importing import answer_shapes, arc_tasks, gold_numbers
from evoproc.tasks.importing.entries import Entries, Entry, read_entries
from evoproc.tasks.importing.golds import build_examples
from evoproc.tasks.importing.layout import Layout
from evoproc.tasks.splitting import assemble_benchmark

log = logging.getLogger("evoproc")

SPLITS = ("train", "validation", "dev", "test", "all")
_INHERITED_KEYS = ("columns", "kind", "decimal", "answer_is", "answer_list")
_MAX_UNSEEN_LABEL_SHARE = 0.1  # above this share of unseen held-out golds, no labels are inferred


class _BenchmarkSpec(Layout):
    """The mapping form of `benchmark`: a source for each split, and the keys of `Layout`."""

    train: Any = None
    validation: Any = None
    dev: Any = None
    test: Any = None
    all: Any = None


def is_benchmark_name(source: Any) -> bool:
    return isinstance(source, str) and _normalize_name(source) in CATALOGUE


def _normalize_name(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def load_benchmark(
    source: Any,
    *,
    split: str = "all",
    answer_schema: str | Mapping[str, Any] | None = None,
    **layout: Any,
) -> Benchmark:
    """Load a named benchmark or your own data.

    Args:
        source: A name; a file, DataFrame or list of dicts; or a dict of those by split.
        split: The split of a single file or table. `all` is divided into train and test.
        answer_schema: The last step's JSON Schema. With it, your scorer gets that step's outputs.
        layout: The keys of a config's `benchmark`:
            `task`, the instruction that precedes every question;
            `labels`, the classes of a classification task;
            `scorer`, which is `exact`, `f1`, `math`, `set`, `{"rubric": text}`, `module:function`,
            or a function of the prediction and optionally the gold, `example` and `state`;
            and `columns`, `kind`, `decimal`, `sheet`, `answer_is` or `answer_list` where the data
            is ambiguous.

    Returns:
        A benchmark that `evaluate` and `evolve` take.

    Example:
        reviews = evoproc.load_benchmark("reviews.csv", task="Is the review positive or negative?")
    """
    layout = {key: value for key, value in layout.items() if value is not None}
    if isinstance(source, Mapping) and "source" in source:  # a name or a single file, with keys
        layout = {**source, **layout}
        source = layout.pop("source")
    with collect_notices() as collector:
        benchmark, spec = _load_source(source, split, layout)
    if benchmark.dropped_count and benchmark is not source:
        log.info(
            "dropped %d training questions that a held-out split has too", benchmark.dropped_count
        )
    is_modified = any(notice.kind == MODIFIED_DATA for notice in collector.notices)
    benchmark = replace(
        benchmark,
        name=f"{benchmark.name} (modified)" if is_modified else benchmark.name,
        notices=(*benchmark.notices, *collector.notices),
        source=_merge_source(source, layout),
        checks_golds=benchmark.checks_golds if spec.check_golds is None else spec.check_golds,
        task=spec.task or benchmark.task,
        scorer=spec.resolved_scorer or benchmark.scorer,
        answer_schema=as_answer_schema(answer_schema) if answer_schema else benchmark.answer_schema,
    )
    _validate_scorer(benchmark)
    return benchmark


def _validate_scorer(benchmark: Benchmark) -> None:
    """Raise `InputError` if the scorer needs a gold or a column that `benchmark` lacks."""
    if benchmark.scorer and benchmark.scorer.requires_gold and not benchmark.has_golds:
        raise InputError(
            f"the scorer {benchmark.scorer.name} needs golds, and {benchmark.name} has none"
        )
    for column in benchmark.rubric.columns if benchmark.rubric else ():
        for split, examples in benchmark.splits.items():
            if examples and not any(column in ExampleView(example) for example in examples):
                hint = format_suggestion(column, examples[0].cells or ())
                raise InputError(
                    f"benchmark > scorer > columns: the {split} split has no column {column!r};"
                    f" {hint}"
                )


def load_training_data(source: Any, benchmark: Benchmark) -> Benchmark:
    """Load `source` as a training split, with the layout keys of `benchmark`'s source."""
    keys = benchmark.source if isinstance(benchmark.source, Mapping) else {}
    layout = {key: keys.get(key) for key in _INHERITED_KEYS}
    return load_benchmark(source, split="train", **{} if isinstance(source, Mapping) else layout)


def merge_labels(benchmark: Benchmark, training: Benchmark) -> Benchmark:
    """Return `benchmark` with the classes of `training` too, unless the user listed its labels.

    The classes of a test file alone would tell the model which ones do not occur.
    """
    has_listed_labels = isinstance(benchmark.source, Mapping) and "labels" in benchmark.source
    if has_listed_labels or not training.labels or benchmark.kind is not Kind.TEXT:
        return benchmark
    examples = [example for split in benchmark.splits.values() for example in split]
    unknown_count = len(answer_shapes.find_unknown_labels(training.labels, examples))
    if unknown_count > _MAX_UNSEEN_LABEL_SHARE * len(examples):
        return benchmark
    spellings = {normalize_text(label): label for label in (*training.labels, *benchmark.labels)}
    return replace(benchmark, labels=tuple(spellings[key] for key in sorted(spellings)))


def _load_source(source: Any, split: str, layout: dict[str, Any]) -> tuple[Benchmark, Layout]:
    if isinstance(source, Benchmark):
        return source, Layout.parse(layout, "benchmark")
    if is_benchmark_name(source):
        named_layout = Layout.parse(layout, "benchmark")
        return _load_named_benchmark(_normalize_name(source)), named_layout
    if isinstance(source, str) and not Path(source).suffix and not Path(source).exists():
        hint = format_suggestion(source, CATALOGUE)
        raise InputError(f"{source!r} is neither a file nor a benchmark; {hint}")
    if directories := arc_tasks.find_split_directories(source):
        name = Path(source).resolve().name
        return _load_arc_tasks(name, directories, False), Layout.parse(layout, "benchmark")
    by_split = source if isinstance(source, Mapping) else {split: source}
    spec = _BenchmarkSpec.parse({**by_split, **layout}, "benchmark")
    sources = {name: data for name in SPLITS if (data := getattr(spec, name)) is not None}
    if not sources or ("all" in sources and len(sources) > 1):
        raise InputError("benchmark: give `train` and `test`, or `all` alone to have it divided")
    named_source = sources.get("test", next(iter(sources.values())))
    name = Path(named_source).name if isinstance(named_source, str | Path) else "own data"
    is_one_split = not isinstance(source, Mapping) and split != "all"
    if all(map(arc_tasks.is_arc_source, sources.values())):
        return _load_arc_tasks(name, sources, is_one_split), spec
    return _load_tables(name, sources, spec, is_one_split), spec


def _load_arc_tasks(name: str, paths: Mapping[str, Any], is_one_split: bool) -> Benchmark:
    splits = {split: arc_tasks.read_arc_examples(Path(path)) for split, path in paths.items()}
    return replace(_build_benchmark(name, Kind.GRID, splits, is_one_split), has_grid_tasks=True)


def _build_benchmark(
    name: str, kind: Kind, splits: Mapping[str, list[Example]], is_one_split: bool
) -> Benchmark:
    """With `is_one_split`, no other split is taken from the only one in `splits`."""
    if not is_one_split:
        return assemble_benchmark(name, kind, splits)
    ((split, examples),) = splits.items()
    return Benchmark(name, kind, {split: tuple(example.with_split(split) for example in examples)})


def _merge_source(source: Any, layout: Mapping[str, Any]) -> Any:
    """Return `source` and `layout` as the value of a config's `benchmark`."""
    source = source.source if isinstance(source, Benchmark) else source
    if isinstance(source, Mapping):
        return {**source, **layout}
    return {"source": source, **layout} if layout else source


def _load_named_benchmark(name: str) -> Benchmark:
    entry = CATALOGUE[name]
    benchmark = assemble_benchmark(name, entry.kind, entry.load())
    return replace(benchmark, has_grid_tasks=entry.kind is Kind.GRID)


@contextlib.contextmanager
def _disable_gc() -> Iterator[None]:
    """Rows hold no reference cycles, and each collection would traverse all of them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_disable_gc()
def _load_tables(
    name: str, sources: Mapping[str, Any], spec: Layout, is_one_split: bool
) -> Benchmark:
    files = {split: read_entries(source, spec) for split, source in sources.items()}
    first_file = next(iter(files.values()))
    has_golds = _has_golds(files)
    is_class_column = first_file.answer_column in answer_shapes.CLASS_COLUMNS
    entries = [entry for file in files.values() for entry in file.rows]
    may_be_classes = spec.labels is None and spec.scorer in (None, "exact")
    if is_class_column and may_be_classes and not spec.kind and _are_class_numbers(entries):
        spec = spec.but(kind=Kind.TEXT)
    # Parsed together, so that all splits have the same kind of answer.
    has_semicolons = any(file.has_semicolons for file in files.values())
    kind, examples = build_examples(entries, spec, has_semicolons=has_semicolons)
    remaining = iter(examples)
    splits = {split: list(islice(remaining, len(file.rows))) for split, file in files.items()}

    benchmark = replace(
        _build_benchmark(name, kind, splits, is_one_split),
        task=first_file.task,
        input_names=tuple(dict.fromkeys(chain(*(file.input_names for file in files.values())))),
        has_golds=has_golds,
    )

    if kind is Kind.NUMBER and spec.decimal == "comma":
        return replace(benchmark, derived_schema=build_decimal_comma_schema())
    if spec.labels:
        answer_shapes.require_known_labels(spec.labels, examples if has_golds else ())
        return replace(benchmark, labels=spec.labels)
    if kind is not Kind.TEXT or not has_golds:
        return benchmark
    if spec.answer_list == "all":
        return replace(benchmark, scorer=Scorer.from_spec("set"))
    open_golds = [entry.gold for entry in entries if not entry.options]
    if 0 < len(open_golds) < len(entries) and all(map(gold_numbers.is_number, open_golds)):
        return replace(benchmark, scorer=Scorer.from_spec("math"))  # which accepts "8 figs" for 8
    return _infer_text_format(benchmark, may_be_classes, is_class_column, spec.has_custom_scorer)


def _has_golds(files: Mapping[str, Entries]) -> bool:
    """Return whether the splits in `files` have an answer column. All or none of them must."""
    lacking = [split for split, file in files.items() if not file.answer_column]
    if 0 < len(lacking) < len(files):
        raise InputError(
            f"benchmark > {lacking[0]} has no answer column, and another split has one;"
            " give golds for all splits or for none"
        )
    return not lacking


def _are_class_numbers(entries: list[Entry]) -> bool:
    """Return whether the golds are consecutive class indices, from 0 or 1."""
    if any(entry.options for entry in entries):
        return False
    golds = [str(entry.gold).removesuffix(".0") for entry in entries]
    labels = set(answer_shapes.infer_labels(golds, is_class_column=True))
    return bool(labels) and any(
        labels == set(map(str, range(first, first + len(labels)))) for first in (0, 1)
    )


def _infer_text_format(
    benchmark: Benchmark, may_be_classes: bool, is_class_column: bool, has_custom_scorer: bool
) -> Benchmark:
    all_examples = [example for split in benchmark.splits.values() for example in split]
    training_examples = (*benchmark.train, *benchmark.validation) or all_examples
    golds = [example.target for example in training_examples]
    if not has_custom_scorer and (schema := answer_shapes.infer_object_schema(golds)):
        return replace(benchmark, derived_schema=schema)
    if answer_shapes.is_mathematics(golds) and not is_class_column:
        return replace(benchmark, scorer=Scorer.from_spec("math"))
    labels = answer_shapes.infer_labels(golds, is_class_column) if may_be_classes else ()
    unknown = answer_shapes.find_unknown_labels(labels, all_examples) if labels else []
    if len(unknown) > _MAX_UNSEEN_LABEL_SHARE * (len(all_examples) - len(training_examples)):
        return benchmark
    if unknown:
        report_notice(
            "unseen_classes",
            f"{len(unknown)} held-out answers, such as {unknown[0].target!r:.60}, are in no"
            " training row, so the model is not offered them; list all classes under benchmark >"
            " labels.",
        )
    return replace(benchmark, labels=labels)
