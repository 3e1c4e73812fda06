"""The configs and commands that repeat the runs of a report."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from evoproc.analysis.run_settings import is_search
from evoproc.analysis.stored_run import Row, StoredRun
from evoproc.analysis.sweep_index import read_sweep_index
from evoproc.tasks.loading import SPLITS

_EVAL_CONFIG_KEYS = ("benchmark", "train", "name", "model", "seed", "max_tokens", "tools")


@dataclass(frozen=True)
class Reproduction:
    title: str
    command: str
    has_python_objects: bool  # which neither a config nor a command can express
    config_name: str | None = None
    config: str | None = None


def build_reproductions(runs: Sequence[StoredRun], titles: Sequence[str]) -> list[Reproduction]:
    """Return a `sweep` command for each sweep config in `runs`, and a command for each other run.

    Each has its own config file and output directory. `titles` are those of `runs`.
    """
    read_index = cache(read_sweep_index)
    sweep_configs: dict[str, Row] = {}
    single_runs = []
    for run, title in zip(runs, titles, strict=True):
        directory = run.folder.resolve()
        index = read_index(directory.parent)
        entry = index.cells.get(directory.name)
        if len(runs) > 1 and entry and entry.config_digest in index.configs:
            sweep_configs[entry.config_digest] = index.configs[entry.config_digest]
        else:
            single_runs.append((run, title))

    count = len(sweep_configs) + len(single_runs)
    names = iter(["repeat"] if count == 1 else [f"repeat-{index + 1}" for index in range(count)])
    return [
        *(
            _reproduce_config("The sweep", "sweep", config, next(names))
            for config in sweep_configs.values()
        ),
        *(_reproduce_run(title, run, next(names)) for run, title in single_runs),
    ]


def _reproduce_config(
    title: str, command: str, config: Mapping[str, Any], name: str
) -> Reproduction:
    return Reproduction(
        title,
        f"evoproc {command} {name}.yaml --out runs/{name}",
        _has_python_objects(config),
        config_name=f"{name}.yaml",
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
    )


def _has_python_objects(config: Mapping[str, Any]) -> bool:
    return "<python " in json.dumps(config) or str(config.get("model")).startswith("python:")


def _reproduce_run(title: str, run: StoredRun, name: str) -> Reproduction:
    manifest: Row = dict(run.meta["manifest"])
    # Format 1 stored no config, so one is assembled from its manifest.
    config = run.meta.get("config") or {
        "benchmark": run.meta["about"]["benchmark"],
        "model": run.meta["about"]["model"],
        "seed": manifest["seed"],
        "budget": {unit: limit for unit, limit in (run.meta.get("budget") or {}).items() if limit},
        **{key: manifest[key] for key in ("search", "test") if key in manifest},
    }
    if is_search(run):
        return _reproduce_config(title, "evolve", config, name)

    procedure = config.get("procedure", manifest["procedure"].split(" (")[0])
    is_file_or_name = isinstance(procedure, str)
    arguments = ["evoproc", "eval", procedure if is_file_or_name else "PROCEDURE"]
    options = _build_eval_options(config, manifest["split"])
    options |= {key: manifest.get(key) for key in ("split", "limit", "sample", "repeats")}
    for key, values in (options | {"out": f"runs/{name}"}).items():
        for value in _as_list(values):
            if value not in (None, {}):
                arguments += [f"--{key.replace('_', '-')}", str(value)]
    has_python_objects = _has_python_objects(config) or not is_file_or_name
    return Reproduction(title, shlex.join(arguments), has_python_objects)


def _build_eval_options(config: Mapping[str, Any], split: str) -> Row:
    options = {key: config.get(key) for key in _EVAL_CONFIG_KEYS} | (config.get("convention") or {})
    if isinstance(config.get("models"), str):
        options["models"] = config["models"]
    if isinstance(benchmark := options["benchmark"], dict):
        layout = dict(benchmark)
        files = {name: layout.pop(name) for name in SPLITS if name in layout}
        options["benchmark"] = layout.pop("source", None) or files.get(split, files.get("all"))
        options["train"] = options["train"] or files.get("train")
        columns = layout.pop("columns", {}).items()
        options["column"] = [
            f"{role}={name}" for role, names in columns for name in _as_list(names)
        ]
        options["label"] = layout.pop("labels", [])
        options |= layout
    return options


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
