"""A run's manifest as a flat mapping of comparable settings.

Every manifest key becomes a setting, so a new key is compared without a change here.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evoproc.analysis.stored_run import StoredRun
from evoproc.common.seeds import compute_digest
from evoproc.tasks.baselines import BASELINES
from evoproc.tasks.grading.rubric import JUDGE

TRAINING_KEY = "train"
_MAX_VALUE_LENGTH = 60
_IMPLIED_SECTIONS = ("search", "test", "model", "benchmark")  # omitted from a setting's name
_DEFAULTED_SECTIONS = ("search", "test", "budget")  # the manifest also holds their defaults
_IDENTITY_KEYS = ("extra", "context", "weights")  # config keys that enter a model's identity
_TEST_KEYS = ("limit", "sample")


@dataclass(frozen=True)
class Setting:
    """One value of a run's definition."""

    digest: str  # equal for equal values
    texts: tuple[str, ...]  # ways to display it, from the shortest to the most specific
    is_explicit: bool = True  # False for a default that the config does not mention

    def get_text(self, level: int) -> str:
        """Return `texts[level]`; beyond the last level, the first text with the digest."""
        return (
            self.texts[level] if level < len(self.texts) else f"{self.texts[0]} #{self.digest[:4]}"
        )


Settings = dict[str, Setting]  # by dotted key


def make_missing_setting(key: str) -> Setting:
    """Return the setting of a run whose manifest lacks `key`. It equals a stored null."""
    return _make_setting(key, None, is_explicit=False)


def is_search(run: StoredRun) -> bool:
    """Return whether `run` was made by `evolve`."""
    return run.meta["manifest"]["command"] == "evolve"


def get_judge_identity(run: StoredRun) -> str | None:
    """Return the identity of the model that graded `run`, if any did."""
    judge = run.meta["manifest"]["models"].get(JUDGE)
    return judge["identity"] if judge else None


def uses_training_data(procedure_name: str) -> bool:
    """Return whether `procedure_name` is a baseline that is built from training examples."""
    return procedure_name in BASELINES and procedure_name not in ("cot", "direct")


def read_column_settings(run: StoredRun) -> Settings:
    """Return what `run` was measured on: its test data, its scorer and its model."""
    manifest, about = run.meta["manifest"], run.meta["about"]
    split, name = _get_test_split(run), about["benchmark"]
    data = _get_config(run).get("benchmark")
    if isinstance(data, Mapping):
        data = data.get(split) or data.get("source") or data.get("all")
    texts = (name, f"{name} {split}", _format_path(data, 2) if data else name)
    scorer = manifest["benchmark"].get("scorer") or "exact"
    scorer_code = manifest.get("code", {}).get("scorer")
    return {
        "benchmark": Setting(compute_digest(manifest["data"].get(split)), texts),
        "scorer": Setting(
            compute_digest(scorer, scorer_code, get_judge_identity(run)), (f"scorer {scorer}",)
        ),
        "model": Setting(compute_digest(about["model"]), (about["model"],)),
    }


def read_method_settings(run: StoredRun) -> Settings:
    """Return every other setting of `run`, except its seed and the procedure of an `eval`."""
    manifest: dict[str, Any] = dict(run.meta["manifest"])
    config = _get_config(run)
    for key in ("command", "seed", "procedure", "split"):
        manifest.pop(key, None)
    manifest["test"] = _omit_key(manifest.get("test", {}), "split") | {
        key: manifest.pop(key) for key in _TEST_KEYS if key in manifest
    }
    manifest["benchmark"] = _omit_key(manifest["benchmark"], "scorer")
    manifest["code"] = _omit_key(manifest.get("code", {}), "scorer")
    manifest["budget"] = run.meta.get("budget") or {}
    model = manifest["model"]
    manifest["models"] = {
        name: entry
        for name, entry in manifest["models"].items()
        if entry != model and name != JUDGE
    }
    manifest["model"] = _omit_key(model, "identity") | {"max_tokens": None}

    # These keys hold digests, so their texts come from the config.
    settings = {
        "model.identity": _describe_identity(model["identity"], config),
        "model.max_tokens": _make_setting(
            "max_tokens", model["max_tokens"], "max_tokens" in config
        ),
    }
    data = manifest.pop("data")
    if is_search(run) or uses_training_data(str(config.get("procedure"))):
        settings[TRAINING_KEY] = _describe_training_data(data, config)
    if is_search(run):
        settings["start"] = _describe_starts(manifest.pop("start"), config)
        settings["proposer"] = _describe_proposer(manifest.pop("proposer"), config)

    config_keys = dict(_flatten_mapping(config)) if is_search(run) and config else None
    for key, value in _flatten_mapping(manifest):
        has_default = config_keys is not None and key.split(".")[0] in _DEFAULTED_SECTIONS
        is_explicit = key in config_keys if config_keys and has_default else value is not None
        settings.setdefault(key, _make_setting(key, value, is_explicit))
    return settings


