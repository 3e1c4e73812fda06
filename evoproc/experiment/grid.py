"""The cells of a sweep: one config for each combination of the variants under `sweep`."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.seeds import compute_digest
from evoproc.experiment.config import Config, apply_overrides, resolve_config_paths
from evoproc.experiment.config_export import HOST_KEYS, export_config
from evoproc.experiment.model_settings import ModelSettings
from evoproc.models.entries import read_model_keys

MAX_CELLS = 10_000
_DEFAULT_CURVE_POINTS = 4
_MAX_VALUE_LENGTH = 40
_MAX_CELL_NAME_LENGTH = 200
_SECTIONS = ("budget", "search", "test")
_KEY_ALIASES = {key: f"benchmark.{key}" for key in ("task", "labels", "scorer")} | {"host": "hosts"}

Settings = dict[str, Any]  # config values by dotted key


@dataclass(frozen=True)
class Cell:
    name: str  # of its directory; it depends only on its own variants, so an axis can grow
    config: dict[str, Any]
    variants: dict[str, str] = field(default_factory=dict)  # its name on each named axis


@dataclass(frozen=True)
class _Variant:
    name: str
    settings: Settings


@dataclass(frozen=True)
class _Axis:
    key: str
    variants: list[_Variant]
    is_named: bool


class Grid:
    """The sweep in the config `document`, with `overrides` for all cells.

    Relative paths in `document` are resolved against `config_directory`, if it is given.
    """

    def __init__(
        self,
        document: Mapping[str, Any],
        config_directory: Path | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self._overrides = {
            key: value for key, value in (overrides or {}).items() if value is not None
        }
        self._axes = _parse_axes(
            self._overrides.pop("sweep", document.get("sweep")), config_directory
        )
        base = {key: value for key, value in document.items() if key != "sweep"}
        self._base = resolve_config_paths(config_directory, base) if config_directory else base
        self._check_conflicts()

    def build_cells(self) -> list[Cell]:
        """Return a cell for each combination of variants. The last axis varies fastest."""
        cells = {}
        for variants in itertools.product(*(axis.variants for axis in self._axes)):
            cell = self._build_cell(list(zip(self._axes, variants, strict=True)))
            cells[cell.name] = cell
        return list(cells.values())

    def export_config(self) -> dict[str, Any]:
        """Return a config that repeats the sweep, as JSON data with absolute paths and no hosts."""
        axes = {
            axis.key: _export_axis(axis)
            for axis in self._axes
            if axis.key.rpartition(".")[2] not in HOST_KEYS
        }
        # In the base config, a swept `benchmark` would replace these overrides.
        dotted = {
            key: value for key, value in self._overrides.items() if "." in _KEY_ALIASES.get(key, "")
        }
        if dotted:
            axes["overrides"] = {"all": _export_settings(dotted)}
        others = {key: value for key, value in self._overrides.items() if key not in dotted}
        return {**export_config(apply_overrides(self._base, others)), "sweep": axes}

    def _check_conflicts(self) -> None:
        """Refuse a key that has two sources, since one would silently replace the other."""
        swept = [
            (key, axis.key)
            for axis in self._axes
            for variant in axis.variants
            for key in _list_leaf_keys(variant.settings, merge_sections=axis.is_named)
        ]
        axis_by_key: dict[str, str] = {}
        for key, axis_key in swept:
            if axis_by_key.setdefault(key, axis_key) != axis_key:
                raise InputError(f"sweep: both `{axis_by_key[key]}` and `{axis_key}` set `{key}`")
        overridden_keys = _list_leaf_keys(self._overrides, merge_sections=True)
        for overridden, key in itertools.product(overridden_keys, axis_by_key):
            is_in_section = key in _SECTIONS and overridden.startswith(f"{key}.")
            if is_in_section or f"{key}.".startswith(f"{overridden}."):
                raise InputError(
                    f"`{key}` is swept, so `{overridden}` cannot also be given for all cells"
                )

    def _build_cell(self, choices: Sequence[tuple[_Axis, _Variant]]) -> Cell:
        test = self._base.get("test") or {}
        config = dict(self._base)
        if isinstance(test, Mapping):
            config["test"] = {"curve": _DEFAULT_CURVE_POINTS, **test}
        # A key is set after the section that contains it.
        settings = [
            (key, value, axis.is_named)
            for axis, variant in choices
            for key, value in variant.settings.items()
        ]
        for key, value, is_named in sorted(
            settings, key=lambda item: (item[0].count("."), item[2])
        ):
            if (
                key in Config.get_accepted_keys()
                and value is not None
                and (is_named or key not in _SECTIONS)
            ):
                config = apply_overrides(config, {key: value})
            else:
                config = _set_key(config, key.split("."), value)

        swept_keys = {key for key, _, _ in settings}
        model_settings = next(
            (variant.settings for _, variant in choices if "model" in variant.settings), {}
        )
        if "hosts" in model_settings and "api_key_env" not in swept_keys:
            config.pop("api_key_env", None)  # that key was given for another host
        config = apply_overrides(config, self._overrides)
        if model_settings and "models" not in model_settings:
            config = _isolate_model(config)
        variants = {axis.key: variant.name for axis, variant in choices if axis.is_named}
        return Cell(_name_cell(choices), config, variants)


def _parse_axes(section: Any, config_directory: Path | None) -> list[_Axis]:
    if not isinstance(section, Mapping) or not section:
        raise InputError("the config needs a `sweep`, such as sweep: {seed: [0, 1, 2]}")
    for key, values in section.items():
        if not isinstance(values, list | tuple | Mapping) or not values:
            raise InputError(f"sweep > {key}: give a list of values, or variants by name")
    if math.prod(map(len, section.values())) > MAX_CELLS:
        raise InputError(f"the sweep has more than the limit of {MAX_CELLS:,} cells")
    return [_parse_axis(str(key), values, config_directory) for key, values in section.items()]


def _parse_axis(key: str, values: Any, config_directory: Path | None) -> _Axis:
    is_named = isinstance(values, Mapping)
    names = list(map(str, values)) if is_named else _name_values(key, values)
    variants = []
    for name, value in zip(names, values.values() if is_named else values, strict=True):
        if is_named and (not _is_config_key(key) or key in _SECTIONS):
            value = {} if value is None else value
            if not isinstance(value, Mapping):
                raise InputError(
                    f"sweep > {key} > {name}: a variant holds config keys, found {value!r:.60};"
                    " to sweep a key in a section, write `search.racing: [true, false]`"
                )
        is_whole_config = is_named and not _is_config_key(key)
        is_model_entry = key == "model" and isinstance(value, Mapping)
        entries = value if is_whole_config or is_model_entry else {key: value}
        settings = {_KEY_ALIASES.get(name, str(name)): item for name, item in entries.items()}
        if config_directory:
            settings = {
                name: _resolve_paths(name, item, config_directory)
                for name, item in settings.items()
            }
        variants.append(_Variant(name, settings))
    return _Axis(key, variants, is_named)


def _is_config_key(key: str) -> bool:
    return _KEY_ALIASES.get(key, key).split(".")[0] in Config.get_accepted_keys()


def _list_leaf_keys(settings: Mapping[str, Any], *, merge_sections: bool) -> Iterator[str]:
    for key, value in settings.items():
        if merge_sections and key in _SECTIONS and isinstance(value, Mapping):
            yield from (f"{key}.{name}" for name in value)
        else:
            yield _KEY_ALIASES.get(key, key)


def _resolve_paths(key: str, value: Any, config_directory: Path) -> Any:
    """Return the `value` of the dotted `key`, with its paths relative to `config_directory`."""
    resolved = resolve_config_paths(config_directory, _set_key({}, key.split("."), value))
    for part in key.split("."):
        resolved = resolved[part]
    return resolved


def _set_key(section: Any, path: Sequence[str], value: Any) -> dict[str, Any]:
    """Return a copy of `section` in which the key at `path` has `value`."""
    key, *inner_path = path
    if not isinstance(section, Mapping | None):
        raise InputError(f"sweep: cannot set {key!r} inside {section!r:.40}, which has no keys")
    result = dict(section or {})
    inner = result.get(key)
    if key == "benchmark" and isinstance(inner, str | Path):
        inner = {"source": inner}
    result[key] = _set_key(inner, inner_path, value) if inner_path else value
    return result


def _isolate_model(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` with only its `model` in `models`, so that the search can use no other."""
    models = config.get("models")
    if isinstance(models, str | Path):
        models = read_model_keys(Path(models))["models"]
    if not isinstance(models, Mapping):
        return config
    isolated = config | {
        "models": {name: models[name] for name in models if name == config["model"]}
    }
    # The proposer and the judge answer no questions, and may name any entry of `models`.
    for path in (["proposer"], ["benchmark", "scorer", "model"]):
        name: Any = config
        for key in path:
            name = name.get(key) if isinstance(name, Mapping) else None
        name = name.get("model") if isinstance(name, Mapping) else name
        if isinstance(name, str) and name in models and name != config["model"]:
            keys = config.keys() & ModelSettings.get_accepted_keys()
            settings = ModelSettings.parse({key: config[key] for key in keys}, "the config")
            isolated = _set_key(isolated, path, settings.get_entry(name))
    return isolated


