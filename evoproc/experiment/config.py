"""The config of `evoproc evolve`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic

from evoproc.common.config_model import ConfigModel
from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion, read_document
from evoproc.common.plugins import resolve_source_reference
from evoproc.evaluation.limits import Limits
from evoproc.experiment.model_settings import ModelSettings
from evoproc.models.entries import Entry, ModelEntry, resolve_model_path, resolve_model_paths
from evoproc.search.settings import SearchSettings
from evoproc.search.strategies import STRATEGIES
from evoproc.tasks.baselines import BASELINES, PROMPT_BASELINES
from evoproc.tasks.loading import SPLITS, is_benchmark_name

CONSISTENCY = "self-consistency"
NO_EVOLUTION = "no-evolution"
PER_PROBLEM = "per-problem"
# The config of `evoproc evolve` without an argument. Its size is the same on every machine.
QUICK_START = {
    "benchmark": "wordmath-hard",
    "budget": {"calls": 170},
    "search": {
        "block": 3,
        "population": 6,
        "children": 3,
        # The caps bound the test, in which self-consistency matches the best candidate's cost.
        "max_calls_per_question": 3,
        "max_tokens_per_question": 400,
    },
    "test": {"limit": 40},
}
_BENCHMARK_KEYS = ("task", "labels", "scorer")
_MERGED_SECTIONS = ("budget", "search", "test")


class FinalTest(ConfigModel):
    """The `test` section of a config."""

    split: str = "test"
    limit: pydantic.PositiveInt | None = None
    sample: pydantic.PositiveInt | None = None  # a seeded random sample, instead of `limit`
    variants: pydantic.NonNegativeInt = 0
    curve: Annotated[int, pydantic.Field(ge=0, le=100)] = 0  # points of a learning curve
    baselines: tuple[str, ...] = PROMPT_BASELINES  # if it is unset, all that fit the benchmark
    each_model: bool = True  # with several models, also test each alone
    front: bool = False

    @pydantic.field_validator("baselines")
    @classmethod
    def _check_baseline_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        valid_names = (*BASELINES, NO_EVOLUTION)
        for name in names:
            if name not in valid_names:
                raise ValueError(
                    f"unknown baseline {name!r}; {format_suggestion(name, valid_names)}"
                )
        return names

    @pydantic.field_validator("split")
    @classmethod
    def _check_split(cls, split: str) -> str:
        if split in ("train", "validation", "all"):
            raise ValueError(f"the search sees questions of {split!r}; use test or dev")
        return split


class Config(ModelSettings):
    benchmark: Any
    proposer: Entry | None = None
    budget: Limits = Limits(tokens=1_000_000)
    start: Annotated[tuple[Any, ...], pydantic.Field(min_length=1)] = ("cot",)
    search: SearchSettings = SearchSettings()
    test: FinalTest = FinalTest()

    @pydantic.field_validator("benchmark")
    @classmethod
    def _require_benchmark(cls, benchmark: Any) -> Any:
        if benchmark is None:
            raise ValueError("give a benchmark's name or a data file")
        return benchmark

    @pydantic.field_validator("start", mode="before")
    @classmethod
    def _wrap_single_start(cls, start: Any) -> Any:
        return start if isinstance(start, list | tuple) else [start]

    @pydantic.field_validator("search")
    @classmethod
    def _check_strategy_name(cls, search: SearchSettings) -> SearchSettings:
        valid_names = [*STRATEGIES, PER_PROBLEM]
        if search.strategy not in valid_names:
            hint = format_suggestion(search.strategy, valid_names)
            raise ValueError(f"unknown strategy {search.strategy!r}; {hint}")
        return search

    @pydantic.model_validator(mode="after")
    def _check_control_strategy(self) -> Config:
        if NO_EVOLUTION in self.test.baselines and self.search.strategy == PER_PROBLEM:
            raise ValueError(
                f"the baseline {NO_EVOLUTION} does not apply to the strategy {PER_PROBLEM}"
            )
        return self

    @pydantic.model_validator(mode="after")
    def _require_prices(self) -> Config:
        if self.unpriced and (self.budget.dollars or self.search.max_dollars_per_question):
            raise ValueError(
                f"a limit in dollars needs every model's price, and {self.unpriced[0]} has none;"
                " give it `price: {input: ..., output: ...}`, in dollars a million tokens"
            )
        return self

    @property
    def unpriced(self) -> list[str]:
        proposer = self.resolve_proposer_entry()
        return super().unpriced + ["proposer"] * bool(proposer and not proposer.price)

    def resolve_proposer_entry(self) -> ModelEntry | None:
        """Return the proposer's entry. It receives training data, so it gets no default host."""
        proposer, solver = self.proposer, self.get_entry()
        if proposer and isinstance(proposer.model, str) and proposer.model in self.models:
            return self.get_entry(proposer.model)
        needs_host = proposer and proposer.scheme in ("ollama", "openai") and not proposer.hosts
        if not (proposer and needs_host and solver.hosts):
            return proposer
        if proposer.scheme != solver.scheme:
            raise InputError(
                f"the hosts serve {solver.model}, so say where {proposer.model} is:"
                f" proposer: {{model: {proposer.model}, hosts: [URL]}}"
            )
        return proposer.but(
            hosts=solver.hosts, api_key_env=proposer.api_key_env or solver.api_key_env
        )


