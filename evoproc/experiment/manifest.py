"""A run's manifest, and the check that a command resumes the run that it defines."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from evoproc.common.code_digest import digest_code
from evoproc.common.errors import InputError
from evoproc.common.notices import Notice
from evoproc.common.seeds import compute_digest
from evoproc.experiment.backends import BackendSet
from evoproc.models.base import Backend
from evoproc.procedure import prompts
from evoproc.store import queries
from evoproc.store.database import Store
from evoproc.store.metadata import BackendRecord, Manifest
from evoproc.tasks.benchmark import Benchmark
from evoproc.workflow.tools import DEFAULT_TOOLS, Tools

_SEPARATOR = " > "  # between the keys of a key path
_DERIVED_KEYS = ("benchmark > average_by",)  # follows from `data`, and affects only the summary
_ATOMIC_KEYS = ("search > operators",)  # mappings that are compared as one value


class _Difference(NamedTuple):
    key_path: str  # such as "search > population"
    message: str


def describe_backend(backend: Backend) -> BackendRecord:
    return {
        "identity": backend.identity or backend.name,
        "max_tokens": backend.max_tokens,
        "price": backend.price.model_dump() if backend.price else None,
    }


def build_manifest(
    command: Mapping[str, Any],
    backends: BackendSet,
    benchmark: Benchmark,
    seed: int,
    tools: Tools | None = None,
) -> Manifest:
    """Return the manifest of a run, as it will be read back from JSON.

    Args:
        command: The keys that are specific to `eval` or to `evolve`.
        backends: The run's models.
        benchmark: The run's data and scorer.
        seed: The run's seed.
        tools: The tools that the run can call.
    """
    named_backends = {name: backend for name, backend in backends.backends.items() if name}
    fields = {
        **command,
        "seed": seed,
        "model": describe_backend(backends.default),
        "models": {name: describe_backend(backend) for name, backend in named_backends.items()},
        "data": benchmark.compute_digests(),
        "benchmark": benchmark.get_definition(),
        "prompts": prompts.VERSION,
        "code": _digest_user_code(benchmark, tools or {}) | command.get("code", {}),
    }
    manifest: Manifest = json.loads(json.dumps(fields))
    return manifest


def _digest_user_code(benchmark: Benchmark, tools: Tools) -> dict[str, str]:
    """Return a digest for the scorer and for each of `tools`, unless it is built in."""
    digests = {}
    for name, tool in tools.items():
        if tool is not DEFAULT_TOOLS.get(name):
            options = repr(sorted(tool.options.items()))
            digests[f"tool {name!r}"] = compute_digest(digest_code(tool.function), options)[:12]
    if benchmark.scorer and not benchmark.scorer.is_built_in:
        digests["scorer"] = digest_code(benchmark.scorer.function)
    return digests


def record_unverified_code(store: Store, manifest: Manifest) -> None:
    """Add a notice if `manifest` has digests of the user's code and `store` predates digests."""
    stored = store.meta.get("manifest")
    if stored and "code" not in stored and manifest["code"]:
        message = (
            "The run was begun by a release that kept no digest of your code, so a change to your"
            f" {' or '.join(manifest['code'])} since then would have gone unnoticed."
        )
        store.add_notice(Notice("unverified_code", "", message))


def require_same_run(store: Store, manifest: Manifest, ignored_keys: Collection[str] = ()) -> None:
    """Raise `InputError` if `store` has a manifest that differs from `manifest`.

    `ignored_keys` are key paths, such as "search > pruner", that may differ with all their content.
    """
    stored = store.meta.get("manifest")
    if stored is None:
        return
    ignored_keys = [*ignored_keys, *_DERIVED_KEYS]
    # A run without outputs, as after a bug at the first example, has nothing to mix with new code.
    if "code" not in stored or not queries.has_outputs(store):
        ignored_keys.append("code")
    if stored["command"] == "eval" and stored["prompts"] == 1:
        ignored_keys.append("prompts")  # it has no checkpoints, so every rollout is executed again
    differences = list(_list_differences(stored, manifest, ignored_keys))
    if stored["command"] != manifest["command"]:  # the other differences follow from this one
        differences = [difference for difference in differences if difference.key_path == "command"]
    if differences:
        details = "".join(f"\n  {difference.message}" for difference in differences)
        raise InputError(
            f"{store.path.parent} holds a different run; undo the change or give a new --out:"
            f"{details}"
        )


def has_unreplayable_result(
    store: Store, manifest: Manifest, defaulted: Collection[str] = ()
) -> bool:
    """Return whether an older release finished this run in a way that cannot be replayed.

    That is so if the prompts or the search have another version, or if tool results were not
    stored. What a release chooses by itself may then differ: the `defaulted` key paths and the
    division of the training data. Any other difference from `manifest` raises `InputError`.
    """
    if not store.meta.get("finished"):
        return False
    stored = store.meta["manifest"]
    has_unstored_tool_results = "code" not in stored and any(
        name.startswith("tool ") for name in manifest["code"]
    )
    if (
        stored["prompts"] == manifest["prompts"]
        and stored.get("search_version") == manifest.get("search_version")
        and not has_unstored_tool_results
    ):
        return False
    release_keys = ("prompts", "search_version", "data > train", "data > validation")
    require_same_run(store, manifest, (*release_keys, *defaulted))
    return True


def _list_differences(
    stored: Any, current: Any, ignored_keys: Collection[str], key_path: str = ""
) -> Iterator[_Difference]:
    """Yield the differences at or below `key_path`. A key that one side lacks is None there."""
    if key_path in ignored_keys:
        return
    section, _, name = key_path.partition(_SEPARATOR)
    are_mappings = isinstance(stored, Mapping) and isinstance(current, Mapping)
    if key_path == "models" and list(stored) != list(current):  # their order sets the default
        yield _Difference(key_path, f"the models were {list(stored)}, and are now {list(current)}")
    elif are_mappings and key_path not in _ATOMIC_KEYS:
        for key in {**stored, **current}:
            inner_path = f"{key_path}{_SEPARATOR}{key}" if key_path else key
            yield from _list_differences(
                stored.get(key), current.get(key), ignored_keys, inner_path
            )
    elif stored == current:
        return
    elif section == "data":
        yield _Difference(key_path, f"the benchmark's data has changed (in {name})")
    elif section == "code":
        change = "is new" if stored is None else "is gone" if current is None else "has changed"
        yield _Difference(key_path, f"the code of your {name} {change}")
    else:
        yield _Difference(key_path, f"{key_path} was {stored}, and is now {current}")