def _export_axis(axis: _Axis) -> Any:
    values = []
    for variant in axis.variants:
        settings = _export_settings(variant.settings)
        key = _KEY_ALIASES.get(axis.key, axis.key)
        is_one_value = list(settings) == [key] and (_is_config_key(key) or not axis.is_named)
        values.append(settings[key] if is_one_value else settings)
    names = (variant.name for variant in axis.variants)
    return dict(zip(names, values, strict=True)) if axis.is_named else values


def _export_settings(settings: Settings) -> Settings:
    return {
        key: export_config(value, name)
        for key, value in settings.items()
        if (name := key.rpartition(".")[2]) not in HOST_KEYS
    }


def _name_cell(choices: Sequence[tuple[_Axis, _Variant]]) -> str:
    name = ",".join(
        f"{axis.key}={_slugify_value(variant.name) if axis.is_named else variant.name}"
        for axis, variant in sorted(choices, key=lambda choice: choice[0].key)
    )
    safe_name = re.sub(r"[^\w.,=+-]", "_", name, flags=re.ASCII)
    if safe_name == name and len(name) <= _MAX_CELL_NAME_LENGTH:
        return name
    return f"{safe_name[: _MAX_CELL_NAME_LENGTH - 20]}-{compute_digest(name)[:8]}"