def read_config(source: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `source`. Relative paths in a file are resolved against its directory."""
    document = read_raw_config(source)
    return (
        document
        if isinstance(source, Mapping)
        else resolve_config_paths(Path(source).parent, document)
    )


def read_raw_config(source: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    document = source if isinstance(source, Mapping) else read_document(Path(source))
    if not isinstance(document, Mapping):
        raise InputError(f"{source}: a config holds keys such as `benchmark: gsm8k`")
    return dict(document)


def resolve_config_paths(directory: Path, document: dict[str, Any]) -> dict[str, Any]:
    resolvers = {
        "benchmark": _resolve_benchmark_paths,
        "start": _resolve_start_paths,
        "tools": _resolve_tool_paths,
        "model": resolve_model_path,
        "models": resolve_model_paths,
        "proposer": resolve_model_path,
    }
    resolved = {
        key: resolve(document[key], directory)
        for key, resolve in resolvers.items()
        if key in document
    }
    return document | resolved


def _resolve_path(path: Any, directory: Path) -> Any:
    return directory / Path(path).expanduser() if isinstance(path, str) else path


def _resolve_benchmark_paths(benchmark: Any, directory: Path) -> Any:
    if isinstance(benchmark, dict):
        files = {
            key: _resolve_path(benchmark[key], directory) for key in SPLITS if key in benchmark
        }
        if "source" in benchmark:
            files["source"] = _resolve_benchmark_paths(benchmark["source"], directory)
        scorer = benchmark.get("scorer")
        if isinstance(scorer, dict) and "model" in scorer:
            files["scorer"] = resolve_model_path(scorer, directory)
        elif isinstance(scorer, str) and ":" in scorer:
            files["scorer"] = resolve_source_reference(scorer, directory)
        return benchmark | files
    if not isinstance(benchmark, str) or is_benchmark_name(benchmark):
        return benchmark
    path = _resolve_path(benchmark, directory)
    return path if path.suffix or path.exists() else benchmark  # else it is a misspelt name


def _resolve_start_paths(start: Any, directory: Path) -> Any:
    if isinstance(start, list):
        return [_resolve_start_paths(entry, directory) for entry in start]
    return start if start in BASELINES else _resolve_path(start, directory)


def _resolve_tool_paths(tools: Any, directory: Path) -> Any:
    references = tools if isinstance(tools, list) else [tools]
    return [
        resolve_source_reference(tool, directory) if isinstance(tool, str) else tool
        for tool in references
    ]


def apply_overrides(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `document` with the `overrides` that are not None.

    `budget`, `search` and `test` are merged key by key. `task`, `labels` and `scorer` go into
    `benchmark`. Any other override replaces its key.
    """
    fields = Config.get_accepted_keys()
    changes = {key: value for key, value in overrides.items() if value is not None}
    if benchmark_changes := {key: changes.pop(key) for key in _BENCHMARK_KEYS if key in changes}:
        benchmark = changes.get("benchmark", document.get("benchmark"))
        options = benchmark if isinstance(benchmark, Mapping) else {"source": benchmark}
        changes["benchmark"] = {**options, **benchmark_changes}
    changed_fields = {fields.get(key, key) for key in changes}
    unchanged = {
        key: value for key, value in document.items() if fields.get(key, key) not in changed_fields
    }
    for section in _MERGED_SECTIONS:
        base, override = document.get(section), changes.get(section)
        if isinstance(base, Mapping) and isinstance(override, Mapping):
            # `test.limit` and `test.sample` are mutually exclusive, so each overrides both.
            size_keys = {"limit", "sample"} if override.keys() & {"limit", "sample"} else set()
            inherited = {key: value for key, value in base.items() if key not in size_keys}
            changes[section] = {**inherited, **override}
    return unchanged | changes
