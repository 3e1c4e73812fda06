"""A config as a run stores it, so that the run can be repeated from any directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoproc.common.config_model import ConfigModel
from evoproc.common.plugins import resolve_source_reference
from evoproc.procedure.model import Procedure
from evoproc.tasks.benchmark import Benchmark
from evoproc.tasks.loading import is_benchmark_name

# These may contain a password, and do not affect a result.
HOST_KEYS = ("host", "hosts", "cluster")
_PATH_KEYS = frozenset(
    "benchmark source train validation dev test all start procedure models".split()
)


def export_config(value: Any, key: str = "") -> Any:
    """Return the `value` of the config key `key` as JSON data with absolute paths and no hosts.

    An object that JSON cannot hold is replaced by the name of its type.
    """
    if isinstance(value, Procedure):
        return value.to_dict()
    if isinstance(value, ConfigModel):
        value = {name: getattr(value, name) for name in value.model_fields_set}
    if isinstance(value, Benchmark) and value.source:
        return export_config(value.source, key)
    if isinstance(value, Mapping):
        kept = {name: item for name, item in value.items() if name not in HOST_KEYS}
        return {str(name): export_config(item, str(name)) for name, item in kept.items()}
    is_data = key in _PATH_KEYS and key != "start"
    if isinstance(value, list | tuple) and not is_data:
        return [export_config(item, key) for item in value]
    if isinstance(value, str | Path):
        return _export_text(str(value), key)
    if isinstance(value, int | float | None):
        return value
    return f"<python {type(value).__name__}>"


def _export_text(text: str, key: str) -> str:
    if key == "tools" or (key == "scorer" and ":" in text):
        return resolve_source_reference(text, Path.cwd())
    is_path = key in _PATH_KEYS and not is_benchmark_name(text) and Path(text).exists()
    return str(Path(text).resolve()) if is_path else text