def _name_values(key: str, values: Sequence[Any]) -> list[str]:
    """Return a name for each of `values` of the swept `key`. No name shows a host."""
    is_host_key = key.rpartition(".")[2] in HOST_KEYS
    first_hashes: dict[str, str] = {}
    names = []
    for value in values:
        name = "hidden" if is_host_key else _slugify_value(_remove_hosts(value))
        value_hash = compute_digest(_slugify_value(value))[:6]
        is_ambiguous = first_hashes.setdefault(name, value_hash) != value_hash
        names.append(f"{name}-{value_hash}" if is_host_key or is_ambiguous else name)
    return names


def _remove_hosts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _remove_hosts(item) for key, item in value.items() if key not in HOST_KEYS}
    return value


def _slugify_value(value: Any) -> str:
    """Return a readable name that differs between values, even on a case-insensitive disk."""
    text = value if isinstance(value, str) else json.dumps(value, default=_get_object_name)
    slug = re.sub(r"[^a-z0-9.+-]+", "_", text.lower()).strip("_")
    if slug == text and len(text) <= _MAX_VALUE_LENGTH:
        return text
    return f"{slug[-_MAX_VALUE_LENGTH:]}-{compute_digest(text)[:6]}"


def _get_object_name(value: Any) -> str:
    if isinstance(value, Path):
        return str(value)
    return getattr(value, "identity", None) or type(value).__name__