def is_search_setting(key: str) -> bool:
    """Return whether `key` cannot affect the results of a baseline or a start."""
    section, _, name = key.partition(".")
    if section == "test":
        return name not in _TEST_KEYS
    is_operator_code = key.startswith("code.operator ")
    sections = ("search", "search_version", "budget", "start", "proposer", "tools")
    return is_operator_code or section in sections


def is_column_dependent(key: str) -> bool:
    """Return whether `key` is expected to differ between benchmarks or between models."""
    sections = ("benchmark", "model", "models", TRAINING_KEY)
    return key == "test.baselines" or key.split(".")[0] in sections


def _get_config(run: StoredRun) -> Mapping[str, Any]:
    return run.meta.get("config") or {}  # format 1 stored none


def _get_test_split(run: StoredRun) -> str:
    manifest = run.meta["manifest"]
    return str(manifest["test"]["split"] if is_search(run) else manifest["split"])


def _omit_key(mapping: Mapping[str, Any], omitted_key: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key != omitted_key}


def _flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _make_setting(key: str, value: Any, is_explicit: bool) -> Setting:
    if isinstance(value, float) and value.is_integer():  # a default of 6 equals a configured 6.0
        value = int(value)
    section, _, name = key.partition(".")
    name = name if name and section in _IMPLIED_SECTIONS else key
    text = _format_value(value)
    text = text if key == "search.strategy" else f"{name} {text}"
    return Setting(compute_digest(value), (text,), is_explicit)


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        text = "+".join(map(_format_value, value)) or "none"
    elif isinstance(value, Mapping):
        text = " ".join(f"{key}={_format_value(item)}" for key, item in _flatten_mapping(value))
    else:
        text = value if isinstance(value, str) else "none" if value is None else json.dumps(value)
    text = " ".join(text.split())
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."


def _format_path(path: Any, part_count: int) -> str:
    return "/".join(Path(str(path)).parts[-part_count:])


def _describe_identity(identity: str, config: Mapping[str, Any]) -> Setting:
    parts = [f"{key} {_format_value(config[key])}" for key in _IDENTITY_KEYS if config.get(key)]
    digest = compute_digest(identity)
    return Setting(digest, (" ".join(parts) or f"model #{digest[:4]}",), bool(parts))


def _describe_training_data(digests: Mapping[str, str], config: Mapping[str, Any]) -> Setting:
    benchmark = config.get("benchmark")
    sources = benchmark if isinstance(benchmark, Mapping) else {"source": benchmark}
    train = config.get("train") or sources.get("train") or sources.get("source") or "data"
    paths = [train, *filter(None, [sources.get("validation")])]
    texts = (
        _format_path(train, 1),
        *("+".join(_format_path(path, count) for path in paths) for count in (1, 2)),
    )
    # The manifest of an `eval` has no digest of `--train`.
    digest = compute_digest(digests.get("train"), digests.get("validation"), config.get("train"))
    return Setting(digest, tuple(f"train {text}" for text in texts))


def _describe_starts(hashes: list[str], config: Mapping[str, Any]) -> Setting:
    configured = config.get("start", "cot" if config else hashes)
    starts = configured if isinstance(configured, list) else [configured]
    # The hash of a baseline such as few-shot depends on the seed, so its name identifies it.
    identities = [
        start if start in BASELINES else start_hash
        for start, start_hash in zip(starts, hashes, strict=False)
    ]
    names = [
        (start.get("name") or "procedure") if isinstance(start, Mapping) else start
        for start in starts
    ]
    texts = ("+".join(_format_path(name, count) for name in names) for count in (1, 2))
    return Setting(
        compute_digest(identities), tuple(f"start {text}" for text in texts), "start" in config
    )


def _describe_proposer(facts: Mapping[str, Any] | None, config: Mapping[str, Any]) -> Setting:
    configured = config.get("proposer")
    name = configured.get("model") if isinstance(configured, Mapping) else configured
    texts = (f"proposer {_format_value(name)}", f"proposer {_format_value(configured)}")
    return Setting(compute_digest(facts), texts, facts is not None)
