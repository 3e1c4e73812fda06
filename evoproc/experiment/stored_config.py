"""The settings of a stored run, for a command that runs its procedures again."""

import json
from collections.abc import Mapping
from typing import Any

from evoproc.analysis.stored_run import StoredRun
from evoproc.common.errors import InputError
from evoproc.experiment.model_settings import ModelSettings

_PYTHON_OBJECT = '"<python '  # how `export_config` writes a value that no file could hold


def get_stored_setting(run: StoredRun, key: str) -> Any:
    """Return the `benchmark` or `model` that `run` was given, as `key` says."""
    about: Mapping[str, Any] = run.meta["about"]
    value = _remove_key_variables(run.meta.get("config", {}).get(key, about[key]))
    if _PYTHON_OBJECT in json.dumps(value):
        raise InputError(
            f"the {key} of {run.folder} was a Python object, which a run cannot store;"
            f" pass it again as `{key}=`"
        )
    return value


def get_stored_model_settings(run: StoredRun, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of `ModelSettings` that `run` was given, updated with `overrides`."""
    config = _remove_key_variables(run.meta.get("config", {}))
    settings = {
        key: value
        for key, value in config.items()
        if key in ModelSettings.model_fields and _PYTHON_OBJECT not in json.dumps(value)
    }
    if "model" not in overrides and ("model" in config or "models" not in config):
        settings["model"] = get_stored_setting(run, "model")
    return settings | dict(overrides)


def get_stored_tools(run: StoredRun) -> list[str]:
    """Return the files of tools that `run` was given."""
    tools = run.meta.get("config", {}).get("tools") or []
    sources = tools if isinstance(tools, list) else [tools]
    return [source for source in sources if _PYTHON_OBJECT not in json.dumps(source)]


def _remove_key_variables(value: Any) -> Any:
    """Drop each `api_key_env`. Its host is not stored, so the key would go to the default host."""
    if not isinstance(value, Mapping):
        return value
    return {key: _remove_key_variables(item) for key, item in value.items() if key != "api_key_env"}
